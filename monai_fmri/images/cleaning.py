"""Remove drift and confounds from voxel time series."""

import numpy as np

SECONDS_PER_DRIFT_ORDER = 150
COLUMNS_AT_ONCE = 2048


def drift_regressors(n_frames: int, repetition_time: float) -> np.ndarray:
    """`(frames, order + 1)` Legendre polynomials: a constant, and one order per 150 s begun."""
    order = min(int(np.ceil(n_frames * repetition_time / SECONDS_PER_DRIFT_ORDER)), max(n_frames - 2, 0))
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, n_frames), order)


def orthonormal_basis(regressors: np.ndarray) -> np.ndarray:
    """Columns that span `regressors`, less any that repeat others."""
    norms = np.linalg.norm(regressors, axis=0)
    left, strengths, _ = np.linalg.svd(regressors[:, norms > 0] / norms[norms > 0], full_matrices=False)
    return left[:, strengths > 1e-7 * strengths[0]]


def standardize(
    series: np.ndarray, regressors: np.ndarray, steady: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Replace float32 `series`, `(frames, voxels)`, by z-scored residuals; return each voxel's mean and deviation.

    `regressors` must include a constant. Frames that are not `steady` take no part and become zero, as do
    voxels that do not vary.
    """
    steady = np.ones(len(series), bool) if steady is None else steady
    fitted = orthonormal_basis(regressors[steady])
    basis = np.zeros((len(series), fitted.shape[1]), np.float32)
    basis[steady] = fitted
    weights = (steady / steady.sum()).astype(np.float32)
    mean, deviation = np.empty((2, series.shape[1]), np.float32)
    # Blocks of columns stay in the processor's cache through all the passes.
    for start in range(0, series.shape[1], COLUMNS_AT_ONCE):
        columns = slice(start, start + COLUMNS_AT_ONCE)
        origin = series[steady.argmax(), columns].copy()
        block = series[:, columns] - origin  # Exactly zero for a constant voxel, and kind to float32.
        block[~steady] = 0
        mean[columns] = origin + weights @ block
        block -= basis @ (basis.T @ block)
        spread = np.sqrt(np.einsum("tv,tv->v", block, block) / np.float32(steady.sum()))
        spread[spread <= 1e-6 * np.abs(mean[columns])] = 0
        deviation[columns] = spread
        np.multiply(block, np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0), out=series[:, columns])
    return mean, deviation


def percent_gain(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """What turns z-scores into percent signal change; zero for a voxel with no baseline above its noise."""
    return np.divide(100 * deviation, mean, out=np.zeros_like(mean), where=mean > deviation)
