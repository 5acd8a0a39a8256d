"""Masks as tools write them: ones and zeros, or probabilities from 0 to 1 or in percent."""

from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.images.cifti import is_cifti
from monai_fmri.images.geometry import Geometry, moved
from monai_fmri.images.gifti import is_gifti
from monai_fmri.images.headers import read_header
from monai_fmri.images.nifti import read_volume
from monai_fmri.images.parcel_tables import is_table
from monai_fmri.images.values import read_all

# In a graded map most steps between voxels go on in the same direction; between labels, at most a third do.
GRADED_SHARE = 0.4
# Labels are numbered in turn, whereas the few levels of a coarse map in percent are far apart.
LEAST_PEAK_PERCENT, LEAST_STEP_PERCENT = 80, 5
# Resampling with splines rings at an edge.
OVERSHOOT = 1.6


def read_mask(path: Path, one_region: bool = False) -> tuple[np.ndarray, Geometry]:
    """Voxels above zero; for a map of probabilities, those above one half. With `one_region`, labels are an error."""
    volume, grid = _read(path)
    values = np.unique(volume[volume > 0])
    if not len(values):
        raise InputError(f"{path}: the mask is empty.")
    peak = float(values[-1])
    if len(values) == 1 or peak < 1.01:
        return volume > (0.5 if 0.5 < peak < 1.01 else 0), grid
    # Labels that were stored with a scale factor are not whole, but there are no more of them than the largest.
    is_graded = len(values) > peak + 0.5 or _is_graded(volume)
    is_coarse_percent = LEAST_PEAK_PERCENT <= peak <= 101 and np.diff(values).min() >= LEAST_STEP_PERCENT
    for full in (1, 100):
        if is_coarse_percent and full == 100 or is_graded and full / 2 < peak < OVERSHOOT * full:
            return volume > full / 2, grid
    if one_region and not is_graded:
        raise InputError(
            f"{path}: a label image of {len(values)} regions, but `mask` takes one. Save the regions to analyse as an "
            "image of zeros and ones, or give this one as `regions` to analyse each."
        )
    if one_region and round(peak) == 255:
        raise InputError(
            f"{path}: graded from 0 to 255, so it may be probabilities or a picture of a brain. Save the voxels to "
            "analyse as an image of zeros and ones."
        )
    return volume > 0, grid


def _read(path: Path) -> tuple[np.ndarray, Geometry]:
    if not (is_cifti(path) or is_gifti(path) or is_table(path)):
        return read_volume(path)
    header = read_header([path], is_run=False)
    return np.nan_to_num(read_all(header)[0]), header.grid


def _is_graded(volume: np.ndarray) -> bool:
    steps, onward = 0, 0
    for axis in range(volume.ndim):
        signs = np.sign(np.diff(np.moveaxis(volume, axis, 0), axis=0))
        steps += int(np.count_nonzero(signs[:-1]))
        onward += int(np.count_nonzero(signs[:-1] * signs[1:] > 0))
    return onward > GRADED_SHARE * steps


def read_mask_on(path: Path, target: Geometry, one_region: bool = False) -> np.ndarray:
    mask, source = read_mask(path, one_region)
    mask = moved(mask.astype(np.float32), source, target, path) >= 0.5
    if not mask.any():
        raise InputError(f"{path}: the mask covers no voxel of the scans. Check that both are in one space.")
    return mask
