"""All the points that a file has values for: a voxel grid, grayordinates or parcels."""

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.images.grids import Grid
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.images.resampling import resample

Geometry = Grid | Grayordinates | ParcelNames
AS_WORDS = {"volume": "a volume", "surface": "a surface", "parcels": "a table of parcels"}


def geometry_from_dict(stored: Json) -> Geometry:
    return (Grayordinates if "structures" in stored else ParcelNames if "names" in stored else Grid).from_dict(stored)


def conflict_between(source: Geometry, target: Geometry) -> str | None:
    """Why values on `source` cannot be brought to `target`."""
    if isinstance(target, ParcelNames) and target.atlas and source.kind == target.atlas.grid.kind:
        return None
    if source.kind != target.kind:
        return f"is {AS_WORDS[source.kind]} in place of {AS_WORDS[target.kind]}"
    return None if isinstance(target, Grid) else target.conflict(source)  # type: ignore[arg-type]


def moved(values: np.ndarray, source: Geometry, target: Geometry, where: object = "the image") -> np.ndarray:
    """Frames on the points of `target`, zero where `source` has none: resampled, or matched by vertex or name."""
    if conflict := conflict_between(source, target):
        raise InputError(f"{where}: {conflict}.")
    if isinstance(source, Grid) and isinstance(target, Grid):
        return resample(values, source, target)
    columns = target.columns_in(source)  # type: ignore[union-attr, arg-type]
    taken = values.take(columns, axis=-1)
    taken[..., columns < 0] = 0
    return taken
