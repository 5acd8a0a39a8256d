"""A model of the covariance between smoothed voxels: sampled frames, shrunk towards smooth random fields.

A new subject's noise is smooth in ways that no training frame shows. A model of the frames alone lets that through.
"""

import numpy as np
import torch
from scipy import optimize
from torch.nn import functional

from monai_fmri.engines.noise_model import LEAST_OWN_VARIANCE, normalise

MOST_BUMPS = 300
SPACINGS = (1, 2, 4)
SIGMA_PER_SPACING = 0.6
RIDGE = 0.8


class Fields:
    """Gaussian bumps at three scales over `positions`, in millimetres. Each scale gives every voxel unit variance."""

    def __init__(self, positions: np.ndarray) -> None:
        spacing = max(float(np.ptp(positions, axis=0).max()), 1.0)
        while 1 + _cells(positions, spacing / 1.1).max() <= min(MOST_BUMPS, len(positions) / 2):
            spacing /= 1.1
        scales = [_bumps(positions, spacing * factor) for factor in SPACINGS]
        self.counts, self.bumps = [len(bumps) for bumps in scales], torch.cat(scales)
        self.gram = (self.bumps @ self.bumps.T).numpy()


class SmoothNoise:
    """Estimated from `residuals`, `(frames, voxels)`, which it overwrites, and the inner fold of each."""

    def __init__(self, residuals: torch.Tensor, folds: torch.Tensor, fields: Fields) -> None:
        self.deviation, self.frames, self.bumps = normalise(residuals), residuals, fields.bumps
        frames, bumps = residuals.numpy(), fields.bumps.numpy()  # NumPy computes only half of a symmetric product.
        across = frames @ bumps.T
        gram = torch.from_numpy(np.block([[frames @ frames.T, across], [across.T, fields.gram]]))
        counts, n_voxels = torch.tensor([len(residuals), *fields.counts]), residuals.shape[1]
        shares = _shares(gram, counts, folds, n_voxels)
        # Noise finer than the bumps is not modelled, so it is taken to be nearly as strong as the finest of them.
        self.own = float(shares[-1] + RIDGE * shares[1] * n_voxels / fields.counts[0]) + LEAST_OWN_VARIANCE
        self.roots = shares[:-1].sqrt().repeat_interleave(counts)[:, None]
        self.core = torch.linalg.cholesky(gram * self.roots * self.roots.T + self.own * torch.eye(len(gram)))

    def whiten(self, patterns: torch.Tensor) -> torch.Tensor:
        """`(..., voxels)` times the inverse covariance, by Woodbury's identity."""
        scaled, n_frames = patterns.flatten(0, -2) / self.deviation, len(self.frames)
        loadings = self.roots * torch.cat([self.frames @ scaled.T, self.bumps @ scaled.T])
        shared = (self.roots * torch.cholesky_solve(loadings, self.core)).float().T
        scaled.addmm_(shared[:, :n_frames], self.frames, alpha=-1).addmm_(shared[:, n_frames:], self.bumps, alpha=-1)
        return scaled.div_(self.own * self.deviation).reshape(patterns.shape)


def _shares(gram: torch.Tensor, counts: torch.Tensor, folds: torch.Tensor, n_voxels: int) -> torch.Tensor:
    """The mixture of the frames' covariance, each scale's and the identity that is nearest to the true covariance.

    Every inner product between those matrices is a sum over a block of the squared `gram`.
    """
    squared, n_frames = gram.square(), len(folds)
    members = functional.one_hot(torch.repeat_interleave(counts), len(counts)).float()
    products = functional.pad(members.T @ squared @ members, (0, 1, 0, 1), value=n_voxels).double()
    with_truth = products[0].clone()
    # Frames of one fold share a subject's or a run's own noise, so only pairs across folds show what recurs.
    apart = folds[:, None] != folds if len(folds.unique()) > 1 else ~torch.eye(n_frames, dtype=torch.bool)
    with_truth[0] = (squared[:n_frames, :n_frames] * apart).sum() / apart.sum().clamp_min(1) * n_frames**2
    values, vectors = torch.linalg.eigh(products)
    roots = values.clamp_min(1e-6 * values[-1]).sqrt()
    return torch.from_numpy(optimize.nnls((vectors * roots).T.numpy(), (vectors.T @ with_truth / roots).numpy())[0])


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
