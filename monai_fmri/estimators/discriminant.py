"""Linear discriminant analysis (LDA) with a regularised covariance: the voxel path.

For an event's frames `x`, `(frames, voxels)`, the logit of class k is

    scale * (w_k . (a'x - m) - midpoint_k) + log prior_k,        w_k = C^-1 d_k

where `a` weights the frames, `m` is the grand mean, `d_k` is the class's mean less `m`, and `C` is the covariance of
the noise (Hastie, Tibshirani and Friedman 2009, section 4.3). With a threshold, `d_k` first loses the part that
the noise's factors explain, and the rest is shrunk. The smoothing, the threshold, the midpoints and the scale are
chosen by inner cross-validation over the training groups.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch

from monai_fmri.cohorts.samples import Sample, labels_of
from monai_fmri.data.threads import side_by_side
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Estimator, Fit, Record
from monai_fmri.estimators.calibration import beats_guessing, calibrate, clearly_lower, log_losses
from monai_fmri.estimators.class_statistics import ClassStatistics, class_statistics, time_bins
from monai_fmri.estimators.covariance import Covariance, factor_covariance, shrunk_covariance
from monai_fmri.estimators.smooth_covariance import smooth_covariance
from monai_fmri.estimators.spatial_basis import basis_for
from monai_fmri.features.events import Events
from monai_fmri.features.linear_inputs import Windows
from monai_fmri.features.maps import Maps
from monai_fmri.spaces.base import Smoother

# Bounds on the sample of noise. Smoothed voxels need fewer, because the spatial basis does part of the work.
NOISE_VALUES, SMOOTHED_NOISE_VALUES = 2**25, 2**21
# From residuals, and the inner fold of each.
NoiseModel = Callable[[torch.Tensor, torch.Tensor], Covariance]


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
class Candidate:
    """One smoothing and threshold, with its `logits` and `losses` on the inner folds' held-out events."""

    X: Events
    inputs: Windows
    statistics: ClassStatistics
    course: torch.Tensor
    threshold: float
    scale: float
    bias: torch.Tensor
    logits: torch.Tensor
    losses: torch.Tensor

    def mean_loss(self) -> float:
        return self.losses.mean().item()


