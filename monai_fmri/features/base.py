"""The `X` of `fit(X, y)`: some of a cohort's cases, whose values are read only when they are needed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np
import torch

from monai_fmri.cohorts.samples import Sample, Samples, by_run
from monai_fmri.data.store import Store
from monai_fmri.features.missing import mean_response, with_frames_filled, with_voxels_filled
from monai_fmri.tables import Row


class Features(ABC):
    """`X[rows]` selects cases, and `np.asarray(X)` reads them as `(cases, values)`.

    `members` holds the samples of each of the cohort's cases, and `rows` says which cases these are. All selections
    share whatever is computed without labels.
    """

    unit: str

    def __init__(
        self, samples: Samples, store: Store, members: list[list[Sample]], cache_dir: str | Path | None
    ) -> None:
        self.samples, self.members, self.rows, self.cache_dir = samples, members, np.arange(len(members)), cache_dir
        self.store, self.space = with_frames_filled(samples, store, cache_dir), store.layout

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | Sequence[int]) -> Self:
        part = copy(self)
        part.rows = self.rows[rows]
        return part

    @property
    def items(self) -> list[Sample]:
        return [sample for row in self.rows for sample in self.members[row]]

    @property
    def subjects(self) -> list[str]:
        """Of each case."""
        return [self.members[row][0].subject for row in self.rows]

    def mean_response(self) -> torch.Tensor:
        return mean_response(self.samples, self.store, list(by_run(self.items)))

    def filled(self, mean: torch.Tensor) -> Self:
        """With the voxels that a run lacks read as `mean`, the training cases' `mean_response`."""
        filled = copy(self)
        filled.store = with_voxels_filled(self.samples, self.store, mean)
        filled._forget()
        return filled

    def completed(self) -> Self:
        """`filled` with these cases' own mean response, for work that no label enters."""
        return self.filled(self.mean_response()) if self.store.lacks_voxels else self

    def on_noise(self) -> Self | None:
        """The same cases cut from white noise, if the cutting alone could show their class."""
        return None

    @abstractmethod
    def _forget(self) -> None:
        """Drop what was computed from another store."""

    @abstractmethod
    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray: ...

    @abstractmethod
    def names(self) -> list[Row]:
        """The columns that tell each case in `predictions.tsv`."""

    @abstractmethod
    def describe(self) -> str:
        """For the methods paragraph."""
