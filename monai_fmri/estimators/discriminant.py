"""Linear discriminant analysis (LDA) with a regularised covariance: the voxel path.

For an event's frames `x`, `(frames, voxels)`, the logit of class k is

    scale * (w_k . (a'x - m) - midpoint_k) + log prior_k,        w_k = C^-1 d_k

where `a` weights the frames, `m` is the grand mean, `d_k` is the class's mean less `m`, and `C` is the covariance of
the noise (Hastie, Tibshirani and Friedman 2009, section 4.3). With a threshold, `d_k` first loses the part that
the noise's factors explain, and the rest is shrunk. The smoothing, the threshold, the midpoints and the scale are
chosen by inner cross-validation over the training groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch

from monai_fmri.cohorts.samples import Sample, labels_of
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Estimator, Fit, Record
from monai_fmri.estimators.calibration import beats_guessing, clearly_lower
from monai_fmri.estimators.class_statistics import ClassStatistics, class_statistics, time_bins
from monai_fmri.estimators.covariance import factor_covariance, shrunk_covariance
from monai_fmri.estimators.lda import NoiseModel, Tuning, tuned
from monai_fmri.estimators.smooth_covariance import smooth_covariance
from monai_fmri.estimators.spatial_basis import basis_for
from monai_fmri.features.events import Events
from monai_fmri.features.linear_inputs import Windows
from monai_fmri.features.maps import Maps
from monai_fmri.spaces.base import Smoother

# Bounds on the sample of noise. Smoothed voxels need fewer, because the spatial basis does part of the work.
NOISE_VALUES, SMOOTHED_NOISE_VALUES = 2**25, 2**21


@dataclass(frozen=True)
class Candidate:
    """One form of the cases at one smoothing."""

    X: Events
    inputs: Windows
    statistics: ClassStatistics
    tuning: Tuning

    def mean_loss(self) -> float:
        return self.tuning.losses.mean().item()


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
        smoother, tuning = best.inputs.smoother, best.tuning
        weights, bias = tuning.fitted(best.statistics, self._noise_model(X, smoother))
        self.position_weights = time_bins(best.inputs.n_positions) @ tuning.course
        # Smoothing is linear, so it is folded into the weights, and new scans need none.
        self.weights_, self.bias_ = X.space.unpack(smoother.transposed(weights)).numpy(), bias.numpy()
        self.frame_weights_ = best.inputs.frame_weights(self.position_weights).numpy()
        self.fwhm, self._reads = smoother.fwhm, best.X.linear_input
        choices = {"Smoothing (mm)": smoother.fwhm} if X.space.smoothing_widths else {}
        choices["Shrinkage threshold"] = tuning.threshold
        if isinstance(best.X, Maps):
            self.scaled_over_ = np.float32(best.X.is_scaled * X.space.n_voxels)
            choices["Maps scaled"] = float(best.X.is_scaled)
        self.record = Record(choices, held_out=tuning.logits.numpy())
        return self

    def precompute(self, X: Events) -> None:
        widths = self._widths(X)
        for fwhm in widths[-2:] if self._is_large(X) else widths:
            X.smoothed(fwhm)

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
        # Scaled so that the pattern is the response in the frame where it peaks.
        one_fold, one_bin = (
            np.zeros(len(y), int),
            self.position_weights[:, None] * self.position_weights.max() / self.position_weights.square().sum(),
        )
        statistics = class_statistics(X.smoothed(), X.labelled(y), len(self.bias_), one_fold, one_bin)
        return X.space.smoothed(statistics.means([0])[0][:, 0], self.fwhm)

    def _inputs(self, X: Events) -> Windows:
        return (X.scaled(bool(self.scaled_over_)) if isinstance(X, Maps) else X).smoothed()

    def _noise_model(self, X: Events, smoother: Smoother) -> NoiseModel:
        if basis := basis_for(smoother):
            return partial(smooth_covariance, basis=basis)
        if isinstance(X, Maps) or X.space.grid.kind == "parcels":  # Few rows or few columns, so all components fit.
            return lambda residuals, _: shrunk_covariance(residuals)
        return lambda residuals, _: factor_covariance(residuals)

    def _is_large(self, X: Events) -> bool:
        return self.smoothing is None and X.space.n_voxels > self.large_space

    def _widths(self, X: Events) -> list[float]:
        if self.smoothing is not None:
            return sorted(self.smoothing)
        return [0.0, *(X.space.smoothing_widths[-2:] if self._is_large(X) else X.space.smoothing_widths)]

    def _search(self, X: Events, events: list[Sample], fit: Fit) -> Candidate:
        labels = labels_of(events)
        folds, best = fit.inner_folds(labels, self.inner_folds), None
        # Fine patterns seldom carry over to other subjects.
        is_across_subjects = len(set(zip(X.subjects, folds, strict=True))) == len(set(X.subjects))
        may_stop = self._is_large(X) and is_across_subjects and not isinstance(X, Maps)
        for fwhm in reversed(self._widths(X)):
            candidate = self._candidate(X, X.smoothed(fwhm), events, folds, fit)
            wider, best = best, min(best or candidate, candidate, key=Candidate.mean_loss)
            if may_stop and wider is not None:
                margin = self.least_gain * wider.mean_loss()
                gains = clearly_lower(candidate.tuning.losses, wider.tuning.losses, margin=margin)
                if not gains and beats_guessing(best.tuning.logits, torch.from_numpy(labels)):
                    break
        assert best is not None
        return best

    def _candidate(self, X: Events, inputs: Windows, events: list[Sample], folds: np.ndarray, fit: Fit) -> Candidate:
        binning, labels = time_bins(inputs.n_positions), torch.from_numpy(labels_of(events))
        affordable = (SMOOTHED_NOISE_VALUES if inputs.smoother.fwhm else NOISE_VALUES) // inputs.smoother.n_voxels
        n_frames = int(np.clip(affordable, min(self.noise_frames), max(self.noise_frames)))
        statistics = class_statistics(inputs, events, fit.n_classes, folds, binning, n_frames, fit.seed("voxel"))

        def scorer(cases: np.ndarray, weights: torch.Tensor, course: torch.Tensor) -> torch.Tensor:
            return inputs.scores([events[at] for at in cases], weights, binning @ course)

        tuning = tuned(statistics, self._noise_model(X, inputs.smoother), self.thresholds, folds, labels, scorer)
        return Candidate(X, inputs, statistics, tuning)
