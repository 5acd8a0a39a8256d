"""Where each trial type's response, and which connections, go with the predicted outcome."""

from collections.abc import Callable

import numpy as np


def outcome_patterns(values_of: Callable[[int], np.ndarray], scores: np.ndarray) -> np.ndarray:
    """`(columns, values)`: the activation pattern of each column of the subjects' held-out `scores`, as a z value.

    This is the covariance of each value with the prediction (Haufe et al. 2014), scaled by its standard error so that
    rare, noisy trial types can be compared with common ones. Weights would also show values that only cancel noise.
    `values_of` gives a subject's, with NaN for those that are lacking.
    """
    count, total, squares, products, weights = (np.zeros(1) for _ in range(5))
    for row, own in enumerate(scores := scores - scores.mean(axis=0)):
        is_given = ~np.isnan(values := values_of(row).astype(float))
        values = np.where(is_given, values, 0)
        count, total, squares = count + is_given, total + values, squares + values**2
        products, weights = products + np.outer(own, values), weights + np.outer(own, is_given)
    means = total / count.clip(1)
    error = np.sqrt((squares - total * means).clip(0)) * scores.std(axis=0)[:, None]
    return np.divide(products - weights * means, error, out=np.zeros_like(error), where=error > 1e-9).astype(np.float32)
