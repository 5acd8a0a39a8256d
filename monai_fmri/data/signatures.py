"""Recognise a scan by its noise, after it was rounded, rescaled, detrended or trimmed."""

import base64
from collections.abc import Iterator, Sequence

import numpy as np

SAMPLED_VOXELS = 8192
LENGTH = 384
# Signatures of distinct scans correlate by 0 ± 1/√length; that of half a scan, by 0.7 with the whole's.
SAME_SCAN = 0.7
WORTH_COMPARING = 0.45
FEWEST_VALUES = 64
ROWS_AT_ONCE = 1024
PARCEL_LAGS = [(first, last) for last in range(6, 37, 3) for first in range(3, last, 3)]
FEWEST_LAGS = 20


def _scrambled(mask: np.ndarray) -> np.ndarray:
    """A fixed 32-bit number for each voxel of a flat mask, which depends only on its place in the grid."""
    return (np.flatnonzero(mask).astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)


def _fast_noise(series: np.ndarray) -> np.ndarray:
    """Second differences hold next to no response. They are clipped, so that no spike of motion rules them."""
    noise = np.diff(series.astype(float), n=2, axis=0)
    return (noise / np.maximum(noise.std(axis=0), 1e-30)).clip(-1.5, 1.5)


def noise_marks(series: np.ndarray, mask: np.ndarray, are_parcels: bool = False) -> np.ndarray:
    """For a sample of the voxels of `series`, `(frames, voxels of the flat mask)`, rows of numbers that mark the scan.

    Each is the mean product of three noise values, which is zero but for chance. Other voxels get zero. Parcels are
    few and share their noise, so they get a row for each of many lags.
    """
    lags = [lag for lag in PARCEL_LAGS if 3 * lag[1] < len(series)] if are_parcels else [(3, 7)]
    marks, taken = np.zeros((len(lags), series.shape[1])), _scrambled(mask) < SAMPLED_VOXELS / mask.size * 2**32
    if len(series) > 10 and (not are_parcels or len(lags) >= FEWEST_LAGS):
        noise = _fast_noise(series[:, taken])
        for row, (first, last) in zip(marks, lags, strict=True):
            row[taken] = (noise[:-last] * noise[first : first - last] * noise[last:]).mean(axis=0)
    return marks


def signature_of(marks: np.ndarray, mask: np.ndarray) -> str:
    """A count sketch of the marks, which keeps their correlation between scans; empty if there are too few."""
    scrambled, marks = _scrambled(mask)[marks != 0], marks[marks != 0]
    if len(marks) < FEWEST_VALUES:
        return ""
    signs = 2.0 * (scrambled // LENGTH % 2) - 1
    sums = np.bincount((scrambled % LENGTH).astype(int), signs * (marks - marks.mean()), LENGTH)
    return base64.b64encode(np.round(127 * sums / max(np.abs(sums).max(), 1e-30)).astype(np.int8).tobytes()).decode()


def share_noise(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two series `(frames, the same voxels)` have the same noise at some shift in time."""
    one, other = _fast_noise(first), _fast_noise(second)
    products = one @ other.T / np.sqrt(np.mean(one**2) * np.mean(other**2)) / one.shape[1]
    least = min(products.shape) // 2
    return max(products.diagonal(shift).mean() for shift in range(least - len(one), len(other) - least + 1)) > SAME_SCAN


def _unit_rows(signatures: Sequence[str]) -> np.ndarray:
    rows = np.zeros((len(signatures), LENGTH), np.float32)
    for row, text in zip(rows, signatures, strict=True):
        if text:
            row[:] = np.frombuffer(base64.b64decode(text), np.int8)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def matches(signatures: Sequence[str], others: Sequence[str], least: float = SAME_SCAN) -> Iterator[tuple[int, int]]:
    """Each position in `signatures` and position in `others` that correlate by more than `least`."""
    rows, columns = _unit_rows(signatures), _unit_rows(others).T
    for start in range(0, len(rows), ROWS_AT_ONCE):
        for row, column in np.argwhere(rows[start : start + ROWS_AT_ONCE] @ columns > least).tolist():
            yield start + row, column
