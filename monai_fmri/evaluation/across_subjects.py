"""The group result of decoding each subject separately."""

from typing import Any

import numpy as np
from scipy import stats

from monai_fmri.evaluation.associations import ALARM_LEVEL
from monai_fmri.evaluation.event_controls import LEAST_GAIN

CONTROLS = ("design", "motion", "coverage")


def _mean_scores(scores: list[dict[str, Any]]) -> dict[str, Any]:
    accuracies = np.array([score["accuracy"] for score in scores])
    mean, n = float(accuracies.mean()), len(scores)
    # Subjects who happen to agree must not make the interval narrower than their own uncertainty allows.
    least = np.sqrt(np.mean([(np.ptp(score["accuracy_ci"]) / 2) ** 2 for score in scores]) / n)
    half = stats.t.ppf(0.975, n - 1) * accuracies.std(ddof=1) / np.sqrt(n) if n > 1 else 0.0
    half = float(max(half, least))
    return {
        "accuracy": mean,
        "accuracy_ci": [max(0.0, mean - half), min(1.0, mean + half)] if n > 1 else scores[0]["accuracy_ci"],
        "balanced_accuracy": float(np.mean([score["balanced_accuracy"] for score in scores])),
    }


def _confounders(each: list[dict[str, Any]]) -> list[str]:
    """What succeeds in more subjects than its false alarms explain, or beats guessing over the subjects."""
    found = []
    for name in dict.fromkeys([*CONTROLS, *(name for one in each for name in one["confounded_by"])]):
        count = sum(name in one["confounded_by"] for one in each)
        is_common = stats.binom.sf(count - 1, len(each), ALARM_LEVEL) <= ALARM_LEVEL + 1e-9
        scored = [one for one in each if name in one["baselines"]]
        gains = np.array([one["baselines"][name]["balanced_accuracy"] - one["balanced_chance"] for one in scored])
        is_consistent = len(gains) > 1 and gains.mean() > max(
            LEAST_GAIN, stats.t.ppf(1 - ALARM_LEVEL / 2, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
        )
        if is_common or is_consistent:
            found.append(name)
    return found


def group_metrics(subjects: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Means over subjects, and a one-sided Wilcoxon test of their balanced accuracies against chance."""
    each = list(subjects.values())
    above = np.array([one["balanced_accuracy"] - one["balanced_chance"] for one in each])
    shared = [name for name in each[0]["baselines"] if all(name in one["baselines"] for one in each)]
    can_test = above.any() and len(above) > 1
    return {
        **_mean_scores(each),
        "p_value": float(stats.wilcoxon(above, alternative="greater").pvalue) if can_test else 1.0,
        "n_test": sum(one["n_test"] for one in each),
        "n_subjects": len(each),
        "classes": sorted({name for one in each for name in one["classes"]}),
        **{name: float(np.mean([one[name] for one in each])) for name in ("chance", "balanced_chance")},
        "accuracy_by_subject": {name: one["accuracy"] for name, one in subjects.items()},
        "baselines": {name: _mean_scores([one["baselines"][name] for one in each]) for name in shared},
        "confounded_by": _confounders(each),
    }
