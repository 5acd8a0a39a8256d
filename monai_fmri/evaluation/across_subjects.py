"""The group result of decoding each subject separately."""

from typing import Any

import numpy as np
from scipy import stats


def _mean_scores(scores: list[dict[str, Any]]) -> dict[str, Any]:
    accuracies = np.array([score["accuracy"] for score in scores])
    mean, n = float(accuracies.mean()), len(scores)
    # Subjects who happen to agree must not make the interval narrower than their own uncertainty allows.
    least = np.sqrt(np.mean([(np.ptp(score["accuracy_ci"]) / 2) ** 2 for score in scores]) / n)
    half = stats.t.ppf(0.975, n - 1) * accuracies.std(ddof=1) / np.sqrt(n) if n > 1 else 0.0
    half = float(max(half, least / 2))
    return {
        "accuracy": mean,
        "accuracy_ci": [max(0.0, mean - half), min(1.0, mean + half)] if n > 1 else scores[0]["accuracy_ci"],
        "balanced_accuracy": float(np.mean([score["balanced_accuracy"] for score in scores])),
    }


def group_metrics(subjects: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Means over subjects, and a one-sided Wilcoxon test of their balanced accuracies against chance."""
    each = list(subjects.values())
    above = np.array([one["balanced_accuracy"] - one["chance"] for one in each])
    shared = [name for name in each[0]["baselines"] if all(name in one["baselines"] for one in each)]
    return {
        **_mean_scores(each),
        "p_value": float(stats.wilcoxon(above, alternative="greater").pvalue)
        if above.any() and len(above) > 1
        else 1.0,
        "n_test": sum(one["n_test"] for one in each),
        "n_subjects": len(each),
        "classes": each[0]["classes"],
        "chance": each[0]["chance"],
        "accuracy_by_subject": {name: one["accuracy"] for name, one in subjects.items()},
        "baselines": {name: _mean_scores([one["baselines"][name] for one in each]) for name in shared},
    }
