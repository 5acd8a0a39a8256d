"""Counts and lists in plain English."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """As in "1 run", "1,200 runs" and "2 families"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun[:-1]}ies" if noun.endswith("ly") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = [*names] or [""]
    return f"{', '.join(others)} and {last}" if others else last
