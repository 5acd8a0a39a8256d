from collections import Counter

import numpy as np
import pytest

from monai_fmri.cohorts.splits import make_splits
from monai_fmri.errors import InputError


@pytest.mark.parametrize("seed", range(40))
def test_no_group_is_on_two_sides_and_each_is_tested_once_a_repeat(seed):
    random = np.random.default_rng(seed)
    strata = {f"g{index}": int(random.integers(2)) for index in range(random.integers(6, 60))}
    folds = [None, 2, 3, 5][seed % 4]
    splits = make_splits(strata, folds=folds, repeats=2, seed=seed)
    for split in splits:
        assert sorted(split.train + split.validation + split.test) == sorted(strata)
        assert split.train and split.validation
    for repeat in range(2 * bool(folds)):
        tests = [split.test for split in splits if split.repeat == repeat]
        assert sorted(sum(tests, [])) == sorted(strata)
        assert np.ptp([sum(strata[name] for name in test) for test in tests]) <= 1
    assert splits == make_splits(strata, folds=folds, repeats=2, seed=seed)


def test_the_default_is_70_10_20_and_repeats_differ():
    strata = {str(index): index % 2 for index in range(100)}
    first, second = make_splits(strata, repeats=2)
    assert [len(first.train), len(first.validation), len(first.test)] == [70, 10, 20]
    assert Counter(strata[name] for name in first.test) == {0: 10, 1: 10}
    assert first.test != second.test


@pytest.mark.parametrize(("n_groups", "folds"), [(1, None), (2, None), (3, 4), (3, 2)])
def test_too_few_groups(n_groups, folds):
    with pytest.raises(InputError, match="too few groups"):
        make_splits(dict.fromkeys(map(str, range(n_groups)), 0), folds=folds)
