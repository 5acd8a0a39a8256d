"""An average of kernel ridge regressions, on plain arrays.

Each candidate is one kernel `K` between subjects and one penalty. All that sees the outcomes is a product with a matrix
made beforehand, so a thousand permutations refit it all, weights included, at little more than the cost of one fit.
Below, n is the number of training subjects. The projection `R` removes an intercept and any nuisance columns, and `y`
holds the outcomes after it: one column, or one for each of several classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from monai_fmri.images.cleaning import orthonormal_basis

# A subject whom the nuisance fits exactly, as the only one of a site, has a zero on these diagonals.
LEAST_DIAGONAL = 1e-6


def dual_operator(kernel: np.ndarray, penalty: float, basis: np.ndarray) -> np.ndarray:
    """`A = R (R K R + penalty I)^-1 R` with `R = I - basis basis'`. The dual coefficients are `A y`."""
    matrix, removed = torch.tensor(kernel, dtype=torch.double), torch.from_numpy(basis)
    matrix.addmm_(removed, removed.T @ matrix, alpha=-1).addmm_(matrix @ removed, removed.T, alpha=-1)
    matrix.diagonal().add_(penalty)
    return torch.cholesky_inverse(torch.linalg.cholesky(matrix)).addmm_(removed, removed.T, alpha=-1 / penalty).numpy()


def model_weights(correlation: np.ndarray, n: int, power: float = 0.5) -> np.ndarray:
    """Over candidates, on axis 0: `(1 - r^2)^(-power n / 2)`, normalised, for each one's leave-one-out correlation `r`.

    That is model averaging by Gaussian likelihood (Hoeting et al. 1999), raised to a `power` below 1 because
    leave-one-out predictions depend on each other. A negative `r` counts as none.
    """
    squared = np.clip(correlation.astype(np.float32), 0, 0.99) ** 2
    log_likelihood = np.log1p(-squared) * np.float32(-power * n / 2)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=0))
    return weights / weights.sum(axis=0)


@dataclass(frozen=True)
class RidgeFits:
    """For each set of outcomes. `duals` `(kernels, sets, columns, n)` give scores on the scale of the subjects' own
    `left_out` scores, `(sets, n, columns)`. `weights` is `(kernels, sets)`."""

    duals: np.ndarray
    left_out: np.ndarray
    weights: np.ndarray

    def scores(self, kernels: np.ndarray) -> np.ndarray:
        """`(sets, new subjects, columns)` from their `kernels` with the training subjects, `(kernels, new, n)`."""
        each = (np.tensordot(duals, kernel, (2, 1)) for duals, kernel in zip(self.duals, kernels, strict=True))
        return np.swapaxes(sum(each), 1, 2)


class RidgeAverage:
    def __init__(self, kernels: np.ndarray, penalties: Sequence[float], nuisance: np.ndarray) -> None:
        """`kernels` is `(kernels, n, n)`, and `nuisance` `(n, any)`. No outcome enters here."""
        self.n_kernels, n = kernels.shape[:2]
        basis = orthonormal_basis(np.column_stack([np.ones(n), nuisance]))
        self.operators = np.empty((self.n_kernels * len(penalties), n, n), np.float32)
        for index, (kernel, penalty) in enumerate((kernel, penalty) for kernel in kernels for penalty in penalties):
            self.operators[index] = dual_operator(kernel, penalty, basis)
        self.basis = basis.astype(np.float32)
        self.r_diagonal = (1 - np.square(self.basis).sum(axis=1)).clip(LEAST_DIAGONAL)
        self.a_diagonal = np.diagonal(self.operators, axis1=1, axis2=2)[:, None, None].clip(LEAST_DIAGONAL)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """`R` along the last axis."""
        return values - values @ self.basis @ self.basis.T

    def _times_operators(self, values: np.ndarray) -> np.ndarray:
        rows = values.reshape(*values.shape[:-3], -1, values.shape[-1])
        return (rows @ self.operators).reshape(len(self.operators), *values.shape[-3:])

    def left_out(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`A y`, and `L y = y / diag(R) - A y / diag(A)`, both `(candidates, sets, columns, n)`.

        Subject i's leave-one-out residual is `(A y)_i / A_ii` (Rifkin and Lippert 2007), and that of the nuisance alone
        is `y_i / R_ii`. Their difference is what the scans predict. It leaves out the other subjects' mean outcome,
        which would anticorrelate with `y_i`.
        """
        duals = self._times_operators(y)
        return duals, y / self.r_diagonal - duals / self.a_diagonal

    def fit(self, outcomes: np.ndarray) -> RidgeFits:
        """`outcomes` is `(sets, n, columns)`. Arrays below are `(candidates, sets, columns or 1, n or 1)`."""
        y = self.residuals(np.swapaxes(outcomes - outcomes.mean(axis=1, keepdims=True), 1, 2).astype(np.float32))
        y /= np.sqrt(np.mean(y**2, axis=(1, 2), keepdims=True)) + 1e-20
        (duals, left_out), n = self.left_out(y), y.shape[2]
        spread = np.sqrt(np.mean(left_out**2, axis=(2, 3), keepdims=True)) + 1e-12
        norm, products = y[0].size * spread, (left_out * y).sum(axis=(2, 3), keepdims=True)
        # To calibrate, subject i is scored with weights that ignore y_i. It enters y'Ly as y_i ((L y)_i + (L'y)_i).
        transposed = self.residuals(y / self.r_diagonal) - self._times_operators(y / self.a_diagonal)
        products_without_subject = products - (y * (left_out + transposed)).sum(axis=2, keepdims=True)
        scores = (model_weights(products_without_subject / norm, n) * (left_out / spread)).sum(axis=0)

        weights = model_weights(products / norm, n)
        by_kernel = (duals * (weights / spread)).reshape(self.n_kernels, -1, *y.shape).sum(axis=1)
        return RidgeFits(by_kernel, np.swapaxes(scores, 1, 2), weights.reshape(self.n_kernels, -1, len(y)).sum(axis=1))
