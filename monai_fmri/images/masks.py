"""Masks as tools write them: ones and zeros, or probabilities from 0 to 1 or in percent."""

from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.images.grids import Grid, resample_mask
from monai_fmri.images.voxels import read_volume

# In a graded map most steps between voxels go on in the same direction; between labels, at most a third do.
GRADED_SHARE = 0.4
LEAST_PEAK_PERCENT = 75


def read_mask(path: Path, one_region: bool = False) -> tuple[np.ndarray, Grid]:
    """Voxels above zero; for a map of probabilities, those above one half. With `one_region`, labels are an error."""
    volume, grid = read_volume(path)
    values = np.unique(volume[volume > 0])
    if not len(values):
        raise InputError(f"{path}: the mask is empty.")
    peak, is_whole = float(values[-1]), bool((values == values.round()).all())
    if len(values) == 1 or peak < 1.01:
        return volume > (0.5 if 0.5 < peak < 1.01 else 0), grid
    is_graded = not is_whole or _is_graded(volume)
    # Labels are numbered in turn, whereas the few levels of a coarse probability map are far apart.
    if peak <= 101 and (peak > 50 if is_graded else peak >= LEAST_PEAK_PERCENT and len(values) < peak / 4):
        return volume > 50, grid
    if one_region and not is_graded:
        raise InputError(
            f"{path}: a label image of {len(values)} regions, but `mask` takes one. Save the regions to analyse as an "
            "image of zeros and ones; to name peaks by them, give this one as `atlas`."
        )
    return volume > 0, grid


def _is_graded(volume: np.ndarray) -> bool:
    steps, onward = 0, 0
    for axis in range(3):
        signs = np.sign(np.diff(np.moveaxis(volume, axis, 0), axis=0))
        steps += int(np.count_nonzero(signs[:-1]))
        onward += int(np.count_nonzero(signs[:-1] * signs[1:] > 0))
    return onward > GRADED_SHARE * steps


def read_mask_on(path: Path, target: Grid, one_region: bool = False) -> np.ndarray:
    mask = resample_mask(*read_mask(path, one_region), target)
    if not mask.any():
        raise InputError(f"{path}: the mask covers no voxel of the scans. Check that both are in one space.")
    return mask
