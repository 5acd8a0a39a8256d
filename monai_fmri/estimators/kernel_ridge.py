"""The linear outcome model: ridge regressions on subjects' responses and connectivity, averaged.

With nuisance columns `z`, each predictor `x` is replaced by `x - B'(z - mean z)`, where `B` is its least-squares fit on
the training subjects. The score `w . x` then gains the term `-(B w) . (z - mean z)`, so `z` is stored as more
predictors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from monai_fmri.estimators import score_calibration
from monai_fmri.estimators.base import Estimator, Fit, Record
from monai_fmri.estimators.linear_kernels import LinearKernels
from monai_fmri.estimators.outputs import as_outputs, coded, n_classes_in
from monai_fmri.estimators.ridge_average import RidgeAverage, RidgeFits
from monai_fmri.features.subjects import Subjects

VALUES_AT_ONCE = 2**21


def _line(fits: RidgeFits, outcomes: np.ndarray, n_classes: int, average: RidgeAverage) -> score_calibration.Line:
    if n_classes:
        calibration = score_calibration.for_two_classes if n_classes == 2 else score_calibration.for_several_classes
        return calibration(fits.left_out, outcomes)
    centred = np.swapaxes(outcomes - outcomes.mean(axis=1, keepdims=True), 1, 2)
    return score_calibration.for_a_number(fits.left_out, outcomes, np.swapaxes(average.residuals(centred), 1, 2))


def _nuisance_fit(X: Subjects) -> tuple[np.ndarray, np.ndarray]:
    """The nuisance's means, and the matrix that gives its least-squares coefficients from training values."""
    nuisance = X.nuisance[X.rows]
    means, sizes = nuisance.mean(axis=0), nuisance.std(axis=0)
    sizes[sizes <= 1e-9 * np.abs(means)] = np.inf  # A constant is the intercept's.
    return means, np.linalg.pinv((nuisance - means) / sizes, rcond=1e-6) / sizes[:, None]


@dataclass
class KernelRidge(Estimator[Subjects]):
    """For two classes, several, or a number.

    Args:
        smoothing: Widths in millimetres. By default none, and the space's narrowest and widest.
        penalties: In units of a kernel's mean diagonal: the least nearly interpolates, and the most compares means.
    """

    smoothing: Sequence[float] | None = None
    penalties: Sequence[float] = (0.3, 10.0)
    name = "linear"
    _reads = "predictors"

    def _kernels(self, X: Subjects) -> LinearKernels:
        widths = X.space.smoothing_widths
        return LinearKernels(X, self.smoothing or sorted({0.0, *widths[:1], *widths[-1:]}))

    def precompute(self, X: Subjects) -> None:
        for fwhm in self._kernels(X).widths:
            X.responses(fwhm)
        if X.regions:
            X.connectomes()

    def fit(self, X: Subjects, y: np.ndarray, fit: Fit | None = None) -> Self:
        kernels, n_classes = self._kernels(X), fit.n_classes if fit else n_classes_in(y)
        matrices, outcomes = kernels.matrices(), coded(y[None], n_classes)
        average = RidgeAverage(matrices, self.penalties, X.nuisance[X.rows])
        fits = average.fit(outcomes)
        [slope], [bias] = _line(fits, outcomes, n_classes, average)
        weights, means = kernels.primal(fits.duals[:, 0])
        nuisance_means, to_coefficients = _nuisance_fit(X)
        of_nuisance = -(to_coefficients @ fits.scores(matrices)[0]).T
        self.weights_ = (slope[:, None] * np.hstack([weights, of_nuisance])).astype(np.float32)
        self.means_, self.bias_ = np.append(means, nuisance_means).astype(np.float32), bias.astype(np.float32)

        held_out = slope * fits.left_out[0] + bias
        self.half_width_ = np.array(
            0 if n_classes else score_calibration.prediction_half_width(y - held_out[:, 0]), "f4"
        )
        self.n_classes_, self._reads = np.array(n_classes), X.linear_input
        self.record = Record(held_out=as_outputs(held_out, n_classes, self.half_width_))
        if X.regions and X.samples.classes:
            self.record.choices["Connectivity's weight"] = float(fits.weights[:, 0] @ kernels.mixing[:, -1].numpy())
        return self

    def predict(self, X: Subjects) -> np.ndarray:
        scores = np.array([self.weights_ @ np.nan_to_num(X.vector(row) - self.means_) for row in X.rows.tolist()])
        return as_outputs(scores + self.bias_, int(self.n_classes_), self.half_width_)

    def refitted(self, X: Subjects, label_sets: np.ndarray, X_test: Subjects, fit: Fit) -> np.ndarray:
        """Sets of residuals, `(sets, cases, columns)`, are each predicted as numbers, with no interval."""
        kernels, are_residuals = self._kernels(X).matrices(X_test.rows), label_sets.ndim == 3
        training, (means, to_coefficients) = kernels[:, : len(X)], _nuisance_fit(X)
        test = kernels[:, len(X) :] - (X_test.nuisance[X_test.rows] - means).astype("f4") @ (
            to_coefficients.astype("f4") @ training
        )
        average = RidgeAverage(training, self.penalties, X.nuisance[X.rows])
        outcomes, n_classes = (label_sets, 0) if are_residuals else (coded(label_sets, fit.n_classes), fit.n_classes)
        # Fewer sets at once than this would spend their time reading the operators.
        step, parts = max(64, VALUES_AT_ONCE // (len(average.operators) * outcomes[0].size)), []
        for start in range(0, len(outcomes), step):
            fits = average.fit(batch := outcomes[start : start + step])
            slope, bias = _line(fits, batch, n_classes, average)
            parts.append(slope[:, None] * fits.scores(test) + bias[:, None])
        return np.concatenate(parts) if are_residuals else as_outputs(np.concatenate(parts), n_classes)

    def describe(self) -> str:
        return (
            f"an average of ridge regressions on each subject's {self._reads}, with penalty, weights and calibration "
            "chosen by leave-one-out within the training subjects"
        )
