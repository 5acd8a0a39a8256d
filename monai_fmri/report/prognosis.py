"""The sections of a prognosis report."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from monai_fmri.evaluation.predictions import HEADLINE, Predictions
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Section, Table, Text, interval

RIVALS = {
    "linear": "Linear model alone",
    "ensemble": "Trial ensemble alone",
    "majority": "Majority outcome",
    "motion": "Head motion alone",
    "signal_to_noise": "Signal-to-noise alone",
    "trial_counts": "Trial counts alone",
    "coverage": "Missing voxels alone",
    "site": "Site alone",
    "session": "Session alone",
    "acquisition": "Acquisition alone",
    "covariates": "Covariates alone",
    "covariates_and_scans": "Covariates and scans",
}
NUISANCES = {
    "motion": "head motion",
    "signal_to_noise": "the noise level (temporal signal-to-noise)",
    "trial_counts": "the number of usable trials",
    "coverage": "coverage (which voxels are missing)",
    "site": "site",
    "session": "the session",
    "acquisition": "the acquisition (task, repetition time or grid)",
}
MEASURES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
TESTED_MODELS = {"linear": "the linear model", "whole": "the whole pipeline", "trained": "the trained model"}
RESEARCH_USE = "For research use only. This is not a medical device, and must not guide the care of any patient."
MAPS = {
    "pattern": "For each trial type, how the response goes with the held-out prediction, as a z value: red is higher "
    "in subjects predicted positive. The maps describe the model and are not corrected tests; without a predictive "
    "model they show noise."
}


def _nuisance(metrics: dict[str, Any], name: str) -> str:
    return " with ".join(metrics["confounding_covariates"]) if name == "covariates" else NUISANCES[name]


def control_warnings(metrics: dict[str, Any]) -> list[str]:
    return [
        f"The outcome is confounded: {_nuisance(metrics, name)} alone goes with it (p = {p_value:.3f})."
        for name, p_value in metrics["control_p_values"].items()
        if name in metrics["confounded_by"]
    ]


def verdict(metrics: dict[str, Any], target: str) -> str:
    """One sentence on what the result does and does not support."""
    low, high = metrics["auc_ci"]
    score = f"AUC {metrics['auc']:.2f}, 95% interval {low:.2f} to {high:.2f}, chance 0.50"
    subjects, passes = f"these {metrics['n_test']} subjects", [low > 0.5]
    # A test of the linear model says nothing of the ensemble alone.
    if "p_value" in metrics and (metrics["paths"], metrics["p_value_of"]) != ("ensemble", "linear"):
        passes.append(metrics["p_value"] < 0.05)
    nuisances = " and ".join(_nuisance(metrics, name) for name in metrics["confounded_by"])
    if not any(passes):
        others = f", while {nuisances} alone goes with it" if nuisances else ""
        return (
            f"In {subjects} the scans do not clearly predict {target} ({score}){others}; a modest effect is not "
            "ruled out."
        )
    if nuisances:
        return (
            f"In {subjects} the scans go with {target} ({score}), but so does {nuisances} alone, so this does not show "
            "that brain activity predicts it."
        )
    if not all(passes):
        return (
            f"In {subjects} the evidence that the scans predict {target} is mixed ({score}): the interval and the "
            "permutation test disagree, so it needs more subjects."
        )
    return (
        f"In {subjects} the scans predict {target} better than chance ({score}); this does not show that they would "
        "at another site, or that the prediction is clinically useful."
    )


def summary(metrics: dict[str, Any], target: str) -> str:
    tests = metrics["permutation_tests"]
    lines = [f"Permutation test of {TESTED_MODELS[test['model']]}: p = {test['p_value']:.3g}." for test in tests]
    return " ".join([verdict(metrics, target), *lines])


def guessing(metrics: dict[str, Any]) -> dict[str, str]:
    """What the best fixed answer gets on each measure that has one."""
    share = metrics["n_positive"] / metrics["n_test"]
    values = {"auc": 0.5, "accuracy": max(share, 1 - share), "balanced_accuracy": 0.5, "brier": share * (1 - share)}
    return {name: f"{value:.2f}" for name, value in values.items()}


def result_section(metrics: dict[str, Any], predictions: Predictions, target: str, warnings: list[str]) -> Section:
    blocks: list[Block] = [
        Text(verdict(metrics, target), "lead"),
        *(Text(text, "warning") for text in (RESEARCH_USE, *warnings)),
    ]
    positive = (
        f"The positive outcome is {target} = {metrics['positive']} ({metrics['n_positive']} of {metrics['n_test']})."
    )
    chance, labels = predictions.probabilities[HEADLINE][:, 1], predictions.labels
    curves = [roc_curve(labels[rows], chance[rows])[:2] for rows in predictions.by_repeat]
    bins = np.array_split(np.argsort(chance), max(2, min(10, predictions.n_test // 10)))
    reliability = ([chance[rows].mean() for rows in bins], [labels[rows].mean() for rows in bins])
    guesses = guessing(metrics)
    rows = [
        [title, interval(metrics[name], metrics[f"{name}_ci"]), guesses.get(name, "")]
        for name, title in MEASURES.items()
    ]
    blocks += [
        Text(positive),
        Table(["On held-out subjects", "Value (95% interval)", "Guessing"], rows),
        [
            charts.against_diagonal(curves, "1 − specificity", "Sensitivity", "-", "ROC curve of each repeat."),
            charts.against_diagonal(
                [reliability], "Predicted probability", "Share positive", "o-", "Calibration, in bins of equal size."
            ),
        ],
    ]
    return Section("Result", blocks)


def controls_section(metrics: dict[str, Any]) -> Section:
    rivals = {title: metrics["baselines"][name] for name, title in RIVALS.items() if name in metrics["baselines"]}
    points = {title: (score["auc"], score["auc_ci"]) for title, score in ({"This model": metrics} | rivals).items()}
    rows = [
        [title, interval(*points[title]), f"{score['accuracy']:.2f}"]
        + [interval(score[f"{name}_difference"], score[f"{name}_difference_ci"], "+") for name in ("auc", "accuracy")]
        for title, score in rivals.items()
    ]
    blocks: list[Block] = [
        charts.scores(points, "AUC", 0.5, "All on the same subjects, with 95% intervals."),
        Table(
            ["Model", "AUC", "Accuracy", "This model's gain in AUC", "Gain in accuracy"],
            rows,
            "Gains are paired by subject.",
        ),
    ]
    if added := metrics.get("added_by_scans"):
        answer = "They add to" if added["auc_difference_ci"][0] > 0 else "They do not clearly add to"
        gain = interval(added["auc_difference"], added["auc_difference_ci"], "+")
        blocks.append(Text(f"Do the scans add anything? {answer} the covariates: the AUC changes by {gain}."))
    return Section("Each model alone, and the controls", blocks)


def permutation_section(tests: list[tuple[dict[str, Any], np.ndarray]], method: str) -> Section:
    pictures = []
    for test, aucs in tests:
        model = TESTED_MODELS[test["model"]].capitalize()
        caption = f"{model}: AUC {test['auc']:.2f} (blue line), p = {test['p_value']:.3g}."
        pictures.append(charts.histogram(aucs[1:], "AUC with shuffled outcomes", "Permutations", caption, test["auc"]))
    return Section("Permutation test", [Text(method), pictures] if tests else [])
