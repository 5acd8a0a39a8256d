"""A simulated BIDS study in which each class activates its own region."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.design import responses
from monai_fmri.cohorts.simulation.brain import REGIONS, Brain, Subject, start_folder, write_bids_run
from monai_fmri.cores import each_of
from monai_fmri.tables import write_table

CLASSES = ("hand", "faces", "speech", "memory")


def simulate_blocks(
    folder: str | Path,
    *,
    subjects: int = 20,
    runs: int = 2,
    classes: Sequence[str] = CLASSES,
    blocks: int = 3,
    duration: float | Sequence[float] = 12.0,
    rest: float = 10.0,
    effect: float = 2.0,
    latency: float | None = None,
    order_only: bool = False,
    first_region: int = 0,
    repetition_time: float = 2.0,
    voxel_size: float = 12.0,
    orientation: str = "RAS",
    seed: int = 0,
) -> Path:
    """Write `blocks` blocks of each class a run, with a peak response of `effect` percent.

    `duration` may differ by class. With `latency`, the region answers for 2 s at that time into the block. With
    `order_only`, the first two classes have the same mean response: in one, both halves of a block show the same one of
    two regions, and in the other they show different ones.
    """
    folder, brain = Path(folder), Brain(voxel_size, orientation=orientation)
    regions = REGIONS[first_region : first_region + len(classes)]
    durations = np.broadcast_to(duration, len(classes))
    start_folder(folder, {"design": "blocks", "seed": seed, "regions": dict(zip(classes, regions, strict=True))})
    names = [f"sub-{number + 1:02d}" for number in range(subjects)]

    def write_subject(number: int) -> None:
        name, subject = names[number], Subject(brain, np.random.default_rng([seed, number]))
        patterns = effect * np.stack([subject.pattern(region) for region in regions])
        for run in range(runs):
            labels = subject.random.permutation(np.repeat(np.arange(len(classes)), blocks))
            lengths = durations[labels]
            slots = lengths + rest * subject.random.uniform(0.8, 1.2, len(labels))
            onsets = np.round(10 + np.cumsum(slots) - slots, 2)
            times = np.arange(0, onsets[-1] + durations.max() + 16, repetition_time)
            active = np.eye(len(classes))
            if order_only:
                first = subject.random.integers(2, size=len(labels))
                first, second = np.where(labels < 2, [first, first ^ labels], labels)
                courses = responses(times, onsets, lengths / 2) @ active[first]
                courses += responses(times, onsets + lengths / 2, lengths / 2) @ active[second]
            elif latency is not None:
                courses = 2.5 * responses(times, onsets + latency, np.full(len(labels), 2.0)) @ active[labels]
            else:
                courses = responses(times, onsets, lengths) @ active[labels]
            events = [
                {"onset": onset, "duration": length, "trial_type": classes[label]}
                for onset, length, label in zip(onsets, lengths, labels, strict=True)
            ]
            stem = folder / name / "func" / f"{name}_task-simulated_run-{run + 1}"
            write_bids_run(stem, brain, subject.scan(courses, patterns), repetition_time, events)

    each_of(write_subject, range(subjects))
    write_table(folder / "participants.tsv", ({"participant_id": name} for name in names))
    return folder
