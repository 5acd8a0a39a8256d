"""Which voxels a model sees, and how packed values become volumes."""

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from monai_fmri.images.grids import Box, Grid, resample

CONVERTED_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Layout:
    """`mask` lies on `grid`, in RAS order; networks see `box`; maps are written on `input_grid`.

    A packed array holds the mask's voxels along its last axis.
    """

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
        """`(..., voxels)` to single-precision `(..., X, Y, Z)`, zero outside the mask."""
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

    def pack(self, volumes: torch.Tensor) -> torch.Tensor:
        return volumes.flatten(-3).index_select(-1, self.indices(volumes.device))

    def on_input_grid(self, volume: np.ndarray) -> np.ndarray:
        """A volume of the box, as the input images are stored."""
        whole = np.zeros(self.grid.shape, np.float32)
        whole[self.box] = volume
        return resample(whole, self.grid, self.input_grid)

    def to_dict(self) -> dict[str, Any]:
        return {
            "grid": self.grid.to_dict(),
            "input_grid": self.input_grid.to_dict(),
            "box": [[side.start, side.stop] for side in self.box],
            "mask": base64.b64encode(zlib.compress(np.packbits(self.mask).tobytes())).decode(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Layout":
        grid = Grid.from_dict(stored["grid"])
        bits = np.frombuffer(zlib.decompress(base64.b64decode(stored["mask"])), np.uint8)
        box = tuple(slice(*side) for side in stored["box"])
        return cls(grid, Grid.from_dict(stored["input_grid"]), unpack_mask(bits, grid), box)


def unpack_mask(bits: np.ndarray, grid: Grid) -> np.ndarray:
    return np.unpackbits(bits, count=grid.size).view(bool).reshape(grid.shape)
