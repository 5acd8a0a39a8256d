"""The cores that a job was given, and work side by side on them."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from multiprocessing.sharedctypes import Synchronized
from typing import TypeVar, cast

import joblib
import torch
from threadpoolctl import ThreadpoolController

from monai_fmri.errors import InputError, user_message
from monai_fmri.process_group import Launch

T = TypeVar("T")
MOST_THREADS, MOST_PROCESSES = 8, 16
SET_PARENT_DEATH_SIGNAL = 1
EXIT_TERMINATED = 128 + signal.SIGTERM
_libraries = cache(ThreadpoolController)
# In a forked process, the threads that `side_by_side` may start: more once other processes have run out of work.
# OpenMP's own pool does not survive a fork.
_forked_threads = ContextVar[Synchronized | None]("forked_threads", default=None)


def given_cores() -> int:
    """This process's share of what affinity, a container's quota and Slurm allow, and at most `OMP_NUM_THREADS`."""
    launch, cores = Launch.of(os.environ), joblib.cpu_count()
    sharing = launch.local_size if launch.is_torchrun else 1
    cores = min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or cores))
    # Starting several ranks, torchrun sets one thread for each unless it was told otherwise.
    is_overridden = sharing > 1 and os.environ.get("OMP_NUM_THREADS") == "1"
    return max(1, min(cores // sharing, cores if is_overridden else torch.get_num_threads()))


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    with _libraries().limit(limits=count, user_api="blas"):
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def side_by_side(work: Callable[[int], T], numbers: Sequence[int]) -> Iterator[Iterator[T]]:
    """The results, in order. Decompression, scattering and small products gain little from more than one thread."""
    threads = forked.value if (forked := _forked_threads.get()) else torch.get_num_threads()
    at_once = max(1, min(threads, len(numbers), MOST_THREADS))
    if at_once == 1:
        yield map(work, numbers)
        return
    # A new thread starts with the libraries' default count, whatever was set here, and would round otherwise.
    pool = ThreadPoolExecutor(at_once, initializer=torch.set_num_threads, initargs=(1,))
    with using_threads(1), pool:
        try:
            yield pool.map(work, numbers)
        finally:
            pool.shutdown(cancel_futures=True)


def each_of(work: Callable[[int], T], numbers: Sequence[int]) -> list[T]:
    with side_by_side(work, numbers) as results:
        return list(results)


def can_fork() -> bool:
    """CUDA does not survive a fork, and only on Linux do the other libraries."""
    is_free = threading.current_thread() is threading.main_thread() and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and is_free and not torch.cuda.is_available()


def in_processes(work: Callable[[int], None], count: int, at_once: int) -> None:
    """Call `work` with each number below `count`, in forked processes of one thread, which share all that was computed.

    Threads that wait for each other at every small operation spin on a busy machine, and whole fits need not wait.
    """
    context, cores = multiprocessing.get_context("fork"), torch.get_num_threads()
    threads = context.Value("i", cores // at_once, lock=False)
    taken, workers, told_to_stop = context.Value("i", 0), dict[Connection, ForkProcess](), False

    def pass_on(*_: object) -> None:
        nonlocal told_to_stop
        told_to_stop = True
        for worker in workers.values():
            worker.terminate()

    previous = signal.signal(signal.SIGTERM, pass_on)
    try:
        for _ in range(at_once):
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=_serve, args=(work, count, taken, threads, os.getpid(), theirs))
            worker.start()
            theirs.close()
            workers[ours] = worker
        if told_to_stop:
            pass_on()
        while workers:
            ready = cast(Connection, wait(list(workers))[0])
            error = _word_from(ready)
            workers[ready].join()
            status = workers.pop(ready).exitcode
            threads.value = cores // max(1, len(workers))
            if error:
                raise error
            if status in (EXIT_TERMINATED, -signal.SIGTERM):
                pass_on()
            elif status:
                raise InputError(f"a fit was killed (status {status}), most likely for lack of memory. Lower `jobs`.")
    finally:
        signal.signal(signal.SIGTERM, previous)
        for worker in workers.values():
            worker.kill()
            worker.join()
    if told_to_stop:
        raise SystemExit(EXIT_TERMINATED)


def _word_from(pipe: Connection) -> Exception | None:
    with pipe:
        try:
            return pipe.recv()
        except EOFError:
            return None


def _serve(
    work: Callable[[int], None], count: int, taken: Synchronized, threads: Synchronized, parent: int, pipe: Connection
) -> None:
    ctypes.CDLL(None).prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # Or it would outlive a job that is killed.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _forked_threads.set(threads)
    with using_threads(1):
        try:
            while os.getppid() == parent:
                with taken.get_lock():
                    number, taken.value = taken.value, taken.value + 1
                if number >= count:
                    return
                work(number)
        except Exception as error:
            message = user_message(error)
            pipe.send(InputError(message) if message else RuntimeError(f"a fit failed:\n{traceback.format_exc()}"))
