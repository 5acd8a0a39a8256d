"""The steps of linear discriminant analysis that `Discriminant` and `PatternClassifier` share, on class statistics.

`discriminant.py` gives the model's equation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from monai_fmri.cores import each_of
from monai_fmri.estimators.calibration import calibrate, log_losses
from monai_fmri.estimators.class_statistics import ClassStatistics
from monai_fmri.estimators.covariance import Covariance

# From residuals, and the inner fold of each.
NoiseModel = Callable[[torch.Tensor, torch.Tensor], Covariance]
# From some cases' positions, `weights` and a time course, to those cases' scores.
Scorer = Callable[[np.ndarray, torch.Tensor, torch.Tensor], torch.Tensor]


def shrunk(differences: torch.Tensor, strength: torch.Tensor, threshold: float) -> torch.Tensor:
    """`d * max(0, 1 - threshold * median(s) / s)`, for each voxel's between-class `strength` `s`.

    This is the non-negative garrote (Breiman 1995). A focal response leaves most voxels with noise alone, so the median
    voxel shows the noise level.
    """
    return (1 - threshold * (strength.median() / strength)).clamp_min(0) * differences


class FoldModel:
    """Class means and covariance from some inner folds. `differences` is `(classes, bins, voxels)`."""

    def __init__(self, statistics: ClassStatistics, folds: list[int], noise_model: NoiseModel) -> None:
        self.differences, self.grand = statistics.means(folds)
        residuals, fold_of = statistics.residuals(folds, self.differences + self.grand)
        self.covariance, self.counts = noise_model(residuals, fold_of), statistics.counts[folds].sum(dim=0)

    def weights(self, course: torch.Tensor, thresholds: Sequence[float]) -> tuple[torch.Tensor, torch.Tensor]:
        """`w`, `(thresholds × classes, voxels)`, and `w . m`, for bins weighted by `course`."""
        differences = course @ self.differences
        whitened = self.covariance.solve(differences)
        # Only what the noise's shared components do not account for is judged voxel by voxel.
        specific = differences - self.covariance.shared_part(whitened)
        strength = (self.counts @ (specific * whitened)).abs().clamp_min(1e-30)
        kept = [shrunk(specific, strength, threshold) if threshold else differences for threshold in thresholds]
        weights = self.covariance.solve(torch.cat(kept))
        return weights, weights @ (course @ self.grand)


def fold_products(statistics: ClassStatistics, fold: int, covariance: Covariance) -> torch.Tensor:
    """`(folds, bins, bins)`: the Mahalanobis products `sum over classes k of s_k(fold) C^-1 s_k(g)' / n_k`.

    `s_k(g)` sums class k's departures from the grand mean in fold g. Noise is independent between folds, so it adds
    nothing to these on average (Walther et al. 2016). The product of `fold` with itself is left at zero.
    """
    sums, counts = statistics.sums, statistics.counts[..., None, None]
    products, grand = torch.zeros(len(sums), sums.shape[2], sums.shape[2]), sums.sum(dim=(0, 1)) / counts.sum()
    whitened = covariance.solve(sums[fold] - counts[fold] * grand) / counts.sum(dim=0).clamp_min(1)
    for other in (other for other in range(len(sums)) if other != fold):
        products[other] = (whitened @ (sums[other] - counts[other] * grand).mT).sum(dim=0)
    return products


def time_course(products: torch.Tensor, without: int | None = None) -> torch.Tensor:
    """The weights `a` of the bins: the leading eigenvector of the sum of `products`, `(folds, folds, bins, bins)`.

    A fold is scored with a course that was found `without` it, or a dozen free weights would fit its noise.
    """
    folds = [fold for fold in range(len(products)) if fold != without or len(products) < 3]
    total = products[folds][:, folds].sum(dim=(0, 1))
    course = torch.linalg.eigh(total + total.T).eigenvectors[:, -1]
    return course * course[course.abs().argmax()].sign()


@dataclass(frozen=True)
class Tuning:
    """A time course, a threshold and its calibration, with the `logits` and `losses` of the inner folds' held-out
    cases."""

    course: torch.Tensor
    threshold: float
    scale: float
    bias: torch.Tensor
    logits: torch.Tensor
    losses: torch.Tensor

    def fitted(self, statistics: ClassStatistics, noise_model: NoiseModel) -> tuple[torch.Tensor, torch.Tensor]:
        """Weights `(classes, voxels)` and biases, from all inner folds."""
        model = FoldModel(statistics, list(range(len(statistics.counts))), noise_model)
        weights, offset = model.weights(self.course, [self.threshold])
        return self.scale * weights, self.bias - self.scale * offset


def tuned(
    statistics: ClassStatistics,
    noise_model: NoiseModel,
    thresholds: Sequence[float],
    folds: np.ndarray,
    labels: torch.Tensor,
    scorer: Scorer,
) -> Tuning:
    """The threshold of least log-loss in cross-validation over the cases' inner `folds`."""
    every_fold = range(len(statistics.counts))

    def without(fold: int) -> tuple[FoldModel, torch.Tensor]:
        model = FoldModel(statistics, [other for other in every_fold if other != fold], noise_model)
        return model, fold_products(statistics, fold, model.covariance)

    def held_out_scores(fold: int) -> torch.Tensor:
        course = time_course(products, without=fold)
        weights, offsets = models[fold].weights(course, thresholds)
        return scorer(np.flatnonzero(folds == fold), weights, course) - offsets

    models, each = zip(*each_of(without, every_fold), strict=True)
    products, found = torch.stack(each), []
    all_scores = torch.cat(each_of(held_out_scores, every_fold))[folds.argsort(kind="stable").argsort()]
    for threshold, scores in zip(thresholds, all_scores.chunk(len(thresholds), dim=1), strict=True):
        scale, bias = calibrate(scores, labels)
        logits = scale * scores + bias
        found.append(Tuning(time_course(products), threshold, scale, bias, logits, log_losses(logits, labels)))
    return min(found, key=lambda one: one.losses.mean().item())
