"""What a linear model sees of the training runs: sums by class, and a bounded sample of noise."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.cohorts.design import rest_frames, single_event_estimator
from monai_fmri.cohorts.samples import Sample, Samples, by_run, labels_of
from monai_fmri.data.smoothed_runs import SmoothedRuns
from monai_fmri.data.store import Store, empty
from monai_fmri.networks.band import VoxelPath

MOST_TIME_BINS = 12


@dataclass(frozen=True)
class Evidence:
    """Reads each sample's frames or, with `estimates`, one GLM estimate in their place."""

    samples: Samples
    runs: Store | SmoothedRuns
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
        cases = [sample.event for sample in own]
        estimator = single_event_estimator(self.samples, self.samples.cohort.runs[run], cases)
        return torch.from_numpy(estimator).float() @ series, torch.arange(len(own))[:, None]

    def scores(self, items: list[Sample], weights: torch.Tensor, frame_weights: torch.Tensor) -> torch.Tensor:
        """`(samples, rows)` for packed `weights`, `(rows, voxels)`."""
        scores = torch.empty(len(items), len(weights))
        for run, positions in by_run(items).items():
            rows, index = self.rows(run, [items[at] for at in positions], self.runs.project(run, weights))
            scores[positions] = rows[index[:, 0]] if self.estimates else frame_weights @ rows[index]
        return scores

    def logits(self, path: VoxelPath, items: list[Sample]) -> torch.Tensor:
        assert isinstance(self.runs, Store)
        return self.scores(items, self.runs.layout.pack(path.weights.cpu()), path.frame_weights.cpu()) + path.bias.cpu()


@dataclass
class Summary:
    """Sums `(folds, classes, bins, voxels)`, and noise frames with their fold, class and bin (-1 at rest)."""

    sums: torch.Tensor
    counts: torch.Tensor
    noise: torch.Tensor
    origin: torch.Tensor

    def means(self, folds: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Class means less the grand mean, and the grand mean."""
        counts = self.counts[folds].sum(dim=0)[:, None, None]
        sums = sum((self.sums[fold] for fold in folds[1:]), self.sums[folds[0]])
        grand = sums.sum(dim=0) / counts.sum()
        return (sums - counts * grand) / counts.clamp_min(1), grand

    def residuals(self, folds: list[int], means: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The noise frames of `folds`, less the class `means` where they lie in an event; and the fold of each."""
        chosen = torch.isin(self.origin[:, 0], torch.tensor(folds)).nonzero()[:, 0]
        residuals = torch.index_select(self.noise, 0, chosen, out=empty(len(chosen), self.noise.shape[1]))
        own_folds, labels, bins = self.origin[chosen].T
        by_class = means.numpy()
        for row, label, position in zip(residuals.numpy(), labels.tolist(), bins.tolist(), strict=True):
            if label >= 0:
                row -= by_class[label, position]
        return residuals, own_folds


def summarise(
    evidence: Evidence, items: list[Sample], folds: np.ndarray, averaging: torch.Tensor, noise_frames: int, seed: int
) -> Summary:
    """One pass over the runs, holding one at a time. `averaging`, `(positions, bins)`, makes bins of a sample."""
    n_voxels, n_classes = evidence.runs.n_voxels, len(evidence.samples.classes)
    runs, bins, n_folds = by_run(items), averaging.argmax(dim=1), int(folds.max()) + 1
    rest = {run: rest_frames(evidence.samples.cohort.runs[run])[: 0 if evidence.estimates else None] for run in runs}
    available = len(items) * len(bins) + sum(map(len, rest.values()))
    drawn = np.sort(np.random.default_rng(seed).choice(available, min(available, noise_frames), replace=False))
    summary = Summary(
        empty(n_folds, n_classes, averaging.shape[1], n_voxels).zero_(),
        torch.zeros(n_folds, n_classes),
        empty(len(drawn), n_voxels),
        torch.empty(len(drawn), 3, dtype=torch.long),
    )
    passed = 0
    for run, positions in runs.items():
        own, fold = [items[at] for at in positions], int(folds[positions[0]])
        rows, index = evidence.rows(run, own, evidence.runs.series(run))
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
