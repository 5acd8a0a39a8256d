"""The linear prognosis model: ridge regressions on mean responses and their contrasts, averaged by merit.

Everything that sees labels is a product with a small matrix made beforehand, so a thousand permutations refit it all,
selection and calibration included, at little more than the cost of one fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from scipy import stats

from monai_fmri.engines.subject_responses import SubjectResponses

PENALTIES = (0.3, 10.0)
VALUES_AT_ONCE = 2**21
PRIOR_SEPARATION = 1.5


@dataclass(frozen=True)
class LinearFit:
    """For each set of labels: `duals` `(sets, kernels, train)`, the `bias`, and logits for held-out subjects."""

    duals: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray
    test: np.ndarray


def mixtures(counts: np.ndarray) -> np.ndarray:
    """`(blocks, types)`: each type, their mean, and contrasts between sets of types, weighted by trial counts."""
    n_types = len(counts)
    identity, weights = np.eye(n_types), counts + 1e-9
    sides = [identity[list(side)].sum(axis=0) for size in (1, 2) for side in combinations(range(n_types), size)]
    # Pair against pair only for four types, where it is the cue and the probe contrast.
    sides = [side for side in sides if side.sum() == 1 < n_types or (n_types == 4 and side[0])]
    contrasts = [side * weights / (side @ weights) - (1 - side) * weights / ((1 - side) @ weights) for side in sides]
    return np.array([*identity, weights / weights.sum(), *contrasts], np.float32)


class LinearPrognosis:
    """The label-blind part of the model for one split. `train` and `test` are rows of `responses`."""

    def __init__(self, responses: SubjectResponses, train: np.ndarray, test: np.ndarray) -> None:
        self.responses, self.train, self.rows = responses, train, np.concatenate([train, test])
        self.mixtures = torch.from_numpy(mixtures(responses.counts[train].sum(axis=0)))
        n = len(train)
        n_kernels = len(responses.values) * (len(self.mixtures) + 1)
        self.test_kernels = np.empty((n_kernels, len(test), n), np.float32)
        self.to_duals = np.empty((n_kernels, len(PENALTIES), n, n), np.float32)
        self.to_left_out = np.empty((n_kernels * len(PENALTIES), n, n), np.float32)
        penalties, identity = np.array(PENALTIES)[:, None, None], np.eye(n)
        for index, kernel in enumerate(self._kernels()):
            self.test_kernels[index] = kernel[n:]
            self.to_duals[index] = to_duals = np.linalg.inv(kernel[:n] + penalties * identity) @ (identity - 1 / n)
            # Leave-one-out predictions, less the other subjects' mean label, are linear in the labels.
            residuals = to_duals / np.einsum("pii->pi", to_duals)[..., None]
            rows = slice(index * len(PENALTIES), (index + 1) * len(PENALTIES))
            self.to_left_out[rows] = identity - residuals - (1 - identity) / (n - 1)

    def _kernels(self) -> Iterator[np.ndarray]:
        """For each smoothing: a `(subjects, train)` kernel for each block, and one for all types side by side."""
        for values in self.responses.values:
            kernels = torch.zeros(len(self.mixtures), len(self.rows), len(self.train))
            for blocks, _, _ in self._blocks(values):
                kernels.baddbmm_(blocks, blocks[:, : len(self.train)].transpose(1, 2))
            yield from kernels.numpy()
            yield kernels[: self.mixtures.shape[1]].mean(dim=0).numpy()

    def _blocks(self, values: np.ndarray) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """For each stretch of voxels: standardised blocks `(blocks, subjects, voxels)`, their scale, the type means."""
        n, n_voxels = len(self.train), values.shape[2]
        present = torch.from_numpy(self.responses.counts[self.rows] > 0).float()[..., None]
        step = max(1, VALUES_AT_ONCE // (len(self.rows) * len(self.mixtures)))
        for start in range(0, n_voxels, step):
            part = torch.from_numpy(np.asarray(values[self.rows, :, start : start + step]))
            means = (part * present)[:n].sum(dim=0) / present[:n].sum(dim=0).clamp_min(1)
            blocks = torch.einsum("bt,stv->bsv", self.mixtures, (part - means) * present)
            spread = (blocks[:, :n].square().mean(dim=1, keepdim=True) * n_voxels).sqrt()
            scale = torch.where(spread > 1e-9, 1 / spread, 0)
            yield blocks * scale, scale, means

    def fit(self, labels: np.ndarray) -> LinearFit:
        """Fit each row of `labels`, `(sets, train)` of 0 and 1."""
        n, labels = labels.shape[1], labels.astype(np.float32)
        centred = labels - labels.mean(axis=1, keepdims=True)
        by_rows = self.to_left_out.reshape(-1, n)
        left_out = (centred @ by_rows.T).reshape(len(labels), -1, n)
        spread = np.sqrt(np.mean(left_out**2, axis=2, keepdims=True)) + 1e-12
        norm = n * spread * (centred.std(axis=1)[:, None, None] + 1e-12)
        agreement = left_out @ centred[:, :, None]
        # To calibrate, each subject is scored with merits to which their own label did not contribute.
        influence = (centred @ self.to_left_out).transpose(1, 0, 2)
        without_own = agreement - (left_out + influence) * centred[:, None]
        scores = (_merit(without_own / norm, n) * (left_out / spread)).sum(axis=1)
        slope, bias = _calibration(scores, labels)
        weights = (_merit(agreement / norm, n) / spread * slope[:, None, None]).reshape(
            len(labels), *self.to_duals.shape[:2], 1
        )
        duals = ((centred @ self.to_duals.reshape(-1, n).T).reshape(*weights.shape[:3], n) * weights).sum(axis=2)
        test = duals.reshape(len(labels), -1) @ self.test_kernels.transpose(0, 2, 1).reshape(duals[0].size, -1)
        return LinearFit(duals, bias, slope[:, None] * scores + bias[:, None], test + bias[:, None])

    def collapsed(self, duals: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Weights `(types, voxels)` on unsmoothed responses, and each type's score for the training mean."""
        n_types, n = self.responses.counts.shape[1], len(self.train)
        weights, offsets = torch.zeros(n_types, self.responses.layout.n_voxels), torch.zeros(n_types)
        by_smoother = torch.from_numpy(duals).float().chunk(len(self.responses.smoothers))
        for values, smoother, own in zip(self.responses.values, self.responses.smoothers, by_smoother, strict=True):
            of_block = own[:-1].clone()
            of_block[:n_types] += own[-1] / n_types
            parts = []
            for blocks, scale, means in self._blocks(values):
                parts.append(self.mixtures.T @ (of_block[:, None] @ blocks[:, :n] * scale)[:, 0])
                offsets += (parts[-1] * means).sum(dim=1)
            weights += smoother.transposed(torch.cat(parts, dim=1))
        return weights, offsets


def _merit(correlation: np.ndarray, n: int) -> np.ndarray:
    """Weights over candidates, on axis 1: their likelihood, halved in the exponent as left-out scores are dependent."""
    squared = np.clip(correlation.astype(np.float32), 0, 0.99) ** 2
    evidence = np.log1p(-squared) * np.float32(-n / 4)
    weights = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _calibration(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slope and bias of the logit for two normal classes, with their separation shrunk by a half-normal prior."""
    sides = np.stack([1 - labels, labels]).astype(float)
    counts = np.maximum(sides.sum(axis=2), 0.5)
    means = (sides * scores).sum(axis=2) / counts
    within = np.sqrt(np.mean((scores - (sides * means[..., None]).sum(axis=0)) ** 2, axis=1)) + 1e-9
    variance = 2 * (1 / counts).sum(axis=0)
    shrinkage = PRIOR_SEPARATION**2 / (PRIOR_SEPARATION**2 + variance)
    centre, width = shrinkage * (means[1] - means[0]) / within, np.sqrt(shrinkage * variance)
    slope = (centre + width * np.exp(stats.norm.logpdf(centre / width) - stats.norm.logcdf(centre / width))) / within
    return slope, np.log(counts[1] / counts[0]) - slope * means.mean(axis=0)
