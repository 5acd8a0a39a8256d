"""Cases: features, a target, groups and controls, and the part of them that one fit may see."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.splits import Split
from monai_fmri.data.look_alikes import look_alikes
from monai_fmri.estimators.base import Fit
from monai_fmri.evaluation.controls import Controls
from monai_fmri.features.base import Features
from monai_fmri.targets.base import Target


@dataclass(frozen=True)
class Fold:
    """One split's cases: `train` and `test` are their rows. `mean` is what fills missing voxels, if any are."""

    split: Split
    train: np.ndarray
    test: np.ndarray
    X: Features
    y: np.ndarray
    fit: Fit
    X_test: Features
    mean: torch.Tensor | None


@dataclass
class Cases:
    """Subjects who look like one person are put in one of the `groups`. `group_of` names each case's."""

    features: Features
    target: Target
    groups: Groups
    controls: Controls
    group_of: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.groups = self.groups.with_look_alikes(look_alikes(self.features.samples.cohort, self.features.store))
        self.group_of = self.groups.of(self.target.labels.runs)

    @property
    def y(self) -> np.ndarray:
        return self.target.labels.y

    @property
    def classes(self) -> list[str]:
        return self.target.labels.names

    def rows_of(self, groups: Collection[str]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.group_of, list(groups)))

    def training_rows(self, split: Split) -> np.ndarray:
        """With those that validate."""
        rows = self.rows_of(split.train + split.validation)
        return rows[self.target.labels.rows_on("train")[rows]]

    def test_rows(self, split: Split) -> np.ndarray:
        rows = self.rows_of(split.test)
        return rows[self.target.labels.rows_on("test")[rows]]

    def fold(
        self, split: Split, seed: int = 0, folder: Path = Path("runs"), y: np.ndarray | None = None, name: str = ""
    ) -> Fold:
        """With other labels `y`, for a permutation."""
        train, test = self.training_rows(split), self.test_rows(split)
        mean = self.features[train].mean_response() if self.features.store.lacks_voxels else None
        features = self.features if mean is None else self.features.filled(mean)
        groups, sites = self.group_of[train], np.unique(self.target.labels.sites, return_inverse=True)[1][train]
        fit = Fit(len(self.classes), groups, np.isin(groups, split.validation), sites, name or split.name, seed, folder)
        return Fold(split, train, test, features[train], (self.y if y is None else y)[train], fit, features[test], mean)
