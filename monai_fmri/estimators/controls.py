"""Models for the controls, which predict from a few numbers that are not brain activity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier

from monai_fmri.estimators.base import Estimator, Fit
from monai_fmri.estimators.outputs import as_log, as_outputs


@dataclass
class Control(Estimator[np.ndarray]):
    """A scikit-learn `model`, on at most `most_cases`. They are few numbers, so they are its stored state."""

    model: BaseEstimator
    most_cases: int = 20_000

    def fit(self, X: np.ndarray, y: np.ndarray, fit: Fit | None = None) -> Self:
        fit = fit or Fit.plain(X, y)
        drawn = np.random.default_rng(fit.seed()).permutation(len(y))[: self.most_cases]
        self.values_, self.labels_, self.n_classes_ = X[drawn], y[drawn], np.array(fit.n_classes)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        if not self.n_classes_:
            return as_outputs(clone(self.model).fit(self.values_, self.labels_).predict(X)[:, None], 0)
        classifier = clone(self.model) if len(set(self.labels_)) > 1 else DummyClassifier()
        probabilities = np.zeros((len(X), int(self.n_classes_)))
        probabilities[:, np.unique(self.labels_)] = classifier.fit(self.values_, self.labels_).predict_proba(X)
        return as_log(probabilities)

    def describe(self) -> str:
        return f"scikit-learn's {self.model}"
