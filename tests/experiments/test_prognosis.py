import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.studies.error_rates import prognosis_null
from monai_fmri import api
from monai_fmri.cohorts.simulation.axcpt import OUTCOME_REGION, simulate_axcpt
from monai_fmri.errors import InputError
from tests.studies import chances, images, load_image, tables

SMALL = {"subjects": 40, "trials": 24, "voxel_size": 20}
BRIEF = {"target": "responder", "folds": 2, "epochs": 1, "ensemble_epochs": 1, "permutations": 0}


@pytest.fixture
def linear(run):
    return lambda folder, **settings: run(folder, "axcpt", **{"target": "responder", "paths": "linear"} | settings)


def page_of(result):
    return (result.output_dir / "report.html").read_text()


def test_a_strong_effect_is_found_by_each_model_and_in_the_right_place(prognosis):
    metrics, predictions = prognosis.metrics, prognosis.predictions
    assert metrics["auc"] == pytest.approx(roc_auc_score(predictions.label == "yes", predictions.p_yes))
    assert metrics["auc"] > 0.85 and metrics["baselines"]["ensemble"]["auc"] > 0.8
    assert metrics["p_value"] < 0.01 and metrics["p_value_of"] == "linear" and metrics["confounded_by"] == []
    assert metrics["added_by_scans"]["auc_difference"] > 0.2
    assert len(predictions) == 24 and "onset" not in predictions
    peak = pd.read_csv(prognosis.output_dir / "peaks.tsv", sep="\t").iloc[0]
    assert np.linalg.norm(peak[["x", "y", "z"]].to_numpy(float) - OUTCOME_REGION) < 25
    assert all(text in page_of(prognosis) for text in ("research use only", "responder = yes", "3-fold"))


def mean_responses(folder):
    """Percent change 4 to 10 s after each type's cues, straight from the files."""
    rows = []
    for image, table in zip(images(folder), tables(folder), strict=True):
        data = load_image(image).astype(float)
        data = data[data[..., 0] > 0]
        cues = pd.read_csv(table, sep="\t").query("phase == 'cue'")
        frames = (cues.onset / 2).round().astype(int).groupby(cues.trial_type)
        rows.append(
            [data[:, own.to_numpy()[:, None] + [2, 3, 4, 5]].mean(axis=(1, 2)) / data.mean(axis=1) for _, own in frames]
        )
    return np.reshape(rows, (len(rows), -1))


@pytest.mark.parametrize("effect_in", [("AX", "AY", "BX", "BY"), ("BX", "BY")])
def test_the_linear_model_matches_logistic_regression(effect_in, tmp_path, linear):
    folder = simulate_axcpt(tmp_path / "cohort", **SMALL, effect=3, effect_in=effect_in)
    result = linear(folder)
    predictions = result.predictions.sort_values("subject")
    labels, model = predictions.label == "yes", make_pipeline(StandardScaler(), LogisticRegression())
    peer = cross_val_predict(
        model, mean_responses(folder), labels, cv=PredefinedSplit(predictions.fold), method="decision_function"
    )
    assert result.metrics["auc"] >= max(roc_auc_score(labels, peer) - 0.03, 0.7)
    assert "better than chance" in result.metrics["summary"]


def test_fingerprints_alone_score_chance(tmp_path, run):
    """A split that let a subject onto both sides would score near 1 here."""
    folder = simulate_axcpt(tmp_path / "cohort", **SMALL | {"subjects": 80, "trials": 12}, effect=0, fingerprint=3)
    result = run(folder, "axcpt", **BRIEF | {"epochs": 3, "trials_per_subject": 4})
    for scores in (result.metrics, result.metrics["baselines"]["ensemble"]):
        assert abs(scores["auc"] - 0.5) < 0.2
    assert "do not clearly predict" in page_of(result)


def test_null_outcomes_are_rejected_at_the_nominal_rate_and_covered():
    rates = prognosis_null(seed=0, outcomes=100, permutations=39)
    assert rates["rejects at 5%"] <= 0.1 and abs(rates["auc"] - 0.5) < 0.05
    assert min(rates["auc interval covers"], rates["accuracy interval covers"]) >= 0.9


