"""Null label sets: what could as well have been the labels, if the scans told nothing of them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from monai_fmri.cohorts.samples import positions_by

# Classes whose counts are within this ratio may trade names.
SIMILAR_COUNTS = 1.5
SHUFFLED = "Classes were shuffled among the events of each run, as their order looks random"
RENAMED = "The class names were permuted within each {unit}, which keeps the spacing of each class's events in time"
SHIFTED = (
    "Within each {unit}, the runs' sequences of classes were rotated by whole stretches, and equally frequent classes "
    "traded names, which keeps their spacing in time"
)


def permuted_labels(
    labels: np.ndarray, strata: Sequence[Hashable], groups: Sequence[str], count: int, seed: int
) -> np.ndarray:
    """`(1 + count, subjects)`: the true labels, then shuffles within each stratum.

    Stratified folds have seen the labels, so a fold must be part of the stratum for the test to be exact. Groups
    such as families trade labels whole, with groups of their size.
    """
    members = defaultdict(list)
    for row, key in enumerate(zip(strata, groups, strict=True)):
        members[key].append(row)
    exchangeable = defaultdict(list)
    for (stratum, _), rows in members.items():
        exchangeable[stratum, len(rows)].append(rows)
    random, shuffled = np.random.default_rng([seed, 2]), np.tile(labels, (1 + count, 1))
    for blocks in map(np.array, exchangeable.values()):
        order = random.permuted(np.tile(np.arange(len(blocks)), (count, 1)), axis=1)
        shuffled[1:, blocks] = random.permuted(labels[blocks][order], axis=2)
    return shuffled


def relabelled_events(
    labels: np.ndarray, runs: Sequence[Hashable], units: Sequence[str], folds: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, str]:
    """`(1 + count, events)`, and the method in words. Events are in time order, and `units` are independent.

    Noise is slow, so events that are close in time are alike. Shuffling single events is valid only if the design did
    that too. Otherwise each unit keeps which of its events share a class, and only their names change.
    """
    random, each_run = np.random.default_rng([seed, 3]), [np.array(rows) for rows in positions_by(runs).values()]
    are_mixed = 2 * sum(len(rows) for rows in each_run if np.ptp(labels[rows])) > len(labels)
    if are_mixed and _looks_shuffled(labels, each_run, units):
        return np.vstack([labels, _shuffled(labels, each_run, count, random)]), SHUFFLED

    # A rare class's score varies more, so giving its name to a frequent one would narrow the null.
    kinds = _of_similar_counts(labels) if are_mixed else [np.unique(labels)]
    label_sets, of_one_class = np.tile(labels, (1 + count, 1)), []
    for rows in map(np.array, positions_by(units).values()):
        names = np.tile(np.arange(labels.max() + 1), (count, 1))
        for classes in (np.intersect1d(kind, labels[rows]) for kind in kinds):
            names[:, classes] = random.permuted(names[:, classes], axis=1)
        if len(kinds) > 1:
            shares = random.random(count)
            for own in positions_by(runs[row] for row in rows).values():
                label_sets[1:, rows[own]] = _rotated(labels[rows[own]], shares)
        label_sets[1:, rows] = np.take_along_axis(names, label_sets[1:, rows], axis=1)
        of_one_class += [] if np.ptp(labels[rows]) else [rows]
    if of_one_class:  # These can only trade their class with each other.
        firsts = [rows[0] for rows in of_one_class]
        traded = permuted_labels(labels[firsts], folds[firsts].tolist(), [units[row] for row in firsts], count, seed)
        for rows, own in zip(of_one_class, traded.T, strict=True):
            label_sets[:, rows] = own[:, None]
    return label_sets, SHIFTED if len(kinds) > 1 else RENAMED


def _shuffled(labels: np.ndarray, runs: list[np.ndarray], count: int, random: np.random.Generator) -> np.ndarray:
    label_sets = np.tile(labels, (count, 1))
    for rows in runs:
        label_sets[:, rows] = random.permuted(label_sets[:, rows], axis=1)
    return label_sets


def _looks_shuffled(labels: np.ndarray, runs: list[np.ndarray], units: Sequence[str]) -> bool:
    """Whether runs differ in order, also within units, and neighbours in class, as much as in any of 99 shuffles."""
    label_sets = np.vstack([labels, _shuffled(labels, runs, 99, np.random.default_rng(0))])
    changes = np.sum([np.count_nonzero(np.diff(label_sets[:, rows]), axis=1) for rows in runs], axis=0)
    each = [{(units[rows[0]], one[rows].tobytes()) for rows in runs} for one in label_sets]
    orders = np.array([(len(pairs), len({order for _, order in pairs})) for pairs in each])
    return bool(changes[1:].min() <= changes[0] <= changes[1:].max() and (orders[0] >= orders[1:].min(axis=0)).all())


def _of_similar_counts(labels: np.ndarray) -> list[np.ndarray]:
    counts, kinds = np.bincount(labels), list[list[int]]()
    for label in sorted(np.unique(labels).tolist(), key=counts.__getitem__):
        if not kinds or counts[label] > SIMILAR_COUNTS * counts[kinds[-1][0]]:
            kinds.append([])
        kinds[-1].append(label)
    return [np.array(kind) for kind in kinds]


def _rotated(labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each of `shares`, the sequence from the start of the stretch of one class that lies that far through it."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    return labels[(starts[(shares * len(starts)).astype(int), None] + np.arange(len(labels))) % len(labels)]
