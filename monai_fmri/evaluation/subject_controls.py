"""Models that predict the outcome from anything but brain activity: motion, noise, coverage, site and so on."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.participants import Participants, canonical
from monai_fmri.cohorts.samples import Samples, by_run, by_subject, labels_of
from monai_fmri.cohorts.splits import deal
from monai_fmri.cohorts.tables import as_number, parse_numbers
from monai_fmri.data.coverage import missing_by_cell
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.evaluation.associations import ALARM_LEVEL, PERMUTATIONS, association_p
from monai_fmri.evaluation.event_controls import majority
from monai_fmri.evaluation.permutations import permuted_labels

CONTROL_FOLDS = 5


def covariate_features(
    participants: Participants, names: object, subjects: list[str], target: str
) -> dict[str, np.ndarray]:
    """For each covariate, `(subjects, columns)`: numbers as they are, NaN where missing; text as a column a value."""
    columns = {}
    for name in as_texts(names):
        if participants.find(name) == participants.find(target):
            raise InputError(f"`covariates` includes the outcome, `{target}`. Remove it.")
        values = participants.column(name)
        cells = [values.get(subject) or "n/a" for subject in subjects]
        given = [cell for cell in cells if cell != "n/a"]
        if not given:
            raise InputError(f"{participants.source}: `{name}` has no value for any usable subject.")
        if np.mean([as_number(cell.replace(",", ".")) is not None for cell in given]) > 0.5:
            places = [f"{participants.source}, subject {subject}, `{name}`" for subject in subjects]
            columns[name] = parse_numbers(cells, places.__getitem__)[:, None]
        else:
            columns[name] = _indicators(list(map(canonical, cells)))
    return columns


def _indicators(values: list[str]) -> np.ndarray:
    return (np.array(values)[:, None] == np.unique(values)).astype(float)


class SubjectControls:
    """`features` holds, for each control that can tell any subjects apart, a row for each of `subjects`."""

    def __init__(
        self,
        trials: Samples,
        store: Store,
        subjects: list[str],
        site_of: dict[str, str],
        covariates: dict[str, np.ndarray],
    ) -> None:
        self.subjects, self.covariates, lacking = subjects, covariates, missing_by_cell(store)
        motion, quality, counts, coverage, of_subject = [], [], [], [], by_subject(trials.items)
        sessions, acquisitions = [], []
        for subject in subjects:
            indices = list(by_run(of_subject[subject]))
            runs = [trials.cohort.runs[index] for index in indices]
            moved = [run.mean_displacement for run in runs if run.mean_displacement is not None]
            motion.append([np.log(np.mean(moved) + 1e-3) if moved else np.nan])
            ratios = [np.median(mean[sd > 0] / sd[sd > 0]) for mean, sd in map(store.statistics, indices)]
            quality.append([np.log(np.mean(np.abs(ratios)) + 1e-9)])
            counts.append(np.bincount(labels_of(of_subject[subject]), minlength=len(trials.classes)))
            coverage.append(lacking[indices].mean(axis=0))
            sessions.append(runs[0].entry.session or "")
            protocols = {
                str((run.entry.task, round(run.repetition_time, 2), run.header.grid.canonical().key)) for run in runs
            }
            acquisitions.append(str(sorted(protocols)))
        self.features = {} if np.isnan(motion).all() else {"motion": np.array(motion)}
        self.features |= {"signal_to_noise": np.array(quality), "trial_counts": np.array(counts, float)}
        if np.any(coverage):
            self.features["coverage"] = np.array(coverage)
        sites = [site_of[subject] for subject in subjects]
        for name, values in (("site", sites), ("session", sessions), ("acquisition", acquisitions)):
            if len(set(values)) > 1:
                self.features[name] = _indicators(values)
        if covariates:
            self.features["covariates"] = np.hstack(list(covariates.values()))

    def confounders(self, outcome_of: dict[str, int], groups: Groups) -> dict[str, Any]:
        """For `metrics.json`: each control's p, and the controls and covariates that go with the outcome."""
        # Relatives share motion and outcomes alike, so they trade outcomes whole; sites and the like are too large.
        group_of = groups.of_subject if groups.are_people else {subject: subject for subject in self.subjects}
        labels, units = np.array([outcome_of[one] for one in self.subjects]), [group_of[one] for one in self.subjects]
        tests = [(np.arange(len(labels)), units)]
        # Only families of one size trade, which hides whatever goes with size. So one member of each is tested too.
        if len(set(Counter(units).values())) > 1:
            drawn = np.random.default_rng(0).permutation(len(units))
            one_each = {units[row]: row for row in drawn}
            tests.append((np.array(list(one_each.values())), list(one_each)))
        nulls = [(rows, permuted_labels(labels[rows], [0] * len(rows), own, PERMUTATIONS, 0)) for rows, own in tests]

        def p_of(values: np.ndarray) -> float:
            return min(1.0, len(nulls) * min(association_p(values[rows], label_sets) for rows, label_sets in nulls))

        p_values = {name: p_of(values) for name, values in self.features.items()}
        found = [name for name, p_value in p_values.items() if p_value <= ALARM_LEVEL]
        covariates = self.covariates if "covariates" in found else {}
        named = [name for name, values in covariates.items() if p_of(values) <= ALARM_LEVEL]
        return {"confounded_by": found, "confounding_covariates": named or [*covariates], "control_p_values": p_values}

    def cross_validated(self, outcome_of: dict[str, int], groups: Groups, logits: np.ndarray) -> dict[str, np.ndarray]:
        """For a model trained elsewhere, whose `logits` these are: controls fitted among the evaluated subjects."""
        labels, group_of = np.array([outcome_of[one] for one in self.subjects]), groups.of_subject
        units, results = np.array([group_of[one] for one in self.subjects]), dict[str, np.ndarray]()
        strata = {name: sorted(set(labels[units == name])) for name in groups.names}
        for names in deal(strata, min(CONTROL_FOLDS, len(strata)), np.random.default_rng(0)):
            train, test = np.flatnonzero(~np.isin(units, names)), np.flatnonzero(np.isin(units, names))
            if len(set(labels[train])) < 2:
                return {}
            for name, values in self.probabilities(train, test, labels[train], logits[[*train, *test]]).items():
                results.setdefault(name, np.zeros((len(labels), 2)))[test] = values
        return results

    def probabilities(
        self, train: np.ndarray, test: np.ndarray, labels: np.ndarray, scan_logits: np.ndarray
    ) -> dict[str, np.ndarray]:
        """`scan_logits` are a model's held-out logits for `train` and then `test`."""
        rows = np.concatenate([train, test])
        features = {name: values[rows] for name, values in self.features.items()}
        if "covariates" in features:
            features["covariates_and_scans"] = np.column_stack([features["covariates"], scan_logits])
        results = {"majority": majority(np.bincount(labels, minlength=2), len(test))}
        for name, values in features.items():
            model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression())
            results[name] = model.fit(values[: len(train)], labels).predict_proba(values[len(train) :])
        return results
