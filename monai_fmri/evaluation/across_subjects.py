"""The group result of decoding each subject separately."""

import numpy as np
from scipy import stats

from monai_fmri.evaluation.associations import ALARM_LEVEL
from monai_fmri.evaluation.event_controls import LEAST_GAIN
from monai_fmri.targets.results import Confounding, Estimate, Evaluation, Scores

CONTROLS = ("design", "motion", "coverage")


def mean_over_subjects(each: list[Estimate]) -> Estimate:
    """With the t interval. Subjects who happen to agree cannot make it narrower than their own uncertainty allows."""
    values, n = np.array([one.value for one in each]), len(each)
    if n == 1:
        return each[0]
    least = np.sqrt(np.mean([(np.ptp(one.bounds) / 2) ** 2 for one in each]) / n)
    mean, half = float(values.mean()), max(stats.t.ppf(0.975, n - 1) * stats.sem(values), least)
    return Estimate(mean, [max(0.0, mean - half), min(1.0, mean + half)])


def _mean_scores(each: list[Scores]) -> Scores:
    balanced = float(np.mean([scores["balanced_accuracy"].value for scores in each]))
    return {
        "accuracy": mean_over_subjects([scores["accuracy"] for scores in each]),
        "balanced_accuracy": Estimate(balanced),
    }


def _gain(scores: Scores, evaluation: Evaluation) -> float:
    """Rounded, or subjects who are all exactly at chance could all be above it by their last bit."""
    return round(scores["balanced_accuracy"].value - evaluation.guessing["balanced_accuracy"], 6)


def _confounders(each: list[Evaluation]) -> list[str]:
    """What succeeds in more subjects than its false alarms explain, or beats guessing over the subjects."""
    found = []
    for name in dict.fromkeys([*CONTROLS, *(name for one in each for name in one.confounding.found)]):
        count = sum(name in one.confounding.found for one in each)
        is_common = stats.binom.sf(count - 1, len(each), ALARM_LEVEL) <= ALARM_LEVEL + 1e-9
        gains = np.array([_gain(one.baselines[name], one) for one in each if name in one.baselines])
        is_consistent = len(gains) > 1 and gains.mean() > max(
            LEAST_GAIN, stats.t.ppf(1 - ALARM_LEVEL / 2, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
        )
        if is_common or is_consistent:
            found.append(name)
    return found


def across_subjects(subjects: dict[str, Evaluation]) -> Evaluation:
    """Means over subjects, and a one-sided Wilcoxon test of their balanced accuracies against chance."""
    each = list(subjects.values())
    above = np.array([_gain(one.scores, one) for one in each])
    shared = [name for name in each[0].baselines if all(name in one.baselines for one in each)]
    p_value = float(stats.wilcoxon(above, alternative="greater").pvalue) if above.any() and len(above) > 1 else 1.0
    by_subject = {name: one.scores["accuracy"].value for name, one in subjects.items()}
    return Evaluation(
        scores=_mean_scores([one.scores for one in each]),
        guessing={name: float(np.mean([one.guessing[name] for one in each])) for name in each[0].guessing},
        baselines={name: _mean_scores([one.baselines[name] for one in each]) for name in shared},
        classes=sorted({name for one in each for name in one.classes}),
        n_test=sum(one.n_test for one in each),
        n_groups=len(each),
        group="subject",
        simulated=any(one.simulated for one in each),
        confounding=Confounding(_confounders(each)),
        facts={
            "p_value": p_value,
            "p_value_of": "subjects",
            "n_subjects": len(each),
            "accuracy_by_subject": by_subject,
        },
    )
