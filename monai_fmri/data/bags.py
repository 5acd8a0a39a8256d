"""Bags of trial embeddings, one for each subject, and the ways to make one input of a bag."""

from dataclasses import replace

import numpy as np
import torch
from monai.transforms import Randomizable, Transform

from monai_fmri.cohorts.samples import Sample, positions_by
from monai_fmri.transforms.base import Item


class Bags:
    """A frame source whose rows are a subject's trials: the embedding, then the index of the trial type."""

    def __init__(self, trials: list[Sample], embeddings: torch.Tensor) -> None:
        self.rows = torch.cat([embeddings, torch.tensor([[float(trial.label)] for trial in trials])], dim=1)
        positions = positions_by(trial.subject for trial in trials)
        self.of_subject = {name: replace(trials[rows[0]], frames=np.array(rows)) for name, rows in positions.items()}

    def samples(self, subjects: list[str]) -> list[Sample]:
        return [self.of_subject[subject] for subject in subjects]

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        return self.rows[frames]


class PoolTrialsd(Transform):
    """A bag becomes `(types, embedding_size + 1)`: each type's `mean` or `max`, then 1 if the type is present."""

    def __init__(self, n_types: int, fusion: str = "mean") -> None:
        self.n_types, self.fusion = n_types, fusion

    def fuse(self, trials: torch.Tensor) -> torch.Tensor:
        return trials.mean(dim=0) if self.fusion == "mean" else trials.amax(dim=0)

    def types_used(self, present: list[int]) -> list[int]:
        return present

    def __call__(self, data: Item) -> Item:
        rows, pooled = data["image"], torch.zeros(self.n_types, data["image"].shape[1])
        for kind in self.types_used(rows[:, -1].unique().long().tolist()):
            pooled[kind] = self.fuse(rows[rows[:, -1] == kind])
            pooled[kind, -1] = 1
        return {**data, "image": pooled}


class RandTrialCombinationd(Randomizable, PoolTrialsd):
    """One random trial of each type. A type is hidden with probability `hide`, to prepare for subjects who lack one."""

    def __init__(self, n_types: int, hide: float = 0.1) -> None:
        super().__init__(n_types)
        self.hide = hide

    def fuse(self, trials: torch.Tensor) -> torch.Tensor:
        return trials[self.R.randint(len(trials))]

    def types_used(self, present: list[int]) -> list[int]:
        return [kind for kind in present if self.R.random_sample() >= self.hide] or present
