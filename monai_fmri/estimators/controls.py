"""Models for the controls, which predict from a few numbers that are not brain activity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier

from monai_fmri.estimators.base import Estimator, Fit


@dataclass
class Control(Estimator[np.ndarray]):
    """A scikit-learn `classifier`, on at most `most_cases`. They are few numbers, so they are its stored state."""

    classifier: BaseEstimator
    most_cases: int = 20_000

    def fit(self, X: np.ndarray, y: np.ndarray, fit: Fit | None = None) -> Self:
        fit = fit or Fit.plain(X, y)
        drawn = np.random.default_rng(fit.seed()).permutation(len(y))[: self.most_cases]
        self.values_, self.labels_, self.n_classes_ = X[drawn], y[drawn], np.array(fit.n_classes)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        classifier = clone(self.classifier) if len(set(self.labels_)) > 1 else DummyClassifier()
        probabilities = np.zeros((len(X), int(self.n_classes_)))
        probabilities[:, np.unique(self.labels_)] = classifier.fit(self.values_, self.labels_).predict_proba(X)
        return as_log(probabilities)

    def describe(self) -> str:
        return f"scikit-learn's {self.classifier}"


def as_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(1e-300))


def majority(class_counts: np.ndarray | list[int], n_cases: int) -> np.ndarray:
    """The logits of always answering with the training frequencies."""
    return np.tile(as_log(np.divide(class_counts, np.sum(class_counts))), (n_cases, 1))
