"""The records that every source of data ends in."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.confounds import Confounds
from monai_fmri.cohorts.participants import Participants
from monai_fmri.files import Json
from monai_fmri.images.headers import Header
from monai_fmri.words import counted

WITH_ITS_RUN = "its run is left out"


@dataclass(frozen=True, slots=True)
class Event:
    """Times are in seconds. Events that are not `wanted` are modelled, but never predicted.

    `count` is how many events were joined to make this one. In cross-decoding, its `side` may be `train` or `test`.
    """

    onset: float
    duration: float
    label: str | None
    wanted: bool = True
    probe: float | None = None
    count: int = 1
    side: str = "both"


@dataclass
class Entry:
    """One run as a folder or data list describes it, not yet checked."""

    subject: str
    name: str
    image: list[Path]
    events: Path | dict[str, Path] | list[Json] | None = None
    other_events: list[Path] = field(default_factory=list)
    session: str | None = None
    task: str | None = None
    space: str | None = None
    repetition_time: float | None = None
    start_time: float = 0.0
    confounds: Path | None = None
    brain_mask: Path | None = None
    split: str | None = None
    # Of the runs that share its timing files: which it is, and how many there are. AFNI gives each run a row.
    timing_row: tuple[int, int] = (0, 1)
    # The raw scan's frames, where the image may have lost its first ones.
    acquired_frames: int | None = None
    # For a ready-made map: its row of the list. `name` is then that of the run that it comes from.
    map_row: Json | None = None


class LeftOut(Counter[tuple[str, str, str]]):
    """How many items were left out, by what they are, why, and their class or subject."""

    def add(self, unit: str, reason: str, of: str | None = None, count: int = 1) -> None:
        if count:
            self[unit, reason, of or ""] += count

    def by_reason(self) -> dict[tuple[str, str], Counter[str]]:
        reasons: dict[tuple[str, str], Counter[str]] = {}
        for (unit, reason, of), count in sorted(self.items()):
            reasons.setdefault((unit, reason), Counter())[of] += count
        return reasons

    def lines(self) -> list[str]:
        return [f"{counted(counts.total(), unit)}: {reason}" for (unit, reason), counts in self.by_reason().items()]


@dataclass
class Listing:
    """What a source of data found. `n_files` and `n_runs` count the images and runs it met, left out or not."""

    entries: list[Entry]
    participants: Participants = field(default_factory=Participants)
    name: str | None = None
    benchmark: str | None = None
    notes: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)
    n_files: int | None = None
    n_runs: int | None = None
    subjects: set[str] = field(default_factory=set)
    n_events: int = 0
    values_seen: set[str] = field(default_factory=set)
    # Why no run might have events, and what to do about it.
    events_hint: str = ""
    holds_maps: bool = False

    def leave_out(self, subject: str, reason: str, n_files: int) -> None:
        """A run that gets no entry, with its images."""
        self.left_out.add("run", reason, subject)
        if n_files:
            self.left_out.add("image", WITH_ITS_RUN, subject, n_files)


@dataclass(frozen=True)
class Found:
    """All that discovery met. `n_entries` runs came through it, each with one image or series of frames."""

    images: int = 0
    runs: int = 0
    n_entries: int = 0
    events: int = 0
    subjects: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Map:
    """One `frame` of a file."""

    entry: Entry
    header: Header
    frame: int


@dataclass(frozen=True)
class Run:
    """A checked run. Or else ready-made `maps` of one subject and run: then each is a frame, and an event there."""

    entry: Entry
    header: Header
    repetition_time: float
    events: tuple[Event, ...]
    confounds: Confounds | None = None
    maps: tuple[Map, ...] = ()

    @property
    def headers(self) -> list[Header]:
        return [one.header for one in self.maps] or [self.header]

    @property
    def steady(self) -> np.ndarray:
        """The frames that have values and are in the steady state."""
        present = ~np.isin(np.arange(self.n_frames), self.header.absent)
        return present if self.confounds is None else present & self.confounds.steady

    @property
    def confound_names(self) -> frozenset[str]:
        return frozenset(self.confounds.series if self.confounds else ())

    @property
    def mean_displacement(self) -> float | None:
        displacement = self.confounds.displacement if self.confounds else None
        return None if displacement is None else float(displacement[1:].mean())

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
    found: Found = Found()
    excluded: tuple[str, ...] = ()

    @property
    def subjects(self) -> list[str]:
        return sorted({run.subject for run in self.runs})

    @property
    def simulated(self) -> bool:
        return any(run.header.simulated for run in self.runs)

    @property
    def holds_maps(self) -> bool:
        return any(run.maps for run in self.runs)

    def with_runs(self, runs: list[Run]) -> "Cohort":
        """A cohort of just these, for which nothing else was found."""
        events = sum(event.wanted for run in runs for event in run.events)
        found = Found(len(runs), len(runs), len(runs), events, frozenset(run.subject for run in runs))
        return replace(self, runs=runs, notes=list(self.notes), left_out=LeftOut(), found=found)
