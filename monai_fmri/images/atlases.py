"""Label images, on voxels or grayordinates."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from nibabel import affines, cifti2
from scipy import ndimage, sparse

from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.images.cifti import is_cifti, open_cifti, write_cifti
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.images.grids import Grid
from monai_fmri.images.limits import MAX_PARCELS
from monai_fmri.images.nifti import read_volume, write_image
from monai_fmri.images.stored_arrays import as_text, digest_of, from_text
from monai_fmri.tables import read_table, unescaped, write_table

# Of a parcel's points. With fewer, its mean is that of another place. XCP-D has the same default.
LEAST_COVERAGE = 0.5


@dataclass(frozen=True, eq=False)
class Atlas:
    """`labels` has the shape of `grid`. They count `names` from 1, and 0 is no region."""

    grid: Grid | Grayordinates
    labels: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def read(cls, path: Path, table: Path | None = None) -> Self:
        """A `.dlabel.nii` (its first map), or a volume that a `table` of `index` and `name` may go with."""
        if is_cifti(path):
            file = open_cifti(path)
            if not isinstance(file.rows, cifti2.LabelAxis) or not isinstance(file.columns, Grayordinates):
                raise InputError(f"{path}: not a dense label file. Give a .dlabel.nii.")
            names = {float(key): name for key, (name, _) in file.rows.label[0].items()}
            return cls._numbered(path, file.columns, np.nan_to_num(file.values[0]), names)
        volume, grid = read_volume(path)
        beside, names = _table_beside(path), {}
        if table or (beside.suffix == ".tsv" and beside.exists()):
            listed = read_table(table or beside, ["index"], ["name", "label"])
            column = listed.find("name", "label") or "name"
            names = dict(zip(listed.numbers("index").tolist(), map(unescaped, listed.text(column)), strict=True))
        return cls._numbered(path, grid, volume, names)

    @classmethod
    def _numbered(cls, path: Path, grid: Grid | Grayordinates, values: np.ndarray, names: dict[float, str]) -> Self:
        whole = values.round()
        keys = np.unique(whole[whole > 0])
        if not 0 < len(keys) <= MAX_PARCELS or np.abs(values - whole).max() > 0.1:
            raise InputError(
                f"{path}: not a label image of 1 to {MAX_PARCELS:,} regions, each a whole number above 0. If it was "
                "resampled, do that again by nearest neighbours."
            )
        labels = np.searchsorted(keys, whole, side="right").astype(np.int32)
        return cls(grid, labels, tuple(names.get(key) or f"region {key:g}" for key in keys.tolist()))

    @cached_property
    def key(self) -> tuple[object, ...]:
        return self.grid.key, digest_of(self.labels.astype("<i4")), self.names

    def on(self, target: object, where: object) -> np.ndarray:
        """The labels of the points of `target`, which are those of the file `where`: each voxel's nearest."""
        if isinstance(self.grid, Grid) and isinstance(target, Grid):
            matrix, offset = affines.to_matvec(np.linalg.inv(self.grid.affine) @ target.affine)
            # The small step makes ties fall one way, whichever way the target's axes run.
            return ndimage.affine_transform(
                self.labels, matrix, offset + 1e-4, target.shape, order=0, mode="grid-constant"
            )
        if not (isinstance(self.grid, Grayordinates) and isinstance(target, Grayordinates)):
            raise InputError(
                f"{where}: the label image is a {self.grid.kind}, and these data are not. Volumes take a NIfTI image, "
                "and surfaces a .dlabel.nii."
            )
        if any(target.density.get(name, count) != count for name, count in self.grid.density.items()) or (
            self.grid.volume and target.volume and self.grid.volume.key != target.volume.key
        ):
            raise InputError(f"{where}: has another density than the label image, {target} against {self.grid}.")
        return np.append(self.labels, 0)[target.columns_in(self.grid)]

    @property
    def ending(self) -> str:
        return ".nii.gz" if isinstance(self.grid, Grid) else ".dlabel.nii"

    def write(self, path: Path) -> None:
        if isinstance(self.grid, Grayordinates):
            write_cifti(path, self.labels[None], self.grid, labels=self.names)
            return
        write_image(path, self.labels.astype(np.int16), self.grid)
        write_table(_table_beside(path), ({"index": at, "name": name} for at, name in enumerate(self.names, 1)))

    def to_dict(self) -> Json:
        return {"grid": self.grid.to_dict(), "labels": as_text(self.labels.astype("<i4")), "names": list(self.names)}

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        grid = (Grayordinates if "structures" in stored["grid"] else Grid).from_dict(stored["grid"])
        return cls(grid, from_text(stored["labels"], "<i4").reshape(grid.shape), tuple(stored["names"]))


def _table_beside(image: Path) -> Path:
    return Path(re.sub(r"\.nii(\.gz)?$", ".tsv", str(image)))


def parcel_means(series: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`(frames, parcels)` from `(frames, points)` and those points' `labels`. `sizes` counts each parcel's points.

    Points that are constant or not finite take no part, and a parcel that has too few others is NaN.
    """
    low, high = series.min(axis=0), series.max(axis=0)
    points = np.flatnonzero((labels > 0) & np.isfinite(low) & np.isfinite(high) & ((low < high) | (len(series) == 1)))
    counts = np.bincount(labels[points] - 1, minlength=len(sizes))
    members = sparse.csr_array((np.ones(len(points)), (labels[points] - 1, points)), (len(sizes), series.shape[1]))
    sums = np.stack([members @ frame for frame in series])
    return np.where(counts >= np.maximum(LEAST_COVERAGE * sizes, 1), sums / counts.clip(1), np.nan).astype(np.float32)


def parcel_sizes(labels: np.ndarray, atlas: Atlas) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=len(atlas.names) + 1)[1:]
