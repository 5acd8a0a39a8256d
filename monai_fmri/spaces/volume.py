"""The voxels of a brain mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from nibabel import affines
from scipy import ndimage
from scipy.spatial import KDTree

from monai_fmri.images.grids import Grid
from monai_fmri.images.nifti import write_image
from monai_fmri.images.resampling import resample
from monai_fmri.spaces.base import SMOOTHING_WIDTHS, Space, within
from monai_fmri.spaces.lattices import finest_cells, lattice_cells
from monai_fmri.spaces.smoothing import GaussianSmoother, smoothed_volumes
from monai_fmri.tables import Row


@dataclass(frozen=True, eq=False)
class Volume(Space):
    """`grid` is in RAS order."""

    grid: Grid
    input_grid: Grid

    @property
    def smoothing_widths(self) -> list[float]:
        """The three narrowest that reach well beyond one voxel."""
        return [width for width in SMOOTHING_WIDTHS if width > 1.25 * self.grid.voxel_size.min()][:3]

    def _smoother(self, fwhm: float) -> GaussianSmoother:
        return GaussianSmoother(self, self.grid.voxel_size, fwhm)

    def smoothed(self, packed: torch.Tensor, fwhm: float) -> torch.Tensor:
        return smoothed_volumes(self.unpack(packed), self.grid.voxel_size, fwhm) * torch.from_numpy(self.box_mask)

    def _patches(self, most: int) -> np.ndarray:
        positions = np.argwhere(self.box_mask) * self.grid.voxel_size
        return finest_cells(lambda spacing: lattice_cells(positions, spacing), self.n_voxels, most)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(affines.apply_affine(self.grid.affine, np.argwhere(self.mask)))

    def neighbourhoods(self, centres: np.ndarray, radius: float) -> np.ndarray:
        return within(self._tree, centres, radius)

    def local_maxima(self, frame: np.ndarray) -> np.ndarray:
        return frame == ndimage.maximum_filter(frame, 3)

    def place_of(self, point: tuple[int, ...]) -> Row:
        position = affines.apply_affine(self.grid.cropped(self.box).affine, point)
        return dict(zip("xyz", position.round(1).tolist(), strict=True))

    @property
    def endings(self) -> list[str]:
        return [".nii.gz"]

    def write(
        self,
        paths: Sequence[Path],
        frames: np.ndarray,
        frame_interval: float | None,
        simulated: bool,
        background: float = 0.0,
    ) -> None:
        whole = np.zeros((len(frames), *self.grid.shape), np.float32)
        whole[:, *self.box] = frames - background
        moved = np.moveaxis(resample(whole, self.grid, self.input_grid), 0, 3) + np.float32(background)
        array = moved if len(frames) > 1 else moved[..., 0]
        write_image(paths[0], array, self.input_grid, repetition_time=frame_interval, simulated=simulated)
