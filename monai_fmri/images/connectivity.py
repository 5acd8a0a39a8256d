"""Functional connectivity on plain tensors. These compile to TorchScript."""

import torch


def region_means(frames: torch.Tensor, region_of: torch.Tensor, n_regions: int) -> torch.Tensor:
    """`(..., points)` to `(..., regions)`. A point whose region is `n_regions` takes no part."""
    rows = frames.reshape(-1, frames.shape[-1])
    sums = rows.new_zeros(len(rows), n_regions + 1).index_add_(1, region_of, rows)
    means = sums / torch.bincount(region_of, minlength=n_regions + 1).clamp_min(1)
    return means[:, :n_regions].reshape(list(frames.shape[:-1]) + [n_regions])


def correlation(series: torch.Tensor, shrinkage: float = 0.0) -> torch.Tensor:
    """`(1 - shrinkage) R + shrinkage I` from `(..., frames, regions)`. A constant region correlates with no other."""
    centred = series - series[..., :1, :]
    centred = centred - centred.mean(dim=-2, keepdim=True)
    unit = centred / centred.square().sum(dim=-2, keepdim=True).sqrt().clamp_min(1e-20)
    identity = torch.eye(series.shape[-1], dtype=series.dtype, device=series.device)
    return (1 - shrinkage) * (unit.mT @ unit) * (1 - identity) + identity


def log_correlation(series: torch.Tensor, shrinkage: float = 0.5) -> torch.Tensor:
    """The matrix logarithm of the shrunk `correlation`: its tangent vector at the identity (Arsigny et al. 2007).

    Unlike a tangent space at the cohort's mean, it needs no other subject. The logarithm magnifies small eigenvalues,
    which a few hundred frames estimate worst, so it takes more shrinkage than the covariance itself would.
    """
    values, vectors = torch.linalg.eigh(correlation(series, shrinkage))
    return (vectors * values.clamp_min(1e-10).log().unsqueeze(-2)) @ vectors.mT


def upper_triangle(matrices: torch.Tensor) -> torch.Tensor:
    """`(..., regions, regions)` to `(..., connections)`, row by row, with the diagonal."""
    indices = torch.triu_indices(matrices.shape[-1], matrices.shape[-1], device=matrices.device)
    return matrices.flatten(-2).index_select(-1, indices[0] * matrices.shape[-1] + indices[1])
