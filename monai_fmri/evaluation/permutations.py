"""The one permutation test: of subjects' outcomes, of their residuals after a nuisance, or of events' classes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from monai_fmri.cohorts.splits import Split
from monai_fmri.estimators.base import Refittable
from monai_fmri.estimators.outputs import as_scores, coded
from monai_fmri.evaluation.cases import Cases
from monai_fmri.evaluation.nuisance import partial_correlations, residuals, smooth_basis
from monai_fmri.evaluation.relabelling import permuted_labels, relabelled_events
from monai_fmri.features.subjects import Subjects
from monai_fmri.targets.results import PermutationTest


class Permutations:
    """`count` null label sets for `splits`, which test each case at most once.

    The test is beyond the columns that the features are adjusted for, and beyond any further `nuisances`.
    """

    def __init__(
        self, cases: Cases, splits: Sequence[Split], count: int, seed: int, nuisances: Sequence[np.ndarray] = ()
    ) -> None:
        self.cases, self.count, self.seed = cases, count, seed
        self.splits = [split for split in splits if len(cases.test_rows(split))]
        self.tested = np.concatenate([cases.test_rows(split) for split in self.splits])
        adjusted = [cases.features.nuisance] if isinstance(cases.features, Subjects) and cases.features.adjust else []
        self.basis = smooth_basis([*adjusted, *nuisances]) if adjusted or nuisances else None

    @property
    def label_sets(self) -> np.ndarray:
        """`(1 + count, cases)`, the true ones first. With a nuisance, residuals `(1 + count, cases, columns)`."""
        return self._drawn[0]

    @cached_property
    def rows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each split's training and test rows."""
        return [(self.cases.training_rows(split), self.cases.test_rows(split)) for split in self.splits]

    @property
    def method(self) -> str:
        return self._drawn[1]

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, str]:
        folds = np.full(len(self.cases.y), -1)
        for number, split in enumerate(self.splits):
            folds[self.cases.rows_of(split.test)] = number
        return self._of_subjects(folds) if self.cases.target.labels.column else self._of_events(folds)

    def _of_subjects(self, folds: np.ndarray) -> tuple[np.ndarray, str]:
        cases, sites = self.cases, self.cases.target.labels.sites
        strata = list(zip(folds, sites, strict=True))
        units = cases.groups.units_of(cases.target.labels.runs)
        orders = permuted_labels(np.arange(len(folds)), strata, units, self.count, self.seed)
        within = " and ".join(name for name, own in (("site", sites), ("fold", folds)) if len(set(own)) > 1)
        among = f"shuffled among subjects of the same {within}" if within else "shuffled among subjects"
        among += ", with families trading them whole" if len(set(units)) < len(units) else ""
        if self.basis is None:
            return cases.y[orders], f"Outcomes were {among}"
        left = residuals(coded(cases.y, len(cases.classes)), self.basis).astype(np.float32)
        return left[
            orders
        ], f"The outcome's residuals, after a smooth fit to the nuisance, were {among} (Freedman and Lane)"

    def _of_events(self, folds: np.ndarray) -> tuple[np.ndarray, str]:
        """In cross-decoding, what the model learns may be real, so only the test side is relabelled."""
        cases, labels = self.cases, self.cases.target.labels
        rows, label_sets = np.flatnonzero(labels.rows_on("test")), np.tile(cases.y, (1 + self.count, 1))
        runs = labels.runs[rows].tolist()
        units = cases.groups.units_of(runs)
        label_sets[:, rows], method = relabelled_events(cases.y[rows], runs, units, folds[rows], self.count, self.seed)
        method = method.partition(", which keeps")[0] if labels.samples.cohort.holds_maps else method
        return label_sets, method.format(
            unit=cases.groups.kind if units == cases.group_of[rows].tolist() else "subject or family"
        )

    @cached_property
    def least_p(self) -> float:
        """The share of label sets that part the cases just as the true one does, which no score can beat."""
        if not self.cases.classes:
            return 0.0
        _, firsts, classes = np.unique(self.label_sets[0], return_index=True, return_inverse=True)
        return float(np.mean([np.array_equal(own[firsts][classes], own) for own in self.label_sets]))

    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        """What `test` needs of predictions, `(..., cases, outputs)`."""
        return (
            self.cases.target.decisions(outputs) if self.basis is None else as_scores(outputs, len(self.cases.classes))
        )

    def refitted(self, estimator: Refittable, split: Split) -> np.ndarray:
        """The `decisions` on the split's test cases, after fitting each label set."""
        fold = self.cases.fold(split, self.seed)
        X, X_test, label_sets = fold.X, fold.X_test, self.label_sets[:, fold.train]
        if self.basis is None:
            return self.decisions(estimator.refitted(X, label_sets, X_test, fold.fit))
        assert isinstance(X, Subjects) and isinstance(X_test, Subjects)
        return estimator.refitted(X.adjusted_for(self.basis), label_sets, X_test.adjusted_for(self.basis), fold.fit)

    def test(self, model: str, by_split: Sequence[np.ndarray]) -> PermutationTest:
        """From each split's `decisions`, for every label set or for one that serves them all."""
        label_sets, target = self.label_sets[:, self.tested], self.cases.target
        decisions = np.broadcast_to(np.concatenate(list(by_split), axis=1), label_sets.shape)
        if self.basis is None:
            scores = target.statistic(label_sets, decisions)
            return PermutationTest(model, target.tested_measure, scores, self.method, self.least_p)
        scores = partial_correlations(label_sets, decisions, self.basis[self.tested])
        return PermutationTest(model, "partial_r", scores, self.method)

    def refitting_test(self, estimator: Refittable) -> PermutationTest:
        return self.test(estimator.name, [self.refitted(estimator, split) for split in self.splits])
