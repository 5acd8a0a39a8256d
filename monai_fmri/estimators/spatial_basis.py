"""Gaussian basis functions at several scales, which span smooth noise (as in Nychka et al. 2015)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.spaces.base import Smoother
from monai_fmri.spaces.lattices import lattice_cells


class SpatialBasis:
    """`functions`, `(functions, voxels)`, on lattices over `positions` in millimetres; `counts` of them at each scale.

    Scale s has the covariance `M_s = B_s' B_s`, with a diagonal of ones. `products` holds the Frobenius products
    between those and, last, the identity. The finest lattice has up to `most` cells, which bounds the cost of solving;
    the others are wider by the factors in `scales`.
    """

    def __init__(self, positions: np.ndarray, most: int = 300, scales: Sequence[int] = (1, 2, 4)) -> None:
        spacing = max(float(np.ptp(positions, axis=0).max()), 1.0)
        while 1 + lattice_cells(positions, spacing / 1.1).max() <= min(most, len(positions) / 2):
            spacing /= 1.1
        by_scale = [_gaussians(positions, spacing * factor) for factor in scales]
        self.counts, self.functions = torch.tensor([len(part) for part in by_scale]), torch.cat(by_scale)
        self.gram = self.functions @ self.functions.T
        self.members = functional.one_hot(torch.repeat_interleave(self.counts)).float()
        between = self.members.T @ self.gram.square() @ self.members
        self.products = functional.pad(between, (0, 1, 0, 1), value=len(positions)).double()

    def products_with(self, rows: torch.Tensor) -> torch.Tensor:
        """The Frobenius products of `rows.T @ rows` with each `M_s` and the identity."""
        with_scales = (rows @ self.functions.T).square().sum(dim=0) @ self.members
        return functional.pad(with_scales, (0, 1), value=rows.square().sum().item()).double()


@lru_cache(maxsize=4)
def basis_for(smoother: Smoother) -> SpatialBasis | None:
    """Shared by all fits. Unsmoothed voxels get none: they are too many."""
    return SpatialBasis(smoother.positions) if smoother.fwhm else None


def _gaussians(positions: np.ndarray, spacing: float, sigma: float = 0.6) -> torch.Tensor:
    """One for each cell. A `sigma` of that many spacings makes neighbours overlap enough to sum to a flat field."""
    cells, points = torch.from_numpy(lattice_cells(positions, spacing)), torch.from_numpy(positions).float()
    sizes = torch.bincount(cells)[:, None]
    centres = torch.zeros(len(sizes), 3).index_add_(0, cells, points) / sizes
    exponents = torch.cdist(centres, points).square_().div_(2 * (sigma * spacing) ** 2)
    # Denormal numbers slow a matrix product many times over.
    return functional.normalize(exponents.clamp_max_(20).neg_().exp_().mul_(sizes.sqrt()), dim=0)
