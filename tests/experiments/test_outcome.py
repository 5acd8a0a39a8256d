"""The `outcome` bundle: any kind of target, from rest, tasks or maps."""

import re

import monai.bundle
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import balanced_accuracy_score, mean_absolute_error

from benchmarks.commands import wiring_of
from monai_fmri import api
from monai_fmri.cli import main
from monai_fmri.errors import InputError
from monai_fmri.parts import KernelRidge
from tests.other_spaces import write_maps, write_resting_study
from tests.studies import SHARED, needs_public_data, page_of, pattern, save_image, save_table, write_patients

N = 60
CLAIM = "better than chance"


def drawn(seed=0):
    """Couplings, and columns that follow them or do not."""
    random = np.random.default_rng(seed)
    coupling = random.uniform(-0.7, 0.7, N)
    return coupling, {
        "score": (50 + 20 * coupling + random.normal(0, 2, N)).round(2),
        "third": np.array(["low", "mid", "top"])[coupling.argsort().argsort() * 3 // N],
        "noise": random.normal(size=N).round(3),
        "age": random.uniform(20, 60, N).round(1),
        "site": np.arange(N) % 3 + 1,
    }


@pytest.fixture(scope="session")
def resting(once):
    coupling, columns = drawn()
    return once("resting", lambda root: write_resting_study(root, coupling, **columns)) / "runs.tsv"


@pytest.fixture
def predict(run):
    return lambda path, target, **settings: run(None, "outcome", data_list=path, target=target, **settings)


def test_a_number_is_predicted_from_rest_and_its_scores_are_the_formulas(resting, predict):
    result = predict(resting, "score", covariates="age")
    metrics, table = result.metrics, result.predictions
    guess = np.array([table.label[table.fold != fold].mean() for fold in table.fold])
    assert metrics["r2"] == pytest.approx(
        1 - np.sum((table.label - table.predicted) ** 2) / np.sum((table.label - guess) ** 2)
    )
    assert metrics["r"] == pytest.approx(table.label.corr(table.predicted)) and metrics["r"] > 0.9
    assert metrics["mae"] == pytest.approx(mean_absolute_error(table.label, table.predicted))
    assert table.label.between(table.predicted_low, table.predicted_high).mean() == metrics["interval_coverage"] > 0.85
    assert CLAIM in metrics["summary"] and metrics["added_by_scans"]["r2_difference_ci"][0] > 0
    strongest = pd.read_csv(result.output_dir / "connections.tsv", sep="\t").iloc[0]
    assert (strongest["from"], strongest.to) == ("parcel 1", "parcel 2") and strongest.value > 0
    assert "taken as a number" in page_of(result) and "task fMRI" not in page_of(result)
    assert CLAIM not in predict(resting, "noise").metrics["summary"]


def test_several_classes_and_two_chosen_from_them(resting, predict):
    result = predict(resting, "third")
    expected = balanced_accuracy_score(result.predictions.label, result.predictions.predicted)
    assert result.metrics["balanced_accuracy"] == pytest.approx(expected) and expected > 0.7
    assert CLAIM in result.metrics["summary"] and list(result.metrics["per_class"]) == ["low", "mid", "top"]
    two = predict(resting, "third", classes=["low", "top"]).metrics
    assert two["auc"] > 0.95 and two["ledger"]["subject"]["left_out"] == {"not among the chosen classes": 20}
    assert predict(resting, "third", classes={"low": "low", "other": ["mid", "top"]}).metrics["n_positive"] == 40


def test_adjusting_is_regressing_out_on_the_training_fold(resting):
    fold = wiring_of("outcome", data_list=resting, target="score", adjust=["age", "site"])["this_fold"]
    X, X_test = fold.X, fold.X_test
    assert X.nuisance.shape == (N, 4)  # The site's codes are no amounts.
    adjusted = KernelRidge().fit(X, fold.y)
    before = adjusted.predict(X_test)
    # Any effect of the nuisance that is added to everyone's connections is learned and taken off again.
    effect = LinearRegression().fit(X.nuisance[X.rows], X.connectomes()[X.rows])
    shift = np.random.default_rng(0).normal(size=(1, 4))
    X_test.connectomes()[X_test.rows] += shift @ effect.coef_.T * [1]
    moved = X_test.adjusted_for(X.nuisance + shift - [0, *[shift[0, 1:].mean()] * 3])
    np.testing.assert_allclose(adjusted.predict(moved), before, atol=1e-2)


@pytest.mark.parametrize("disguise", ["number", "threshold", "site"])
def test_an_outcome_that_is_a_covariate_in_disguise_gives_no_claim_once_adjusted(disguise, predict, tmp_path):
    random = np.random.default_rng(1)
    age, site = random.uniform(8, 60, N), np.arange(N) % 2
    coupling = 0.6 * site - 0.3 if disguise == "site" else 0.6 * np.log(age) - 1.9
    outcome = {"number": np.sqrt(age), "threshold": age > 25, "site": site ^ (np.arange(N) % 7 == 0)}[disguise]
    path = write_resting_study(tmp_path, coupling, outcome=outcome, age=age, scanner=np.array(["a", "b"])[site])
    assert CLAIM in predict(path, "outcome").metrics["summary"]
    metrics = predict(path, "outcome", adjust="scanner" if disguise == "site" else "age").metrics
    assert CLAIM not in metrics["summary"] and metrics["p_value"] > 0.05


def test_a_real_effect_survives_adjustment_and_a_nuisance_that_goes_with_it(predict, tmp_path):
    coupling, columns = drawn()
    motion = np.exp(coupling + np.random.default_rng(2).normal(0, 0.4, N)) / 10
    path = write_resting_study(tmp_path / "a", coupling, mean_fd=motion, **columns)
    metrics = predict(path, "score", adjust=["age", "site"]).metrics
    assert metrics["confounded_by"] == ["motion"] and metrics["beyond_controls"]["p_value"] < 0.01
    assert re.match(f"[^;]*{CLAIM}.*head motion alone", metrics["summary"])

    only_motion = np.log(motion) + np.random.default_rng(3).normal(0, 0.2, N)
    metrics = predict(write_resting_study(tmp_path / "b", coupling, mean_fd=motion, y=only_motion), "y").metrics
    assert metrics["beyond_controls"]["p_value"] > 0.05 and "does not show that brain activity" in metrics["summary"]


def test_each_site_has_a_row_and_one_with_a_single_outcome_is_named(predict, tmp_path):
    coupling, _ = drawn()
    site = np.where((coupling > 0) & (np.arange(N) < 12), "C", np.array(["A", "B"])[np.arange(N) % 2])
    result = predict(write_resting_study(tmp_path, coupling, ill=coupling > 0, site=site), "ill", leave_site_out=True)
    table = pd.read_csv(result.output_dir / "sites.tsv", sep="\t")
    assert table.site.tolist() == list("ABC") and (table.auc > 0.9).tolist() == [True, True, False]
    assert np.isnan(table.auc[2]) and any("site C have one outcome" in text for text in result.metrics["warnings"])


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        ([3.5] * 20, {}, "must differ among the usable subjects, but has only: '3.5'"),
        ([*np.arange(19) / 3, "unknown"], {}, "text among its numbers: 'unknown'"),
        (["a", "b"] * 9 + ["a", "c"], {}, "only one subject with 'c'"),
        ([1, 2, 3, 4] * 5, {}, "codes or amounts. Set `target_kind`"),
        (["a", "b"] * 10, {"classes": ["a", "z"]}, "has no value 'z'"),
        (["a", "b"] * 10, {"adjust": "y"}, "`adjust` includes the outcome"),
    ],
)
def test_a_doubtful_outcome_is_refused(values, settings, cause, predict, tmp_path):
    with pytest.raises(InputError, match=cause):
        predict(write_resting_study(tmp_path, np.zeros(20), y=values), "y", **settings)


