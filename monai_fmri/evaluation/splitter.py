"""The plan by which groups are split."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.splits import VALIDATION_SHARE, Split, Strata, listed_split, make_splits, site_splits, strata_of
from monai_fmri.errors import InputError
from monai_fmri.targets.base import Labels

FEWEST_PER_OUTCOME, FEWEST_FOR_A_NUMBER = 2, 10


@dataclass(frozen=True)
class Splitter:
    """Stratified `folds`, 70/10/20 without them, a fold for each site, or the sections of a data list."""

    folds: int | None = None
    repeats: int = 1
    seed: int = 0
    leave_site_out: bool = False
    validation_share: float = VALIDATION_SHARE

    def split(
        self, groups: Groups, labels: Labels, seen: Collection[str] = (), trained: Collection[str] = ()
    ) -> list[Split]:
        """Groups that a source model has `seen` are never tested, and those that `trained` it never validate."""
        strata = strata_of(groups.of(labels.runs), labels.strata)
        if labels.column:
            return self._of_outcomes(groups, labels, strata)
        if listed := listed_split(groups, self.seed, trained):
            if self.folds or self.repeats > 1:
                raise InputError(
                    'the data list names a "test" section, so `folds` and `repeats` do not apply. Remove one.'
                )
            return [listed]
        return self.of_strata(strata, groups.kind, seen, trained)

    def of_strata(
        self, strata: Strata, kind: str, seen: Collection[str] = (), trained: Collection[str] = ()
    ) -> list[Split]:
        return make_splits(
            strata,
            kind=kind,
            folds=self.folds,
            repeats=self.repeats,
            seed=self.seed,
            validation_share=self.validation_share,
            never_test=seen,
            never_validate=trained,
        )

    def _of_outcomes(self, groups: Groups, labels: Labels, strata: Strata) -> list[Split]:
        """With one case for each subject, every subject is tested, and every fit needs some of each outcome."""
        if groups.kind == "run":
            raise InputError("too few subjects: prognosis needs many, each with one outcome.")
        group_of, sizes = groups.of(labels.runs).tolist(), Counter(labels.y.tolist())
        counted = " and ".join(f"{sizes[label]} with {name!r}" for label, name in enumerate(labels.names))
        if not labels.names and len(labels.y) < (fewest := max(FEWEST_FOR_A_NUMBER, 2 * (self.folds or 0))):
            raise InputError(f"too few subjects: {len(labels.y)}, but a number needs {fewest}. Add subjects.")
        if self.leave_site_out:
            sites = set(zip(group_of, labels.sites.tolist(), strict=True))
            if len(sites) > len(dict(sites)):
                raise InputError(f"a {groups.kind} spans several sites, so leaving one site out would split it.")
            splits = site_splits(strata, dict(sites), self.repeats, self.seed, self.validation_share)
        elif not self.folds:
            raise InputError("an outcome is cross-validated. Set `folds`, or `leave_site_out`.")
        elif labels.names and min(sizes.values()) < self.folds:
            raise InputError(
                f"too few subjects for {self.folds} folds: {counted}, and each fold needs one of each. Lower "
                f"`folds`, or choose or merge classes with `classes`."
            )
        else:
            splits = self.of_strata(strata, groups.kind)
        for split in splits if labels.names else ():
            training = np.bincount(labels.y[np.isin(group_of, split.train)], minlength=len(labels.names))
            if training.min() < FEWEST_PER_OUTCOME:
                raise InputError(
                    f"too few subjects: of {counted}, split {split.name} trains on {' and '.join(map(str, training))}, "
                    f"and needs {FEWEST_PER_OUTCOME} of each. Add subjects, or use more folds."
                )
        return splits

    def describe(self) -> str:
        if self.leave_site_out:
            return "leave-one-site-out cross-validation"
        return f"stratified {self.folds}-fold cross-validation" if self.folds else "a held-out test set"
