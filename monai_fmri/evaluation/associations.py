"""Permutation tests of whether something other than the brain goes with the labels.

A control's cross-validated score makes a poor test: its folds train on each other, so it varies far more than a
binomial would. These tests fit nothing, and their false alarms are as rare as their level says.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy import special, stats

from monai_fmri.images.cleaning import orthonormal_basis

ALARM_LEVEL = 0.01
PERMUTATIONS = 499
MOST_BINS = 256


def association_p(features: np.ndarray, label_sets: np.ndarray) -> float:
    """`features` is `(cases, columns)`; `label_sets` is `(sets, cases)`, the true labels and then shuffles.

    The statistic is the smallest nominal p of several chi-squares, each with its own reach: a trend in any column or
    in all together, and any pattern over coarse or fine bins. The shuffles then correct for taking the smallest.
    """
    columns = [stats.rankdata(np.nan_to_num(column, nan=-np.inf)) for column in features.T]
    columns = [ranks - ranks.mean() for ranks in columns if np.ptp(ranks) > 0]
    is_number, (classes, label_sets) = label_sets.dtype.kind == "f", np.unique(label_sets, return_inverse=True)
    if not columns or len(classes) < 2:
        return 1.0
    smallest = np.zeros(len(label_sets))
    ranks = np.column_stack(columns)
    each = _with_number(ranks, label_sets) if is_number else _with_classes(ranks, label_sets, len(classes))
    for chi_square, dimensions in each:
        smallest = np.minimum(smallest, stats.chi2.logsf(chi_square, dimensions))
    return float(np.mean(smallest <= smallest[0] + 1e-9))


def _trends(ranks: np.ndarray) -> list[np.ndarray]:
    """Orthonormal bases: of each column, and of all together."""
    trends = [column[:, None] / np.linalg.norm(column) for column in ranks.T]
    return trends + ([orthonormal_basis(ranks)] if 1 < ranks.shape[1] <= len(ranks) / 4 else [])


def _binnings(ranks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each case's bin, and the bins' sizes. Whole rows as categories serve sites and sessions."""
    n = len(ranks)
    binned = [(column + (n - 1) / 2) * count // n for column in ranks.T for count in (4, min(n // 3, MOST_BINS))]
    for values in (*binned, ranks):
        _, bins, bin_sizes = np.unique(values, axis=0, return_inverse=True, return_counts=True)
        if 1 < len(bin_sizes) <= min(n / 2, MOST_BINS):
            yield bins, bin_sizes


def _with_classes(ranks: np.ndarray, label_sets: np.ndarray, n_classes: int) -> Iterator[tuple[np.ndarray, int]]:
    """Chi-squares and their degrees of freedom: Kruskal and Wallis's for trends, and Pearson's for bins."""
    n, members = len(ranks), [(label_sets == label).astype(np.float32) for label in range(n_classes)]
    class_sizes = np.maximum(np.stack([own.sum(axis=1) for own in members], axis=1), 1)
    for basis in _trends(ranks):
        between = np.stack([np.square(own @ basis.astype(np.float32)).sum(axis=1) for own in members], axis=1)
        yield (n - 1) * (between / class_sizes).sum(axis=1), basis.shape[1] * (n_classes - 1)
    for bins, bin_sizes in _binnings(ranks):
        shares = _tables(bins, label_sets, n_classes) ** 2 / bin_sizes[:, None] / class_sizes[:, None]
        yield n * (shares.sum(axis=(1, 2)) - 1), (len(bin_sizes) - 1) * (n_classes - 1)


def _with_number(ranks: np.ndarray, label_sets: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """The same from the number's ranks: Spearman's for trends, and Kruskal and Wallis's for bins."""
    own = stats.zscore(stats.rankdata(label_sets, axis=1), axis=1, ddof=1)
    for basis in _trends(ranks):
        yield np.square(own @ basis).sum(axis=1), basis.shape[1]
    for bins, bin_sizes in _binnings(ranks):
        yield np.square(own @ np.eye(len(bin_sizes))[bins]) @ (1 / bin_sizes), len(bin_sizes) - 1


def _tables(bins: np.ndarray, label_sets: np.ndarray, n_classes: int) -> np.ndarray:
    """`(sets, bins, classes)` of counts."""
    size = (bins.max() + 1) * n_classes
    tables = [np.bincount(bins * n_classes + labels, minlength=size) for labels in label_sets]
    return np.reshape(tables, (len(label_sets), -1, n_classes))


def shuffled_by_run(labels: np.ndarray, runs: Sequence[Sequence[int]], seed: int = 0) -> np.ndarray:
    """`(1 + PERMUTATIONS, events)`: the true labels; then each run has some run's stretches of one class, reordered.

    That is a null for classes drawn for each event, for each block of events, or for whole runs. If all runs have one
    order, nothing was drawn, and single events are shuffled.
    """
    is_fixed = len({labels[own].tobytes() for own in runs}) == 1
    starts = [np.flatnonzero(is_fixed | (np.diff(labels[own], prepend=-1) != 0)) for own in runs]
    stretches = [(labels[own][at], np.diff(at, append=len(own))) for own, at in zip(runs, starts, strict=True)]
    random, label_sets = np.random.default_rng(seed), np.tile(labels, (1 + PERMUTATIONS, 1))
    for shuffled in label_sets[1:]:
        for own, donor in zip(runs, random.permutation(len(runs)), strict=True):
            classes, lengths = stretches[donor]
            order = random.permutation(len(classes))
            shuffled[own] = np.resize(np.repeat(classes[order], lengths[order]), len(own))
    return label_sets


def explained_share(units: Sequence[Hashable], labels: np.ndarray, permutations: int = 99) -> float:
    """The share of the classes' entropy that knowing the unit, such as the session, removes beyond what shuffles give.

    Zero unless it exceeds every shuffle, which is a test at 1%.
    """
    codes = {unit: code for code, unit in enumerate(dict.fromkeys(units))}
    bins, random = np.array([codes[unit] for unit in units]), np.random.default_rng(0)

    def entropy_left(assigned: np.ndarray) -> float:
        table = _tables(bins, assigned[None], labels.max() + 1)[0]
        return float(special.entr(table).sum() - special.entr(table.sum(axis=1)).sum())

    left, by_chance = entropy_left(labels), [entropy_left(random.permutation(labels)) for _ in range(permutations)]
    return 1 - left / float(np.mean(by_chance)) if left < min(by_chance) - 1e-9 else 0.0
