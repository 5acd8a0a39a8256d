"""Held-out predictions of the headline model and its rivals."""

from dataclasses import astuple, dataclass

import numpy as np

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.tables import Row
from monai_fmri.targets.intervals import Precision
from monai_fmri.targets.results import Estimate


@dataclass(frozen=True)
class Predictions:
    """An entry for each held-out case and repeat. `rows` says which case; `probabilities` holds each model's or,
    for a number, its value and its interval's half-width."""

    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    repeats: np.ndarray
    folds: np.ndarray
    probabilities: dict[str, np.ndarray]

    @property
    def by_repeat(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.repeats == repeat) for repeat in np.unique(self.repeats)]

    @property
    def n_test(self) -> int:
        """Cases in one repeat: repeats never increase it."""
        return len(self.labels) // len(self.by_repeat)

    def predicted(self, model: str = HEADLINE) -> np.ndarray:
        outputs = self.probabilities[model]
        return outputs[:, 0] if self.labels.dtype.kind == "f" else outputs.argmax(axis=1)

    def among(self, kept: np.ndarray) -> "Predictions":
        columns = (self.rows, self.labels, self.groups, self.repeats, self.folds)
        rows, labels, groups, repeats, folds = (column[kept] for column in columns)
        return Predictions(
            rows, labels, groups, repeats, folds, {name: one[kept] for name, one in self.probabilities.items()}
        )

    def correct(self, model: str = HEADLINE) -> np.ndarray:
        return (self.predicted(model) == self.labels).astype(float)

    def precision(self, model: str = HEADLINE) -> Precision:
        correct = self.correct(model)
        each = [Precision.of(correct[rows], self.groups[rows], len(set(self.folds[rows]))) for rows in self.by_repeat]
        return Precision(*np.mean([astuple(one) for one in each], axis=0).tolist())

    def recall(self, label: int) -> Estimate:
        """The share of this class's cases that are predicted rightly."""
        correct = self.correct()[self.labels == label]
        return Estimate(correct.mean(), self.precision().proportion(correct.mean(), len(correct) / len(self.by_repeat)))

    def mean_of(self, values: np.ndarray, low: float, high: float) -> Estimate:
        """Of a value for each entry, with an interval within these bounds."""
        return Estimate(values.mean(), self.precision().around(values.mean(), values.var() / self.n_test, low, high))

    def confusion(self) -> np.ndarray:
        counts = np.zeros((self.probabilities[HEADLINE].shape[1],) * 2)
        np.add.at(counts, (self.labels, self.predicted()), 1)
        return counts


def prediction_row(known: Row, classes: list[str], probabilities: np.ndarray) -> Row:
    """A row of `predictions.tsv`. Without `classes`, `probabilities` are a number and its interval's half-width."""
    if not classes:
        value, half_width = probabilities.tolist()
        return {**known, "predicted": value, "predicted_low": value - half_width, "predicted_high": value + half_width}
    chances = {f"p_{name}": float(chance) for name, chance in zip(classes, probabilities, strict=True)}
    return {**known, "predicted": classes[int(probabilities.argmax())], **chances}
