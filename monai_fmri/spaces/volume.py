"""The voxels of a brain mask."""

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from monai_fmri.files import Json
from monai_fmri.images.grids import Box, Grid, resample
from monai_fmri.images.voxels import write_image
from monai_fmri.spaces.base import Space
from monai_fmri.spaces.smoothing import GaussianSmoother, smoothed_volumes

CONVERTED_AT_ONCE = 2**20
# Millimetres, full width at half maximum: from the usual in a first-level analysis, in steps of about 1.6.
SMOOTHING_WIDTHS = (4.5, 7.5, 12.0, 18.0, 30.0, 48.0)


@dataclass(frozen=True, eq=False)
class Volume(Space):
    """`mask` lies on `grid`, in RAS order; networks see `box`; maps are written on `input_grid`."""

    grid: Grid
    input_grid: Grid
    mask: np.ndarray
    box: Box

    @property
    def shape(self) -> list[int]:
        return [side.stop - side.start for side in self.box]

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
        rows, inside, indices = packed.reshape(-1, self.n_voxels), self.box_mask.ravel(), self.indices(packed.device)
        if packed.device.type == "cpu":
            dense, threads = torch.from_numpy(np.zeros((len(rows), inside.size), np.float32)), torch.get_num_threads()
            step = threads * max(1, CONVERTED_AT_ONCE // self.n_voxels)
        else:
            dense, threads, step = torch.zeros(len(rows), inside.size, device=packed.device), None, max(1, len(rows))
        for volumes, block in zip(dense.split(step), rows.split(step), strict=True):
            if threads == 1:  # NumPy copies whole stretches of a boolean mask, faster than one thread can index.
                for volume, row in zip(volumes.numpy(), block.float().numpy(), strict=True):
                    volume[inside] = row
            else:
                volumes.scatter_(1, indices.expand(len(block), -1), block.float())
        return dense.reshape(*packed.shape[:-1], *self.shape)

    def pack(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.flatten(-3).index_select(-1, self.indices(frames.device))

    @property
    def smoothing_widths(self) -> list[float]:
        """The three narrowest that reach well beyond one voxel."""
        return [width for width in SMOOTHING_WIDTHS if width > 1.25 * self.grid.voxel_size.min()][:3]

    def smoother(self, fwhm: float) -> GaussianSmoother:
        return GaussianSmoother(self, self.grid.voxel_size, fwhm)

    def smoothed(self, packed: torch.Tensor, fwhm: float) -> torch.Tensor:
        return smoothed_volumes(self.unpack(packed), self.grid.voxel_size, fwhm) * torch.from_numpy(self.box_mask)

    def write(self, path: Path, frames: np.ndarray, frame_interval: float | None, simulated: bool) -> None:
        whole, moved = np.zeros(self.grid.shape, np.float32), []
        for frame in frames:
            whole[self.box] = frame
            moved.append(resample(whole, self.grid, self.input_grid).T.copy())
        array = np.stack(moved).T if len(frames) > 1 else moved[0].T
        write_image(path, array, self.input_grid, repetition_time=frame_interval, simulated=simulated)

    def to_dict(self) -> Json:
        return {
            "grid": self.grid.to_dict(),
            "input_grid": self.input_grid.to_dict(),
            "box": [[side.start, side.stop] for side in self.box],
            "mask": base64.b64encode(zlib.compress(np.packbits(self.mask).tobytes())).decode(),
        }

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        grid = Grid.from_dict(stored["grid"])
        bits = np.frombuffer(zlib.decompress(base64.b64decode(stored["mask"])), np.uint8)
        box = tuple(slice(*side) for side in stored["box"])
        return cls(grid, Grid.from_dict(stored["input_grid"]), unpack_mask(bits, grid), box)


def unpack_mask(bits: np.ndarray, grid: Grid) -> np.ndarray:
    return np.unpackbits(bits, count=grid.size).view(bool).reshape(grid.shape)