def test_codes_are_what_the_setting_says_and_missing_values_are_counted(predict, tmp_path):
    path = write_resting_study(tmp_path, np.zeros(22), y=[1, 2, 3, 4] * 5 + ["n/a", 1], age=[*range(21), ""])
    metrics = predict(path, "y", target_kind="number", adjust="age", permutations=0).metrics
    assert "r2" in metrics and metrics["ledger"]["subject"]["left_out"] == {"no `y`": 1, "no `age`": 1}
    assert predict(path, "y", target_kind="classes", permutations=0).metrics["classes"] == list("1234")


@pytest.mark.parametrize("target", ["score", "third"])
def test_a_model_is_evaluated_applied_to_one_patient_and_exported(target, resting, predict, run, tmp_path):
    model = predict(resting, target, adjust="age", permutations=0).output_dir
    coupling, columns = drawn(5)
    new = write_resting_study(tmp_path / "new", coupling, seed=5, **columns)
    evaluated = run(None, "outcome", "evaluate", data_list=new, model_dir=model)
    assert CLAIM in evaluated.metrics["summary"] and evaluated.metrics["p_value_of"] == "trained"

    main(["export", str(model), str(entry := tmp_path / "entry")])
    one = save_table(
        new.with_name("one.tsv"), ["subject", "image", "repetition_time", "age"], [("p", "0.npy", 2, columns["age"][0])]
    )
    predicted = run(None, entry, "inference", data_list=one).predictions.filter(regex="^p_|^predicted_")
    np.testing.assert_allclose(predicted, evaluated.predictions.query("subject == '5x0'")[predicted.columns], rtol=1e-4)
    monai.bundle.verify_net_in_out(
        "network_def", str(entry / "configs/metadata.json"), str(entry / "configs/inference.json")
    )
    [(_, values)] = api.network_inputs(api.load_model(entry), None, data_list=one)
    direct = torch.jit.script(monai.bundle.load("entry", bundle_dir=tmp_path, device="cpu"))(values[None])[0]
    direct = direct[0] + direct[1] * torch.tensor([-1, 1]) if target == "score" else direct.exp()
    np.testing.assert_allclose(direct, predicted.iloc[0], rtol=1e-3, atol=1e-5)
    one.write_text(one.read_text().replace("\tage", "\theight"))
    with pytest.raises(InputError, match="no column `age`"):
        run(None, entry, "inference", data_list=one)


