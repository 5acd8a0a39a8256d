"""All that a discriminant needs of the training runs, from one pass: sums by class, and a bounded sample of noise."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.cohorts.samples import Sample, by_run, labels_of
from monai_fmri.data.store import empty
from monai_fmri.features.linear_inputs import Windows

AT_REST = -1


def time_bins(n_positions: int, most: int = 12) -> torch.Tensor:
    """`(positions, bins)`, which averages neighbouring frames of a long window: a response changes slowly."""
    bins = torch.arange(n_positions) * min(n_positions, most) // n_positions
    return functional.normalize(functional.one_hot(bins).float(), p=1, dim=0)


@dataclass
class ClassStatistics:
    """`sums` is `(folds, classes, bins, voxels)` and `counts` `(folds, classes)`, over inner folds.

    `noise` is `(frames, voxels)`, and `origin` gives each of those frames' fold, class and bin, or `AT_REST`.
    """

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
        fold_of, labels, bins = self.origin[chosen].T
        by_class = means.numpy()
        for row, label, position in zip(residuals.numpy(), labels.tolist(), bins.tolist(), strict=True):
            if label != AT_REST:
                row -= by_class[label, position]
        return residuals, fold_of


def class_statistics(
    inputs: Windows,
    events: list[Sample],
    n_classes: int,
    folds: np.ndarray,
    binning: torch.Tensor,
    noise_frames: int = 0,
    seed: int = 0,
) -> ClassStatistics:
    """Holds one run at a time. `binning` is `(positions, bins)`, and `folds` gives each event's."""
    n_voxels, n_folds, n_bins = inputs.runs.n_voxels, int(folds.max()) + 1, binning.shape[1]
    runs, bin_of = by_run(events), binning.argmax(dim=1)
    rest = {run: torch.from_numpy(inputs.rest(run)) for run in runs}
    available = len(events) * len(bin_of) + sum(map(len, rest.values()))
    drawn = np.sort(np.random.default_rng(seed).choice(available, min(available, noise_frames), replace=False))
    sums, counts = empty(n_folds, n_classes, n_bins, n_voxels).zero_(), torch.zeros(n_folds, n_classes)
    noise, origin, passed = empty(len(drawn), n_voxels), torch.empty(len(drawn), 3, dtype=torch.long), 0
    for run, positions in runs.items():
        in_run, fold_of = [events[at] for at in positions], torch.from_numpy(folds[positions])
        rows, index = inputs.rows(run, in_run, inputs.runs.series(run))
        labels = torch.from_numpy(labels_of(in_run))
        for fold in fold_of.unique().tolist():
            chosen, selector = fold_of == fold, torch.zeros(n_classes, len(rows), n_bins)
            weights = binning.expand(int(chosen.sum()), -1, -1)
            selector.index_put_((labels[chosen, None], index[chosen]), weights, accumulate=True)
            sums[fold].flatten(0, 1).addmm_(selector.transpose(1, 2).flatten(0, 1), rows)
            counts[fold] += torch.bincount(labels[chosen], minlength=n_classes)

        # Each frame that may be drawn as noise: its row, fold, class and bin.
        in_events = torch.stack(torch.broadcast_tensors(index, fold_of[:, None], labels[:, None], bin_of), dim=2)
        at_rest = torch.tensor([0, fold_of[0], AT_REST, AT_REST]).repeat(len(rest[run]), 1)
        at_rest[:, 0] = rest[run]
        options = torch.cat([in_events.flatten(0, 1), at_rest])
        first, last = np.searchsorted(drawn, [passed, passed + len(options)])
        taken = options[drawn[first:last] - passed]
        noise[first:last], origin[first:last] = rows[taken[:, 0]], taken[:, 1:]
        passed += len(options)
    return ClassStatistics(sums, counts, noise, origin)
