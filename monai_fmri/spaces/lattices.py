"""Group points by the cells of a cubic lattice."""

from collections.abc import Callable

import numpy as np

# Millimetres: wider than any brain, and finer than any voxel.
WIDEST, FINEST = 1000.0, 0.01


def lattice_cells(positions: np.ndarray, spacing: float) -> np.ndarray:
    """For each position, the number of the lattice cell that holds it, counting only cells that hold any."""
    corners = ((positions - positions.min(axis=0)) // spacing).astype(np.int64)
    return np.unique(np.ravel_multi_index(tuple(corners.T), corners.max(axis=0) + 1), return_inverse=True)[1]


def finest_cells(cells_at: Callable[[float], np.ndarray], n_points: int, most: int) -> np.ndarray:
    """`cells_at` about the smallest spacing that gives at most `most` cells, found by bisection."""
    if n_points <= most:
        return np.arange(n_points)
    fine, wide, best = FINEST, WIDEST, None
    while wide > 1.05 * fine:
        cells = cells_at(middle := (fine * wide) ** 0.5)
        fine, wide, best = (middle, wide, best) if cells.max() >= most else (fine, middle, cells)
    return cells_at(WIDEST) % most if best is None else best
