"""A subject's number, judged by R² against the training mean.

Held-out correlations, pooled over folds, are biased down: a fold's training mean is low when its own is high.
"""

import numpy as np
from scipy import stats

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.targets.intervals import Precision, fold_inflation
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Estimate, Evaluation, Scores
from monai_fmri.targets.verdicts import SubjectTarget

WIDEST_MARGIN = 10.0


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's, along the last axis; zero for a constant."""
    first, second = (values - values.mean(axis=-1, keepdims=True) for values in (first, second))
    return (first * second).sum(axis=-1) / np.sqrt((first**2).sum(axis=-1) * (second**2).sum(axis=-1)).clip(1e-30)


def margin(influence: np.ndarray, predictions: Predictions) -> float:
    """Half of a 95% interval, by the delta method: the t interval of the mean of `influence`, with groups as units."""
    totals = np.bincount(np.unique(predictions.groups, return_inverse=True)[1], influence - influence.mean())
    if len(totals) < 2:
        return WIDEST_MARGIN
    variance = totals.var(ddof=1) * len(totals) / len(influence) ** 2 * fold_inflation(len(set(predictions.folds)))
    return min(float(stats.t.ppf(0.975, len(totals) - 1) * np.sqrt(variance)), WIDEST_MARGIN)


def _squares(predictions: Predictions, model: str) -> np.ndarray:
    return (predictions.labels - predictions.predicted(model)) ** 2 + 1e-30


def r_squared(predictions: Predictions, model: str) -> Estimate:
    """The interval is that of the logarithm of the ratio of squared errors."""
    own, guess = _squares(predictions, model), _squares(predictions, "majority")
    ratio, half = own.mean() / guess.mean(), margin(own / own.mean() - guess / guess.mean(), predictions)
    return Estimate(1 - ratio, [1 - ratio * np.exp(half), 1 - ratio * np.exp(-half)])


def correlation(predictions: Predictions, model: str) -> Estimate:
    """The interval is that of Fisher's z, and no narrower than for normal data."""
    pair = predictions.labels, predictions.predicted(model)
    r = float(np.clip(correlations(*pair), -0.9999, 0.9999))
    first, second = ((values - values.mean()) / (values.std() + 1e-30) for values in pair)
    half = margin((first * second - r * (first**2 + second**2) / 2) / (1 - r**2), predictions)
    half = max(half, 1.96 * np.sqrt(fold_inflation(len(set(predictions.folds))) / max(predictions.n_test - 3, 0.1)))
    return Estimate(r, np.tanh(np.arctanh(r) + np.array([-half, half])).tolist())


def mean_absolute_error(predictions: Predictions, model: str) -> Estimate:
    errors = np.sqrt(_squares(predictions, model))
    half = margin(errors / errors.mean(), predictions)
    return Estimate(errors.mean(), [errors.mean() * np.exp(-half), errors.mean() * np.exp(half)])


class Number(SubjectTarget):
    measure, tested_measure = "r2", "r"
    interval_method = "the delta method, on the logarithm of errors and on Fisher's z"

    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., 0]

    def statistic(self, label_sets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return correlations(label_sets, decisions.astype(float))

    def scores(self, predictions: Predictions, model: str) -> Scores:
        measures = {"r2": r_squared, "r": correlation, "mae": mean_absolute_error}
        scores = {name: measure(predictions, model) for name, measure in measures.items()}
        if model != HEADLINE:
            return scores | self.differences(predictions, HEADLINE, model)
        is_inside = np.sqrt(_squares(predictions, model)) <= predictions.probabilities[model][:, 1]
        interval = Precision.of(is_inside, predictions.groups, 1).proportion(is_inside.mean(), predictions.n_test)
        return scores | {"interval_coverage": Estimate(is_inside.mean(), interval)}

    def differences(self, predictions: Predictions, model: str, other: str) -> Scores:
        guess = _squares(predictions, "majority")
        gains = (_squares(predictions, other) - _squares(predictions, model)) / guess.mean()
        gain, half = gains.mean(), margin(gains - gains.mean() * guess / guess.mean(), predictions)
        return {"r2_difference": Estimate(gain, [gain - half, gain + half])}

    def guessing(self, predictions: Predictions) -> dict[str, float]:
        return {"r2": 0.0, "r": 0.0, "mae": mean_absolute_error(predictions, "majority").value}

    def taken_as(self, evaluation: Evaluation) -> str:
        y = self.labels.y
        return (
            f"The outcome was taken as a number, from {y.min():.4g} to {y.max():.4g}. R² is against the training mean."
        )

    def describe(self, evaluation: Evaluation) -> str:
        y = self.labels.y
        return (
            f"predict {self.labels.column} (a number with mean {y.mean():.3g} and standard "
            f"deviation {y.std(ddof=1):.3g})"
        )
