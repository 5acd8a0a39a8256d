"""The sections that give a score, for every target and every command."""

import numpy as np
from sklearn.metrics import roc_curve

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.evaluation.cross_validation import FitResult
from monai_fmri.files import Json
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Picture, Section, Table, Text
from monai_fmri.targets.base import Target
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import TESTED_MODELS, Estimate, Evaluation, Scores, scores_from_json
from monai_fmri.targets.verdicts import MEASURES, SubjectTarget
from monai_fmri.words import listed

PARTS_OF_THE_MODEL = ("linear", "ensemble", "voxel_path", "connectivity_path", "attention_path")
MODEL_NAMES = {
    "voxel_path": "a linear discriminant",
    "connectivity_path": "connectivity",
    "attention_path": "a neural network",
}
FIXED_DISCRIMINANT = (
    "That discriminant has no tuning: it assigns each case to the nearest class mean, after whitening by the training "
    "cases' shrunk total covariance."
)
TITLES = {
    HEADLINE: "This model",
    "attention_path": "Attention path alone",
    "voxel_path": "Voxel path alone",
    "connectivity_path": "Connectivity path alone",
    "linear": "Linear model alone",
    "ensemble": "Trial ensemble alone",
    "majority": "Best fixed answer",
    "motion": "Head motion alone",
    "design": "Design timing alone",
    "signal_to_noise": "Signal-to-noise alone",
    "trial_counts": "Trial counts alone",
    "scan_length": "Scan length alone",
    "coverage": "Missing data alone",
    "site": "Site alone",
    "session": "Session alone",
    "acquisition": "Acquisition alone",
    "covariates": "Covariates alone",
    "noise_input": "This model on pure noise",
    "auc": "AUC",
    "r2": "R²",
    "r": "Correlation r",
    "partial_r": "Partial correlation",
    "mae": "Mean absolute error",
    "interval_coverage": "Share inside the 95% prediction interval",
    "r2_difference": "This model's gain in R²",
    "balanced_accuracy_difference": "This model's gain in balanced accuracy",
    "brier": "Brier score",
    "auc_difference": "This model's gain in AUC",
    "accuracy_difference": "Gain in accuracy",
}


def title_of(name: str) -> str:
    """Of a model or a measure."""
    return TITLES.get(name, name.replace("_", " ").capitalize())


def model_name(fits: dict[str, FitResult]) -> str:
    """Of the parts that made any of the predictions."""
    used = dict.fromkeys(
        MODEL_NAMES[part]
        for fit in fits.values()
        for part, share in fit.shares.items()
        if share and part in MODEL_NAMES
    )
    return listed(used) or "a model of your own"


def distinct_baselines(evaluation: Evaluation) -> dict[str, Scores]:
    """Less any part of the model that scores just as the whole does."""

    def is_whole(scores: Scores) -> bool:
        return all(np.isclose(score.value, evaluation.scores.get(name, score).value) for name, score in scores.items())

    each = evaluation.baselines.items()
    return {name: scores for name, scores in each if not (name in PARTS_OF_THE_MODEL and is_whole(scores))}


def scores_chart(evaluation: Evaluation, measure: str, caption: str) -> Picture:
    models = {HEADLINE: evaluation.scores, **distinct_baselines(evaluation)}
    points = {title_of(name): (scores[measure].value, scores[measure].bounds) for name, scores in models.items()}
    return charts.scores(points, title_of(measure), evaluation.guessing[measure], caption)


def result_section(target: Target, evaluation: Evaluation, predictions: Predictions, warnings: list[str]) -> Section:
    guesses = {name: f"{value:.2f}" for name, value in evaluation.guessing.items()}
    rows = [[title_of(name), f"{score}", guesses.get(name, "")] for name, score in evaluation.scores.items()]
    caption = f"All on the same cases, with 95% intervals that count each {evaluation.group} as one unit."
    if evaluation.classes:
        overview = charts.confusion(predictions.confusion(), evaluation.classes)
    else:
        overview = charts.predicted_against_observed(
            predictions.labels, predictions.predicted(), str(target.labels.column)
        )
    blocks: list[Block] = [
        Text(target.summary(evaluation), "lead"),
        *(Text(text, "warning") for text in (*target.caveats, *warnings)),
        [scores_chart(evaluation, target.measure, caption), overview],
        Table(["On held-out cases", "Value (95% interval)", "Guessing"], rows),
    ]
    if "per_class" in evaluation.facts and "auc" not in evaluation.scores:
        blocks.append(_per_class(evaluation.facts["per_class"]))
    if isinstance(target, SubjectTarget):
        blocks += [Text(target.taken_as(evaluation)), _calibration_pictures(predictions, len(evaluation.classes))]
    return Section("Result", blocks)


