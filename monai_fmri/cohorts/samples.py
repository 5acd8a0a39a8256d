"""Samples: the frames of one event or trial, and its class."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import numpy as np

from monai_fmri.cohorts.records import Cohort, Event, LeftOut, Run


@dataclass(frozen=True)
class WindowTiming:
    """What cuts every event's window alike, in seconds. `cut_windows` explains the fields; None is unknown."""

    window: float
    delay: float
    merge_gap: float | None
    whole_events: int | None
    frame_interval: float
    blocks: bool | None = None
    event_duration: float | None = None
    short_duration: float | None = None


@dataclass(frozen=True)
class TrialTiming:
    """What cuts every trial's frames alike. `cut_trials` explains the fields."""

    trial_types: list[str]
    cue_offsets: list[float]
    probe_offsets: list[float]
    probe_delay: float
    delay: float
    motion_threshold: float | None
    whole_runs: bool = False


Timing = TypeVar("Timing", WindowTiming, TrialTiming)
Key = TypeVar("Key")


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """`run` indexes the cohort's runs. `label` indexes the classes, and is -1 where the class is not among them."""

    run: int
    subject: str
    event: Event
    frames: np.ndarray
    label: int


@dataclass
class Samples(Generic[Timing]):
    """A cohort's samples. `timing` is what cuts new scans in the same way.

    `reasons` says, by index, why a run has no samples, where that is known.
    """

    cohort: Cohort
    items: list[Sample]
    classes: list[str]
    timing: Timing
    n_frames: int
    left_out: LeftOut = field(default_factory=LeftOut)
    overlap: float = 0.0
    notes: list[str] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)
    is_sliding: bool = False

    def without(self, reason_for: Callable[[Sample], str | None]) -> Self:
        """Less the samples for which there is a reason, which are counted."""
        kept, left_out, reasons = [], LeftOut(self.left_out), dict(self.reasons)
        for sample in self.items:
            if reason := reason_for(sample):
                left_out.add("event", reason, sample.event.label, sample.event.count)
                reasons[sample.run] = reason
            else:
                kept.append(sample)
        return replace(self, items=kept, left_out=left_out, reasons=reasons)

    def of_runs(self, indices: Sequence[int]) -> Self:
        """The samples of these runs as a cohort of their own, cut and labelled as they are here."""
        position = {index: at for at, index in enumerate(indices)}
        cohort = self.cohort.with_runs([self.cohort.runs[index] for index in indices])
        items = [replace(sample, run=position[sample.run]) for sample in self.items if sample.run in position]
        found = replace(cohort.found, events=sum(sample.event.count for sample in items))
        return replace(self, cohort=replace(cohort, found=found), items=items, left_out=LeftOut(), reasons={})

    def run_of(self, sample: Sample) -> Run:
        return self.cohort.runs[sample.run]

    def counts(self) -> dict[str, int]:
        counted = Counter(sample.label for sample in self.items)
        return {name: counted[index] for index, name in enumerate(self.classes)}


def labels_of(samples: list[Sample]) -> np.ndarray:
    return np.array([sample.label for sample in samples], dtype=np.int64)


def positions_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    positions: dict[Key, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return positions


def by_run(samples: Sequence[Sample]) -> dict[int, list[int]]:
    """Positions in `samples`, for each run."""
    return positions_by(sample.run for sample in samples)


def by_subject(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    positions = positions_by(sample.subject for sample in samples)
    return {subject: [samples[at] for at in places] for subject, places in positions.items()}
