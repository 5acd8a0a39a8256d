"""The noise of smoothed voxels: the components that recur from fold to fold, and smooth random fields.

A new subject's noise is smooth in ways that no training frame shows, and components alone would let that through.
"""

import torch
from scipy import optimize
from torch.nn import functional

from monai_fmri.engines.fields import Fields
from monai_fmri.engines.noise_model import LEAST_OWN_VARIANCE, NoiseModel, normalise, top_components

RANK = 48
FRAMES_FOR_FIELDS = 160


def smooth_noise(residuals: torch.Tensor, folds: torch.Tensor, fields: Fields) -> NoiseModel:
    """From `residuals`, `(frames, voxels)`, which it overwrites, and the inner fold of each."""
    deviation = normalise(residuals)
    components = top_components(residuals, RANK)
    directions = functional.normalize(components, dim=1)
    courses = residuals @ directions.T
    recurring = _recurring_share(components, courses, folds, fields, _field_overlaps(residuals, fields))
    # Strong components would swamp the estimate of the fields, so those are fitted to what the components leave.
    left = normalise(residuals.addmm_(courses, directions, alpha=(1 - recurring) ** 0.5 - 1)) * len(folds) ** 0.5
    shares = _nearest_mixture(fields.products, _field_overlaps(residuals, fields))
    # Noise finer than the bumps is not modelled, so it is taken to be as strong as the finest of them.
    own = float(shares[-1] + shares[0] * len(left) / fields.counts[0]) + LEAST_OWN_VARIANCE
    scale = left * own**0.5
    return NoiseModel(deviation * scale, components.mul_(recurring**0.5 / scale), fields, shares[:-1] / own)


def _field_overlaps(residuals: torch.Tensor, fields: Fields) -> torch.Tensor:
    """`fields.overlaps` of the correlation matrix, for which a few frames are enough."""
    overlaps = fields.overlaps(residuals[:: 1 + (len(residuals) - 1) // FRAMES_FOR_FIELDS])
    return overlaps * residuals.shape[1] / overlaps[-1].clamp_min(1e-30)


def _recurring_share(
    components: torch.Tensor, courses: torch.Tensor, folds: torch.Tensor, fields: Fields, overlaps: torch.Tensor
) -> float:
    """The weight of the components, beside the fields, in the mixture that is nearest to the true covariance."""
    if not components.any():
        return 0.0
    products = functional.pad(fields.products, (1, 0, 1, 0))
    products[0, 1:] = products[1:, 0] = fields.overlaps(components)
    products[0, 0] = (components @ components.T).square().sum()
    # Frames of one fold share a subject's or a run's own noise, so only pairs across folds show what recurs.
    apart = folds[:, None] != folds if len(folds.unique()) > 1 else ~torch.eye(len(folds), dtype=torch.bool)
    with_truth = ((courses @ courses.T).square_().mul_(apart).sum() / apart.sum()).item() * len(folds) ** 2
    return min(_nearest_mixture(products, functional.pad(overlaps, (1, 0), value=with_truth))[0].item(), 1.0)


def _nearest_mixture(products: torch.Tensor, with_target: torch.Tensor) -> torch.Tensor:
    """Non-negative least squares, from the inner products of some matrices with each other and with the target."""
    values, vectors = torch.linalg.eigh(products)
    roots = values.clamp_min(1e-6 * values[-1]).sqrt()
    return torch.from_numpy(optimize.nnls((vectors * roots).T.numpy(), (vectors.T @ with_target / roots).numpy())[0])
