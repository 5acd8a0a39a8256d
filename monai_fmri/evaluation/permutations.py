"""Permutation tests at the level of subjects."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from monai_fmri.cohorts.splits import Split
from monai_fmri.evaluation.cases import Cases
from monai_fmri.targets.results import PermutationTest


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


def shuffled_labels(cases: Cases, splits: Sequence[Split], count: int, seed: int) -> np.ndarray:
    """`permuted_labels` within each site and each of `splits`' test sets."""
    folds = np.zeros(len(cases.y), int)
    for number, split in enumerate(splits):
        folds[cases.rows_of(split.test)] = number
    strata = list(zip(folds, cases.target.labels.sites, strict=True))
    return permuted_labels(cases.y, strata, cases.group_of.tolist(), count, seed)


def permutation_test(
    model: str, cases: Cases, splits: Sequence[Split], label_sets: np.ndarray, predict: Callable[[Split], np.ndarray]
) -> PermutationTest:
    """`splits` test each case once. `predict` gives one's logits for each of `label_sets`, `(sets, cases, classes)`."""
    logits = np.zeros((*label_sets.shape, len(cases.classes)))
    for split in splits:
        logits[:, cases.rows_of(split.test)] = predict(split)
    return PermutationTest(model, cases.target.measure, cases.target.statistic(label_sets, logits))
