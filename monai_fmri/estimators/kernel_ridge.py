"""The linear prognosis model: ridge regressions on subjects' responses and their contrasts, averaged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import torch

from monai_fmri.estimators.base import Estimator, Fit, Record
from monai_fmri.estimators.ridge_average import RidgeAverage
from monai_fmri.features.subjects import Subjects

VALUES_AT_ONCE = 2**21
LABELS_AT_ONCE = 4000


def contrasts_of(counts: np.ndarray) -> np.ndarray:
    """`(contrasts, types)`: each type, their mean, and each type against the rest, weighted by trial `counts`.

    Four types also get pair against pair, which in the AX-CPT are the contrasts of cue and of probe.
    """
    n_types = len(counts)
    identity, weights = np.eye(n_types), counts + 1e-9
    sides = list(identity) if n_types > 1 else []
    if n_types == 4:
        sides += [identity[list(pair)].sum(axis=0) for pair in combinations(range(4), 2) if 0 in pair]
    differences = [side * weights / (side @ weights) - (1 - side) * weights / ((1 - side) @ weights) for side in sides]
    return np.array([*identity, weights / weights.sum(), *differences], np.float32)


def as_logits(log_odds: np.ndarray) -> np.ndarray:
    return np.stack([np.zeros_like(log_odds), log_odds], axis=-1)


class LinearKernels:
    """Between subjects, for each smoothing: a kernel for each contrast, and one for all types side by side.

    Each voxel of a contrast is standardised over the subjects of `X`, so that a kernel's diagonal is 1 on average. A
    type that a subject lacks counts as their mean.
    """

    def __init__(self, X: Subjects, widths: Sequence[float]) -> None:
        self.X, self.widths = X, widths
        self.contrasts = torch.from_numpy(contrasts_of(X.counts[X.rows].sum(axis=0)))

    def matrices(self, others: Sequence[int] | np.ndarray = ()) -> np.ndarray:
        """`(kernels, subjects of X and then the rows `others`, subjects of X)`."""
        rows, (n_contrasts, n_types) = np.array([*self.X.rows, *others]), self.contrasts.shape
        kernels = torch.zeros(len(self.widths), n_contrasts + 1, len(rows), len(self.X))
        for level, fwhm in zip(kernels, self.widths, strict=True):
            for values, _, _ in self._standardised(fwhm, rows):
                level[:-1].baddbmm_(values, values[:, : len(self.X)].transpose(1, 2))
            level[-1] = level[:n_types].mean(dim=0)
        return kernels.flatten(0, 1).numpy()

    def primal(self, duals: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """From `(kernels, subjects)`: weights `(types, voxels)` on unsmoothed responses, and the mean's scores."""
        n_types = self.contrasts.shape[1]
        weights, offsets = torch.zeros(n_types, self.X.space.n_voxels), torch.zeros(n_types)
        for fwhm, level in zip(self.widths, torch.from_numpy(duals).float().chunk(len(self.widths)), strict=True):
            by_contrast, parts = level[:-1].clone(), []
            by_contrast[:n_types] += level[-1] / n_types
            for values, scale, means in self._standardised(fwhm, self.X.rows):
                parts.append(self.contrasts.T @ (by_contrast[:, None] @ values * scale)[:, 0])
                offsets += (parts[-1] * means).sum(dim=1)
            weights += self.X.space.smoother(fwhm).transposed(torch.cat(parts, dim=1))
        return weights, offsets

    def _standardised(self, fwhm: float, rows: np.ndarray) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """For each stretch of voxels: `(contrasts, subjects, voxels)`, their scale, and the types' means."""
        responses, n = self.X.responses(fwhm), len(self.X)
        present = torch.from_numpy(self.X.counts[rows] > 0).float()[..., None]
        step = max(1, VALUES_AT_ONCE // (len(rows) * len(self.contrasts)))
        for start in range(0, responses.shape[2], step):
            part = torch.from_numpy(np.asarray(responses[rows, :, start : start + step]))
            means = (part * present)[:n].sum(dim=0) / present[:n].sum(dim=0).clamp_min(1)
            values = torch.einsum("ct,stv->csv", self.contrasts, (part - means) * present)
            spread = (values[:, :n].square().mean(dim=1, keepdim=True) * responses.shape[2]).sqrt()
            scale = torch.where(spread > 1e-9, 1 / spread, 0)
            yield values * scale, scale, means


@dataclass
class KernelRidge(Estimator[Subjects]):
    """For two classes.

    Args:
        smoothing: Widths in millimetres. By default none, and the space's narrowest and widest.
        penalties: In units of a kernel's mean diagonal: one nearly interpolates, and one nearly compares means.
    """

    smoothing: Sequence[float] | None = None
    penalties: Sequence[float] = (0.3, 10.0)
    name = "linear"

    def _kernels(self, X: Subjects) -> LinearKernels:
        widths = X.space.smoothing_widths
        return LinearKernels(X, self.smoothing or sorted({0.0, *widths[:1], *widths[-1:]}))

    def fit(self, X: Subjects, y: np.ndarray, fit: Fit | None = None) -> Self:
        kernels = self._kernels(X)
        fitted = RidgeAverage(kernels.matrices(), self.penalties).fit(y[None])
        weights, offsets = kernels.primal(fitted.duals[0])
        self.weights_, self.offsets_ = X.space.unpack(weights).numpy(), offsets.numpy()
        self.bias_, self.record = np.float32(fitted.bias[0]), Record(held_out=as_logits(fitted.left_out[0]))
        return self

    def predict(self, X: Subjects) -> np.ndarray:
        weights = X.space.pack(torch.from_numpy(self.weights_)).numpy()
        by_type = np.array([(X.responses()[row] * weights).sum(axis=1) for row in X.rows]) - self.offsets_
        return as_logits((by_type * (X.counts[X.rows] > 0)).sum(axis=1) + self.bias_)

    def refitted(self, X: Subjects, label_sets: np.ndarray, X_test: Subjects, fit: Fit) -> np.ndarray:
        kernels = self._kernels(X).matrices(X_test.rows)
        average, step = RidgeAverage(kernels[:, : len(X)], self.penalties), 1 + LABELS_AT_ONCE // len(X)
        batches = (label_sets[start : start + step] for start in range(0, len(label_sets), step))
        return as_logits(np.concatenate([average.fit(batch).log_odds(kernels[:, len(X) :]) for batch in batches]))

    def describe(self) -> str:
        return (
            "an average of ridge regressions on each subject's GLM responses to the trial types and their contrasts, "
            "with smoothing, penalty, weights and calibration chosen by leave-one-out within the training subjects"
        )
