"""A subject's two-valued outcome, judged by the area under the ROC curve (AUC)."""

import numpy as np

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.files import Json
from monai_fmri.targets import binary_scores
from monai_fmri.targets.classes import Classes
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, Scores
from monai_fmri.targets.verdicts import SubjectTarget


class TwoClasses(SubjectTarget, Classes):
    measure = tested_measure = "auc"
    interval_method = "Wilson for proportions, Newcombe for the AUC, DeLong for paired differences"

    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., 1] - outputs[..., 0]

    def statistic(self, label_sets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return binary_scores.area_under_curve(label_sets, decisions)

    def scores(self, predictions: Predictions, model: str) -> Scores:
        scores = {"auc": binary_scores.auc(predictions, model), **super().scores(predictions, model)}
        if model != HEADLINE:
            return scores | self.differences(predictions, HEADLINE, model)
        return scores | binary_scores.by_outcome(predictions) | binary_scores.calibration(predictions)

    def differences(self, predictions: Predictions, model: str, other: str) -> Scores:
        return binary_scores.differences(predictions, model, other)

    def guessing(self, predictions: Predictions) -> dict[str, float]:
        return super().guessing(predictions) | {"auc": 0.5, "brier": float(predictions.labels.var())}

    def facts(self, predictions: Predictions) -> Json:
        n_positive = round(predictions.labels.sum() / len(predictions.by_repeat))
        return super().facts(predictions) | {"n_positive": n_positive, "positive": self.labels.names[1]}

    def taken_as(self, evaluation: Evaluation) -> str:
        positive = f"{self.labels.column} = {evaluation.facts['positive']}"
        return (
            f"The outcome has two classes. The positive one is {positive} "
            f"({evaluation.facts['n_positive']} of {evaluation.n_test})."
        )

    def describe(self, evaluation: Evaluation) -> str:
        positive, count = evaluation.facts["positive"], evaluation.facts["n_positive"]
        return f"predict {self.labels.column} (positive outcome: {positive}, in {count} of {evaluation.n_test})"
