"""Smooth random fields inside a mask, as sums of Gaussian bumps."""

import numpy as np
import torch
from torch.nn import functional

MOST_BUMPS = 300
SPACINGS = (1, 2, 4)
SIGMA_PER_SPACING = 0.6


class Fields:
    """Bumps at three scales, finest first, over `positions` in millimetres. Each scale gives a voxel unit variance.

    `products` holds the inner products between the scales' covariance matrices and, last, the identity.
    """

    def __init__(self, positions: np.ndarray) -> None:
        spacing = max(float(np.ptp(positions, axis=0).max()), 1.0)
        while 1 + _cells(positions, spacing / 1.1).max() <= min(MOST_BUMPS, len(positions) / 2):
            spacing /= 1.1
        scales = [_bumps(positions, spacing * factor) for factor in SPACINGS]
        self.counts, self.bumps = torch.tensor([len(bumps) for bumps in scales]), torch.cat(scales)
        self.gram = self.bumps @ self.bumps.T
        self.members = functional.one_hot(torch.repeat_interleave(self.counts)).float()
        between = self.members.T @ self.gram.square() @ self.members
        self.products = functional.pad(between, (0, 1, 0, 1), value=len(positions)).double()

    def overlaps(self, rows: torch.Tensor) -> torch.Tensor:
        """The inner products of `rows.T @ rows` with the same matrices."""
        with_scales = (rows @ self.bumps.T).square().sum(dim=0) @ self.members
        return functional.pad(with_scales, (0, 1), value=rows.square().sum().item()).double()


def _cells(positions: np.ndarray, spacing: float) -> np.ndarray:
    """For each position, the number of the lattice cell that holds it, counting only cells that hold any."""
    corners = ((positions - positions.min(axis=0)) // spacing).astype(np.int64)
    return np.unique(np.ravel_multi_index(tuple(corners.T), corners.max(axis=0) + 1), return_inverse=True)[1]


def _bumps(positions: np.ndarray, spacing: float) -> torch.Tensor:
    cells, points = torch.from_numpy(_cells(positions, spacing)), torch.from_numpy(positions).float()
    sizes = torch.bincount(cells)[:, None]
    centres = torch.zeros(len(sizes), 3).index_add_(0, cells, points) / sizes
    exponents = torch.cdist(centres, points).square_().div_(2 * (SIGMA_PER_SPACING * spacing) ** 2)
    # Denormal numbers slow a matrix product many times over.
    return functional.normalize(exponents.clamp_max_(20).neg_().exp_().mul_(sizes.sqrt()), dim=0)