@dataclass
class Discriminant(Estimator[Events]):
    """The defaults are the bundle's.

    Args:
        smoothing: Widths in millimetres, which are all tried. By default the space's, and none.
        thresholds: For `shrunk`, in units of the median voxel's strength: none, mild and strong.
        inner_folds: Each costs one estimate of the covariance.
        large_space: Past this many voxels the narrowest default width, which costs as much as the others together, is
            skipped. Across subjects the search then also stops once a narrower width gains less than `least_gain`.
        least_gain: A share of the log-loss.
        noise_frames: The fewest and most frames that estimate the covariance. Between them, memory decides.
    """

    smoothing: Sequence[float] | None = None
    thresholds: Sequence[float] = (0.0, 2.0, 5.0)
    inner_folds: int = 4
    large_space: int = 20_000
    least_gain: float = 0.1
    noise_frames: Sequence[int] = (640, 2048)
    name = "voxel_path"
    _reads = "events' windows"

    def fit(self, X: Events, y: np.ndarray, fit: Fit | None = None) -> Self:
        if X.timing.whole_events:
            raise InputError("the voxel path needs windows of one length. With paper.json, keep `paths` at attention.")
        fit = fit or Fit.plain(X, y)
        best = min((self._search(variant, X.labelled(y), fit) for variant in X.variants), key=Candidate.mean_loss)
        smoother, every_fold = best.inputs.smoother, list(range(len(best.statistics.counts)))
        model = FoldModel(best.statistics, every_fold, self._noise_model(X, smoother))
        weights, offset = model.weights(best.course, [best.threshold])
        self.position_weights = time_bins(best.inputs.n_positions) @ best.course
        # Smoothing is linear, so it is folded into the weights, and new scans need none.
        self.weights_ = X.space.unpack(best.scale * smoother.transposed(weights)).numpy()
        self.bias_ = (best.bias - best.scale * offset).numpy()
        self.frame_weights_ = best.inputs.frame_weights(self.position_weights).numpy()
        self.fwhm, self._reads = smoother.fwhm, best.X.linear_input
        choices = {"Smoothing (mm)": smoother.fwhm} if X.space.smoothing_widths else {}
        choices["Shrinkage threshold"] = best.threshold
        if isinstance(best.X, Maps):
            self.scaled_over_, choices["Maps scaled"] = (
                np.float32(best.X.is_scaled * X.space.n_voxels),
                float(best.X.is_scaled),
            )
        self.record = Record(choices, held_out=best.logits.numpy())
        return self

    def predict(self, X: Events) -> np.ndarray:
        weights = X.space.pack(torch.from_numpy(self.weights_))
        return self._inputs(X).scores(X.items, weights, torch.from_numpy(self.frame_weights_)).numpy() + self.bias_

    def describe(self) -> str:
        return (
            f"a linear discriminant on {self._reads}, with a regularised covariance, and with "
            f"smoothing, shrinkage and calibration chosen by inner {self.inner_folds}-fold cross-validation"
        )

    def patterns(self, X: Events, y: np.ndarray) -> torch.Tensor:
        """Each class's mean less the mean of all, weighted and smoothed as in the fit (Haufe et al. 2014)."""
        one_fold, one_bin = np.zeros(len(y), int), self.position_weights[:, None]
        statistics = class_statistics(self._inputs(X), X.labelled(y), len(self.bias_), one_fold, one_bin)
        return X.space.smoothed(statistics.means([0])[0][:, 0], self.fwhm)

    def _inputs(self, X: Events) -> Windows:
        return (X.scaled(bool(self.scaled_over_)) if isinstance(X, Maps) else X).smoothed()

    def _noise_model(self, X: Events, smoother: Smoother) -> NoiseModel:
        if basis := basis_for(smoother):
            return partial(smooth_covariance, basis=basis)
        if isinstance(X, Maps) or X.space.grid.kind == "parcels":  # Few rows or few columns, so all components fit.
            return lambda residuals, _: shrunk_covariance(residuals)
        return lambda residuals, _: factor_covariance(residuals)

    def _search(self, X: Events, events: list[Sample], fit: Fit) -> Candidate:
        labels = labels_of(events)
        folds = fit.inner_folds(labels, self.inner_folds)
        widths, may_stop = self.smoothing, False
        if widths is None:
            widths = [0.0, *X.space.smoothing_widths]
            if X.space.n_voxels > self.large_space:
                del widths[1:-2]
                # Fine patterns seldom carry over to other subjects.
                is_across_subjects = len(set(zip(X.subjects, folds, strict=True))) == len(set(X.subjects))
                may_stop = is_across_subjects and not isinstance(X, Maps)
        best = None
        for fwhm in sorted(widths, reverse=True):
            candidate = min(self._candidates(X, X.smoothed(fwhm), events, folds, fit), key=Candidate.mean_loss)
            wider, best = best, min(best or candidate, candidate, key=Candidate.mean_loss)
            if may_stop and wider is not None:
                gains = clearly_lower(candidate.losses, wider.losses, margin=self.least_gain * wider.mean_loss())
                if not gains and beats_guessing(best.logits, torch.from_numpy(labels)):
                    break
        assert best is not None
        return best

    def _candidates(
        self, X: Events, inputs: Windows, events: list[Sample], folds: np.ndarray, fit: Fit
    ) -> Iterator[Candidate]:
        binning, labels = time_bins(inputs.n_positions), torch.from_numpy(labels_of(events))
        affordable = (SMOOTHED_NOISE_VALUES if inputs.smoother.fwhm else NOISE_VALUES) // inputs.smoother.n_voxels
        n_frames = int(np.clip(affordable, min(self.noise_frames), max(self.noise_frames)))
        statistics = class_statistics(inputs, events, fit.n_classes, folds, binning, n_frames, fit.seed("voxel"))
        every_fold = range(len(statistics.counts))
        noise_model = self._noise_model(X, inputs.smoother)

        def without(fold: int) -> tuple[FoldModel, torch.Tensor]:
            model = FoldModel(statistics, [other for other in every_fold if other != fold], noise_model)
            return model, fold_products(statistics, fold, model.covariance)

        def held_out_scores(fold: int) -> torch.Tensor:
            own_course = time_course(products, without=fold)
            weights, offsets = models[fold].weights(own_course, self.thresholds)
            held_out = [events[at] for at in np.flatnonzero(folds == fold)]
            return inputs.scores(held_out, weights, binning @ own_course) - offsets

        with side_by_side(without, every_fold) as made:
            models, each = zip(*made, strict=True)
        products = torch.stack(each)
        course = time_course(products)
        with side_by_side(held_out_scores, every_fold) as parts:
            all_scores = torch.cat(list(parts))[folds.argsort(kind="stable").argsort()]
        for threshold, scores in zip(self.thresholds, all_scores.chunk(len(self.thresholds), dim=1), strict=True):
            scale, bias = calibrate(scores, labels)
            logits = scale * scores + bias
            yield Candidate(X, inputs, statistics, course, threshold, scale, bias, logits, log_losses(logits, labels))
