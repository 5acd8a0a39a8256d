"""What every space offers. A packed array holds the space's analysed points along its last axis."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from scipy.spatial import KDTree

from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.images.geometry import Geometry
from monai_fmri.images.grids import Box
from monai_fmri.images.stored_arrays import as_text
from monai_fmri.tables import Row

CONVERTED_AT_ONCE = 2**20
FEW_POINTS = 4096
# Millimetres, full width at half maximum: from the usual in a first-level analysis, in steps of about 1.6.
SMOOTHING_WIDTHS = (4.5, 7.5, 12.0, 18.0, 30.0, 48.0)
SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))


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


class Unsmoothed:
    def __init__(self, n_voxels: int) -> None:
        self.fwhm, self.n_voxels, self.positions = 0.0, n_voxels, np.empty((0, 3))

    def __call__(self, packed: torch.Tensor) -> torch.Tensor:
        return packed.float()

    def transposed(self, weights: torch.Tensor) -> torch.Tensor:
        return weights


@dataclass(frozen=True, eq=False)
class Space(ABC):
    """`mask` marks the analysed points of `grid`. Networks see `box`, and maps are written on `input_grid`.

    As in the literature, `n_voxels` and the voxel path speak of voxels whatever the points are.
    """

    grid: Geometry
    input_grid: Geometry
    mask: np.ndarray
    box: Box

    @property
    def shape(self) -> list[int]:
        """Of one unpacked frame, as a network sees it."""
        return [side.stop - side.start for side in self.box]

    def __str__(self) -> str:
        return f"{self.n_voxels:,} {self.grid.points} ({self.grid})"

    @cached_property
    def box_mask(self) -> np.ndarray:
        return np.ascontiguousarray(self.mask[self.box])

    @cached_property
    def n_voxels(self) -> int:
        return int(self.mask.sum())

    @cached_property
    def _indices(self) -> dict[torch.device, torch.Tensor]:
        return {}

    def indices(self, device: torch.device) -> torch.Tensor:
        if device not in self._indices:
            self._indices[device] = torch.from_numpy(np.flatnonzero(self.box_mask)).to(device)
        return self._indices[device]

    def unpack(self, packed: torch.Tensor) -> torch.Tensor:
        """`(..., points)` to single-precision `(..., *shape)`, zero where nothing is analysed."""
        rows, inside, indices = packed.reshape(-1, self.n_voxels), self.box_mask.ravel(), self.indices(packed.device)
        if packed.device.type == "cpu":
            dense, threads = torch.from_numpy(np.zeros((len(rows), inside.size), np.float32)), torch.get_num_threads()
            step = threads * max(1, CONVERTED_AT_ONCE // self.n_voxels)
        else:
            dense, threads, step = torch.zeros(len(rows), inside.size, device=packed.device), None, max(1, len(rows))
        for volumes, block in zip(dense.split(step), rows.split(step), strict=True):
            # NumPy copies whole stretches of a boolean mask, faster than one thread can index, but a row at a time.
            if threads == 1 and self.n_voxels > FEW_POINTS:
                for volume, row in zip(volumes.numpy(), block.float().numpy(), strict=True):
                    volume[inside] = row
            else:
                volumes.scatter_(1, indices.expand(len(block), -1), block.float())
        return dense.reshape(*packed.shape[:-1], *self.shape)

    def pack(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.flatten(-len(self.box)).index_select(-1, self.indices(frames.device))

    @property
    def smoothing_widths(self) -> list[float]:
        """The widths in millimetres that a linear model should try beside none, narrowest first."""
        return []

    def smoother(self, fwhm: float) -> Smoother:
        return self._smoother(fwhm) if fwhm else Unsmoothed(self.n_voxels)

    def _smoother(self, fwhm: float) -> Smoother:
        raise InputError("`smoothing` needs volumes, or surfaces with a `mesh`. Remove it.")

    def smoothed(self, packed: torch.Tensor, fwhm: float) -> torch.Tensor:
        """Unpacked and at full resolution, for maps."""
        return self.unpack(packed)

    def patches(self, most: int) -> np.ndarray:
        """For each analysed point, one of at most `most` groups of neighbours. No values take part in forming them."""
        if most not in self._known_patches:
            self._known_patches[most] = self._patches(most)
        return self._known_patches[most]

    @cached_property
    def _known_patches(self) -> dict[int, np.ndarray]:
        return {}

    def _patches(self, most: int) -> np.ndarray:
        """Where nothing else tells neighbours, they are the points that follow each other in the file."""
        return np.arange(self.n_voxels) * min(most, self.n_voxels) // self.n_voxels

    @abstractmethod
    def neighbourhoods(self, centres: np.ndarray, radius: float) -> np.ndarray:
        """`(centres, most)`: the analysed points within `radius` millimetres of each, padded with `n_voxels`."""

    def patches_on_box(self, patches: np.ndarray, nowhere: int) -> torch.Tensor:
        """`patches` for each point of a flattened unpacked frame; `nowhere` for those that are not analysed."""
        placed = np.full(self.box_mask.size, nowhere)
        placed[self.box_mask.ravel()] = patches
        return torch.from_numpy(placed)

    @abstractmethod
    def local_maxima(self, frame: np.ndarray) -> np.ndarray:
        """Which points of an unpacked frame are as high as all their neighbours."""

    @abstractmethod
    def place_of(self, point: tuple[int, ...]) -> Row:
        """Where a point of an unpacked frame lies, as columns of a table."""

    @property
    @abstractmethod
    def endings(self) -> list[str]:
        """Of the files that one map is written to."""

    @abstractmethod
    def write(
        self,
        paths: Sequence[Path],
        frames: np.ndarray,
        frame_interval: float | None,
        simulated: bool,
        background: float = 0.0,
    ) -> None:
        """Save unpacked `frames` in the form and orientation of the input, with `background` beyond the box."""

    def to_dict(self) -> Json:
        return {
            "grid": self.grid.to_dict(),
            "input_grid": self.input_grid.to_dict(),
            "box": [[side.start, side.stop] for side in self.box],
            "mask": as_text(np.packbits(self.mask)),
        }

    @property
    def identity(self) -> object:
        """Changes with whatever a result rests on."""
        return self.to_dict()


def within(tree: KDTree, centres: np.ndarray, radius: float) -> np.ndarray:
    """`Space.neighbourhoods` by straight-line distance between the points of `tree`."""
    most = tree.query_ball_point(tree.data[centres], radius + 1e-4, return_length=True).max()
    return tree.query(tree.data[centres], range(1, most + 1), distance_upper_bound=radius + 1e-4)[1]


def unpack_mask(bits: np.ndarray, grid: Geometry) -> np.ndarray:
    return np.unpackbits(bits, count=grid.size).view(bool).reshape(grid.shape)
