"""The covariance of the noise between voxels, as a diagonal plus a few factors."""

import torch

from monai_fmri.data.store import empty
from monai_fmri.estimators.spatial_basis import SpatialBasis

VALUES_AT_ONCE = 2**18
# Of a voxel's variance. Factors fitted to few frames can seem to explain all of it.
LEAST_SPECIFIC_VARIANCE = 0.02


class Covariance:
    """`C = S (I + F'F + B' V B) S`: the voxels' `deviation` `S`, `factors` `F`, a `basis` `B` with `variances` `V`.

    It is never stored with a model, because its factors can identify the subjects they came from.
    """

    def __init__(
        self,
        deviation: torch.Tensor,
        factors: torch.Tensor,
        basis: SpatialBasis | None = None,
        variances: torch.Tensor | None = None,
    ) -> None:
        self.deviation, self.factors, self.basis = deviation, factors, basis.functions if basis else factors[:0]
        gram, self.roots = gram_of(factors), torch.ones(len(factors), 1, dtype=torch.double)
        if basis and variances is not None:
            across = factors @ basis.functions.T
            gram = torch.vstack([torch.hstack([gram, across]), torch.hstack([across.T, basis.gram])])
            self.roots = torch.cat([self.roots, variances.sqrt().repeat_interleave(basis.counts)[:, None]])
        self.core = torch.linalg.lu_factor(gram * self.roots * self.roots.T + torch.eye(len(gram)))

    def solve(self, patterns: torch.Tensor) -> torch.Tensor:
        """`(..., voxels)` times `C^-1`. By Woodbury's identity, `(I + U'U)^-1 = I - U' (I + UU')^-1 U`."""
        scaled, rank = patterns.flatten(0, -2) / self.deviation, len(self.factors)
        loadings = self.roots * torch.cat([self.factors @ scaled.T, self.basis @ scaled.T])
        shared = (self.roots * torch.linalg.lu_solve(*self.core, loadings)).float().T
        scaled.addmm_(shared[:, :rank], self.factors, alpha=-1).addmm_(shared[:, rank:], self.basis, alpha=-1)
        return scaled.div_(self.deviation).reshape(patterns.shape)

    def shared_part(self, solved: torch.Tensor) -> torch.Tensor:
        """`S F'F S` times `solved`: the part of the patterns behind it that the factors account for."""
        return (solved * self.deviation) @ self.factors.T @ self.factors * self.deviation


def gram_of(rows: torch.Tensor) -> torch.Tensor:
    """`rows @ rows.T`, of which NumPy works out only one half."""
    return torch.from_numpy(rows.numpy() @ rows.numpy().T)


def factor_covariance(residuals: torch.Tensor, rank: int = 128) -> Covariance:
    """Principal-component factor analysis of `residuals`, `(frames, voxels)`, which it overwrites (Fan et al. 2013).

    The factors are the correlation matrix's `rank` leading components, and each voxel keeps the variance that they
    leave. More than about a fifth as many factors as frames would be fitted to chance.
    """
    deviation = normalise(residuals)
    factors = top_components(residuals, rank)
    specific = (1 - _squares(factors)).clamp_min(LEAST_SPECIFIC_VARIANCE).sqrt()
    return Covariance(deviation * specific, factors.div_(specific))


def shrunk_covariance(residuals: torch.Tensor) -> Covariance:
    """`(1 - s) R + s I` for the correlations `R` of `residuals`, `(n, p)`, which it overwrites; `s = p / (p + n)`.

    That counts the identity as `p` more observations. Ledoit and Wolf's `s` is best for the covariance itself, but
    several times too small for its inverse.
    """
    deviation, shrinkage = normalise(residuals), residuals.shape[1] / sum(residuals.shape)
    factors = torch.linalg.qr(residuals, mode="r").R if len(residuals) > residuals.shape[1] else residuals
    return Covariance(deviation * shrinkage**0.5, factors.mul_((1 / shrinkage - 1) ** 0.5))


def normalise(residuals: torch.Tensor) -> torch.Tensor:
    """Scale `residuals` in place so that `residuals.T @ residuals` is their correlation; return their deviation."""
    deviation = (_squares(residuals) / max(len(residuals), 1)).sqrt()
    deviation = deviation.clamp_min(0.1 * deviation.mean() if deviation.any() else 1.0)  # Or a quiet voxel would rule.
    residuals.div_(deviation * len(residuals) ** 0.5)
    return deviation


def top_components(rows: torch.Tensor, rank: int, oversampling: int = 16, sampled_voxels: int = 10_000) -> torch.Tensor:
    """`(rank, voxels)`, each scaled by its singular value: a randomised SVD (Halko et al. 2011, algorithm 4.4).

    The range that it seeks lies in the space of frames, so a regular sample of the voxels is enough to find it.
    """
    rank = min(rank, min(rows.shape) // 4)
    if rank == 0:
        return rows[:0]
    basis = torch.randn(len(rows), min(rank + oversampling, len(rows)), generator=torch.Generator().manual_seed(0))
    sample = rows[:, :: 1 + rows.shape[1] // sampled_voxels].contiguous()
    for _ in range(2):
        basis = torch.linalg.qr(sample @ (basis.T @ sample).T).Q
    projected = torch.mm(basis.T, rows, out=empty(basis.shape[1], rows.shape[1]))
    rotation = torch.linalg.eigh(gram_of(projected).double()).eigenvectors[:, -rank:].float()
    return torch.mm(rotation.T, projected, out=empty(rank, rows.shape[1]))


def _squares(rows: torch.Tensor) -> torch.Tensor:
    """Sums down the columns, without a second array the size of `rows`."""
    total = torch.zeros(rows.shape[1])
    for block in rows.split(1 + VALUES_AT_ONCE // len(total)):
        total += block.square().sum(dim=0)
    return total
