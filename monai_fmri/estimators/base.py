"""What every estimator offers, and what it may know of a fit beside `X` and `y`."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import torch

from monai_fmri.cohorts.splits import deal, strata_of
from monai_fmri.estimators.outputs import n_classes_in
from monai_fmri.estimators.rival import Rival
from monai_fmri.features.base import Features

Inputs = TypeVar("Inputs", bound=Features | np.ndarray)
History = list[dict[str, float]]
HEADLINE = "model"
# The values of `paths` that leave a blend without its network, and without its linear part.
LINEAR_ONLY, NETWORK_ONLY = ("voxel", "connectivity", "linear"), ("attention", "ensemble")


def fit_folder(experiment: Path, name: str) -> Path:
    return experiment / "fits" / name


@dataclass(frozen=True)
class Fit:
    """For each training case: its group, which inner folds keep whole; whether it only validates networks; its site.

    `n_classes` is 0 for a number. `folder` is the experiment's, for checkpoints and curves. A network that has a
    `rival` may stop once it clearly cannot beat it.
    """

    n_classes: int
    groups: np.ndarray
    is_validation: np.ndarray
    sites: np.ndarray
    name: str = "fit"
    base_seed: int = 0
    folder: Path = Path("runs")
    rival: Rival | None = None

    @classmethod
    def plain(cls, X: Features | np.ndarray, y: np.ndarray) -> "Fit":
        """Subjects are the groups, or the cases if there is only one subject, and none validates."""
        subjects = X.subjects if isinstance(X, Features) else []
        groups = np.array(subjects) if len(set(subjects)) > 1 else np.arange(len(y))
        return cls(n_classes_in(y), groups, np.zeros(len(y), bool), np.zeros(len(y), int))

    def seed(self, purpose: str = "") -> int:
        return zlib.crc32(f"{self.base_seed}/{self.name}/{purpose}".encode())

    def inner_folds(self, y: np.ndarray, count: int) -> np.ndarray:
        """Each case's fold, with groups kept whole. Every part of a blend gets the same."""
        dealt = deal(strata_of(self.groups, y), count, np.random.default_rng(self.seed("voxel")))
        fold_of = {name: fold for fold, names in enumerate(dealt) for name in names}
        return np.array([fold_of[name] for name in self.groups.tolist()])

    @property
    def scratch(self) -> Path:
        """Removed when the fit is done."""
        return fit_folder(self.folder, self.name) / "scratch"


@dataclass
class Record:
    """What a fit has to tell: its `choices`, such as a smoothing, and each trained stage's epochs.

    `held_out` has the training cases' logits from inner cross-validation, if there was one. They also served to make
    the choices, so they are a little optimistic, and are never reported as a score. They are those of the part
    called `held_out_of`. A network `is_abandoned` if its training ended because it could earn no share.
    """

    choices: dict[str, float] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    held_out: np.ndarray | None = None
    held_out_of: str = HEADLINE
    is_abandoned: bool = False


class Estimator(ABC, Generic[Inputs]):
    """Write `fit`, `predict` and `describe`. Arrays in attributes whose names end in `_` are stored with the model."""

    name = HEADLINE

    @cached_property
    def record(self) -> Record:
        return Record()

    @abstractmethod
    def fit(self, X: Inputs, y: np.ndarray, fit: Fit | None = None) -> Self:
        """`y` counts classes from 0, or holds floats for a number."""

    @abstractmethod
    def predict(self, X: Inputs) -> np.ndarray:
        """`(cases, classes)`: logits, which are log-probabilities up to a constant for each case.

        For a number, `(cases, 2)`: its value, and the half-width of its 95% prediction interval.
        """

    @abstractmethod
    def describe(self) -> str:
        """What follows "The model was" in the methods paragraph."""

    def predictions(self, X: Inputs) -> dict[str, np.ndarray]:
        """`predict`, as the `HEADLINE`, and that of any parts by their names."""
        return {HEADLINE: self.predict(X)}

    def precompute(self, X: Inputs) -> None:  # noqa: B027
        """Have `X` work out what all fits share, before they part ways."""

    def refitted(self, X: Inputs, label_sets: np.ndarray, X_test: Inputs, fit: Fit) -> np.ndarray:
        """`(sets, test cases, classes)`: the predictions after fitting each of `label_sets`, for a permutation test."""
        return np.stack([self.fit(X, y, fit).predict(X_test) for y in label_sets])

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {name[:-1]: torch.as_tensor(value) for name, value in vars(self).items() if name.endswith("_")}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        vars(self).update({f"{name}_": value.cpu().numpy() for name, value in state.items()})


class Refittable(Protocol):
    """What a permutation test needs of a model. Every `Estimator` has it."""

    name: str

    def precompute(self, X: Features, /) -> None: ...

    def refitted(self, X: Features, label_sets: np.ndarray, X_test: Features, fit: Fit, /) -> np.ndarray: ...
