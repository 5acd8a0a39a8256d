"""Permutation tests at the level of subjects."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from monai_fmri.engines.linear_prognosis import LinearPrognosis
from monai_fmri.evaluation.prognosis_metrics import area_under_curve

LABELS_AT_ONCE = 4000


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


def linear_aucs(models: Iterable[LinearPrognosis], label_sets: np.ndarray) -> np.ndarray:
    """The cross-validated AUC for each set of labels, refitting every fold's model."""
    logits, step = np.zeros(label_sets.shape), 1 + LABELS_AT_ONCE // label_sets.shape[1]
    for model in models:
        for start in range(0, len(label_sets), step):
            sets = slice(start, start + step)
            logits[sets, model.rows[len(model.train) :]] = model.fit(label_sets[sets, model.train]).test
    return area_under_curve(label_sets, logits)


def permutation_result(model: str, aucs: np.ndarray) -> dict[str, object]:
    """`aucs` starts with that of the true labels, which counts as one of the permutations."""
    p_value = float(np.mean(aucs >= aucs[0] - 1e-9))
    return {"model": model, "auc": float(aucs[0]), "p_value": p_value, "permutations": len(aucs) - 1}
