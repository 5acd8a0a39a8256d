"""What a linear model sees of the training runs: sums by class, and a bounded sample of noise."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.cohorts.design import rest_frames, single_event_estimator
from monai_fmri.cohorts.samples import Sample, Samples, by_run, labels_of
from monai_fmri.data.smoothing import Smoother
from monai_fmri.data.store import Store
from monai_fmri.engines.noise_model import NoiseModel
from monai_fmri.networks.band import VoxelPath

MOST_TIME_BINS = 12
NOISE_VALUES = 2**25
NOISE_FRAMES = (640, 2048)


@dataclass(frozen=True)
class Evidence:
    """Reads each sample's frames or, with `estimates`, one GLM estimate in their place."""

    samples: Samples
    store: Store
    estimates: bool

    @property
    def averaging(self) -> torch.Tensor:
        """`(positions, bins)`: neighbouring frames of a long window share a weight."""
        n_positions = 1 if self.estimates else self.samples.n_frames
        bins = torch.arange(n_positions) * min(n_positions, MOST_TIME_BINS) // n_positions
        return functional.normalize(functional.one_hot(bins).float(), p=1, dim=0)

    def rows(self, run: int, own: list[Sample], series: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows made from `series`, and `(samples, positions)` indices into them."""
        if not self.estimates:
            return series, torch.from_numpy(np.stack([sample.frames for sample in own]))
        estimator = single_event_estimator(self.samples.cohort.runs[run], [sample.event for sample in own])
        return torch.from_numpy(estimator).float() @ series, torch.arange(len(own))[:, None]

    def scores(self, items: list[Sample], weights: torch.Tensor, frame_weights: torch.Tensor) -> torch.Tensor:
        """`(samples, rows)` for packed `weights`, `(rows, voxels)`."""
        scores = torch.empty(len(items), len(weights))
        for run, positions in by_run(items).items():
            rows, index = self.rows(run, [items[at] for at in positions], self.store.project(run, weights))
            scores[positions] = rows[index[:, 0]] if self.estimates else frame_weights @ rows[index]
        return scores

    def logits(self, path: VoxelPath, items: list[Sample]) -> torch.Tensor:
        return (
            self.scores(items, self.store.layout.pack(path.weights.cpu()), path.frame_weights.cpu()) + path.bias.cpu()
        )


@dataclass
class Summary:
    """Sums `(folds, classes, bins, voxels)`, and noise frames with their fold, class and bin (-1 at rest)."""

    sums: torch.Tensor
    counts: torch.Tensor
    noise: torch.Tensor
    origin: torch.Tensor

    def smoothed(self, smoother: Smoother) -> "Summary":
        return Summary(smoother(self.sums), self.counts, smoother(self.noise), self.origin)

    def means(self, folds: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Class means less the grand mean, and the grand mean."""
        counts = self.counts[folds].sum(dim=0)[:, None, None]
        sums = sum((self.sums[fold] for fold in folds[1:]), self.sums[folds[0]])
        grand = sums.sum(dim=0) / counts.sum()
        return (sums - counts * grand) / counts.clamp_min(1), grand

    def noise_model(self, folds: list[int], contrasts: torch.Tensor, grand: torch.Tensor) -> NoiseModel:
        chosen = torch.isin(self.origin[:, 0], torch.tensor(folds))
        residuals, (_, labels, bins) = self.noise[chosen], self.origin[chosen].T
        means = (contrasts + grand).numpy()
        for row, label, position in zip(residuals.numpy(), labels.tolist(), bins.tolist(), strict=True):
            if label >= 0:
                row -= means[label, position]
        return NoiseModel(residuals)


def summarise(evidence: Evidence, items: list[Sample], folds: np.ndarray, random: np.random.Generator) -> Summary:
    """One pass over the runs, holding one at a time."""
    n_voxels, n_classes, averaging = evidence.store.layout.n_voxels, len(evidence.samples.classes), evidence.averaging
    runs, bins, n_folds = by_run(items), averaging.argmax(dim=1), int(folds.max()) + 1
    rest = {run: rest_frames(evidence.samples.cohort.runs[run])[: 0 if evidence.estimates else None] for run in runs}
    available = len(items) * len(bins) + sum(map(len, rest.values()))
    wanted = min(available, int(np.clip(NOISE_VALUES // n_voxels, *NOISE_FRAMES)))
    drawn = np.sort(random.choice(available, wanted, replace=False))
    summary = Summary(
        torch.zeros(n_folds, n_classes, averaging.shape[1], n_voxels),
        torch.zeros(n_folds, n_classes),
        torch.empty(wanted, n_voxels),
        torch.empty(wanted, 3, dtype=torch.long),
    )
    passed = 0
    for run, positions in runs.items():
        own, fold = [items[at] for at in positions], int(folds[positions[0]])
        rows, index = evidence.rows(run, own, evidence.store.series(run))
        labels = torch.from_numpy(labels_of(own))
        selector = torch.zeros(n_classes, len(rows), averaging.shape[1])
        selector.index_put_((labels[:, None], index), averaging.expand(len(own), -1, -1), accumulate=True)
        summary.sums[fold].flatten(0, 1).addmm_(selector.transpose(1, 2).flatten(0, 1), rows)
        summary.counts[fold] += torch.bincount(labels, minlength=n_classes)
        in_events = torch.stack([index.flatten(), labels.repeat_interleave(len(bins)), bins.repeat(len(own))], dim=1)
        options = torch.cat([in_events, functional.pad(torch.from_numpy(rest[run])[:, None], (0, 2), value=-1)])
        first, last = np.searchsorted(drawn, [passed, passed + len(options)])
        taken = options[drawn[first:last] - passed]
        summary.noise[first:last] = rows[taken[:, 0]]
        summary.origin[first:last, 0], summary.origin[first:last, 1:] = fold, taken[:, 1:]
        passed += len(options)
    return summary