@pytest.mark.parametrize(("bundle", "target"), [("outcome", "score"), ("axcpt", "kind")])
def test_trials_get_the_networks_for_any_target(bundle, target, run, tmp_path):
    columns = {"score": np.arange(18) / 4, "kind": np.repeat(list("abc"), 6)}
    extra = {"score": lambda n: pattern(1) * n / 2, "kind": lambda n: 5 * pattern(1 + n // 6)}[target]
    root = write_patients(tmp_path / "study", ["yes"] * 18, extra, **columns)
    result = run(root, bundle, target=target, folds=3, epochs=2, ensemble_epochs=2, permutations=19, abandon=False)
    assert result.metrics["r" if target == "score" else "accuracy"] > 0.8 and "ensemble" in result.metrics["baselines"]
    peak = pd.read_csv(result.output_dir / "peaks.tsv", sep="\t").iloc[0]
    assert peak.x > 0 and peak.y < 0 and (result.output_dir / "connections.tsv").exists() == (bundle == "outcome")

    stored = torch.load(result.output_dir / "model.pt")
    stored["state_dict"]["blend.weight"].fill_(0.4)
    torch.save(stored, result.output_dir / "model.pt")
    model = api.load_model(result.output_dir)
    direct = torch.cat([model.network(tensor[None]) for _, tensor in api.network_inputs(model, root)]).detach()
    table = api.predict(model, root, output_dir=tmp_path / "out").predictions
    expected = (direct[:, 0], table.predicted) if target == "score" else (direct.exp(), table.filter(regex="^p_"))
    np.testing.assert_allclose(*expected, atol=1e-3)


@pytest.mark.parametrize("one_each", [False, True])
def test_ready_made_maps_predict(one_each, predict, tmp_path):
    score = np.linspace(0, 4, 20)
    path = write_maps(tmp_path, subjects=20, score=score)
    for subject, value in enumerate(score):
        maps = (
            np.random.default_rng(subject).normal(size=(*pattern(0).shape, 2))
            + value * (pattern(2) + pattern(3))[..., None]
        )
        save_image(tmp_path / f"{subject}_0.nii.gz", maps[..., 0] if one_each else maps)
    if one_each:
        pd.read_csv(path, sep="\t").query("frame == 0")[["subject", "image", "score"]].to_csv(
            path, sep="\t", index=False
        )
    assert predict(path, "score").metrics["r"] > 0.7


@needs_public_data
def test_real_outcomes_are_predicted(run, predict):
    assert run(SHARED / "hcp_wm", "outcome", target="accuracy_2back", permutations=0).metrics["r"] > 0.4
    metrics = predict(SHARED / "abide/runs.tsv", "diagnosis", permutations=0).metrics
    assert metrics["auc"] > 0.78 and metrics["n_test_groups"] == 423  # Two ids have the same scan.
