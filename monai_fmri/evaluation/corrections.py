"""p values corrected over regions or points by the maximum statistic (Nichols and Holmes 2002)."""

from itertools import product

import numpy as np


def corrected_p(scores: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """`maxima` holds the highest score under each label set, the true one included."""
    return 1 - np.searchsorted(np.sort(maxima), scores - 1e-6) / len(maxima)


def sign_flip_test(gains: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's p and corrected p, for a mean above zero over the subjects' `gains`, `(subjects, columns)`.

    If `count` would cover every pattern of signs, each is taken once.
    """
    signs = np.vstack([np.ones(len(gains)), np.random.default_rng([seed, 4]).choice([-1, 1], (count, len(gains)))])
    if 2 ** len(gains) <= len(signs):
        signs = np.array(list(product([1, -1], repeat=len(gains))))
    # The sum over its root mean square rises with Student's t, and a flip leaves the divisor as it is.
    scaled = gains / np.sqrt(np.square(gains).sum(axis=0)).clip(1e-12)
    observed, exceeded, maxima = scaled.sum(axis=0), np.zeros(gains.shape[1]), []
    for flip in signs:
        exceeded += (sums := flip @ scaled) >= observed - 1e-6
        maxima.append(sums.max())
    return exceeded / len(signs), corrected_p(observed, np.array(maxima))
