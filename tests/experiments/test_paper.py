import json
import shutil

import pandas as pd
import pytest
import torch

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.simulation.hcp import simulate_hcp
from monai_fmri.errors import InputError
from tests.studies import SHARED, needs_public_data, write_study

SEVEN = ["2bk_places", "fear", "loss", "mental", "present_story", "relation", "rh"]


@pytest.fixture(scope="module")
def hcp(once):
    return once("hcp", lambda folder: simulate_hcp(folder, subjects=4, effect=5, voxel_size=24))


@pytest.mark.parametrize(
    ("benchmark", "classes"),
    [
        (None, SEVEN),
        ("seven_task_b", ["2bk_body", "match", "math", "neut", "rf", "rnd", "win"]),
        ("motor", ["lf", "lh", "rf", "rh", "t"]),
        ("wm", ["2bk_body", "2bk_faces", "2bk_places", "2bk_tools"]),
        ("without_motor", SEVEN[:-1]),
        ("without_wm", SEVEN[1:]),
    ],
)
def test_benchmarks(hcp, benchmark, classes):
    runs = load_cohort(hcp, benchmark=benchmark).runs
    assert sorted({event.label for run in runs for event in run.events if event.wanted}) == classes


@needs_public_data
def test_real_hcp_timings_give_seven_classes(tmp_path, decode):
    folder = simulate_hcp(tmp_path / "hcp", evs=SHARED / "hcp_evs", subjects=8, voxel_size=16, effect=3)
    result = decode(folder)
    assert result.metrics["classes"] == SEVEN and result.metrics["accuracy"] >= 0.8
    assert any("confounded with run" in text for text in result.metrics["warnings"])
    first = [
        event.label for run in load_cohort(folder, phase_encoding="LR").runs[:7] for event in run.events if event.wanted
    ]
    assert [first.count(name) for name in SEVEN] == [1, 3, 2, 3, 4, 3, 2]  # Table 2's counts, over 965 subjects.
    assert load_cohort(folder, benchmark="seven_task_b").left_out["event", "starts before or after the run", "math"] > 0


def test_the_papers_protocol(hcp, run, tmp_path):
    result = run(hcp, config="train paper", paper_width=2, epochs=1, repeats=1, explain=1)
    model, config = api.load_model(result.output_dir), json.loads((result.output_dir / "config.json").read_text())
    assert (model.recipe["n_frames"], model.strategy.scale, model.strategy.confounds) == (28, "none", [])
    assert (config["settings"]["batch_size"], config["config"]["optimizer"]["weight_decay"]) == (64, 1e-4)
    assert model.network.voxel is None and 1000 < model.network.attention.encoder.rescale.mean < 10000
    assert all(name.endswith("_LR") for name in result.predictions.run) and "noise_input" in result.metrics["baselines"]
    evaluated = run(hcp, config="evaluate", model_dir=result.output_dir, phase_encoding="LR")
    pd.testing.assert_frame_equal(evaluated.predictions, result.predictions, atol=1e-4)


def test_table_3_all_six_models_learn_on_the_same_splits(tmp_path, run):
    write_study(tmp_path, 10, blocks=4, effect=10)
    result = run(
        tmp_path,
        config="train table3",
        paper_width=4,
        epochs=10,
        repeats=1,
        window=6,
        delay=6,
        learning_rate=0.002,
        explain=0,
    )
    table = pd.read_csv(result.output_dir / "table.tsv", sep="\t")
    # At this size one model's test score can swing with the processor's rounding; that each fits its data does not.
    assert len(table) == 6 and table["mean"].median() > 0.85
    for path in result.output_dir.glob("variants/*/metrics.json"):
        [stages] = json.loads(path.read_text())["learning_curves"].values()
        assert all(history[-1]["train_loss"] < 0.45 for history in stages.values()), path
    assert table.paper_mean.tolist() == [0.914, 0.948, 0.534, 0.951, 0.972, 0.97]
    variants = result.output_dir / "variants"
    assert len({str(json.loads(path.read_text())["splits"]) for path in variants.glob("*/splits.json")}) == 1
    encoders = [
        api.load_model(variants / name).network.attention.encoder.state_dict() for name in ("band", "lstm_plus")
    ]
    torch.testing.assert_close(*encoders, rtol=0, atol=0)


def test_a_plus_model_trains_both_stages_and_the_one_head_variant_has_32_frames(clean_study, run):
    result = run(clean_study, config="train paper model_one_head", paper_width=2, epochs=1, repeats=1, batch_size=4)
    assert list(result.metrics["learning_curves"]["repeat-0_fold-0"]) == ["attention_path", "frozen_encoder"]
    temporal = api.load_model(result.output_dir).network.attention.temporal
    assert (temporal.layers[0].self_attn.num_heads, temporal.positions.shape[1]) == (1, 33)


def test_table_4(hcp, run):
    result = run(hcp, config="train table4", epochs=1, least_steps=1, repeats=1, explain=0, phase_encoding="LR")
    assert pd.read_csv(result.output_dir / "table.tsv", sep="\t").paper_mean.count() == 7
    tested = {
        str(json.loads(path.read_text())["splits"][0]["test"])
        for path in result.output_dir.glob("variants/*/splits.json")
    }
    assert len(tested) == 1 and "Figure 3" in (result.output_dir / "report.html").read_text()


def test_a_download_without_ev_folders_is_named(hcp, tmp_path):
    folder = shutil.copytree(hcp, tmp_path / "hcp", ignore=shutil.ignore_patterns("EVs"))
    with pytest.raises(InputError, match="no events file"):
        load_cohort(folder)
