"""Each subject's mean response to each trial type, estimated with all events modelled."""

from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from pathlib import Path

import numpy as np
import torch

from monai_fmri.cohorts.censoring import moved_frames
from monai_fmri.cohorts.design import event_responses
from monai_fmri.cohorts.samples import Sample, Samples, by_run, by_subject, labels_of
from monai_fmri.data.cache import spilled
from monai_fmri.data.smoothing import Smoother
from monai_fmri.data.store import Store
from monai_fmri.images.cleaning import orthonormal_basis

WIDTHS_IN_VOXELS = (0.0, 1.5, 4.0)


def mean_responses(trials: Samples, store: Store, own: list[Sample]) -> torch.Tensor:
    """`(types, voxels)` from one subject's trials, as peak responses; zero for a type they lack."""
    n_types = len(trials.classes)
    gram, moments = np.zeros((n_types, n_types)), torch.zeros(n_types, store.layout.n_voxels)
    for index, positions in by_run(own).items():
        run, used = trials.cohort.runs[index], [own[at] for at in positions]
        shapes = event_responses(run, [trial.event for trial in used])
        design = shapes @ np.eye(n_types)[[trial.label for trial in used]] / np.median(shapes.max(axis=0))
        others, used_events = defaultdict(list), {trial.event for trial in used}
        for event in run.events:
            if event not in used_events:
                others[event.label].append(event)
        regressors, steady = store.strategy.regressors(run)
        good = steady & ~moved_frames(run, trials.timing["motion_threshold"])
        unused = [event_responses(run, events).sum(axis=1) for events in others.values()]
        nuisance = orthonormal_basis(np.column_stack([regressors, *unused]) * good[:, None])
        design = design * good[:, None]
        design -= nuisance @ (nuisance.T @ design)
        gram += design.T @ design
        moments += torch.from_numpy(design.T).float() @ store.series(index)
    # A little ridge towards the common response keeps types apart where trials follow each other closely.
    present = np.isin(np.arange(n_types), [trial.label for trial in own]).astype(float)
    centring = np.diag(present) - np.outer(present, present) / present.sum()
    penalty = 0.02 * centring * np.diag(gram)[present > 0].min() + 1e-6 * np.eye(n_types)
    return torch.from_numpy(np.linalg.inv(gram + penalty)).float() @ moments


class SubjectResponses:
    """`values[s]` is `(subjects, types, voxels)` after smoother `s`, in a temporary file to keep memory flat."""

    def __init__(self, trials: Samples, store: Store, subjects: list[str], cache_dir: str | Path | None = None) -> None:
        self.subjects, self.layout = subjects, store.layout
        self.smoothers = [
            Smoother(self.layout, width * self.layout.grid.voxel_size.min()) for width in WIDTHS_IN_VOXELS
        ]
        of_subject = by_subject(trials.items)
        self._trials, self._own, self._cache_dir = trials, [of_subject[subject] for subject in subjects], cache_dir
        self.counts = np.array([np.bincount(labels_of(own), minlength=len(trials.classes)) for own in self._own])
        self.values = self._joined(self._row(store, own) for own in self._own)

    def _row(self, store: Store, own: list[Sample]) -> np.ndarray:
        responses = mean_responses(self._trials, store, own)[None]
        return torch.cat([smoother(responses) for smoother in self.smoothers], dim=2).numpy()

    def _joined(self, rows: Iterable[np.ndarray]) -> list[np.ndarray]:
        ends = np.cumsum([smoother.n_voxels for smoother in self.smoothers])
        return np.split(spilled(rows, self._cache_dir), ends[:-1], axis=2)

    def filled_from(self, store: Store) -> "SubjectResponses":
        """With the subjects who lack voxels read again from `store`, which fills those with one split's mean."""
        if not store.lacks_voxels:
            return self
        filled = copy(self)
        filled.values = self._joined(
            self._row(store, own)
            if any(store.scans[trial.run].lacks_voxels for trial in own)
            else np.concatenate([values[row : row + 1] for values in self.values], axis=2)
            for row, own in enumerate(self._own)
        )
        return filled

    def rows(self, subjects: list[str]) -> np.ndarray:
        row_of = {subject: row for row, subject in enumerate(self.subjects)}
        return np.array([row_of[subject] for subject in subjects], int)
