"""Models that predict the outcome from motion, noise, trial counts, site or covariates."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.participants import Participants, canonical
from monai_fmri.cohorts.samples import Samples, by_run, by_subject, labels_of
from monai_fmri.cohorts.tables import as_number, parse_numbers
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.evaluation.event_controls import majority

NUISANCES = ("motion", "signal_to_noise", "trial_counts", "site")


def covariate_features(
    participants: Participants, names: object, subjects: list[str], target: str
) -> np.ndarray | None:
    """Numbers as they are, with NaN where missing; text as a column for each value."""
    columns = []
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
            columns.append(parse_numbers(cells, places)[:, None])
        else:
            columns.append(_indicators(list(map(canonical, cells))))
    return np.hstack(columns) if columns else None


def _indicators(values: list[str]) -> np.ndarray:
    return (np.array(values)[:, None] == np.unique(values)).astype(float)


class SubjectControls:
    def __init__(
        self, trials: Samples, store: Store, subjects: list[str], site_of: dict[str, str], covariates: np.ndarray | None
    ) -> None:
        motion, quality, counts, of_subject = [], [], [], by_subject(trials.items)
        for subject in subjects:
            runs = list(by_run(of_subject[subject]))
            moved = [value for run in runs if (value := trials.cohort.runs[run].mean_displacement) is not None]
            motion.append([np.log(np.mean(moved) + 1e-3) if moved else np.nan])
            ratios = [np.median(mean[sd > 0] / sd[sd > 0]) for mean, sd in map(store.statistics, runs)]
            quality.append([np.log(np.mean(np.abs(ratios)) + 1e-9)])
            counts.append(np.bincount(labels_of(of_subject[subject]), minlength=len(trials.classes)))
        self.features = {} if np.isnan(motion).all() else {"motion": np.array(motion)}
        self.features |= {"signal_to_noise": np.array(quality), "trial_counts": np.array(counts, float)}
        if len(set(site_of.values())) > 1:
            self.features["site"] = _indicators([site_of[subject] for subject in subjects])
        if covariates is not None:
            self.features["covariates"] = covariates

    def probabilities(
        self, train: np.ndarray, test: np.ndarray, labels: np.ndarray, scan_logits: np.ndarray
    ) -> dict[str, np.ndarray]:
        """`scan_logits` are the linear model's held-out logits for `train` and then `test`."""
        rows = np.concatenate([train, test])
        features = {name: values[rows] for name, values in self.features.items()}
        if "covariates" in features:
            features["covariates_and_scans"] = np.column_stack([features["covariates"], scan_logits])
        results = {"majority": majority(np.bincount(labels, minlength=2), len(test))}
        for name, values in features.items():
            model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression())
            results[name] = model.fit(values[: len(train)], labels).predict_proba(values[len(train) :])
        return results
