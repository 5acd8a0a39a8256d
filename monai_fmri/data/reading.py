"""A run's values, or a ready-made map's, on the points of the analysis."""

import numpy as np
from scipy import ndimage

from monai_fmri.cohorts.records import Map, Run
from monai_fmri.errors import InputError
from monai_fmri.images.atlases import Atlas, parcel_means, parcel_sizes
from monai_fmri.images.geometry import Geometry, moved
from monai_fmri.images.grids import Grid, only_reorients, reorient
from monai_fmri.images.masks import read_mask_on
from monai_fmri.images.nifti import as_volumes
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.images.resampling import resample
from monai_fmri.images.values import read_all, read_chunks, read_map

# Voxels.
SMALLEST_GAP = 20


def _atlas_for(source: Geometry, grid: Geometry) -> Atlas | None:
    return grid.atlas if isinstance(grid, ParcelNames) and source.kind != "parcels" else None


def read_series(run: Run, grid: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Finite `(frames, points)`, and the flat mask of those points on `grid`."""
    source = run.header.grid
    if isinstance(source, Grid) and isinstance(grid, Grid):
        return _of_volumes(run, source, grid)
    if atlas := _atlas_for(source, grid):
        labels, (series, mask) = atlas.on(source, run.entry.image[0]).ravel(), read_series(run, source)
        series, columns = parcel_means(series, labels[mask], parcel_sizes(labels, atlas)), np.arange(grid.size)
    else:
        series, columns = read_all(run.header), moved(np.arange(1, source.size + 1), source, grid) - 1
    mask = (columns >= 0) & np.isfinite(series.sum(axis=0))[columns]
    if run.entry.brain_mask and not atlas:
        mask &= read_mask_on(run.entry.brain_mask, grid)
    is_as_stored = np.array_equal(columns[mask], np.arange(series.shape[1]))
    return series if is_as_stored else series.take(columns[mask], axis=1), mask


def _of_volumes(run: Run, source: Grid, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Holds only the voxels that are finite and ever not zero."""
    is_same, as_stored = only_reorients(source, grid), Grid(source.shape[::-1], source.affine[:, [2, 1, 0, 3]])
    position = np.arange(grid.size)
    if is_same:
        position = reorient(as_volumes(position[None], source)[0], source, grid).ravel()
    allowed = read_mask_on(run.entry.brain_mask, grid).ravel() if run.entry.brain_mask else np.ones(grid.size, bool)
    # Flags are kept in the order of the chunks, and the columns to take are found again only when they change.
    usable, found = np.zeros((2, grid.size), bool)
    usable[position] = allowed
    parts, places, columns = [], np.empty(0, int), np.empty(0, int)
    for chunk in read_chunks(run.header):
        if not is_same:
            finite = chunk if np.isfinite(chunk).all() else np.nan_to_num(chunk, posinf=0, neginf=0)
            chunk = resample(finite.reshape(-1, *as_stored.shape), as_stored, grid).reshape(len(chunk), -1)
        low, high = chunk.min(axis=0), chunk.max(axis=0)
        usable &= np.isfinite(low) & np.isfinite(high)
        before, found = found, usable & (found | (low != 0) | (high != 0))
        if not np.array_equal(before, found):
            places = np.flatnonzero(found[position])
            columns = position[places]
        parts.append((places, chunk.take(columns, axis=1)))
    mask = found[position]
    series, start = np.zeros((run.n_frames, len(places)), np.float32), 0
    while parts:
        own, values = parts.pop(0)
        rows = series[start : start + len(values)]
        if own is places:
            rows[:] = values
        else:
            rows[:, np.searchsorted(places, own[mask[own]])] = values[:, mask[own]]
        start += len(values)
    return series, mask


def map_values(one: Map, grid: Geometry) -> np.ndarray:
    """Flat on `grid`, and NaN where the map has no value."""
    source, path = one.header.grid, one.header.files[0]
    values = read_map(one.header, one.frame)
    present = _has_value(values) & (read_mask_on(one.entry.brain_mask, source) if one.entry.brain_mask else True)
    if not present.any():
        raise InputError(f"{path}: map {one.frame} is empty, or all zero.")
    if atlas := _atlas_for(source, grid):
        labels = atlas.on(source, path).ravel()
        return parcel_means(np.where(present, values, np.nan).reshape(1, -1), labels, parcel_sizes(labels, atlas))[0]
    # Dividing by the interpolated mask keeps the background out of the values at the edge.
    sums, share = moved(np.stack([np.where(present, values, 0), present]), source, grid, path)
    return np.where(share >= 0.5, sums / share.clip(0.5), np.nan).ravel()


def _has_value(values: np.ndarray) -> np.ndarray:
    """Tools write NaN or zero where they estimated nothing. Rounding gives zeros too, and those are values."""
    is_finite = np.isfinite(values)
    is_given = is_finite & (values != 0)
    magnitudes = np.abs(values[is_given])
    n_smallest = np.sum(magnitudes == magnitudes.min(initial=np.inf))
    if n_smallest <= 2:
        return is_given
    if values.ndim == 3:  # Rounding scatters its zeros, whereas a mask leaves them in clumps.
        clumps = ndimage.label(~is_given)[0]
        return is_given | (is_finite & (np.bincount(clumps.ravel())[clumps] < SMALLEST_GAP))
    return is_finite if np.sum(values == 0) <= 2 * n_smallest else is_given
