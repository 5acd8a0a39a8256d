"""Splits that keep groups whole."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monai_fmri.cohorts.groups import Groups
from monai_fmri.errors import InputError
from monai_fmri.words import counted

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.125  # Of what the test set leaves, which gives 70/10/20.
# For each group, what to balance across folds, such as the classes that it has.
Strata = Mapping[str, tuple[int, ...]]
PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    """Group names. The refit on everyone has no `repeat`, `fold` or `test`."""

    repeat: int | None
    fold: int | None
    train: list[str]
    validation: list[str]
    test: list[str]

    @property
    def name(self) -> str:
        return "everyone" if self.repeat is None else f"repeat-{self.repeat}_fold-{self.fold}"


def final_split(splits: Sequence[Split]) -> Split:
    """The split whose fit becomes model.pt: the refit on everyone, or else the first."""
    return splits[-1] if splits[-1].repeat is None else splits[0]


def strata_of(groups: np.ndarray, labels: np.ndarray) -> Strata:
    """From each case's group and class."""
    classes: dict[str, set[int]] = {}
    for name, label in zip(groups.tolist(), labels.tolist(), strict=True):
        classes.setdefault(name, set()).add(label)
    return {name: tuple(sorted(found)) for name, found in sorted(classes.items())}


def _interleaved(strata: Strata, random: np.random.Generator) -> list[str]:
    """A random order in which every stretch holds the strata in proportion."""
    sizes, passed, place = Counter(strata.values()), Counter[tuple[int, ...]](), {}
    for name in random.permutation(sorted(strata)).tolist():
        place[name] = (passed[strata[name]] + 0.5) / sizes[strata[name]]
        passed[strata[name]] += 1
    return sorted(place, key=place.__getitem__)


def deal(strata: Strata, folds: int, random: np.random.Generator) -> list[list[str]]:
    """Deal groups to folds like cards, one stratum after another."""
    order = sorted(random.permutation(sorted(strata)).tolist(), key=strata.__getitem__)
    return [sorted(order[fold::folds]) for fold in range(folds)]


def _split(
    repeat: int | None,
    fold: int | None,
    test: list[str],
    strata: Strata,
    share: float,
    random: np.random.Generator,
    never_validate: Collection[str] = (),
) -> Split:
    tested, barred = set(test), set(never_validate)
    rest = _interleaved({name: stratum for name, stratum in strata.items() if name not in tested}, random)
    count = min(max(1, round(share * len(rest))), len(rest) - 1)
    validation = [name for name in rest if name not in barred][:count]
    return Split(repeat, fold, sorted(set(rest) - set(validation)), sorted(validation), sorted(test))


def make_splits(
    strata: Strata,
    *,
    kind: str = "subject",
    folds: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    validation_share: float = VALIDATION_SHARE,
    never_test: Collection[str] = (),
    never_validate: Collection[str] = (),
) -> list[Split]:
    """70/10/20 for each repeat; or `folds` for each repeat, followed by a split for the refit on everyone."""
    barred = set(never_test)
    testable = {name: stratum for name, stratum in strata.items() if name not in barred}
    n_test = -(-len(testable) // folds) if folds else max(round(TEST_SHARE * len(strata)), 1 + (len(strata) >= 6))
    unspent = len(set(strata) - set(never_validate))
    n_test = min(n_test, len(testable), unspent - 1)
    if len(testable) < (folds or 1) or n_test < 1 or len(strata) - n_test < 2:
        spent = f", {len(strata) - len(testable)} of which trained the source model" if barred else ""
        remedy = f", and {folds} folds need {folds} to test. Add data or lower `folds`." if folds else ". Add data."
        raise InputError(
            f"too few groups to split: {counted(len(strata), kind)}{spent}. Training, validation and test need one each"
            f"{remedy}"
        )
    splits = []
    for repeat in range(repeats):
        random = np.random.default_rng([seed, repeat])
        tests = deal(testable, folds, random) if folds else [_interleaved(testable, random)[:n_test]]
        for fold, test in enumerate(tests):
            splits.append(_split(repeat, fold, test, strata, validation_share, random, never_validate))
    if folds:
        random = np.random.default_rng([seed, 0, 1])
        splits.append(_split(None, None, [], strata, validation_share, random, never_validate))
    return splits


def site_splits(strata: Strata, site_of: dict[str, str], repeats: int, seed: int, share: float) -> list[Split]:
    """Each site is tested once in each repeat, followed by a split for the refit on everyone."""
    sites = sorted({site_of[name] for name in strata})
    if len(sites) < 2:
        raise InputError("leaving one site out needs at least two. Check `site`.")
    splits = []
    for repeat in range(repeats):
        random = np.random.default_rng([seed, repeat])
        for fold, site in enumerate(sites):
            splits.append(
                _split(repeat, fold, [name for name in strata if site_of[name] == site], strata, share, random)
            )
    return [*splits, _split(None, None, [], strata, share, np.random.default_rng([seed, 0, 1]))]


def listed_split(groups: Groups, seed: int, never_validate: Collection[str] = ()) -> Split | None:
    """The split that a data list with a "test" section spells out."""
    sections: dict[str, str] = {}
    for index, run in groups.runs.items():
        if run.entry.split is None:
            return None
        if sections.setdefault(groups.of_run[index], run.entry.split) != run.entry.split:
            raise InputError(
                f"{run.entry.image[0]}: {groups.kind} {groups.of_run[index]} is in two sections of the data list, "
                "which would inflate the accuracy. Keep each in one."
            )
    train, validation, test = (
        sorted(name for name in sections if sections[name] == section) for section in ("training", "validation", "test")
    )
    if not test or not train or len(train) + len(validation) < 2:
        raise InputError("too few groups in the data list: training, validation and test need one each.")
    if validation:
        return Split(0, 0, train, validation, test)
    return _split(
        0, 0, test, dict.fromkeys(sections, ()), VALIDATION_SHARE, np.random.default_rng(seed), never_validate
    )
