"""Held-out predictions of the headline model and its rivals, and the scores every report shares."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from monai_fmri.cohorts.splits import Split
from monai_fmri.evaluation.intervals import Precision

HEADLINE = "model"


@dataclass(frozen=True)
class Predictions:
    """A row for each held-out case and repeat. `cases` says which case; `probabilities` holds each model's."""

    classes: list[str]
    cases: list[dict[str, Any]]
    labels: np.ndarray
    groups: np.ndarray
    repeats: np.ndarray
    folds: np.ndarray
    probabilities: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, classes: list[str], cases: list[tuple[dict[str, Any], int, str, Split]], folds: list[dict[str, Any]]
    ) -> "Predictions":
        """From each case's description, label, group and split, and each fold's probabilities by model."""
        described, labels, groups, splits = zip(*cases, strict=True)
        repeats, numbers = np.array([(split.repeat, split.fold) for split in splits]).T
        probabilities = {name: np.concatenate([np.asarray(fold[name]) for fold in folds]) for name in folds[0]}
        return cls(classes, list(described), np.array(labels), np.array(groups), repeats, numbers, probabilities)

    @property
    def by_repeat(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.repeats == repeat) for repeat in np.unique(self.repeats)]

    @property
    def n_test(self) -> int:
        """Cases in one repeat: repeats never increase it."""
        return len(self.labels) // len(self.by_repeat)

    def predicted(self, model: str = HEADLINE) -> np.ndarray:
        return self.probabilities[model].argmax(axis=1)

    def correct(self, model: str = HEADLINE) -> np.ndarray:
        return (self.predicted(model) == self.labels).astype(float)

    def precision(self, model: str = HEADLINE) -> Precision:
        correct = self.correct(model)
        each = [Precision.of(correct[rows], self.groups[rows], len(set(self.folds[rows]))) for rows in self.by_repeat]
        return Precision(*np.mean([astuple(one) for one in each], axis=0).tolist())

    def accuracy(self, model: str = HEADLINE) -> dict[str, Any]:
        correct = self.correct(model)
        value = float(correct.mean())
        return {
            "accuracy": value,
            "accuracy_ci": [float(bound) for bound in self.precision(model).proportion(value, self.n_test)],
            "balanced_accuracy": float(np.mean([correct[self.labels == label].mean() for label in set(self.labels)])),
        }

    def guessing(self) -> dict[str, float]:
        """The best that a fixed answer gets: the commonest class's share in accuracy, and 1 / classes in balanced."""
        counts = np.bincount(self.labels)
        return {"chance": float(counts.max() / counts.sum()), "balanced_chance": 1 / int(np.count_nonzero(counts))}

    def confusion(self) -> np.ndarray:
        counts = np.zeros((len(self.classes),) * 2)
        np.add.at(counts, (self.labels, self.predicted()), 1)
        return counts

    def rows(self) -> list[dict[str, Any]]:
        columns = zip(self.cases, self.repeats, self.folds, self.labels, self.probabilities[HEADLINE], strict=True)
        return [
            prediction_row(
                {**case, "repeat": repeat, "fold": fold, "label": self.classes[label]}, self.classes, chances
            )
            for case, repeat, fold, label, chances in columns
        ]


def prediction_row(known: dict[str, Any], classes: list[str], probabilities: np.ndarray) -> dict[str, Any]:
    chances = {f"p_{name}": float(chance) for name, chance in zip(classes, probabilities, strict=True)}
    return {**known, "predicted": classes[int(probabilities.argmax())], **chances}


def decoding_metrics(predictions: Predictions, simulated: bool) -> dict[str, Any]:
    correct = predictions.correct()
    return {
        **predictions.accuracy(),
        "n_test": predictions.n_test,
        "n_test_groups": len(set(predictions.groups[predictions.by_repeat[0]])),
        "simulated": simulated,
        "classes": predictions.classes,
        **predictions.guessing(),
        "accuracy_by_repeat": [float(correct[rows].mean()) for rows in predictions.by_repeat],
        "baselines": {name: predictions.accuracy(name) for name in predictions.probabilities if name != HEADLINE},
    }
