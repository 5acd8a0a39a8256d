"""The contract that every estimator keeps."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.commands import wiring_of
from monai_fmri import parts
from monai_fmri.estimators.controls import Control
from monai_fmri.tensor_files import load_tensors, save_tensors
from tests.other_spaces import write_coupled_study
from tests.studies import pattern, save_table, tables, write_patients, write_study

OUTCOMES = ["yes", "no"] * 6
BAND = {"epochs": 2, "least_steps": 4, "smoothing": [0, 8]}
AXCPT = {"target": "better", "folds": 3, "epochs": 2, "ensemble_epochs": 2, "trials_per_subject": 2, "batch_size": 8}
# The bundle, the id of its config, and whether so brief a fit must find the planted effect.
ESTIMATORS = {
    "Discriminant": ("band", "voxel_path", True),
    "ConnectivityRidge": ("band", "connectivity_path", True),
    "NetworkClassifier": ("band", "attention_path", False),
    "Blend": ("band", "estimator", True),
    "KernelRidge": ("axcpt", "linear", True),
    "TrialEnsemble": ("axcpt", "trial_ensemble", False),
    "Control": ("axcpt", None, True),
}


def test_every_estimator_is_covered():
    shipped = {kind.__name__ for kind in parts.Estimator.__subclasses__() if kind.__module__.startswith("monai_fmri")}
    assert shipped == set(ESTIMATORS)


def fitted(name, root, folder):
    """The estimator after a fit to the first split, and a way to make an untrained one."""
    bundle, id, _ = ESTIMATORS[name]
    data_list = root / "runs.tsv" if (root / "runs.tsv").exists() else None
    settings = BAND | ({"smoothing": None} if data_list else {}) if bundle == "band" else AXCPT
    wiring = wiring_of(bundle, dataset_dir=root, data_list=data_list, **settings)
    cases, split = wiring["study"].cases, wiring["study"].splits[0]
    fold = cases.fold(split, folder=folder)

    def new():
        return wiring.scope(this_fold=fold)[id] if id else Control(LogisticRegression())

    X, X_test = (fold.X, fold.X_test) if id else (np.asarray(fold.X), np.asarray(fold.X_test))
    torch.manual_seed(0)
    estimator = new().fit(X, fold.y, fold.fit)
    return SimpleNamespace(estimator=estimator, new=new, X_test=X_test, y_test=cases.y[fold.test], split=split)


def swap_test_labels(root, subjects):
    if (root / "participants.tsv").exists():
        first, outcomes = int(subjects[0]) - 1, list(OUTCOMES)
        other = next(int(subject) - 1 for subject in subjects if OUTCOMES[int(subject) - 1] != outcomes[first])
        outcomes[first], outcomes[other] = outcomes[other], outcomes[first]
        save_table(
            root / "participants.tsv",
            ["participant_id", "better"],
            [(f"{n + 1:02d}", one) for n, one in enumerate(outcomes)],
        )
    for table in (table for table in tables(root) if table.name[4:6] in subjects):
        table.write_text(table.read_text().replace("face", "@").replace("house", "face").replace("@", "house"))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fit_predict_store_load_and_blindness_to_test_labels(name, tmp_path, monkeypatch):
    root, is_band = tmp_path / "study", ESTIMATORS[name][0] == "band"
    if is_band:
        (write_coupled_study if name == "ConnectivityRidge" else write_study)(root, 6)
    else:
        write_patients(root, OUTCOMES, lambda subject: 3 * pattern(1) * (subject % 2))
    first = fitted(name, root, tmp_path / "first")
    estimator, logits = first.estimator, first.estimator.predict(first.X_test)
    assert type(estimator).__name__ == name and len(estimator.describe()) > 20
    assert logits.shape == (len(first.y_test), 2) and np.isfinite(logits).all()
    assert not ESTIMATORS[name][2] or (logits.argmax(axis=1) == first.y_test).mean() >= 0.75
    np.testing.assert_allclose(estimator.predict(first.X_test[[1]]), logits[[1]], atol=1e-3, rtol=1e-4)

    save_tensors(tmp_path / "state.pt", estimator.state_dict())
    loaded = first.new()
    loaded.load_state_dict(load_tensors(tmp_path / "state.pt"))
    np.testing.assert_allclose(loaded.predict(first.X_test), logits, atol=1e-4, rtol=1e-4)

    swap_test_labels(root, first.split.test)
    monkeypatch.setattr(parts.Splitter, "split", lambda *_: [first.split])
    second = fitted(name, root, tmp_path / "second")
    assert (second.y_test != first.y_test).any()
    np.testing.assert_array_equal(second.estimator.predict(second.X_test), logits)


def test_an_estimator_needs_no_config(clean_study):
    cohort = parts.read_cohort(str(clean_study))
    samples = parts.cut_windows(cohort)
    X, y = parts.Events(samples, parts.prepare(cohort)), parts.event_labels(samples).y
    is_test = np.array(X.subjects) == "04"
    assert (parts.Discriminant().fit(X[~is_test], y[~is_test]).predict(X[is_test]).argmax(axis=1) == y[is_test]).all()
