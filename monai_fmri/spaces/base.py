"""What every space offers. A packed array holds the space's analysed points along its last axis."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch

from monai_fmri.files import Json


class Smoother(Hashable, Protocol):
    """Smoothing by `fwhm` millimetres as a linear map `S`, from packed points to `n_voxels` smoothed ones."""

    fwhm: float
    n_voxels: int

    @property
    def positions(self) -> np.ndarray:
        """`(smoothed points, 3)` in millimetres, which tell neighbours."""

    def __call__(self, packed: torch.Tensor) -> torch.Tensor:
        """`packed @ S.T`."""

    def transposed(self, weights: torch.Tensor) -> torch.Tensor:
        """`weights @ S`: weights on the original points that give what `weights` give on smoothed ones."""


class Space(ABC):
    @property
    @abstractmethod
    def n_voxels(self) -> int:
        """The number of analysed points."""

    @property
    @abstractmethod
    def shape(self) -> list[int]:
        """Of one unpacked frame, as a network sees it."""

    @property
    @abstractmethod
    def smoothing_widths(self) -> list[float]:
        """The widths in millimetres that a linear model should try beside none, narrowest first."""

    @abstractmethod
    def unpack(self, packed: torch.Tensor) -> torch.Tensor:
        """`(..., points)` to single-precision `(..., *shape)`, zero where nothing is analysed."""

    @abstractmethod
    def pack(self, frames: torch.Tensor) -> torch.Tensor:
        """The reverse of `unpack`."""

    @abstractmethod
    def smoother(self, fwhm: float) -> Smoother: ...

    @abstractmethod
    def smoothed(self, packed: torch.Tensor, fwhm: float) -> torch.Tensor:
        """Unpacked and at full resolution, for maps."""

    @abstractmethod
    def write(self, path: Path, frames: np.ndarray, frame_interval: float | None, simulated: bool) -> None:
        """Save unpacked `frames` in the form and orientation of the input."""

    @abstractmethod
    def to_dict(self) -> Json: ...

    @classmethod
    @abstractmethod
    def from_dict(cls, stored: Json) -> Self: ...
