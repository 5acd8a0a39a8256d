"""The covariance of smoothed voxels: factors that recur between folds, plus smooth noise of no particular shape.

A new subject's noise is smooth in ways that no training frame shows, and factors alone would let that through. The
weight of each part minimises the squared distance to the true covariance, as in Ledoit and Wolf's (2004) shrinkage, but
with several targets (Lancewicki and Aladjem 2014).
"""

import torch
from scipy import optimize
from torch.nn import functional

from monai_fmri.estimators.covariance import LEAST_SPECIFIC_VARIANCE, Covariance, normalise, top_components
from monai_fmri.estimators.spatial_basis import SpatialBasis


def smooth_covariance(residuals: torch.Tensor, folds: torch.Tensor, basis: SpatialBasis, rank: int = 48) -> Covariance:
    """From `residuals`, `(frames, voxels)`, which it overwrites, and the inner fold of each.

    The basis takes over from the weaker factors, so `rank` is lower than without it.
    """
    deviation = normalise(residuals)
    factors = top_components(residuals, rank, sampled_voxels=2500)  # Smoothed voxels largely repeat their neighbours.
    directions = functional.normalize(factors, dim=1)
    courses = residuals @ directions.T
    weight = _factor_weight(factors, courses, folds, basis, _products_with_basis(residuals, basis))
    # Strong factors would swamp the estimate of the basis's variances, so those are fitted to what the factors leave.
    left = normalise(residuals.addmm_(courses, directions, alpha=(1 - weight) ** 0.5 - 1)) * len(folds) ** 0.5
    variances = _nearest_mixture(basis.products, _products_with_basis(residuals, basis))
    # Noise finer than the basis is not modelled, so it is taken to be as strong as that of its finest scale.
    specific = float(variances[-1] + variances[0] * len(left) / basis.counts[0]) + LEAST_SPECIFIC_VARIANCE
    scale = left * specific**0.5
    return Covariance(deviation * scale, factors.mul_(weight**0.5 / scale), basis, variances[:-1] / specific)


def _products_with_basis(residuals: torch.Tensor, basis: SpatialBasis, frames: int = 80) -> torch.Tensor:
    """`basis.products_with` the correlation matrix. They are four numbers, for which a few `frames` are enough."""
    products = basis.products_with(residuals[:: 1 + (len(residuals) - 1) // frames])
    return products * residuals.shape[1] / products[-1].clamp_min(1e-30)


def _factor_weight(
    factors: torch.Tensor, courses: torch.Tensor, folds: torch.Tensor, basis: SpatialBasis, with_basis: torch.Tensor
) -> float:
    """The weight of `F'F` in the mixture of it and the basis's matrices that is nearest to the true covariance.

    Its product with the truth is estimated by the mean of `(c_i . c_j)^2` over pairs of frames' factor `courses` from
    different folds. Frames of one fold share a subject's or a run's own noise, which would not recur.
    """
    if not factors.any():
        return 0.0
    products = functional.pad(basis.products, (1, 0, 1, 0))
    products[0, 1:] = products[1:, 0] = basis.products_with(factors)
    products[0, 0] = (factors @ factors.T).square().sum()
    apart = folds[:, None] != folds if len(folds.unique()) > 1 else ~torch.eye(len(folds), dtype=torch.bool)
    with_truth = ((courses @ courses.T).square_().mul_(apart).sum() / apart.sum()).item() * len(folds) ** 2
    return min(_nearest_mixture(products, functional.pad(with_basis, (1, 0), value=with_truth))[0].item(), 1.0)


def _nearest_mixture(products: torch.Tensor, with_target: torch.Tensor) -> torch.Tensor:
    """The `w >= 0` that minimises `|sum of w_i M_i - T|^2`, from the products `<M_i, M_j>` and `<M_i, T>`."""
    values, vectors = torch.linalg.eigh(products)
    roots = values.clamp_min(1e-6 * values[-1]).sqrt()
    return torch.from_numpy(optimize.nnls((vectors * roots).T.numpy(), (vectors.T @ with_target / roots).numpy())[0])
