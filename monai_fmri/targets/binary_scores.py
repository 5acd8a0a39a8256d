"""Discrimination and calibration of a binary outcome."""

import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Estimate, Scores


def area_under_curve(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The AUC along the last axis, from ranks."""
    positives = labels.sum(axis=-1)
    rank_sum = (stats.rankdata(scores, axis=-1) * labels).sum(axis=-1)
    return (rank_sum - positives * (positives + 1) / 2) / (positives * (labels.shape[-1] - positives))


def _placements(predictions: Predictions, model: str) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's share of the AUC for each positive and each negative subject, averaged over repeats."""
    wins = []
    for rows in predictions.by_repeat:
        rows = rows[np.argsort(predictions.rows[rows])]
        scores, labels = predictions.probabilities[model][rows, 1], predictions.labels[rows]
        ranks, (negative, positive) = stats.rankdata(scores), (scores[labels == label] for label in (0, 1))
        beaten = (ranks[labels == 1] - stats.rankdata(positive)) / len(negative)
        wins.append((beaten, 1 - (ranks[labels == 0] - stats.rankdata(negative)) / len(positive)))
    return np.mean([win[0] for win in wins], axis=0), np.mean([win[1] for win in wins], axis=0)


def _variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.25


def auc(predictions: Predictions, model: str) -> Estimate:
    positive, negative = _placements(predictions, model)
    area = float(positive.mean())
    return Estimate(area, predictions.precision(model).auc(area, len(positive), len(negative)))


def differences(predictions: Predictions, model: str, other: str) -> Scores:
    """`model` less `other`, paired by subject."""
    precision = predictions.precision(model)
    gains = [a - b for a, b in zip(_placements(predictions, model), _placements(predictions, other), strict=True)]
    area = float(gains[0].mean())
    return {
        "auc_difference": Estimate(area, precision.around(area, sum(map(_variance_of_mean, gains)), -1, 1)),
        "accuracy_difference": predictions.mean_of(predictions.correct(model) - predictions.correct(other), -1, 1),
    }


def by_outcome(predictions: Predictions) -> Scores:
    return {"sensitivity": predictions.recall(1), "specificity": predictions.recall(0)}


def calibration(predictions: Predictions, penalty: float = 0.01) -> Scores:
    """The Brier score, and Cox's logistic recalibration, in which a slope of 1 and an intercept of 0 are perfect.

    The weak ridge `penalty` keeps both finite when the outcomes are separated.
    """
    chances, precision = predictions.probabilities[HEADLINE][:, 1], predictions.precision()
    scores = {"brier": predictions.mean_of((chances - predictions.labels) ** 2, 0, 1)}
    design = np.column_stack([special.logit(chances.clip(1e-6, 1 - 1e-6)), np.ones_like(chances)])
    weights = np.full(len(design), 1 / len(predictions.by_repeat))
    model = LogisticRegression(C=1 / penalty, fit_intercept=False, solver="newton-cg", tol=1e-8)
    fitted = model.fit(design, predictions.labels, weights).predict_proba(design)[:, 1]
    information = (design.T * weights * fitted * (1 - fitted)) @ design + penalty * np.eye(2)
    for name, value, variance in zip(
        ("slope", "intercept"), model.coef_[0], np.diag(np.linalg.inv(information)), strict=True
    ):
        scores[f"calibration_{name}"] = Estimate(value, precision.around(value, variance))
    return scores
