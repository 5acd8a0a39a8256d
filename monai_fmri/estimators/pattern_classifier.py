"""The voxel path's discriminant as a scikit-learn classifier on arrays."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from monai_fmri.cohorts.splits import deal, strata_of
from monai_fmri.estimators.class_statistics import ClassStatistics
from monai_fmri.estimators.covariance import Covariance, shrunk_covariance
from monai_fmri.estimators.lda import tuned


class PatternClassifier(ClassifierMixin, BaseEstimator):
    """Linear discriminant analysis with a shrunk covariance, for many more features than samples.

    Inner cross-validation chooses how far the class means are shrunk, and calibrates the probabilities. Features need
    no standardising.

    Args:
        thresholds: Of that shrinkage, in units of the median feature's strength.
        inner_folds: Their number.
        noise_samples: The most samples that estimate the covariance.
        random_state: Of the inner folds.

    Attributes:
        coef_: `(classes, features)`, or `(1, features)` for two classes.
        intercept_: For each row of `coef_`.
        patterns_: Each class's mean less the mean of all. Unlike the weights, these can be read as activity.
    """

    def __init__(
        self,
        thresholds: Sequence[float] = (0.0, 2.0, 5.0),
        inner_folds: int = 4,
        noise_samples: int = 2048,
        random_state: int | None = 0,
    ) -> None:
        self.thresholds, self.inner_folds = thresholds, inner_folds
        self.noise_samples, self.random_state = noise_samples, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Inner folds keep `groups` whole, such as subjects or runs."""
        samples, targets = validate_data(self, X, y, dtype=[np.float64, np.float32], ensure_min_samples=2)
        check_classification_targets(targets)
        check_consistent_length(samples, groups)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        names = np.unique(np.arange(len(labels)) if groups is None else groups, return_inverse=True)[1]
        if len(self.classes_) < 2 or names.max() < 1 or self.inner_folds < 2:
            raise ValueError("needs more than one class, group and inner fold")
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        folds = np.zeros(len(labels), int)
        for fold, own in enumerate(deal(strata_of(names, labels), self.inner_folds, random)):
            folds[np.isin(names, own)] = fold

        # In single precision, a large mean would round the differences away.
        centred = samples - (mean := samples.mean(axis=0))
        size = float(max(centred.max(), -centred.min())) or 1.0
        values = torch.from_numpy(np.divide(centred, size, out=centred)).float()
        statistics = _statistics(values, labels, folds, np.sort(random.permutation(len(labels))[: self.noise_samples]))
        tuning = tuned(
            statistics,
            _noise_model,
            self.thresholds,
            folds,
            torch.from_numpy(labels),
            lambda cases, weights, _: torch.from_numpy(values.numpy()[cases]) @ weights.T,
        )
        weights, bias = (part.double().numpy() for part in tuning.fitted(statistics, _noise_model))
        if len(self.classes_) == 2:
            weights, bias = weights[1:] - weights[:1], bias[1:] - bias[:1]
        self.coef_, self.threshold_ = weights / size, tuning.threshold
        self.intercept_ = bias - self.coef_ @ mean
        self.patterns_ = size * statistics.means(np.unique(folds).tolist())[0][:, 0].numpy()
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Logits; for two classes, the second's log-odds."""
        check_is_fitted(self)
        scores = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        scores = self.decision_function(X)
        return special.softmax(scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores]), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _noise_model(residuals: torch.Tensor, _folds: torch.Tensor) -> Covariance:
    return shrunk_covariance(residuals)


def _statistics(values: torch.Tensor, labels: np.ndarray, folds: np.ndarray, of_noise: np.ndarray) -> ClassStatistics:
    """A sample is an event of one frame."""
    origin, shape = torch.from_numpy(np.column_stack([folds, labels, 0 * labels])), (folds.max() + 1, labels.max() + 1)
    cells = origin[:, 0] * shape[1] + origin[:, 1]
    sums = torch.zeros(np.prod(shape), values.shape[1]).index_add_(0, cells, values).reshape(*shape, 1, -1)
    counts = torch.bincount(cells, minlength=np.prod(shape)).reshape(shape).float()
    noise = values if len(of_noise) == len(values) else values[of_noise]
    return ClassStatistics(sums, counts, noise, origin[of_noise])
