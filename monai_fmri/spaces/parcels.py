"""Regions, each with one value."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel import affines
from scipy import ndimage
from scipy.spatial import KDTree

from monai_fmri.errors import InputError
from monai_fmri.images.grids import Grid
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.spaces.base import Space, within
from monai_fmri.tables import Row, write_table


@dataclass(frozen=True, eq=False)
class Parcels(Space):
    grid: ParcelNames
    input_grid: ParcelNames

    def neighbourhoods(self, centres: np.ndarray, radius: float) -> np.ndarray:
        """By the parcels' centres."""
        atlas = self.grid.atlas
        if atlas is None or not isinstance(atlas.grid, Grid):
            raise InputError(
                "`searchlight` needs to know where parcels lie, so they must come from a volume's `parcellation`. "
                "Group them with `regions` instead."
            )
        middles = ndimage.center_of_mass(atlas.labels > 0, atlas.labels, 1 + np.flatnonzero(self.mask))
        return within(KDTree(affines.apply_affine(atlas.grid.affine, middles)), centres, radius)

    def __str__(self) -> str:
        return (
            f"{self.n_voxels:,} of the {self.grid}"
            if self.grid.atlas
            else f"{self.n_voxels:,} of {self.grid.size:,} parcels"
        )

    def local_maxima(self, frame: np.ndarray) -> np.ndarray:
        return self.mask

    def place_of(self, point: tuple[int, ...]) -> Row:
        return {"parcel": self.grid.names[point[0]]}

    @property
    def endings(self) -> list[str]:
        return [".tsv"]

    def write(
        self,
        paths: Sequence[Path],
        frames: np.ndarray,
        frame_interval: float | None,
        simulated: bool,
        background: float = 0.0,
    ) -> None:
        """A row for each parcel, with n/a for those that were not analysed."""
        columns = ["value"] if len(frames) == 1 else [f"frame_{number + 1}" for number in range(len(frames))]
        rows = (
            {"parcel": name} | dict(zip(columns, values if is_analysed else [None] * len(columns), strict=True))
            for name, values, is_analysed in zip(self.grid.names, frames.T.astype(float), self.mask, strict=True)
        )
        write_table(paths[0], rows, simulated)
