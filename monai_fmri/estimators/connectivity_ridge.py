"""A linear discriminant on each window's connectivity: the connectivity path.

With `c` the upper triangle of the logarithm of a window's shrunk correlation matrix, the logit of class k is

    scale * w_k . (c - mean) + bias_k,        w_k = (T + penalty I)^-1 d_k

where `T` is the covariance of `c` over the training cases and `d_k` the class's mean less the mean of all. That is a
ridge regression on class indicators (Hastie, Buja and Tibshirani 1995). The scale and the biases come from inner
cross-validation over the training groups.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.linear_model import Ridge

from monai_fmri.cohorts.trials import FEWEST_FRAMES, FEWEST_SECONDS
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Estimator, Fit, Record
from monai_fmri.estimators.calibration import calibrate
from monai_fmri.features.events import Events
from monai_fmri.features.regions import Regions


@dataclass
class ConnectivityRidge(Estimator[Events]):
    """The defaults are the bundle's.

    Args:
        shrinkage: Of each window's correlations, towards none.
        penalty: In units of a centred case's mean squared length. Accuracy hardly changes from 0.1 to 1.
        inner_folds: As for the voxel path, whose held-out logits these are blended with.
        most_values: Past this many cases times connections, the fit takes a random sample of the cases.
    """

    shrinkage: float = 0.5
    penalty: float = 0.3
    inner_folds: int = 4
    most_values: int = 2**28

    name = "connectivity_path"

    def fit(self, X: Events, y: np.ndarray, fit: Fit | None = None) -> Self:
        if not X.has_connectivity:
            raise InputError(
                f"the connectivity path needs several regions, and windows of at least {FEWEST_FRAMES} frames and "
                f"{FEWEST_SECONDS:g} s; these have {X.samples.n_frames}. Choose other `paths`."
            )
        fit = fit or Fit.plain(X, y)
        values, folds = X.connectivity(X.regions, self.shrinkage), fit.inner_folds(y, self.inner_folds)
        drawn = np.random.default_rng(fit.seed()).permutation(len(y))[: self.most_values // values.shape[1]]

        def fitted(cases: np.ndarray) -> Ridge:
            inputs, members = values[X.rows[cases]], np.eye(fit.n_classes, dtype=np.float32)[y[cases]]
            contrasts = members / members.mean(axis=0).clip(1e-9) - members.any(axis=0)
            return Ridge(self.penalty * inputs.var(axis=0).sum() + 1e-9, copy_X=False).fit(inputs, contrasts)

        scores = np.zeros((len(y), fit.n_classes), np.float32)
        for fold in np.unique(folds):
            model = fitted(drawn[folds[drawn] != fold])
            scores[folds == fold] = _scores(values, X.rows[folds == fold], model.coef_, model.intercept_)
        (scale, bias), model = calibrate(torch.from_numpy(scores), torch.from_numpy(y)), fitted(drawn)
        self.weights_, self.bias_ = scale * model.coef_, scale * model.intercept_ + bias.numpy()
        self.region_of_ = X.space.patches_on_box(X.regions.of_point, X.regions.count).numpy()
        self.record = Record(held_out=scale * scores + bias.numpy())
        return self

    def precompute(self, X: Events) -> None:
        if X.has_connectivity:
            X.connectivity(X.regions, self.shrinkage)

    def _regions(self, X: Events) -> Regions:
        return Regions(self.region_of_[X.space.box_mask.ravel()], int((2 * self.weights_.shape[1]) ** 0.5))

    def predict(self, X: Events) -> np.ndarray:
        return _scores(X.connectivity(self._regions(X), self.shrinkage), X.rows, self.weights_, self.bias_)

    def describe(self) -> str:
        return (
            "a ridge discriminant on the matrix logarithm of each window's correlations between "
            f"{int((2 * self.weights_.shape[1]) ** 0.5)} regions, shrunk by {self.shrinkage:g}"
        )

    def patterns(self, X: Events, y: np.ndarray) -> torch.Tensor:
        """`(classes, connections)`: each class's mean less the mean of all."""
        values = X.connectivity(self._regions(X), self.shrinkage)
        sums, counts = np.zeros(self.weights_.shape), np.bincount(y, minlength=len(self.bias_))[:, None]
        for row, label in zip(X.rows, y, strict=True):
            sums[label] += values[row]
        return torch.from_numpy((sums - counts * sums.sum(axis=0) / len(y)) / counts.clip(1)).float()


def _scores(values: np.ndarray, rows: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.stack([weights @ values[row] for row in rows]) + bias
