"""What the targets for a subject's outcome share: the claim that a result supports, in words."""

from abc import abstractmethod

from monai_fmri.files import Json
from monai_fmri.targets.base import Target
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import TESTED_MODELS, Evaluation, Scores, scores_to_json
from monai_fmri.words import listed

NUISANCES = {
    "motion": "head motion",
    "signal_to_noise": "the noise level (temporal signal-to-noise)",
    "trial_counts": "the number of usable trials",
    "scan_length": "the length of the scans",
    "coverage": "coverage (which voxels are missing)",
    "site": "site",
    "session": "the session",
    "acquisition": "the acquisition (task, repetition time or grid)",
}
MEASURES = {"auc": "AUC", "balanced_accuracy": "balanced accuracy", "r2": "R²"}
RESEARCH_USE = "For research use only. This is not a medical device, and must not guide the care of any patient."
LEVEL = 0.05


class SubjectTarget(Target):
    caveats = (RESEARCH_USE,)

    @abstractmethod
    def differences(self, predictions: Predictions, model: str, other: str) -> Scores:
        """`model` less `other`, paired by subject."""

    @abstractmethod
    def taken_as(self, evaluation: Evaluation) -> str:
        """A sentence on what kind of target the column was taken for."""

    def facts(self, predictions: Predictions) -> Json:
        facts: Json = {"target": self.labels.column, "adjusted_for": list(self.labels.adjust)}
        if "covariates_and_scans" in predictions.probabilities:
            facts["added_by_scans"] = scores_to_json(
                self.differences(predictions, "covariates_and_scans", "covariates")
            )
        return facts

    def summary(self, evaluation: Evaluation) -> str:
        target = self.labels.column or "the class"
        target += f" beyond {listed(self.labels.adjust)}" if self.labels.adjust else ""
        lines = [
            f"Permutation test of {TESTED_MODELS[test.model]}: p = {test.p_value:.3g}." for test in evaluation.tests
        ]
        return " ".join([verdict(evaluation, target, self.measure), *lines])

    def warnings(self, evaluation: Evaluation) -> list[str]:
        labels, confounding = self.labels, evaluation.confounding
        warnings = [
            f"The outcome is confounded: {_nuisance(evaluation, name)} alone goes with it (p = {p_value:.3f})."
            for name, p_value in confounding.p_values.items()
            if name in confounding.found
        ]
        sites = sorted(set(labels.sites))
        if uniform := [site for site in sites if len(set(labels.y[labels.sites == site])) == 1]:
            warnings.append(
                f"All subjects of site {listed(uniform)} have one outcome. There the site gives it away, so they "
                f"cannot "
                "show that the scans predict it, and the site has no score of its own."
            )
        return warnings


def _nuisance(evaluation: Evaluation, name: str) -> str:
    if name == "covariates":
        return " with ".join(evaluation.confounding.covariates)
    return NUISANCES.get(name, name.replace("_", " "))


def verdict(evaluation: Evaluation, target: str, measure: str = "auc") -> str:
    """One sentence on what the result does and does not support."""
    value, (low, high), guess = (
        evaluation.scores[measure].value,
        evaluation.scores[measure].bounds,
        evaluation.guessing[measure],
    )
    score = f"{MEASURES[measure]} {value:.2f}, 95% interval {low:.2f} to {high:.2f}, chance {guess:.2f}"
    subjects, passes = f"these {evaluation.n_test} subjects", [low > guess]
    for test in evaluation.tests[:1]:
        # A test of the linear model says nothing of a model that it has no part in.
        if test.model != "linear" or evaluation.paths in ("both", "linear"):
            passes.append(test.p_value < LEVEL)
    found, beyond = (
        [_nuisance(evaluation, name) for name in evaluation.confounding.found],
        evaluation.confounding.beyond,
    )
    nuisances, (does, goes) = listed(found), ("does", "goes") if len(found) == 1 else ("do", "each go")
    if not any(passes):
        others = f", while {nuisances} alone {goes} with it" if nuisances else ""
        return (
            f"In {subjects} the scans do not clearly predict {target} ({score}){others}; a modest effect is not "
            "ruled out."
        )
    if nuisances and not (beyond and beyond.p_value < LEVEL):
        further = f" and the scans do not clearly predict it beyond that (p = {beyond.p_value:.3g})," if beyond else ""
        return (
            f"In {subjects} the scans go with {target} ({score}), but so {does} {nuisances} alone,{further} so this "
            f"does "
            "not show that brain activity predicts it."
        )
    despite = ""
    if beyond:
        despite = (
            f"; {nuisances} alone {goes} with it too, but as far as that was measured, the scans predict it "
            f"beyond that (p = {beyond.p_value:.3g})"
        )
    if not all(passes):
        return (
            f"In {subjects} the evidence that the scans predict {target} is mixed ({score}): the interval and the "
            f"permutation test disagree, so it needs more subjects{despite}."
        )
    return (
        f"In {subjects} the scans predict {target} better than chance ({score}){despite}; this does not show that they "
        "would at another site, or that the prediction is clinically useful."
    )
