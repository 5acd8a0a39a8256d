"""A subject's two-valued outcome, judged by the area under the ROC curve (AUC)."""

import numpy as np

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.files import Json
from monai_fmri.targets import binary_scores
from monai_fmri.targets.classes import Classes
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, Scores, scores_to_json

NUISANCES = {
    "motion": "head motion",
    "signal_to_noise": "the noise level (temporal signal-to-noise)",
    "trial_counts": "the number of usable trials",
    "coverage": "coverage (which voxels are missing)",
    "site": "site",
    "session": "the session",
    "acquisition": "the acquisition (task, repetition time or grid)",
}
TESTED_MODELS = {"linear": "the linear model", "whole": "the whole pipeline", "trained": "the trained model"}
RESEARCH_USE = "For research use only. This is not a medical device, and must not guide the care of any patient."


class TwoClasses(Classes):
    measure = "auc"
    interval_method = "Wilson for proportions, Newcombe for the AUC, DeLong for paired differences"
    caveats = (RESEARCH_USE,)

    def statistic(self, label_sets: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return binary_scores.area_under_curve(label_sets, logits[..., 1] - logits[..., 0])

    def scores(self, predictions: Predictions, model: str) -> Scores:
        scores = {"auc": binary_scores.auc(predictions, model), **super().scores(predictions, model)}
        if model != HEADLINE:
            return scores | binary_scores.differences(predictions, HEADLINE, model)
        return scores | binary_scores.by_outcome(predictions) | binary_scores.calibration(predictions)

    def guessing(self, predictions: Predictions) -> dict[str, float]:
        return super().guessing(predictions) | {"auc": 0.5, "brier": float(predictions.labels.var())}

    def facts(self, predictions: Predictions) -> Json:
        n_positive = round(predictions.labels.sum() / len(predictions.by_repeat))
        facts: Json = {"n_positive": n_positive, "positive": self.labels.names[1]}
        if "covariates_and_scans" in predictions.probabilities:
            added = binary_scores.differences(predictions, "covariates_and_scans", "covariates")
            facts["added_by_scans"] = scores_to_json(added)
        return facts

    def summary(self, evaluation: Evaluation) -> str:
        lines = [
            f"Permutation test of {TESTED_MODELS[test.model]}: p = {test.p_value:.3g}." for test in evaluation.tests
        ]
        return " ".join([verdict(evaluation, self.labels.column or "the class"), *lines])

    def warnings(self, evaluation: Evaluation) -> list[str]:
        return [
            f"The outcome is confounded: {_nuisance(evaluation, name)} alone goes with it (p = {p_value:.3f})."
            for name, p_value in evaluation.confounding.p_values.items()
            if name in evaluation.confounding.found
        ]

    def describe(self, evaluation: Evaluation) -> str:
        positive, count = evaluation.facts["positive"], evaluation.facts["n_positive"]
        return f"predict {self.labels.column} (positive outcome: {positive}, in {count} of {evaluation.n_test})"


def _nuisance(evaluation: Evaluation, name: str) -> str:
    if name == "covariates":
        return " with ".join(evaluation.confounding.covariates)
    return NUISANCES.get(name, name.replace("_", " "))


def verdict(evaluation: Evaluation, target: str) -> str:
    """One sentence on what the result does and does not support."""
    auc = evaluation.scores["auc"]
    score = f"AUC {auc.value:.2f}, 95% interval {auc.bounds[0]:.2f} to {auc.bounds[1]:.2f}, chance 0.50"
    subjects, passes = f"these {evaluation.n_test} subjects", [auc.bounds[0] > 0.5]
    for test in evaluation.tests[:1]:
        # A test of the linear model says nothing of a model that it has no part in.
        if test.model != "linear" or evaluation.paths in ("both", "linear"):
            passes.append(test.p_value < 0.05)
    nuisances = " and ".join(_nuisance(evaluation, name) for name in evaluation.confounding.found)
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
