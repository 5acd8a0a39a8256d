"""The records that every source of data ends in."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_fmri.cohorts.participants import Participants
from monai_fmri.images.headers import Header


@dataclass(frozen=True, slots=True)
class Event:
    """Times are in seconds. Events that are not `wanted` are modelled, but never predicted."""

    onset: float
    duration: float
    label: str | None
    wanted: bool = True
    probe: float | None = None


@dataclass
class Entry:
    """One run as a folder or data list describes it, not yet checked."""

    subject: str
    name: str
    image: list[Path]
    events: Path | dict[str, Path] | list[dict[str, Any]] | None = None
    other_events: list[Path] = field(default_factory=list)
    session: str | None = None
    task: str | None = None
    space: str | None = None
    repetition_time: float | None = None
    start_time: float = 0.0
    confounds: Path | None = None
    brain_mask: Path | None = None
    split: str | None = None


class LeftOut(Counter[tuple[str, str, str]]):
    """How many items were left out, by what they are, why, and their class or subject."""

    def add(self, unit: str, reason: str, of: str | None = None, count: int = 1) -> None:
        self[unit, reason, of or ""] += count

    def by_reason(self) -> dict[tuple[str, str], Counter[str]]:
        reasons: dict[tuple[str, str], Counter[str]] = {}
        for (unit, reason, of), count in sorted(self.items()):
            reasons.setdefault((unit, reason), Counter())[of] += count
        return reasons

    def lines(self) -> list[str]:
        return [f"{counts.total()} {unit}(s): {reason}" for (unit, reason), counts in self.by_reason().items()]


@dataclass
class Listing:
    """What a source of data found."""

    entries: list[Entry]
    participants: Participants = field(default_factory=Participants)
    name: str | None = None
    benchmark: str | None = None
    notes: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)
    values_seen: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Run:
    """A checked run."""

    entry: Entry
    header: Header
    repetition_time: float
    events: tuple[Event, ...]
    confound_names: frozenset[str] = frozenset()
    mean_displacement: float | None = None

    @property
    def subject(self) -> str:
        return self.entry.subject

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def n_frames(self) -> int:
        return self.header.n_frames

    @property
    def frame_times(self) -> np.ndarray:
        return self.entry.start_time + self.repetition_time * np.arange(self.n_frames)

    def frames_at(self, seconds: np.ndarray | float) -> np.ndarray:
        """The nearest frames, which may lie outside the run. Ties go to the later frame."""
        position = (np.asarray(seconds) - self.entry.start_time) / self.repetition_time
        return np.floor(position + 0.5 + 1e-6).astype(np.int64)


@dataclass(frozen=True)
class Cohort:
    """Checked runs, with what was said and left out on the way."""

    root: Path
    runs: list[Run]
    participants: Participants
    name: str | None
    benchmark: str | None
    notes: list[str]
    left_out: LeftOut

    @property
    def subjects(self) -> list[str]:
        return sorted({run.subject for run in self.runs})

    @property
    def simulated(self) -> bool:
        return any(run.header.simulated for run in self.runs)

    def with_runs(self, runs: list[Run]) -> "Cohort":
        return replace(self, runs=runs, notes=list(self.notes), left_out=LeftOut(self.left_out))
