"""A low-rank plus diagonal model of the covariance between voxels."""

import torch

from monai_fmri.data.store import empty
from monai_fmri.engines.fields import Fields

RANK = 128
OVERSAMPLING = 16
SAMPLED_VOXELS = 10_000
LEAST_OWN_VARIANCE = 0.02
VALUES_AT_ONCE = 2**18


class NoiseModel:
    """In units of each voxel's own `deviation`: the identity, `components`, and `fields` with these `variances`.

    It is never stored with a model, because its components can identify the subjects they came from.
    """

    def __init__(
        self,
        deviation: torch.Tensor,
        components: torch.Tensor,
        fields: Fields | None = None,
        variances: torch.Tensor | None = None,
    ) -> None:
        self.deviation, self.components, self.bumps = deviation, components, fields.bumps if fields else components[:0]
        gram, self.roots = components @ components.T, torch.ones(len(components), 1, dtype=torch.double)
        if fields and variances is not None:
            across = components @ fields.bumps.T
            gram = torch.vstack([torch.hstack([gram, across]), torch.hstack([across.T, fields.gram])])
            self.roots = torch.cat([self.roots, variances.sqrt().repeat_interleave(fields.counts)[:, None]])
        self.core = torch.linalg.lu_factor(gram * self.roots * self.roots.T + torch.eye(len(gram)))

    def whiten(self, patterns: torch.Tensor) -> torch.Tensor:
        """`(..., voxels)` times the inverse covariance, by Woodbury's identity."""
        scaled, rank = patterns.flatten(0, -2) / self.deviation, len(self.components)
        loadings = self.roots * torch.cat([self.components @ scaled.T, self.bumps @ scaled.T])
        shared = (self.roots * torch.linalg.lu_solve(*self.core, loadings)).float().T
        scaled.addmm_(shared[:, :rank], self.components, alpha=-1).addmm_(shared[:, rank:], self.bumps, alpha=-1)
        return scaled.div_(self.deviation).reshape(patterns.shape)

    def explained(self, whitened: torch.Tensor) -> torch.Tensor:
        """The part of the patterns behind `whitened` that the components account for."""
        return (whitened * self.deviation) @ self.components.T @ self.components * self.deviation


def unsmoothed_noise(residuals: torch.Tensor, rank: int = RANK) -> NoiseModel:
    """From `residuals`, `(frames, voxels)`, which it overwrites."""
    deviation = normalise(residuals)
    components = top_components(residuals, rank)
    own = (1 - _squares(components)).clamp_min(LEAST_OWN_VARIANCE).sqrt()
    return NoiseModel(deviation * own, components.div_(own))


def normalise(residuals: torch.Tensor) -> torch.Tensor:
    """Scale `residuals` in place so that `residuals.T @ residuals` is their correlation; return their deviation."""
    deviation = (_squares(residuals) / max(len(residuals), 1)).sqrt()
    deviation = deviation.clamp_min(0.1 * deviation.mean() if deviation.any() else 1.0)
    residuals.div_(deviation * len(residuals) ** 0.5)
    return deviation


def top_components(rows: torch.Tensor, rank: int) -> torch.Tensor:
    """A randomised SVD: `(rank, voxels)`, each component scaled by its singular value."""
    rank = min(rank, min(rows.shape) // 4)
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


def _squares(rows: torch.Tensor) -> torch.Tensor:
    """Sums down the columns, without a second array the size of `rows`."""
    total = torch.zeros(rows.shape[1])
    for block in rows.split(1 + VALUES_AT_ONCE // len(total)):
        total += block.square().sum(dim=0)
    return total
