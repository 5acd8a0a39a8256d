"""From leave-one-out scores `(sets, n, columns)` to logits or to a number: a slope and a bias, each `(sets, columns)`.

Each slope rests on a posterior mean under a half-normal prior. A plain regression could give a negative slope, and so
turn the negative bias of leave-one-out scores into a finding. Sampling variances are doubled, as the scores are
dependent.
"""

import numpy as np
from scipy import stats

Line = tuple[np.ndarray, np.ndarray]
# Prior widths. For two classes, a separation of 1.5 deviations is an AUC of 0.86.
SEPARATION, CORRELATION = 1.5, 0.5


def positive_posterior_mean(estimate: np.ndarray, variance: np.ndarray | float, prior: float) -> np.ndarray:
    shrinkage = prior**2 / (prior**2 + variance)
    centre, width = shrinkage * estimate, np.sqrt(shrinkage * variance)
    return centre + width * np.exp(stats.norm.logpdf(centre / width) - stats.norm.logcdf(centre / width))


def for_two_classes(scores: np.ndarray, labels: np.ndarray) -> Line:
    """Two normal classes of one deviation `s`, separated by `d` deviations, have the slope `d / s`."""
    sides = np.stack([1 - labels, labels]).astype(float)
    counts = np.maximum(sides.sum(axis=2), 0.5)
    means = (sides * scores).sum(axis=2) / counts
    deviation = np.sqrt(np.mean((scores - (sides * means[:, :, None]).sum(axis=0)) ** 2, axis=1)) + 1e-9
    separation = positive_posterior_mean((means[1] - means[0]) / deviation, 2 * (1 / counts).sum(axis=0), SEPARATION)
    slope = separation / deviation
    return slope, np.log(counts[1] / counts[0]) - slope * means.mean(axis=0)


def for_several_classes(scores: np.ndarray, indicators: np.ndarray) -> Line:
    """A class's score over its frequency is its discriminant `s_k`, up to a factor `c` that all classes share.

    With normal classes, `s_k` has the mean `c v_k` in class k, where `v_k` is its variance within classes, and the
    logit is `c s_k - c^2 v_k / 2 + log frequency`.
    """
    n, counts = scores.shape[1], np.maximum(indicators.sum(axis=1), 0.5)
    frequencies = counts / n
    discriminants = scores / frequencies[:, None]
    class_means = np.swapaxes(indicators, 1, 2) @ discriminants / counts[:, :, None]
    variances = np.mean((discriminants - indicators @ class_means) ** 2, axis=1)
    deviation = np.sqrt((frequencies * variances).sum(axis=1, keepdims=True)) + 1e-9
    own_mean = (indicators * discriminants).sum(axis=2).mean(axis=1, keepdims=True)
    factor = positive_posterior_mean(own_mean / deviation, 2 / n, SEPARATION / 2) / deviation
    return factor / frequencies, np.log(frequencies) - factor**2 * variances / 2


def for_a_number(scores: np.ndarray, values: np.ndarray, residuals: np.ndarray) -> Line:
    """The regression of the values' `residuals`, after any nuisance, on the scores, with its correlation shrunk."""
    size, deviation = (np.sqrt(np.mean(one**2, axis=1)) + 1e-20 for one in (scores, residuals))
    correlation = np.mean(scores * residuals, axis=1) / size / deviation
    variance = 2 * (1 - correlation**2).clip(1e-3) ** 2 / scores.shape[1]
    return positive_posterior_mean(correlation, variance, CORRELATION) * deviation / size, values.mean(axis=1)


def prediction_half_width(errors: np.ndarray) -> np.ndarray:
    """Of a 95% interval, from left-out `errors` `(..., n)`: the jackknife's order statistic (Barber et al. 2021).

    Below 19 subjects even the largest error is too small, and the normal theory's width is used if it is larger.
    """
    n = errors.shape[-1]
    width = np.sort(np.abs(errors), axis=-1)[..., min(int(np.ceil(0.95 * (n + 1))), n) - 1]
    normal = stats.t.ppf(0.975, max(n - 1, 1)) * np.sqrt(np.mean(errors**2, axis=-1) * (1 + 1 / n))
    return width if n >= 19 else np.maximum(width, normal)
