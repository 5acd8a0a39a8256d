"""A subject's outcome among three or more classes, judged by balanced accuracy."""

import numpy as np

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.files import Json
from monai_fmri.targets.classes import Classes, case_weights, per_class
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, Scores
from monai_fmri.targets.verdicts import SubjectTarget


class SeveralClasses(SubjectTarget, Classes):
    measure = "balanced_accuracy"

    def scores(self, predictions: Predictions, model: str) -> Scores:
        scores = dict(reversed(super().scores(predictions, model).items()))
        if model != HEADLINE:
            return scores | self.differences(predictions, HEADLINE, model)
        errors = predictions.probabilities[HEADLINE] - np.eye(len(self.labels.names))[predictions.labels]
        return scores | {"brier": predictions.mean_of(np.square(errors).sum(axis=1), 0, 2)}

    def differences(self, predictions: Predictions, model: str, other: str) -> Scores:
        gains = predictions.correct(model) - predictions.correct(other)
        weighted = gains * case_weights(predictions.labels[None])[0] * len(gains)
        return {"balanced_accuracy_difference": predictions.mean_of(weighted, -1, 1)}

    def guessing(self, predictions: Predictions) -> dict[str, float]:
        shares = np.bincount(predictions.labels) / len(predictions.labels)
        return super().guessing(predictions) | {"brier": float(1 - shares @ shares)}

    def facts(self, predictions: Predictions) -> Json:
        return super().facts(predictions) | {"per_class": per_class(predictions, self.labels.names)}

    def taken_as(self, evaluation: Evaluation) -> str:
        return f"The outcome was taken as {len(self.labels.names)} classes, with no order."

    def describe(self, evaluation: Evaluation) -> str:
        counts = ", ".join(f"{name} in {np.sum(self.labels.y == at)}" for at, name in enumerate(self.labels.names))
        return f"predict {self.labels.column} ({counts})"
