"""Regions, each with one value."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.spaces.base import Space
from monai_fmri.tables import Row, write_table


@dataclass(frozen=True, eq=False)
class Parcels(Space):
    grid: ParcelNames
    input_grid: ParcelNames

    def local_maxima(self, frame: np.ndarray) -> np.ndarray:
        return self.mask

    def place_of(self, point: tuple[int, ...]) -> Row:
        return {"parcel": self.grid.names[point[0]]}

    @property
    def endings(self) -> list[str]:
        return [".tsv"]

    def write(self, paths: Sequence[Path], frames: np.ndarray, frame_interval: float | None, simulated: bool) -> None:
        """A row for each parcel, with n/a for those that were not analysed."""
        columns = ["value"] if len(frames) == 1 else [f"frame_{number + 1}" for number in range(len(frames))]
        rows = (
            {"parcel": name} | dict(zip(columns, values if is_analysed else [None] * len(columns), strict=True))
            for name, values, is_analysed in zip(self.grid.names, frames.T.astype(float), self.mask, strict=True)
        )
        write_table(paths[0], rows, simulated)
