"""Which runs of a folder to use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from monai_fmri.errors import InputError

T = TypeVar("T")


def _comparable(label: str | None) -> str:
    """The command line turns session `01` into a number, so leading zeros are ignored."""
    text = (label or "").removeprefix("ses-").removeprefix("task-")
    return str(int(text)) if text.isdecimal() else text


@dataclass(frozen=True)
class Selection:
    tasks: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)
    entities: dict[str, str] = field(default_factory=dict)
    raw_dir: Path | None = None
    benchmark: str | None = None
    phase_encodings: list[str] = field(default_factory=list)
    within_subject: bool = False
    preferred_space: str | None = None
    needs_events: bool = True

    def chosen(self, items: list[T], task_and_session: Callable[[T], tuple[str | None, str | None]]) -> list[T]:
        for position, (setting, wanted) in enumerate((("task", self.tasks), ("session", self.sessions))):
            present = {task_and_session(item)[position] for item in items}
            for label in wanted:
                if _comparable(label) not in map(_comparable, present):
                    found = ", ".join(sorted(filter(None, present))) or "none"
                    raise InputError(f"no run has {setting} {label!r}. Found: {found}.")
            if wanted:
                labels = set(map(_comparable, wanted))
                items = [item for item in items if _comparable(task_and_session(item)[position]) in labels]
        return items
