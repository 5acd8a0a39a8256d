"""Testing beyond nuisance variables, by permuting the outcome's residuals (Freedman and Lane 1983)."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import SplineTransformer

from monai_fmri.images.cleaning import orthonormal_basis

KNOTS = 4


def smooth_basis(nuisances: Sequence[np.ndarray]) -> np.ndarray:
    """Orthonormal columns for an intercept and any smooth effect of each column of `nuisances`, `(cases, columns)`.

    If both the scans and the outcome bend with age, a straight line would leave them a correlation. Splines are given
    up where they would take over a quarter of the cases' degrees of freedom.
    """
    values = np.hstack(list(nuisances))
    is_missing, n = np.isnan(values), len(values)
    values = np.where(is_missing, np.nansum(values, axis=0) / (~is_missing).sum(axis=0).clip(1), values)
    straight = np.column_stack([np.ones(n), values - values.mean(axis=0), is_missing])
    splines = []
    for column in values.T:
        if len(knots := np.unique(np.quantile(column, np.linspace(0, 1, KNOTS)))) > 1 and len(np.unique(column)) > 2:
            splines.append(SplineTransformer(knots=knots[:, None]).fit_transform(column[:, None]))
    curved = orthonormal_basis(np.hstack([straight, *splines]))
    return curved if curved.shape[1] <= n / 4 else orthonormal_basis(straight)


def residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Of `(..., cases, columns)`. What the basis fits to within rounding is exactly zero."""
    centred = values - values.mean(axis=-2, keepdims=True, dtype=float)
    left = centred - basis @ (basis.T @ centred)
    return left * (
        np.linalg.norm(left, axis=-2, keepdims=True) > 1e-5 * np.linalg.norm(centred, axis=-2, keepdims=True)
    )


def partial_correlations(outcomes: np.ndarray, scores: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each set of `(sets, cases, columns)`, over all its columns."""
    first, second = residuals(outcomes, basis), residuals(scores, basis)
    sizes = np.linalg.norm(first, axis=(1, 2)) * np.linalg.norm(second, axis=(1, 2))
    return (first * second).sum(axis=(1, 2)) / sizes.clip(1e-30)
