"""Simulated cohorts of varied designs, whose labels are drawn after their images are made."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

from monai_fmri.cohorts.confounds import MOTION
from monai_fmri.cohorts.design import responses
from monai_fmri.images.grids import Grid
from monai_fmri.images.nifti import write_image
from monai_fmri.tables import write_table

GRID = Grid((9, 9, 7), np.diag([6.0, 6.0, 6.0, 1.0]))
TYPES = ["AX", "AY", "BX", "BY"]
# Events in a train, trains in a run, seconds that an event lasts, from onset to onset (least, most), and of rest.
DESIGNS = {
    "blocks": (1, 8, 12.0, (12, 12), 10),
    "stimuli in trains": (8, 6, 0.5, (2, 2), 12),
    "rapid": (20, 2, 1.5, (2, 2), 20),
    "jittered": (30, 1, 1.0, (3, 8), 0),
    "slow": (14, 1, 2.0, (14, 14), 0),
}


@dataclass
class Scan:
    stem: str
    subject: int
    onsets: np.ndarray
    courses: np.ndarray
    data: np.ndarray
    mask: np.ndarray | None
    motion: np.ndarray
    censored: np.ndarray


def _field(random, *leading):
    smooth = ndimage.gaussian_filter(random.normal(size=(*GRID.shape, *leading)), [0.8] * 3 + [0] * len(leading))
    return smooth / smooth.std()


class NullCohort:
    """Every event evokes one response. People, families, sites and sessions differ, and so do masks."""

    def __init__(self, seed, design, subjects, runs):
        self.random = random = np.random.default_rng([seed, 12])
        self.design, self.repetition_time = design, float(random.choice([1.5, 2.0]))
        self.traits = {name for name in ("families", "masks", "sessions", "censoring") if random.random() < 0.4}
        self.family = np.arange(subjects) // (2 if "families" in self.traits and subjects >= 10 else 1)
        self.site = random.integers(2, size=subjects)[self.family]
        common, of_site, self.effect_pattern = 1.5 + _field(random), 0.5 * _field(random, 2), _field(random)
        of_family = _field(random, subjects)
        self.scans = []
        for subject in range(subjects):
            pattern = common + of_site[..., self.site[subject]] + of_family[..., self.family[subject]]
            anatomy, mask = 1000 + 50 * _field(random), np.ones(GRID.shape, np.uint8)
            if "masks" in self.traits and random.random() < 0.2:
                np.moveaxis(mask, random.integers(3), 0)[: random.integers(1, 3)] = 0
            for run in range(runs):
                self.scans.append(self._scan(subject, run, anatomy, pattern, mask))

    def _scan(self, subject, run, anatomy, pattern, mask):
        random, (length, trains, duration, spacing, rest) = self.random, DESIGNS[self.design]
        steps = random.uniform(*spacing, (trains, length))
        steps[:, -1] += rest
        onsets = np.round(10 + np.cumsum(steps) - steps.ravel(), 2)
        times = np.arange(0, onsets[-1] + duration + 20, self.repetition_time)
        courses = responses(times, onsets, np.full(len(onsets), duration))
        courses /= np.median(courses.max(axis=0))
        session = f"ses-{run % 2 + 1}" if "sessions" in self.traits else ""
        level = random.lognormal(0, 0.15) * (1.5 if session == "ses-2" else 1)
        noise = signal.lfilter([1], [1, -0.4], _field(random, len(times))) + random.normal(
            size=(*GRID.shape, len(times))
        )
        data = anatomy[..., None] * (1 + (level * noise + pattern[..., None] * courses.sum(axis=1) / 2) / 100)
        motion = np.cumsum(random.normal(0, 0.02 * level, (len(times), 6)), axis=0) * [1, 1, 1, 0.02, 0.02, 0.02]
        censored = np.arange(len(times)) < (random.integers(1, 8) if "censoring" in self.traits else 0)
        name = f"sub-{subject + 1:02d}"
        stem = "/".join(filter(None, [name, session, "func", "_".join(filter(None, [name, session]))]))
        return Scan(f"{stem}_task-x_run-{run + 1}", subject, onsets, courses, data, mask, motion, censored)

    def write_decoding(self, folder, effect=0.0):
        """Classes are equally frequent or not; drawn by event, train or session; and may differ in stated duration."""
        random, (length, trains, duration, *_) = self.random, DESIGNS[self.design]
        shares = [[0.5, 0.5], [0.85, 0.15], [0.25] * 4, [0.6, 0.3, 0.1]][random.integers(4)]
        by_train = self.design == "stimuli in trains" and random.random() < 0.7
        is_nested = "sessions" in self.traits and len(shares) == 4 and not effect
        stated = duration * (np.linspace(1, 0.4, len(shares)) if random.random() < 0.25 else np.ones(len(shares)))
        self.traits |= {"nested"} if is_nested else set()
        self.traits |= {"durations"} if np.ptp(stated) else set()
        for scan in self.scans:
            labels = random.choice(len(shares), trains if by_train else trains * length, p=shares)
            labels = np.repeat(labels, length) if by_train else labels
            labels = labels % 2 + 2 * ("ses-2" in scan.stem) if is_nested else labels
            events = [(onset, stated[label], "abcd"[label]) for onset, label in zip(scan.onsets, labels, strict=True)]
            self._write(folder, scan, events, effect * scan.courses @ (labels == 0))
        return self._write_participants(folder)

    def write_prognosis(self, folder, effect=0.0):
        """Relatives share their outcome, which a half or a third have."""
        random, n_families = self.random, self.family.max() + 1
        outcomes = random.permutation(np.arange(n_families) % random.choice([2, 3]) == 0)[self.family]
        for scan in self.scans:
            types = random.choice(TYPES, len(scan.onsets), p=[0.6, 0.15, 0.15, 0.1])
            events = [(onset, DESIGNS[self.design][2], kind) for onset, kind in zip(scan.onsets, types, strict=True)]
            self._write(folder, scan, events, effect * outcomes[scan.subject] * scan.courses.sum(axis=1))
        return self._write_participants(folder, better=np.where(outcomes, "yes", "no"))

    def _write(self, folder, scan, events, course):
        stem, data = Path(folder, scan.stem), scan.data + 10 * self.effect_pattern[..., None] * course
        image = data.astype(np.float32)
        write_image(Path(f"{stem}_bold.nii.gz"), image, GRID, repetition_time=self.repetition_time, simulated=True)
        write_image(Path(f"{stem}_desc-brain_mask.nii.gz"), scan.mask, GRID, simulated=True)
        columns = ("onset", "duration", "trial_type")
        write_table(Path(f"{stem}_events.tsv"), (dict(zip(columns, row, strict=True)) for row in events))
        rows = np.column_stack([scan.motion, scan.censored])
        confounds = (dict(zip((*MOTION, "non_steady_state_outlier00"), row, strict=True)) for row in rows)
        write_table(Path(f"{stem}_desc-confounds_timeseries.tsv"), confounds)

    def _write_participants(self, folder, **columns):
        columns |= {"site": self.site, "age": self.random.integers(18, 60, len(self.site))}
        columns |= {"Family_ID": self.family} if "families" in self.traits else {}
        ids = {"participant_id": [f"sub-{number + 1:02d}" for number in range(len(self.site))]}
        rows = zip(*(ids | columns).values(), strict=True)
        write_table(Path(folder, "participants.tsv"), (dict(zip(ids | columns, row, strict=True)) for row in rows))
        return str(folder)