def _per_class(facts: Json) -> Table:
    rows = [
        [
            name,
            one["n_test"],
            f"{Estimate(one['recall'], one['recall_ci'])}",
            "never predicted" if one["precision"] is None else f"{one['precision']:.2f}",
        ]
        for name, one in facts.items()
    ]
    return Table(["Class", "Cases", "Recall (95% interval)", "Precision"], rows, "Each class", len(rows) > 12)


def _calibration_pictures(predictions: Predictions, n_classes: int) -> list[Picture]:
    if not n_classes:
        return []
    chances, labels = predictions.probabilities[HEADLINE], predictions.labels
    chance, truth = (chances[:, 1], labels) if n_classes == 2 else (chances.ravel(), np.eye(n_classes)[labels].ravel())
    bins = np.array_split(np.argsort(chance), max(2, min(10, predictions.n_test // 10)))
    reliability = ([chance[rows].mean() for rows in bins], [truth[rows].mean() for rows in bins])
    caption = "Calibration, in bins of equal size."
    pictures = [charts.against_diagonal([reliability], "Predicted probability", "Observed share", "o-", caption)]
    if n_classes == 2:
        curves = [roc_curve(labels[rows], chance[rows])[:2] for rows in predictions.by_repeat]
        pictures.insert(
            0, charts.against_diagonal(curves, "1 − specificity", "Sensitivity", "-", "ROC curve of each repeat.")
        )
    return pictures


def baselines_section(evaluation: Evaluation) -> Section:
    measures = list(evaluation.baselines["majority"])
    rows = [
        [title_of(model), *(format(scores[name], "+" if "difference" in name else "") for name in measures)]
        for model, scores in distinct_baselines(evaluation).items()
    ]
    caption = "With 95% intervals." + (" Gains are paired by subject." if "difference" in measures[-1] else "")
    blocks: list[Block] = [Table(["Model", *map(title_of, measures)], rows, caption)]
    if "added_by_scans" in evaluation.facts:
        name, gain = next(iter(scores_from_json(evaluation.facts["added_by_scans"]).items()))
        answer, measure = (
            "They add to" if gain.bounds[0] > 0 else "They do not clearly add to",
            MEASURES[name.removesuffix("_difference")],
        )
        blocks.append(Text(f"Do the scans add anything? {answer} the covariates: the {measure} changes by {gain:+}."))
    return Section("Each model alone, and the controls", blocks)


def permutation_methods(evaluation: Evaluation) -> list[str]:
    sentences = []
    for test in evaluation.tests:
        then = (
            "its predictions were scored against them"
            if test.model == "trained"
            else "every step that sees them was refitted"
        )
        sentences.append(
            f"{TESTED_MODELS[test.model].capitalize()} was tested with {len(test.scores) - 1:,} permutations. "
            f"{test.method}, and {then}."
        )
    if any(test.model == "fixed_discriminant" for test in evaluation.tests):
        sentences.append(FIXED_DISCRIMINANT)
    if beyond := evaluation.confounding.beyond:
        sentences.append(f"It was also tested beyond the controls that went with the outcome. {beyond.method}.")
    return sentences


def permutation_section(evaluation: Evaluation) -> Section:
    titled = [(TESTED_MODELS[test.model].capitalize(), test) for test in evaluation.tests]
    titled += [("Beyond the controls", evaluation.confounding.beyond)] if evaluation.confounding.beyond else []
    pictures = []
    for title, test in titled:
        measure, score = title_of(test.measure), test.scores[0]
        caption = f"{title}: {measure} {score:.2f} (blue line), p = {test.p_value:.3g}."
        pictures.append(
            charts.histogram(test.scores[1:], f"{measure} with permuted labels", "Permutations", caption, score)
        )
    return Section("Permutation test", [Text(" ".join(permutation_methods(evaluation))), pictures] if pictures else [])


def fitting_section(fits: dict[str, FitResult]) -> Section:
    stages = dict.fromkeys(stage for fit in fits.values() for stage in fit.histories)
    curves = [
        charts.learning_curves([fit.histories[stage] for fit in fits.values() if stage in fit.histories], stage)
        for stage in stages
    ]
    blocks: list[Block] = [curves] if curves else []
    if choices := list(dict.fromkeys(name for fit in fits.values() for name in fit.choices)):
        rows = [
            [name, *(f"{fit.choices[one]:.3g}" if one in fit.choices else "" for one in choices)]
            for name, fit in fits.items()
        ]
        blocks.append(Table(["Split", *choices], rows, "Chosen inside each fit", len(rows) > 6))
    return Section("Fitting", blocks)
