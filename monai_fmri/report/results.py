"""The sections that give a score, for every target and every command."""

import numpy as np
from sklearn.metrics import roc_curve

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.evaluation.cross_validation import FitResult
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Picture, Section, Table, Text
from monai_fmri.targets.base import Target
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, scores_from_json
from monai_fmri.targets.two_classes import TESTED_MODELS

TITLES = {
    HEADLINE: "This model",
    "attention_path": "Attention path alone",
    "voxel_path": "Voxel path alone",
    "connectivity_path": "Connectivity path alone",
    "linear": "Linear model alone",
    "ensemble": "Trial ensemble alone",
    "majority": "Majority class",
    "motion": "Head motion alone",
    "design": "Design timing alone",
    "signal_to_noise": "Signal-to-noise alone",
    "trial_counts": "Trial counts alone",
    "coverage": "Missing data alone",
    "site": "Site alone",
    "session": "Session alone",
    "acquisition": "Acquisition alone",
    "covariates": "Covariates alone",
    "noise_input": "This model on pure noise",
    "auc": "AUC",
    "brier": "Brier score",
    "auc_difference": "This model's gain in AUC",
    "accuracy_difference": "Gain in accuracy",
}


def title_of(name: str) -> str:
    """Of a model or a measure."""
    return TITLES.get(name, name.replace("_", " ").capitalize())


def scores_chart(evaluation: Evaluation, measure: str, caption: str) -> Picture:
    models = {HEADLINE: evaluation.scores, **evaluation.baselines}
    points = {title_of(name): (scores[measure].value, scores[measure].bounds) for name, scores in models.items()}
    return charts.scores(points, title_of(measure), evaluation.guessing[measure], caption)


def result_section(target: Target, evaluation: Evaluation, predictions: Predictions, warnings: list[str]) -> Section:
    guesses = {name: f"{value:.2f}" for name, value in evaluation.guessing.items()}
    rows = [[title_of(name), f"{score}", guesses.get(name, "")] for name, score in evaluation.scores.items()]
    caption = f"All on the same cases, with 95% intervals that count each {evaluation.group} as one unit."
    blocks: list[Block] = [
        Text(target.summary(evaluation), "lead"),
        *(Text(text, "warning") for text in (*target.caveats, *warnings)),
        [
            scores_chart(evaluation, target.measure, caption),
            charts.confusion(predictions.confusion(), evaluation.classes),
        ],
        Table(["On held-out cases", "Value (95% interval)", "Guessing"], rows),
    ]
    if "auc" in evaluation.scores:
        facts = evaluation.facts
        positive = f"{target.labels.column} = {facts['positive']} ({facts['n_positive']} of {evaluation.n_test})"
        blocks += [Text(f"The positive outcome is {positive}."), _binary_pictures(predictions)]
    return Section("Result", blocks)


def _binary_pictures(predictions: Predictions) -> list[Picture]:
    chance, labels = predictions.probabilities[HEADLINE][:, 1], predictions.labels
    curves = [roc_curve(labels[rows], chance[rows])[:2] for rows in predictions.by_repeat]
    bins = np.array_split(np.argsort(chance), max(2, min(10, predictions.n_test // 10)))
    reliability = ([chance[rows].mean() for rows in bins], [labels[rows].mean() for rows in bins])
    return [
        charts.against_diagonal(curves, "1 − specificity", "Sensitivity", "-", "ROC curve of each repeat."),
        charts.against_diagonal(
            [reliability], "Predicted probability", "Share positive", "o-", "Calibration, in bins of equal size."
        ),
    ]


def baselines_section(evaluation: Evaluation) -> Section:
    measures = list(evaluation.baselines["majority"])
    rows = [
        [title_of(model), *(format(scores[name], "+" if "difference" in name else "") for name in measures)]
        for model, scores in evaluation.baselines.items()
    ]
    caption = "With 95% intervals." + (" Gains are paired by subject." if "auc_difference" in measures else "")
    blocks: list[Block] = [Table(["Model", *map(title_of, measures)], rows, caption)]
    if "added_by_scans" in evaluation.facts:
        gain = scores_from_json(evaluation.facts["added_by_scans"])["auc_difference"]
        answer = "They add to" if gain.bounds[0] > 0 else "They do not clearly add to"
        blocks.append(Text(f"Do the scans add anything? {answer} the covariates: the AUC changes by {gain:+}."))
    return Section("Each model alone, and the controls", blocks)


def permutation_section(evaluation: Evaluation, method: str) -> Section:
    pictures = []
    for test in evaluation.tests:
        model, measure, score = TESTED_MODELS[test.model].capitalize(), title_of(test.measure), test.scores[0]
        caption = f"{model}: {measure} {score:.2f} (blue line), p = {test.p_value:.3g}."
        pictures.append(
            charts.histogram(test.scores[1:], f"{measure} with shuffled outcomes", "Permutations", caption, score)
        )
    return Section("Permutation test", [Text(method), pictures] if pictures else [])


def fitting_section(fits: dict[str, FitResult]) -> Section:
    first = next(iter(fits.values()))
    curves = [
        charts.learning_curves([fit.histories[stage] for fit in fits.values() if stage in fit.histories], stage)
        for stage in first.histories
    ]
    blocks: list[Block] = [curves] if curves else []
    if first.choices:
        rows = [[name, *(f"{value:.3g}" for value in fit.choices.values())] for name, fit in fits.items()]
        blocks.append(Table(["Split", *first.choices], rows, "Chosen inside each fit", len(rows) > 6))
    return Section("Fitting", blocks)
