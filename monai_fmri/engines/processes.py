"""Join the processes that torchrun started, and end them all with the error that stopped one."""

import gc
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import ignite.distributed as idist

from monai_fmri import process_group
from monai_fmri.data.cache import cache_folder
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError, user_message

# The others wait while the lead fits the voxel path or writes the report.
PATIENCE = timedelta(days=2)


@contextmanager
def joined(hardware: Hardware, cache_dir: str | None) -> Iterator[None]:
    idist.initialize("nccl" if hardware.is_gpu else "gloo", timeout=PATIENCE)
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


def _leave_word(note: Path, message: str) -> None:
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        with note.open("x") as stream:
            stream.write(message)
