"""A linear discriminant with nothing to tune, whose whitening is blind to labels, for tests with many permutations.

Each value is standardised over the n training cases. With `G` the p by p matrix of their sums of products, and `d_k`
the mean of class k less the mean of all, a case `x` goes to the class with the highest

    x' T^-1 d_k - (d_k' T^-1 d_k - df (1 / n_k - 1 / n) / n) / 2,        T = G + p I,        df = trace(T^-1 G)

That is the nearest class mean after whitening by the shrunk total covariance. The last term takes off what noise alone
adds to a mean's length, which is more for a rare class. Only `d_k` changes with the labels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch

from monai_fmri.estimators.base import Fit
from monai_fmri.estimators.connectivity_ridge import ConnectivityRidge
from monai_fmri.features.events import Events
from monai_fmri.images.connectivity import region_means
from monai_fmri.spaces.lattices import finest_cells, lattice_cells

VALUES_AT_ONCE = 2**22
# Where both cases and values are more, neighbouring values are averaged down to this many.
MOST_DIMENSIONS = 2048
# An array `(the cohort's cases, values)`, and the columns of it to use.
Block = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Contrasts:
    """For label sets. `weights`, `(n, classes × sets)`, give each `d_k` from the training cases.

    `noise` is `(1 / n_k - 1 / n) / n`, and `barred` is infinite for a class with no case, both `(classes × sets,)`.
    """

    weights: torch.Tensor
    noise: torch.Tensor
    barred: torch.Tensor
    n_classes: int

    @classmethod
    def of(cls, label_sets: np.ndarray, n_classes: int, device: torch.device | str = "cpu") -> Self:
        labels, n = torch.as_tensor(label_sets, device=device).T, label_sets.shape[1]
        members = (labels[:, None] == torch.arange(n_classes, device=device)[:, None]).flatten(1).float()
        counts = members.sum(dim=0)
        barred = torch.where(counts > 0, 0, torch.inf)
        return cls(
            members.div_(counts.clamp_min(1)).sub_(1 / n), (1 / counts.clamp_min(1) - 1 / n) / n, barred, n_classes
        )

    @cached_property
    def are_balanced(self) -> bool:
        return bool((self.noise == self.noise[0]).all())

    def scores(self, products: torch.Tensor, lengths: torch.Tensor, df: torch.Tensor | float) -> torch.Tensor:
        """`(..., cases, classes, sets)` from `x' T^-1 d`, which it overwrites, and `d' T^-1 d`."""
        return products.sub_((lengths - df * self.noise) / 2 + self.barred).unflatten(-1, (self.n_classes, -1))


def _stretches(blocks: Sequence[Block], rows: np.ndarray, n: int) -> Iterator[torch.Tensor]:
    """The columns a few at a time, standardised over the first `n` rows, so that each block counts equally."""
    for values, columns in blocks:
        for own in np.array_split(columns, 1 + len(columns) * len(rows) // VALUES_AT_ONCE):
            is_stretch = own[-1] - own[0] == len(own) - 1
            part = torch.from_numpy(values[rows, own[0] : own[-1] + 1] if is_stretch else values[np.ix_(rows, own)])
            part -= part[:n].mean(dim=0)
            yield part.div_(
                part[:n].square().mean(dim=0).mul_(len(columns) * len(blocks)).sqrt_().clamp_min_(1e-20)
            ).clamp_(-1e3, 1e3)


def whitened(blocks: Sequence[Block], train: np.ndarray, test: np.ndarray) -> tuple[torch.Tensor, torch.Tensor, float]:
    """The training and the test cases times `T^-1/2`, in no more dimensions than either cases or values; and `df`."""
    rows, n = np.concatenate([train, test]), len(train)
    if sum(len(columns) for _, columns in blocks) <= n:
        values = torch.hstack(list(_stretches(blocks, rows, n)))
        strengths, vectors = torch.linalg.eigh(values[:n].T @ values[:n])
        coordinates = values @ (vectors / (strengths + 1).sqrt())
    else:
        kernel = torch.zeros(len(rows), n)
        for part in _stretches(blocks, rows, n):
            kernel.addmm_(part, part[:n].T)
        strengths, vectors = torch.linalg.eigh(kernel[:n])
        kept = strengths > 1e-5 * strengths[-1]
        coordinates = kernel @ (vectors[:, kept] / (strengths * (strengths + 1))[kept].sqrt())
    return coordinates[:n], coordinates[n:], float((strengths / (strengths + 1)).sum())


def block_of(X: Events, columns: np.ndarray | None = None, fwhm: float = 0.0) -> Block:
    """The events' `summaries` at `columns`, or at all."""
    values = X.summaries(fwhm)
    columns = np.arange(values.shape[1]) if columns is None else columns
    if min(len(values), len(columns)) <= MOST_DIMENSIONS:
        return values, columns
    positions = X.space.smoother(fwhm).positions[columns] if fwhm else np.argwhere(X.space.box_mask)[columns]
    cells = torch.from_numpy(finest_cells(partial(lattice_cells, positions), len(columns), MOST_DIMENSIONS))
    count = int(cells.max()) + 1
    return np.stack([region_means(torch.from_numpy(row[columns]), cells, count) for row in values]), np.arange(count)


def class_scores(
    blocks: Sequence[Block], train: np.ndarray, test: np.ndarray, label_sets: np.ndarray, n_classes: int
) -> np.ndarray:
    """`(sets, test cases, classes)`, after fitting each of `label_sets`, `(sets, training cases)`."""
    (training, tested, df), parts = whitened(blocks, train, test), []
    for batch in np.array_split(label_sets, min(len(label_sets), 1 + label_sets.size * n_classes // VALUES_AT_ONCE)):
        contrasts = Contrasts.of(batch, n_classes)
        means = training.T @ contrasts.weights
        parts.append(contrasts.scores(tested @ means, means.square().sum(dim=0), df).permute(2, 0, 1))
    return torch.cat(parts).numpy()


class FixedDiscriminant:
    """On all voxels, smoothed if subjects are to be compared, and on connectivity where windows are long enough."""

    name = "fixed_discriminant"

    def blocks(self, X: Events) -> list[Block]:
        is_shared = len({sample.subject for sample in X.samples.items}) > 1
        blocks = [block_of(X, fwhm=next(iter(X.space.smoothing_widths[-2:]), 0.0) if is_shared else 0.0)]
        if X.has_connectivity:
            connections = X.connectivity(X.regions, ConnectivityRidge.shrinkage)
            # Past that many events, an even sample of the connections.
            step = -(-connections.shape[1] // MOST_DIMENSIONS) if len(connections) > MOST_DIMENSIONS else 1
            blocks.append((connections, np.arange(0, connections.shape[1], step)))
        return blocks

    def precompute(self, X: Events) -> None:
        self.blocks(X)

    def refitted(self, X: Events, label_sets: np.ndarray, X_test: Events, fit: Fit) -> np.ndarray:
        return class_scores(self.blocks(X), X.rows, X_test.rows, label_sets, fit.n_classes)
