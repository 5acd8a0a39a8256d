"""95% intervals that count groups, not samples, and allow for the dependence between folds."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

Interval = list[float]
FEW_GROUPS = 4


def fold_inflation(n_folds: int) -> float:
    """Folds train on each other's test data, so their errors are correlated (Nadeau and Bengio's correction)."""
    return 1 + n_folds / (n_folds - 1) if n_folds > 1 else 1.0


@dataclass(frozen=True)
class Precision:
    """What a test set is worth: the `share` of its samples that count as independent, and the t `quantile`.

    With very few groups that quantile would blow up even the sampling error, which is known. It is then capped, and
    the t interval of the groups' accuracies sets a `least_margin` instead.
    """

    share: float
    quantile: float
    least_margin: float = 0.0

    @classmethod
    def of(cls, correct: np.ndarray, groups: np.ndarray, n_folds: int) -> "Precision":
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            return cls(1.0, np.inf)
        mean = correct.mean()
        between = np.sum(np.bincount(group, correct - mean) ** 2) * len(sizes) / (len(sizes) - 1)
        share = min(1.0, len(correct) * mean * (1 - mean) / between) if between > 0 else 1.0
        quantile, cap = stats.t.ppf(0.975, [len(sizes) - 1, FEW_GROUPS]).tolist()
        margin = quantile * np.sqrt(between * fold_inflation(n_folds)) / len(correct) if quantile > cap else 0.0
        return cls(share / fold_inflation(n_folds), min(quantile, cap), float(margin))

    def proportion(self, value: float, n: float) -> Interval:
        """Wilson's interval."""
        if np.isinf(self.quantile) or n == 0:
            return [0.0, 1.0]
        ratio = self.quantile**2 / (n * self.share)
        centre, half = value + ratio / 2, np.sqrt(ratio * value * (1 - value) + ratio**2 / 4)
        low, high = (centre - half) / (1 + ratio), (centre + half) / (1 + ratio)
        return [max(0.0, min(low, value - self.least_margin)), min(1.0, max(high, value + self.least_margin))]

    def around(self, value: float, variance: float, low: float = -np.inf, high: float = np.inf) -> Interval:
        half = min(self.quantile, 1e6) * np.sqrt(variance / self.share)
        return [float(max(low, value - half)), float(min(high, value + half))]

    def auc(self, value: float, n_positive: int, n_negative: int) -> Interval:
        """Newcombe's score interval, which keeps its width at an AUC of 1."""
        if np.isinf(self.quantile):
            return [0.0, 1.0]
        others = (n_positive + n_negative) / 2 - 1

        def excess(area: float) -> float:
            variance = area * (1 - area) * (1 + others * ((1 - area) / (2 - area) + area / (1 + area)))
            return (area - value) ** 2 - self.quantile**2 * variance / (n_positive * n_negative * self.share)

        inner = float(np.clip(value, 1e-9, 1 - 1e-9))
        return [
            optimize.brentq(excess, *ends) if edge != value else edge
            for edge, ends in ((0.0, (0, inner)), (1.0, (inner, 1)))
        ]
