"""The processes that share one job. Without a process group, each function acts for this process alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch.distributed as dist

T = TypeVar("T")
_working_alone = ContextVar("working_alone", default=False)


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
