"""An average of kernel ridge regressions of a binary outcome, on plain arrays.

Each candidate is one kernel `K` between subjects and one penalty. All that sees the labels is a product with a small
matrix made beforehand, so a thousand permutations refit it all, weights and calibration included, at little more than
the cost of one fit. Below, n is the number of training subjects and `y` holds their centred labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats


def ridge_operators(kernel: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """`A` and `L`, both `(n, n)`: the dual coefficients are `A y`, and the leave-one-out predictions are `L y`.

    With an intercept, `A = (K + penalty I)^-1 (I - 1/n)`, and subject i's leave-one-out residual is `(A y)_i / A_ii`
    (Rifkin and Lippert 2007). `L` leaves out the other subjects' mean label, which would anticorrelate with `y_i`.
    """
    n, identity = len(kernel), np.eye(len(kernel))
    to_duals = np.linalg.inv(kernel + penalty * identity) @ (identity - 1 / n)
    to_residuals = to_duals / np.diag(to_duals)[:, None]
    return to_duals, identity - to_residuals - (1 - identity) / (n - 1)


def model_weights(correlation: np.ndarray, n: int, power: float = 0.5) -> np.ndarray:
    """Over candidates, on axis 1: `(1 - r^2)^(-power n / 2)`, normalised, for each one's leave-one-out correlation `r`.

    That is model averaging by Gaussian likelihood (Hoeting et al. 1999), raised to a `power` below 1 because
    leave-one-out predictions depend on each other. A negative `r` counts as none.
    """
    squared = np.clip(correlation.astype(np.float32), 0, 0.99) ** 2
    log_likelihood = np.log1p(-squared) * np.float32(-power * n / 2)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def calibration(scores: np.ndarray, labels: np.ndarray, prior: float = 1.5) -> tuple[np.ndarray, np.ndarray]:
    """Slope and bias of the logit for each row of `scores`, taken as two normal classes of one deviation `s`.

    The slope is `d / s`, where `d` is the posterior mean of their separation in deviations, under a half-normal prior
    of width `prior`; 1.5 is an AUC of 0.86. Logistic regression could give a negative slope, and so turn the negative
    bias of leave-one-out scores into a finding.
    """
    sides = np.stack([1 - labels, labels]).astype(float)
    counts = np.maximum(sides.sum(axis=2), 0.5)
    means = (sides * scores).sum(axis=2) / counts
    deviation = np.sqrt(np.mean((scores - (sides * means[..., None]).sum(axis=0)) ** 2, axis=1)) + 1e-9
    variance = 2 * (1 / counts).sum(axis=0)  # Of the observed separation; doubled, as the scores are dependent.
    shrinkage = prior**2 / (prior**2 + variance)
    centre, width = shrinkage * (means[1] - means[0]) / deviation, np.sqrt(shrinkage * variance)
    separation = centre + width * np.exp(stats.norm.logpdf(centre / width) - stats.norm.logcdf(centre / width))
    slope = separation / deviation
    return slope, np.log(counts[1] / counts[0]) - slope * means.mean(axis=0)


@dataclass(frozen=True)
class RidgeFits:
    """For each set of labels: `duals` `(sets, kernels, n)`, the `bias`, and the subjects' left-out log-odds."""

    duals: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray

    def log_odds(self, kernels: np.ndarray) -> np.ndarray:
        """`(sets, new subjects)` from their `kernels` with the training subjects, `(kernels, new subjects, n)`."""
        by_subject = kernels.transpose(0, 2, 1).reshape(self.duals[0].size, -1)
        return self.duals.reshape(len(self.duals), -1) @ by_subject + self.bias[:, None]


class RidgeAverage:
    def __init__(self, kernels: np.ndarray, penalties: Sequence[float]) -> None:
        """`kernels` is `(kernels, n, n)`. No label enters here."""
        self.n_kernels, n = kernels.shape[:2]
        self.to_duals, self.to_left_out = np.empty((2, self.n_kernels * len(penalties), n, n), np.float32)
        for index, (kernel, penalty) in enumerate((kernel, penalty) for kernel in kernels for penalty in penalties):
            self.to_duals[index], self.to_left_out[index] = ridge_operators(kernel, penalty)

    def fit(self, label_sets: np.ndarray) -> RidgeFits:
        """`label_sets` is `(sets, n)` of 0 and 1. Arrays below are `(sets, candidates, n or 1)`."""
        n_sets, n = label_sets.shape
        y = label_sets.astype(np.float32) - label_sets.mean(axis=1, keepdims=True, dtype=np.float32)
        left_out = (y @ self.to_left_out.reshape(-1, n).T).reshape(n_sets, -1, n)
        spread = np.sqrt(np.mean(left_out**2, axis=2, keepdims=True)) + 1e-12
        norm = n * spread * (y.std(axis=1)[:, None, None] + 1e-12)
        products = left_out @ y[:, :, None]

        # To calibrate, subject i is scored with weights that ignore y_i. It enters y'Ly as y_i ((L y)_i + (L'y)_i).
        transposed = (y @ self.to_left_out).transpose(1, 0, 2)
        products_without_subject = products - y[:, None] * (left_out + transposed)
        scores = (model_weights(products_without_subject / norm, n) * (left_out / spread)).sum(axis=1)
        slope, bias = calibration(scores, label_sets)

        weights = model_weights(products / norm, n) / spread * slope[:, None, None]
        duals = (y @ self.to_duals.reshape(-1, n).T).reshape(n_sets, -1, n) * weights
        by_kernel = duals.reshape(n_sets, self.n_kernels, -1, n).sum(axis=2)
        return RidgeFits(by_kernel, bias, slope[:, None] * scores + bias[:, None])
