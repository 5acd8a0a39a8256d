"""Models that predict the outcome from anything but brain activity: motion, noise, coverage, site and so on."""

import re
from collections import Counter

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from monai_fmri.cohorts.covariates import indicators
from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.records import Run
from monai_fmri.cohorts.samples import by_run
from monai_fmri.data.coverage import missing_by_cell
from monai_fmri.data.store import Store
from monai_fmri.estimators.controls import Control
from monai_fmri.evaluation.associations import ALARM_LEVEL, PERMUTATIONS, association_p
from monai_fmri.evaluation.controls import Controls
from monai_fmri.evaluation.relabelling import permuted_labels
from monai_fmri.features.subjects import Subjects
from monai_fmri.targets.base import Labels
from monai_fmri.targets.results import Confounding, Evaluation

# Without case or punctuation.
MOTION_COLUMNS = re.compile("(func)?(mean|avg|average)(fd|framewisedisplacement)|(fd|framewisedisplacement)(mean|avg)?")


class SubjectControls(Controls):
    """Each control that can tell any subjects apart."""

    def __init__(self, features: Subjects, labels: Labels) -> None:
        self.labels, self.subjects, store, cohort = labels, features.subjects, features.store, labels.samples.cohort
        indices = [list(by_run(trials)) for trials in features.members]
        runs, lacking = [[cohort.runs[index] for index in own] for own in indices], missing_by_cell(store)
        numbers = {
            "motion": np.log(self._motion(runs) + 1e-3),
            "signal_to_noise": np.array([_log_signal_to_noise(store, own) for own in indices]),
            "trial_counts": features.counts.astype(float),
            "scan_length": features.n_frames.astype(float)
            * (features.regions is not None and len(set(features.n_frames)) > 1),
            "coverage": np.array([lacking[own].mean(axis=0) for own in indices]),
        }
        self.values = {
            name: values.reshape(len(runs), -1) for name, values in numbers.items() if np.nan_to_num(values).any()
        }
        categories = {
            "site": labels.sites.tolist(),
            "session": [own[0].entry.session or "" for own in runs],
            "acquisition": [str(sorted(set(map(_protocol, own)))) for own in runs],
        }
        self.values |= {name: indicators(values) for name, values in categories.items() if len(set(values)) > 1}
        if labels.covariates:
            self.values["covariates"] = np.hstack(list(labels.covariates.values()))

    def _motion(self, runs: list[list[Run]]) -> np.ndarray:
        """Mean framewise displacement from the confounds, or else from a column such as `mean_fd`."""
        moved = [[run.mean_displacement for run in own if run.mean_displacement is not None] for own in runs]
        participants = self.labels.samples.cohort.participants
        names = [name for name in participants.values if MOTION_COLUMNS.fullmatch(re.sub("[^a-z]", "", name.lower()))]
        if any(moved) or not runs or not names or names[0] == participants.find(self.labels.column or ""):
            return np.array([np.mean(own) if own else np.nan for own in moved])
        return np.abs(participants.means(names[0], self.subjects))

    def estimator(self, seed: int) -> Control:
        model = LogisticRegression() if self.labels.names else Ridge()
        return Control(make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), model))

    def nuisances(self, confounding: Confounding) -> list[np.ndarray]:
        named = [self.labels.covariates[name] for name in confounding.covariates]
        return [*named, *(self.values[name] for name in confounding.found if name != "covariates")]

    def confounding(self, evaluation: Evaluation, groups: Groups) -> Confounding:
        # Relatives share motion and outcomes alike, so they trade outcomes whole; sites and the like are too large.
        labels, units = self.labels.y, groups.units_of(self.labels.runs)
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


def _log_signal_to_noise(store: Store, runs: list[int]) -> float:
    """NaN for maps, and for runs whose mean was removed."""
    ratio = np.mean([np.median(mean[sd > 0] / sd[sd > 0]) for mean, sd in map(store.statistics, runs)])
    return float(np.log(ratio)) if ratio > 1 else np.nan


def _protocol(run: Run) -> str:
    grid = run.header.grid
    return str((run.entry.task, round(run.repetition_time, 2), grid.canonical().key if grid.kind == "volume" else None))
