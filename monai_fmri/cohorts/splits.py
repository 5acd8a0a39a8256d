"""Splits that keep groups whole."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_fmri.cohorts.participants import canonical
from monai_fmri.cohorts.samples import Sample, Samples
from monai_fmri.errors import InputError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.125  # Of what the test set leaves, which gives 70/10/20.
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


class Groups:
    """The group of each run: its subject, the run itself, or a column of the participants table."""

    def __init__(self, samples: Samples, group: str | None = None, subjects: Collection[str] | None = None) -> None:
        cohort = samples.cohort
        used = {sample.run for sample in samples.items if subjects is None or sample.subject in subjects}
        self.runs = {index: cohort.runs[index] for index in sorted(used)}
        several = len({run.subject for run in self.runs.values()}) > 1
        self.kind = str(group or ("subject" if several else "run"))
        if self.kind == "run" and several:
            raise InputError(
                "`group` run would put one subject on both sides of a split. Set `within_subject` to decode each "
                "subject across their own runs."
            )
        if self.kind in ("subject", "run"):
            self.of_run = {
                index: run.subject if self.kind == "subject" else run.name for index, run in self.runs.items()
            }
            return
        column = cohort.participants.column(self.kind)
        if missing := sorted({run.subject for run in self.runs.values() if column.get(run.subject) is None}):
            raise InputError(
                f"{cohort.participants.source}: no `{self.kind}` for subject(s) {', '.join(missing[:10])}. Every "
                "subject needs a group."
            )
        spelling = {canonical(value): value for value in column.values() if value is not None}
        self.of_run = {index: spelling[canonical(str(column[run.subject]))] for index, run in self.runs.items()}

    @property
    def names(self) -> list[str]:
        return sorted(set(self.of_run.values()))

    @property
    def of_subject(self) -> dict[str, str]:
        """Meaningless where the groups are runs."""
        return {run.subject: self.of_run[index] for index, run in self.runs.items()}

    def of(self, samples: Sequence[Sample]) -> np.ndarray:
        return np.array([self.of_run[sample.run] for sample in samples])

    def select(self, samples: Sequence[Sample], names: Collection[str]) -> list[Sample]:
        wanted = set(names)
        return [sample for sample in samples if self.of_run.get(sample.run) in wanted]

    def members(self, names: Collection[str]) -> list[str]:
        """Who is in these groups: subjects, or runs where there is one subject."""
        wanted = set(names)
        runs = [run for index, run in self.runs.items() if self.of_run[index] in wanted]
        return sorted({run.name if self.kind == "run" else run.subject for run in runs})

    def strata(self, samples: Sequence[Sample], outcomes: dict[str, int] | None = None) -> dict[str, Any]:
        """What to balance across folds: a group's outcomes, or else the set of classes it has."""
        found: dict[str, set[int]] = {name: set() for name in self.names}
        for sample in samples:
            if sample.run in self.of_run:
                found[self.of_run[sample.run]].add(outcomes[sample.subject] if outcomes else sample.label)
        return {name: tuple(sorted(labels)) for name, labels in found.items()}


def _interleaved(strata: dict[str, Any], random: np.random.Generator) -> list[str]:
    """A random order in which every stretch holds the strata in proportion."""
    sizes, passed, place = Counter(strata.values()), Counter[Any](), {}
    for name in random.permutation(sorted(strata)).tolist():
        place[name] = (passed[strata[name]] + 0.5) / sizes[strata[name]]
        passed[strata[name]] += 1
    return sorted(place, key=place.__getitem__)


def deal(strata: dict[str, Any], folds: int, random: np.random.Generator) -> list[list[str]]:
    """Deal groups to folds like cards, one stratum after another."""
    order = sorted(random.permutation(sorted(strata)).tolist(), key=strata.__getitem__)
    return [sorted(order[fold::folds]) for fold in range(folds)]


def _split(
    repeat: int | None, fold: int | None, test: list[str], strata: dict[str, Any], share: float, random: Any
) -> Split:
    tested = set(test)
    rest = _interleaved({name: stratum for name, stratum in strata.items() if name not in tested}, random)
    count = min(max(1, round(share * len(rest))), len(rest) - 1)
    return Split(repeat, fold, sorted(rest[count:]), sorted(rest[:count]), sorted(test))


def make_splits(
    strata: dict[str, Any],
    *,
    kind: str = "subject",
    folds: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    validation_share: float = VALIDATION_SHARE,
    never_test: Collection[str] = (),
) -> list[Split]:
    """70/10/20 for each repeat; or `folds` for each repeat, followed by a split for the refit on everyone."""
    barred = set(never_test)
    testable = {name: stratum for name, stratum in strata.items() if name not in barred}
    n_test = -(-len(testable) // folds) if folds else max(round(TEST_SHARE * len(strata)), 1 + (len(strata) >= 6))
    if len(testable) < (folds or 1) or len(strata) - min(n_test, len(testable)) < 2:
        spent = f", {len(strata) - len(testable)} of which trained the source model" if barred else ""
        remedy = f", and {folds} folds need {folds} to test. Add data or lower `folds`." if folds else ". Add data."
        raise InputError(
            f"too few groups to split: {len(strata)} {kind}(s){spent}. Training, validation and test need one each"
            f"{remedy}"
        )
    splits = []
    for repeat in range(repeats):
        random = np.random.default_rng([seed, repeat])
        tests = deal(testable, folds, random) if folds else [_interleaved(testable, random)[:n_test]]
        splits += [_split(repeat, fold, test, strata, validation_share, random) for fold, test in enumerate(tests)]
    if folds:
        splits.append(_split(None, None, [], strata, validation_share, np.random.default_rng([seed, 0, 1])))
    return splits


def site_splits(strata: dict[str, Any], site_of: dict[str, str], repeats: int, seed: int, share: float) -> list[Split]:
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


def listed_split(groups: Groups, seed: int) -> Split | None:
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
    return _split(0, 0, test, dict.fromkeys(sections), VALIDATION_SHARE, np.random.default_rng(seed))
