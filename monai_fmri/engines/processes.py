"""Join the processes that torchrun or Slurm started, and end them all with the error that stopped one."""

import gc
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import ignite.distributed as idist
import torch.distributed as dist

from monai_fmri import process_group
from monai_fmri.data.cache import cache_folder
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError, user_message
from monai_fmri.process_group import Launch

# The others wait while the lead fits the voxel path or writes the report.
PATIENCE = timedelta(days=2)


@contextmanager
def joined(hardware: Hardware, cache_dir: str | None) -> Iterator[None]:
    _join(Launch.of(os.environ), "nccl" if hardware.is_gpu else "gloo", cache_dir)
    if not process_group.is_lead():
        logging.getLogger("monai_fmri").setLevel(logging.WARNING)
    note = cache_folder(cache_dir) / "failures" / process_group.by_lead(lambda: uuid.uuid4().hex)
    try:
        yield
        idist.barrier()
    except Exception as error:
        # The other processes see only a broken connection, so the first to fail leaves word in the shared cache.
        if user_message(error) is None and note.exists():
            raise InputError(note.read_text()) from None
        _leave_word(
            note, f"rank {process_group.rank()} failed: {user_message(error) or repr(error.__cause__ or error)}"
        )
        raise
    # Finished trainers still hold the group. If its threads outlive the interpreter, the process aborts at exit.
    gc.collect()
    idist.finalize()


def _join(launch: Launch, backend: str, cache_dir: str | None) -> None:
    method = "env://"
    if not launch.is_torchrun:  # The tasks meet in a file of the cache that they share, so they need no address.
        step = "-".join(
            os.environ.get(f"SLURM_{name}", "0") for name in ("CLUSTER_NAME", "JOB_ID", "STEP_ID", "RESTART_COUNT")
        )
        (meeting := cache_folder(cache_dir).absolute() / "rendezvous" / step).parent.mkdir(parents=True, exist_ok=True)
        method = f"file://{meeting}"
    dist.init_process_group(backend, method, PATIENCE, launch.size, launch.rank)
    # Ignite learns of the group by a collective call, which all must make together. Seeing Slurm, it would take the
    # task's number on its node for LOCAL_RANK, and so put all of an agent's ranks on one GPU.
    job, os.environ["LOCAL_RANK"] = os.environ.pop("SLURM_JOB_ID", None), str(launch.local_rank)
    idist.sync()
    os.environ.update({"SLURM_JOB_ID": job} if job else {})


def _leave_word(note: Path, message: str) -> None:
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        with note.open("x") as stream:
            stream.write(message)
