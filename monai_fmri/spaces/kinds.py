"""The space that goes with each kind of geometry."""

from collections.abc import Sequence

import numpy as np

from monai_fmri.files import Json
from monai_fmri.images.geometry import Geometry, geometry_from_dict
from monai_fmri.images.gifti import Mesh
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.images.grids import Box, Grid
from monai_fmri.images.stored_arrays import from_text
from monai_fmri.spaces.base import Space, unpack_mask
from monai_fmri.spaces.parcels import Parcels
from monai_fmri.spaces.surface import Surface
from monai_fmri.spaces.volume import Volume


def space_on(
    grid: Geometry, mask: np.ndarray, input_grid: Geometry | None = None, box: Box = (), meshes: Sequence[Mesh] = ()
) -> Space:
    """`input_grid` and `box` apply to volumes, and `meshes` to surfaces."""
    whole = tuple(slice(0, side) for side in grid.shape)
    if isinstance(grid, Grid):
        return Volume(grid, input_grid if isinstance(input_grid, Grid) else grid, mask, box or whole)
    if isinstance(grid, Grayordinates):
        return Surface(grid, grid, mask, whole, tuple(meshes))
    return Parcels(grid, grid, mask, whole)


def space_from_dict(stored: Json) -> Space:
    grid, box = geometry_from_dict(stored["grid"]), tuple(slice(*side) for side in stored["box"])
    mask = unpack_mask(from_text(stored["mask"], "u1"), grid)
    return space_on(grid, mask, geometry_from_dict(stored["input_grid"]), box)
