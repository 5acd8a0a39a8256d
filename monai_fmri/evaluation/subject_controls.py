"""Models that predict the outcome from anything but brain activity: motion, noise, coverage, site and so on."""

from collections import Counter

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.samples import by_run
from monai_fmri.data.coverage import missing_by_cell
from monai_fmri.estimators.controls import Control
from monai_fmri.evaluation.associations import ALARM_LEVEL, PERMUTATIONS, association_p
from monai_fmri.evaluation.controls import Controls
from monai_fmri.evaluation.permutations import permuted_labels
from monai_fmri.features.subjects import Subjects
from monai_fmri.targets.base import Labels
from monai_fmri.targets.outcomes import indicators
from monai_fmri.targets.results import Confounding, Evaluation


class SubjectControls(Controls):
    """Each control that can tell any subjects apart."""

    def __init__(self, features: Subjects, labels: Labels) -> None:
        self.labels, self.subjects, store = labels, features.subjects, features.store
        lacking, motion, quality, coverage, sessions, acquisitions = missing_by_cell(store), [], [], [], [], []
        for trials in features.members:
            indices = list(by_run(trials))
            runs = [labels.samples.cohort.runs[index] for index in indices]
            moved = [run.mean_displacement for run in runs if run.mean_displacement is not None]
            motion.append([np.log(np.mean(moved) + 1e-3) if moved else np.nan])
            ratios = [np.median(mean[sd > 0] / sd[sd > 0]) for mean, sd in map(store.statistics, indices)]
            quality.append([np.log(np.mean(np.abs(ratios)) + 1e-9)])
            coverage.append(lacking[indices].mean(axis=0))
            sessions.append(runs[0].entry.session or "")
            protocols = {
                str((run.entry.task, round(run.repetition_time, 2), run.header.grid.canonical().key)) for run in runs
            }
            acquisitions.append(str(sorted(protocols)))
        self.values = {} if np.isnan(motion).all() else {"motion": np.array(motion)}
        self.values |= {"signal_to_noise": np.array(quality), "trial_counts": features.counts.astype(float)}
        if np.any(coverage):
            self.values["coverage"] = np.array(coverage)
        for name, values in (("site", labels.sites.tolist()), ("session", sessions), ("acquisition", acquisitions)):
            if len(set(values)) > 1:
                self.values[name] = indicators(values)
        if labels.covariates:
            self.values["covariates"] = np.hstack(list(labels.covariates.values()))

    def estimator(self, seed: int) -> Control:
        return Control(make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression()))

    def confounding(self, evaluation: Evaluation, groups: Groups) -> Confounding:
        # Relatives share motion and outcomes alike, so they trade outcomes whole; sites and the like are too large.
        labels, units = self.labels.y, groups.of(self.labels.runs).tolist() if groups.are_people else self.subjects
        tests = [(np.arange(len(labels)), units)]
        # Only families of one size trade, which hides whatever goes with size. So one member of each is tested too.
        if len(set(Counter(units).values())) > 1:
            drawn = np.random.default_rng(0).permutation(len(units))
            one_each = {units[row]: row for row in drawn}
            tests.append((np.array(list(one_each.values())), list(one_each)))
        nulls = [
            (rows, permuted_labels(labels[rows], [0] * len(rows), names, PERMUTATIONS, 0)) for rows, names in tests
        ]

        def p_of(values: np.ndarray) -> float:
            return min(1.0, len(nulls) * min(association_p(values[rows], label_sets) for rows, label_sets in nulls))

        p_values = {name: p_of(values) for name, values in self.values.items()}
        found = [name for name, p_value in p_values.items() if p_value <= ALARM_LEVEL]
        covariates = self.labels.covariates if "covariates" in found else {}
        named = [name for name, values in covariates.items() if p_of(values) <= ALARM_LEVEL]
        return Confounding(found, p_values, named or [*covariates])
