"""The `y` of `fit(X, y)`, and what every kind of target offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from monai_fmri.cohorts.covariates import Levels
from monai_fmri.cohorts.samples import Samples, labels_of
from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, Scores


@dataclass(frozen=True)
class Labels:
    """For each case: `y`, which indexes `names`; one of its `runs`; its site. `samples` are those of these cases.

    A number has no `names`. `column` and `site_column` name where a participants table gave them, and `selection` how
    its values were chosen. `covariates` are `(cases, columns)`; `adjust` names those to remove from the features.
    """

    samples: Samples
    names: list[str]
    y: np.ndarray
    runs: np.ndarray
    sites: np.ndarray
    column: str | None = None
    site_column: str | None = None
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    adjust: dict[str, Levels] = field(default_factory=dict)
    selection: list[str] | Json | None = None

    def rows_on(self, side: str) -> np.ndarray:
        """Whether each case may be on the `train` or the `test` side. Only cross-decoding bars any."""
        if self.column:
            return np.ones(len(self.y), bool)
        return np.array([sample.event.side in (side, "both") for sample in self.samples.items], bool)

    @property
    def strata(self) -> np.ndarray:
        """What folds are balanced on: the class, or a number's fifth."""
        return self.y if self.names else 5 * (stats.rankdata(self.y, "min") - 1) // max(len(self.y), 1)


def event_labels(samples: Samples) -> Labels:
    """A case for each event that has one of the classes."""
    known = samples.without(lambda sample: "not one of the model's classes" if sample.label < 0 else None)
    if samples.items and not known.items:
        classes = ", ".join(samples.classes)
        raise InputError(f"{samples.cohort.root}: no event has one of the model's classes ({classes}).")
    runs = np.array([sample.run for sample in known.items])
    return Labels(known, known.classes, labels_of(known.items), runs, np.full(len(runs), ""))


class Target(ABC):
    """`measure` is the score of the headline and the charts, and `tested_measure` that of permutation tests."""

    measure: str
    tested_measure: str
    interval_method: str
    caveats: tuple[str, ...] = ()

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @abstractmethod
    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        """`(..., cases, outputs)` to the one value for each case that `statistic` needs."""

    @abstractmethod
    def statistic(self, label_sets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """`tested_measure` for each of `label_sets`. Both are `(sets, cases)`."""

    @abstractmethod
    def scores(self, predictions: Predictions, model: str) -> Scores: ...

    @abstractmethod
    def guessing(self, predictions: Predictions) -> dict[str, float]:
        """What the best fixed answer gets, on each measure that has one."""

    @abstractmethod
    def facts(self, predictions: Predictions) -> Json:
        """Whatever else `metrics.json` should hold."""

    @abstractmethod
    def summary(self, evaluation: Evaluation) -> str:
        """The result in words. Its first sentence names guessing and every control that succeeds."""

    @abstractmethod
    def warnings(self, evaluation: Evaluation) -> list[str]: ...

    @abstractmethod
    def describe(self, evaluation: Evaluation) -> str:
        """What was predicted, for the methods paragraph."""
