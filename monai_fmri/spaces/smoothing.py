"""Gaussian smoothing of packed voxels as a linear map, with its transpose."""

import numpy as np
import torch

from monai_fmri.images.resampling import along_axes
from monai_fmri.spaces.base import SIGMA_PER_FWHM, Space

VALUES_AT_ONCE = 2**19


class GaussianSmoother:
    """A `Smoother` for volumes. Wide kernels keep only every second or third voxel, which loses nothing."""

    def __init__(self, layout: Space, voxel_size: np.ndarray, fwhm: float) -> None:
        self.layout, self.voxel_size, self.fwhm = layout, voxel_size, fwhm
        self.kernels = [_kernel(side, fwhm / size) for side, size in zip(layout.shape, voxel_size, strict=True)]
        mask = layout.unpack(torch.ones(1, layout.n_voxels))
        reach = along_axes(mask, self.kernels)[0]
        self.shape = reach.shape
        self.kept = torch.nonzero(reach.flatten() > 0.25 * reach.max())[:, 0]
        self.n_voxels = len(self.kept)
        self.rows_at_once = max(1, VALUES_AT_ONCE // mask.numel())

    @property
    def positions(self) -> np.ndarray:
        centres = [(kernel.numpy() @ np.arange(kernel.shape[1])) for kernel in self.kernels]
        cells = np.unravel_index(self.kept.numpy(), self.shape)
        return np.column_stack([axis[at] for axis, at in zip(centres, cells, strict=True)]) * self.voxel_size

    def __call__(self, packed: torch.Tensor) -> torch.Tensor:
        rows = packed.reshape(-1, packed.shape[-1])
        smoothed = torch.empty(len(rows), self.n_voxels)
        for block, target in zip(rows.split(self.rows_at_once), smoothed.split(self.rows_at_once), strict=True):
            volumes = along_axes(self.layout.unpack(block), self.kernels)
            torch.index_select(volumes.flatten(1), 1, self.kept, out=target)
        return smoothed.reshape(*packed.shape[:-1], -1)

    def transposed(self, weights: torch.Tensor) -> torch.Tensor:
        volumes = weights.new_zeros(len(weights), self.shape.numel()).index_copy_(1, self.kept, weights)
        return self.layout.pack(along_axes(volumes.reshape(-1, *self.shape), [kernel.T for kernel in self.kernels]))


def smoothed_volumes(volumes: torch.Tensor, voxel_size: np.ndarray, fwhm: float) -> torch.Tensor:
    if not fwhm:
        return volumes
    sides = zip(volumes.shape[1:], voxel_size, strict=True)
    return along_axes(volumes, [_kernel(side, fwhm / size, stride=1) for side, size in sides])


def _kernel(side: int, fwhm_in_voxels: float, stride: int | None = None) -> torch.Tensor:
    stride = stride or max(1, int(fwhm_in_voxels / 1.25 + 1e-6))
    centres = np.arange((side - 1) % stride / 2, side, stride)
    weights = np.exp(-0.5 * ((centres[:, None] - np.arange(side)) / (fwhm_in_voxels * SIGMA_PER_FWHM)) ** 2)
    weights[weights < 1e-6] = 0  # Denormal numbers slow a matrix product many times over.
    return torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).float()
