"""Which frames of a run take no part: not yet steady, scrubbed, or moved."""

import numpy as np

from monai_fmri.cohorts.records import Run
from monai_fmri.errors import InputError

NILEARN_STRATEGIES = ("simple", "scrubbing", "compcor", "ica_aroma")


def nilearn_confounds(run: Run, strategy: str) -> tuple[np.ndarray, np.ndarray]:
    """The series of one of nilearn's strategies, and which frames it keeps."""
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    try:
        series, kept = load_confounds_strategy(str(run.entry.image[0]), denoise_strategy=strategy)
    except (ValueError, KeyError) as error:
        raise InputError(f"{run.entry.confounds}: nilearn cannot apply `{strategy}`: {error}") from error
    is_kept = np.ones(run.n_frames, bool) if kept is None else np.isin(np.arange(run.n_frames), kept)
    return np.nan_to_num(series.to_numpy(float)), is_kept


def censored_frames(run: Run, confounds: object) -> np.ndarray:
    """The frames that cleaning leaves out under this `confounds` setting."""
    if confounds == "scrubbing" and run.confounds:
        return ~(run.steady & nilearn_confounds(run, "scrubbing")[1])
    return ~run.steady


def moved_frames(run: Run, threshold: float | None) -> np.ndarray:
    """Flagged by the user, or displaced by over `threshold` mm. fMRIPrep's outliers count only where that cannot."""
    if run.confounds is None:
        return np.zeros(run.n_frames, bool)
    if threshold is not None and (displacement := run.confounds.displacement) is not None:
        return run.confounds.flagged | (displacement > threshold)
    return run.confounds.flagged | run.confounds.outliers
