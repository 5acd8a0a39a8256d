"""The `y` of `fit(X, y)`, and what every kind of target offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from monai_fmri.cohorts.samples import Samples, labels_of
from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, Scores


@dataclass(frozen=True)
class Labels:
    """For each case: `y`, which indexes `names`; one of its `runs`; its site. `samples` are those of these cases.

    `column` and `site_column` name where a participants table gave them. `covariates` are `(cases, columns)`.
    """

    samples: Samples
    names: list[str]
    y: np.ndarray
    runs: np.ndarray
    sites: np.ndarray
    column: str | None = None
    site_column: str | None = None
    covariates: dict[str, np.ndarray] = field(default_factory=dict)


def event_labels(samples: Samples) -> Labels:
    """A case for each event that has one of the classes."""
    known = samples.without(lambda sample: "not one of the model's classes" if sample.label < 0 else None)
    if samples.items and not known.items:
        classes = ", ".join(samples.classes)
        raise InputError(f"{samples.cohort.root}: no event has one of the model's classes ({classes}).")
    runs = np.array([sample.run for sample in known.items])
    return Labels(known, known.classes, labels_of(known.items), runs, np.full(len(runs), ""))


class Target(ABC):
    """`measure` is the score that the headline, the charts and permutation tests use."""

    measure: str
    interval_method: str
    caveats: tuple[str, ...] = ()

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @abstractmethod
    def statistic(self, label_sets: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """`measure` for each of `label_sets`, `(sets, cases)`, from `logits`, `(sets, cases, classes)`."""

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