@pytest.mark.parametrize(
    ("confound", "control", "words"),
    [("motion", "motion", "head motion"), ("noise", "signal_to_noise", "the noise level"), ("site", "site", "site")],
)
def test_a_confound_is_named(confound, control, words, tmp_path, linear):
    result = linear(simulate_axcpt(tmp_path / "cohort", **SMALL, effect=0, confound=confound))
    assert control in result.metrics["confounded_by"] and f"confounded: {words}" in page_of(result)
    assert "better than chance" not in result.metrics["summary"]


def test_leaving_a_site_out_with_both_site_penalties(patients, run):
    result = run(patients, "axcpt", **BRIEF, leave_site_out=True, site_adversarial=0.1, site_mmd=0.1)
    table = pd.read_csv(patients / "participants.tsv", sep="\t")
    sites = sorted(sorted(ids.str[4:]) for _, ids in table.groupby("site").participant_id)
    assert (
        sorted(split["test"] for split in json.loads((result.output_dir / "splits.json").read_text())["splits"])
        == sites
    )


def test_the_whole_pipeline_can_be_permuted_and_agrees_with_the_fast_test(patients, linear):
    whole, fast = linear(patients, folds=2, pipeline_permutations=9, permutations=9).metrics["permutation_tests"]
    assert (whole["model"], fast["model"], whole["p_value"]) == ("whole", "linear", 0.1)
    assert whole["auc"] == pytest.approx(fast["auc"])


def test_the_stored_model_gives_what_its_fit_did(patients, linear, run, tmp_path):
    """Fold 0 and a refit on its training subjects are the same linear model, by different routes."""
    result = linear(patients, folds=3)
    held_out = result.predictions.query("fold == 0")
    rest = shutil.copytree(patients, tmp_path / "rest", ignore=shutil.ignore_patterns(*("sub-" + held_out.subject)))
    evaluated = run(patients, "axcpt", "evaluate", model_dir=linear(rest, folds=3).output_dir)
    assert evaluated.predictions.subject.tolist() == held_out.subject.tolist()
    np.testing.assert_allclose(evaluated.predictions.p_yes, held_out.p_yes, atol=1e-3)


def test_new_patients_are_predicted_even_without_a_trial_type(prognosis, tmp_path):
    folder = simulate_axcpt(tmp_path / "new", subjects=10, trials=24, effect=8, voxel_size=20, seed=5)
    truth = pd.read_csv(folder / "participants.tsv", sep="\t").responder == "yes"
    (folder / "participants.tsv").unlink()
    for table in tables(folder)[::2]:
        table.write_text(table.read_text().replace("BY", "other"))
    result = api.predict(prognosis.output_dir, folder, output_dir=tmp_path / "out")
    assert np.isfinite(chances(result)).all() and roc_auc_score(truth, result.predictions.p_yes) > 0.85


def test_the_papers_tables(patients, run):
    result = run(patients, "axcpt", "train paper", **BRIEF, repeats=1, trials_per_subject=2)
    sizes = {name: len(pd.read_csv(result.output_dir / f"tables/table{name}.tsv", sep="\t")) for name in "345"}
    assert sizes == {"3": 5 * 3, "4": 3 * 7, "5": 4 * 7}
    fusion = pd.read_csv(result.output_dir / "tables/table4.tsv", sep="\t").iloc[-1]
    assert (fusion["mean"], fusion.paper) == (pytest.approx(100 * result.metrics["accuracy"]), 75.6)
    assert result.metrics["auc"] == result.metrics["baselines"]["ensemble"]["auc"] and "Figure 4" in page_of(result)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": None}, "set `target`.*responder, site, age"),
        ({"target": "respnder"}, "Did you mean `responder`"),
        ({"adjust": "age", "paths": "ensemble"}, "cannot remove an effect from the frames"),
        ({"folds": 13}, "too few subjects for 13 folds"),
        ({"covariates": "responder"}, "includes the outcome"),
        ({"trial_types": ["go"]}, "holds AX, AY, BX, BY"),
        ({"scale": "none"}, "saturated"),
    ],
)
def test_mistakes_stop_before_training(settings, cause, patients, run, tmp_path):
    with pytest.raises(InputError, match=cause):
        run(patients, "axcpt", **{"target": "responder"} | settings, output_dir=tmp_path)
    assert not list(tmp_path.glob("tensorboard"))
