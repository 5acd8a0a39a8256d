"""One subject's connectivity, over all their runs."""

from collections.abc import Iterable

import numpy as np
import torch

from monai_fmri.cohorts.censoring import moved_frames
from monai_fmri.cohorts.samples import Samples, TrialTiming
from monai_fmri.cohorts.trials import FEWEST_FRAMES
from monai_fmri.data.store import Store
from monai_fmri.features.regions import Regions
from monai_fmri.images.connectivity import log_correlation, upper_triangle


def usable_frames(samples: Samples[TrialTiming], store: Store, run: int) -> np.ndarray:
    is_usable = ~moved_frames(samples.cohort.runs[run], samples.timing.motion_threshold)
    is_usable[store.scans[run].censored] = False
    return is_usable


def connectome(samples: Samples[TrialTiming], store: Store, runs: Iterable[int], regions: Regions) -> np.ndarray:
    """The upper triangle of `log_correlation`, from the usable frames of `runs`, each standardised on its own.

    It is NaN for a region that one of the runs lacks, and everywhere if there are too few frames.
    """
    parts, is_present = [], torch.ones(regions.count, dtype=torch.bool)
    for run in runs:
        series = regions.series(store.series(run))[usable_frames(samples, store, run)]
        if len(series) > 1:
            parts.append((series - series.mean(dim=0)) / series.std(dim=0).clamp_min(1e-20))
            is_present &= regions.series(torch.from_numpy(store.columns(run).present)) > 0
    if sum(map(len, parts)) < FEWEST_FRAMES:
        return np.full(regions.n_connections, np.nan, np.float32)
    matrix = log_correlation(torch.cat(parts) * is_present)
    return upper_triangle(matrix.where(is_present[:, None] & is_present, torch.nan)).numpy()
