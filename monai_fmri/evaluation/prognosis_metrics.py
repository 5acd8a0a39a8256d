"""Discrimination and calibration of a binary outcome, with intervals over subjects."""

from typing import Any

import numpy as np
from scipy import special, stats

from monai_fmri.evaluation.predictions import HEADLINE, Predictions


def area_under_curve(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The AUC along the last axis, from ranks."""
    positives = labels.sum(axis=-1)
    rank_sum = (stats.rankdata(scores, axis=-1) * labels).sum(axis=-1)
    return (rank_sum - positives * (positives + 1) / 2) / (positives * (labels.shape[-1] - positives))


def _placements(predictions: Predictions, model: str) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's share of the AUC for each positive and each negative subject, averaged over repeats."""
    wins = []
    for rows in predictions.by_repeat:
        rows = rows[np.argsort([predictions.cases[row]["subject"] for row in rows])]
        scores, labels = predictions.probabilities[model][rows, 1], predictions.labels[rows]
        order = (1 + np.sign(scores[labels == 1, None] - scores[labels == 0])) / 2
        wins.append((order.mean(axis=1), order.mean(axis=0)))
    return np.mean([win[0] for win in wins], axis=0), np.mean([win[1] for win in wins], axis=0)


def _variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.25


def _scores(predictions: Predictions, model: str) -> dict[str, Any]:
    positive, negative = _placements(predictions, model)
    area = float(positive.mean())
    interval = predictions.precision(model).auc(area, len(positive), len(negative))
    return {**predictions.accuracy(model), "auc": area, "auc_ci": interval}


def _difference(predictions: Predictions, model: str, other: str) -> dict[str, Any]:
    """`model` less `other`, paired by subject."""
    precision = predictions.precision(model)
    gains = [a - b for a, b in zip(_placements(predictions, model), _placements(predictions, other), strict=True)]
    better = predictions.correct(model) - predictions.correct(other)
    area, accuracy = float(gains[0].mean()), float(better.mean())
    return {
        "auc_difference": area,
        "auc_difference_ci": precision.around(area, sum(map(_variance_of_mean, gains)), -1, 1),
        "accuracy_difference": accuracy,
        "accuracy_difference_ci": precision.around(accuracy, better.var() / predictions.n_test, -1, 1),
    }


def _calibration(predictions: Predictions) -> dict[str, Any]:
    """Logistic recalibration: a slope of 1 and an intercept of 0 are perfect. A weak prior keeps both finite."""
    logits = special.logit(predictions.probabilities[HEADLINE][:, 1].clip(1e-6, 1 - 1e-6))
    design, weight = np.column_stack([np.ones_like(logits), logits]), 1 / len(predictions.by_repeat)
    coefficients = np.zeros(2)
    for _ in range(50):
        fitted = special.expit(design @ coefficients)
        information = weight * (design.T * fitted * (1 - fitted)) @ design + 0.01 * np.eye(2)
        coefficients += np.linalg.solve(
            information, weight * design.T @ (predictions.labels - fitted) - 0.01 * coefficients
        )
    results: dict[str, Any] = {}
    for name, value, variance in zip(
        ("intercept", "slope"), coefficients, np.diag(np.linalg.inv(information)), strict=True
    ):
        results[f"calibration_{name}"] = float(value)
        results[f"calibration_{name}_ci"] = predictions.precision().around(value, variance)
    return results


def prognosis_metrics(predictions: Predictions, simulated: bool) -> dict[str, Any]:
    precision, correct, n = predictions.precision(), predictions.correct(), predictions.n_test
    metrics = _scores(predictions, HEADLINE)
    sizes = np.bincount(predictions.labels) / len(predictions.by_repeat)
    for label, name in enumerate(("specificity", "sensitivity")):
        metrics[name] = float(correct[predictions.labels == label].mean())
        metrics[f"{name}_ci"] = precision.proportion(metrics[name], sizes[label])
    metrics["balanced_accuracy_ci"] = precision.proportion(metrics["balanced_accuracy"], 4 / (1 / sizes).sum())
    errors = (predictions.probabilities[HEADLINE][:, 1] - predictions.labels) ** 2
    metrics |= {"brier": float(errors.mean()), "brier_ci": precision.around(errors.mean(), errors.var() / n, 0, 1)}
    baselines = {
        name: _scores(predictions, name) | _difference(predictions, HEADLINE, name)
        for name in predictions.probabilities
        if name != HEADLINE
    }
    if "covariates" in baselines:
        metrics["added_by_scans"] = _difference(predictions, "covariates_and_scans", "covariates")
    return (
        metrics
        | _calibration(predictions)
        | {
            "n_test": n,
            "n_positive": round(sizes[1]),
            "classes": predictions.classes,
            "positive": predictions.classes[1],
            "simulated": simulated,
            **predictions.guessing(),
            "baselines": baselines,
        }
    )
