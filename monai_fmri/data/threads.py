"""Work on several runs or inner folds at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
MOST_AT_ONCE = 8
_libraries = cache(ThreadpoolController)


@contextmanager
def side_by_side(work: Callable[[int], T], numbers: Sequence[int]) -> Iterator[Iterator[T]]:
    """The results, in order. Decompression, scattering and small products gain little from more than one thread."""
    threads = torch.get_num_threads()
    at_once = max(1, min(threads, len(numbers), MOST_AT_ONCE))
    # A new thread starts with the libraries' default count, whatever was set here, and would round otherwise.
    pool = ThreadPoolExecutor(at_once, initializer=torch.set_num_threads, initargs=(threads // at_once,))
    with _libraries().limit(limits=1, user_api="blas"), pool:
        torch.set_num_threads(threads // at_once)
        try:
            yield pool.map(work, numbers)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
