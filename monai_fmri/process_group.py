"""The processes that share one job. Without a process group, each function acts for this process alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import torch.distributed as dist

T = TypeVar("T")
_working_alone = ContextVar("working_alone", default=False)


@dataclass(frozen=True)
class Launch:
    """This process's place among those that torchrun, or else `srun` with a task for each rank, started."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    is_torchrun: bool = False

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Launch":
        """Under `srun torchrun`, Slurm's tasks are the agents, and say nothing of the ranks."""
        if "WORLD_SIZE" in environment and "RANK" in environment:
            local = int(environment.get("LOCAL_RANK", 0)), int(environment.get("LOCAL_WORLD_SIZE", 1))
            return cls(int(environment["RANK"]), int(environment["WORLD_SIZE"]), *local, is_torchrun=True)
        # A batch script has SLURM_NTASKS too, but is one process.
        if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
            return cls(*(int(environment[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "LOCALID")))  # type: ignore[arg-type]
        return cls()


@contextmanager
def alone() -> Iterator[None]:
    """Within this, the process is a group of one, as when each takes whole fits."""
    token = _working_alone.set(True)
    try:
        yield
    finally:
        _working_alone.reset(token)


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() and not _working_alone.get() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def is_lead() -> bool:
    return rank() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's items. Nothing is padded, so each is counted once."""
    return items[rank() :: size()]


def gather(value: T) -> list[T]:
    if size() == 1:
        return [value]
    values = [value] * size()
    dist.all_gather_object(values, value)
    return values


def by_lead(function: Callable[[], T]) -> T:
    """Run `function` in the lead process, and give every process its result."""
    return gather(function() if is_lead() else None)[0]  # type: ignore[return-value]
