"""Move volumes from one voxel grid to another."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from nibabel import affines

from monai_fmri.images.grids import Grid, only_reorients, reorient

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")


def resample(volumes: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Linear interpolation of `(..., X, Y, Z)`, zero outside it; a coarser target averages what it covers."""
    frames, shape = volumes.reshape(-1, *source.shape), (*volumes.shape[:-3], *target.shape)
    if only_reorients(source, target):
        return np.moveaxis(reorient(np.moveaxis(frames, 0, 3), source, target), 3, 0).reshape(shape)
    to_source, frames = np.linalg.inv(source.affine) @ target.affine, frames.astype(np.float32, copy=False)
    rows, columns = np.nonzero(np.abs(to_source[:3, :3]) > 1e-7)
    if len(rows) > 3 or not np.isfinite(frames.sum()):  # A matrix product would spread a NaN along its whole line.
        return np.stack([_interpolated(frame, to_source, target.shape) for frame in frames]).reshape(shape)
    # The axes are parallel, so the same operation is one small matrix along each.
    matrices = [
        _along_one_axis(source.shape[row], target.shape[column], to_source[row, column], to_source[row, 3])
        for row, column in zip(rows, columns, strict=True)
    ]
    return np.moveaxis(along_axes(frames, matrices), (1, 2, 3), 1 + columns).reshape(shape)


def along_axes(volumes: Array, matrices: Sequence[Array]) -> Array:
    """`(volumes, X, Y, Z)` times a matrix `(new side, old side)` along each of X, Y and Z."""
    (along_x, along_y, along_z), (n, x, y, z) = matrices, volumes.shape
    return along_y @ (along_x @ volumes.reshape(n, x, -1)).reshape(n, -1, y, z) @ along_z.T


@lru_cache(maxsize=64)
def _along_one_axis(n_source: int, n_target: int, step: float, start: float) -> np.ndarray:
    to_source = affines.from_matvec(np.diag([step, 1, 1]), [start, 0, 0])
    weights = _interpolated(np.eye(n_source)[..., None], to_source, (n_target, n_source, 1))[..., 0]
    return np.where(np.abs(weights) > 1e-12, weights, 0)  # Denormal numbers slow a matrix product many times over.


def _interpolated(volume: np.ndarray, to_source: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    import SimpleITK as sitk

    # Both images keep unit geometry and the transform maps index to index, so ITK's LPS convention never enters.
    image = sitk.GetImageFromArray(np.ascontiguousarray(volume.T, dtype=np.float32))
    for axis, step in enumerate(np.linalg.norm(to_source[:3, :3], axis=1)):
        if step > 1.75 and volume.shape[axis] >= 4:
            image = sitk.RecursiveGaussian(image, sigma=float(np.sqrt((step**2 - 1) / 12)), direction=axis)
    transform = sitk.AffineTransform(to_source[:3, :3].ravel().tolist(), to_source[:3, 3].tolist())
    moved = sitk.Resample(image, [int(side) for side in shape], transform, sitk.sitkLinear)
    return sitk.GetArrayFromImage(moved).T
