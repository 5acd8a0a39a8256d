"""The points on which a cohort is analysed, and the region of them that the settings allow."""

from dataclasses import replace

import numpy as np

from monai_fmri.cohorts.records import Cohort
from monai_fmri.errors import InputError
from monai_fmri.files import located
from monai_fmri.images.atlases import Atlas
from monai_fmri.images.geometry import AS_WORDS, Geometry
from monai_fmri.images.grids import Grid
from monai_fmri.images.limits import MAX_VOXELS
from monai_fmri.images.masks import read_mask_on
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.images.resampling import resample

GREY_MATTER = "grey_matter"


def analysis_grid(
    cohort: Cohort, input_grid: Geometry, voxel_size: float | None, parcellation: str | None, mask: str | None
) -> Geometry:
    if voxel_size and (parcellation or not isinstance(input_grid, Grid)):
        raise InputError("`voxel_size` applies only to volumes that are not parcellated. Remove it.")
    if parcellation:
        if input_grid.kind == "parcels":
            raise InputError(
                f"{cohort.runs[0].entry.image[0]}: holds parcels already, so `parcellation` does not apply. Remove it, "
                "or choose among a folder's atlases with `select`."
            )
        atlas = Atlas.read(located(parcellation, cohort.root))
        if not atlas.on(input_grid, parcellation).any():
            raise InputError(
                f"{parcellation}: its parcels cover no voxel of the scans. Check that both are in one space."
            )
        atlas = replace(atlas, labels=atlas.labels * region_of(mask, atlas.grid, cohort))
        return ParcelNames(len(atlas.names), atlas.names, atlas)
    grid = input_grid.canonical()
    if voxel_size and isinstance(grid, Grid) and (grid := grid.with_voxel_size(voxel_size)).size > MAX_VOXELS:
        raise InputError(f"`voxel_size` {voxel_size:g} gives a grid past {MAX_VOXELS:,} voxels. It is in mm.")
    return grid


def region_of(mask: str | None, grid: Geometry, cohort: Cohort) -> np.ndarray:
    if mask is None or (isinstance(grid, ParcelNames) and grid.atlas):  # An atlas was masked when it was read.
        return np.ones(grid.shape, bool)
    if mask != GREY_MATTER:
        return read_mask_on(located(mask, cohort.root), grid, one_region=True)
    if not isinstance(grid, Grid):
        raise InputError(f"`mask` {GREY_MATTER} is for volumes, and each run is {AS_WORDS[grid.kind]}. Remove it.")
    from nilearn.datasets import load_mni152_gm_template

    template = load_mni152_gm_template(resolution=1)
    probability, source = np.asarray(template.dataobj, np.float32), Grid(template.shape, template.affine)
    return resample(probability, source, grid) > 0.2
