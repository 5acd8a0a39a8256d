"""A low-rank plus diagonal model of the covariance between voxels."""

import torch

from monai_fmri.data.store import empty

RANK = 128
OVERSAMPLING = 16
SAMPLED_VOXELS = 10_000
LEAST_OWN_VARIANCE = 0.02


def normalise(residuals: torch.Tensor) -> torch.Tensor:
    """Scale `residuals` in place so that `residuals.T @ residuals` is their correlation; return their deviation."""
    squares = sum((block.square().sum(dim=0) for block in residuals.split(32)), torch.zeros(residuals.shape[1]))
    deviation = (squares / max(len(residuals), 1)).sqrt()
    deviation = deviation.clamp_min(0.1 * deviation.mean() if deviation.any() else 1.0)
    residuals.div_(deviation * len(residuals) ** 0.5)
    return deviation


class NoiseModel:
    """Estimated from `residuals`, `(frames, voxels)`, which it overwrites.

    It is never stored with a model, because its basis can identify the subjects it came from.
    """

    def __init__(self, residuals: torch.Tensor, rank: int = RANK) -> None:
        n_frames, n_voxels = residuals.shape
        self.deviation = normalise(residuals)
        self.loadings = _top_components(residuals, min(rank, n_frames // 4, n_voxels // 4))
        self.own = (1 - self.loadings.square().sum(dim=0)).clamp_min(LEAST_OWN_VARIANCE)
        self.core = (torch.eye(len(self.loadings)) + (self.loadings / self.own) @ self.loadings.T).double()

    def whiten(self, patterns: torch.Tensor) -> torch.Tensor:
        """`(..., voxels)` times the inverse covariance, by Woodbury's identity."""
        weighted = patterns.flatten(0, -2) / (self.deviation * self.own)
        shared = torch.linalg.solve(self.core, (self.loadings @ weighted.T).double()).float().T @ self.loadings
        return weighted.sub_(shared.div_(self.own)).div_(self.deviation).reshape(patterns.shape)


def _top_components(rows: torch.Tensor, rank: int) -> torch.Tensor:
    """A randomised SVD: `(rank, voxels)`, each component scaled by its singular value."""
    if rank == 0:
        return rows[:0]
    basis = torch.randn(len(rows), min(rank + OVERSAMPLING, len(rows)), generator=torch.Generator().manual_seed(0))
    # The basis lies in the space of frames, so a regular sample of the voxels is enough to find it.
    sample = rows[:, :: 1 + rows.shape[1] // SAMPLED_VOXELS].contiguous()
    for _ in range(2):
        basis = torch.linalg.qr(sample @ (basis.T @ sample).T).Q
    projected = torch.mm(basis.T, rows, out=empty(basis.shape[1], rows.shape[1]))
    rotation = torch.linalg.eigh((projected @ projected.T).double()).eigenvectors[:, -rank:].float()
    return torch.mm(rotation.T, projected, out=empty(rank, rows.shape[1]))
