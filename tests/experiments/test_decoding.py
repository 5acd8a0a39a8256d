import json
import shutil

import numpy as np
import pytest
import torch

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare_for_model
from monai_fmri.engines.trainer import Trainer
from monai_fmri.errors import InputError
from tests.studies import (
    AFFINE,
    SHARED,
    chances,
    images,
    load_image,
    needs_public_data,
    save_image,
    save_table,
    tables,
    write_study,
)


def splits_of(result):
    return json.loads((result.output_dir / "splits.json").read_text())["splits"]


def test_both_paths_learn_and_the_outputs_agree_with_each_other(decoder):
    metrics, predictions, [split] = decoder.metrics, decoder.predictions, splits_of(decoder)
    assert min(metrics["baselines"][path]["accuracy"] for path in ("attention_path", "voxel_path")) > 0.8
    assert max(metrics["baselines"][control]["accuracy"] for control in ("majority", "motion", "design")) < 0.55
    assert metrics["accuracy"] == (predictions.label == predictions.predicted).mean()
    assert metrics["n_test"] == len(predictions) == 24 and metrics["simulated"]
    assert list(predictions)[:7] == ["subject", "run", "onset", "repeat", "fold", "label", "predicted"]
    assert sorted(set(predictions.subject)) == split["test"]
    assert torch.load(decoder.output_dir / "model.pt", weights_only=True)["classes"] == metrics["classes"]
    assert list(decoder.output_dir.glob("tensorboard/*/*/events.*"))


def test_evaluation_leaves_out_training_subjects_and_reproduces_the_test_score(decoder, blocks, run, tmp_path):
    copy = shutil.copytree(blocks, tmp_path / "copy")
    (copy / "dataset_description.json").write_text('{"Name": "renamed"}')
    for folder in (blocks, copy):
        evaluated = run(folder, config="evaluate", model_dir=decoder.output_dir)
        np.testing.assert_allclose(chances(evaluated), chances(decoder), atol=1e-5)


def test_the_same_ids_in_another_study_are_new_subjects(decoder, run, tmp_path):
    other = simulate_blocks(tmp_path / "other", subjects=3, runs=1, effect=3, seed=7)
    metrics = run(other, config="evaluate", model_dir=decoder.output_dir).metrics
    assert metrics["n_test"] == 36 and metrics["accuracy"] > 0.8


def test_inference_with_labels_without_and_by_sliding_agrees_with_the_network(decoder, tmp_path):
    folder, model = simulate_blocks(tmp_path / "new", subjects=1, runs=1, seed=3), api.load_model(decoder.output_dir)
    labelled = api.predict(model, folder, output_dir=tmp_path / "a")
    cohort = load_cohort(folder)
    store = prepare_for_model(cohort, layout=model.layout, strategy=model.strategy)
    items = cut_windows(cohort).items
    windows = torch.stack([model.layout.unpack(store.frames(0, item.frames).float()) for item in items])
    np.testing.assert_allclose(chances(labelled), model.network(windows).exp().detach(), atol=1e-4)
    save_table(tables(folder)[0], ["onset", "duration"], [(item.event.onset, 12) for item in items])
    unlabelled = api.predict(model, folder, output_dir=tmp_path / "b")
    assert "label" not in unlabelled.predictions
    np.testing.assert_allclose(chances(unlabelled), chances(labelled), atol=1e-5)
    tables(folder)[0].unlink()
    sliding = api.predict(model, folder, output_dir=tmp_path / "c")
    assert len(sliding.predictions) == cohort.runs[0].n_frames - 8
    np.testing.assert_allclose(chances(sliding)[[item.frames[0] for item in items]], chances(labelled), atol=1e-4)


def test_folds_share_no_parameter_and_test_each_event_once_a_repeat(study, run, monkeypatch):
    stages, train = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda trainer: stages.append(trainer) or train(trainer))
    result = run(study, folds=2, repeats=2, epochs=1, least_steps=1, explain=0, learning_rate=0.005, abandon=False)
    addresses = [parameter.data_ptr() for stage in stages for parameter in stage.module.parameters()]
    assert len(stages) == 5 and len(set(addresses)) == len(addresses)
    assert {stage.optimizer.defaults["lr"] for stage in stages} == {0.005}
    assert set(result.predictions.groupby(["repeat", "run", "onset"]).size()) == {1}
    assert (len(result.predictions), result.metrics["n_test"]) == (32, 16)


def test_test_labels_have_no_effect_on_any_prediction(study, run):
    before = run(study, epochs=2, explain=0)
    for subject in splits_of(before)[0]["test"]:
        table = next(study.rglob(f"sub-{subject}_*events.tsv"))
        table.write_text(table.read_text().replace("face", "@").replace("house", "face").replace("@", "house"))
    after = run(study, epochs=2, explain=0)
    np.testing.assert_array_equal(chances(after), chances(before))
    assert after.metrics["accuracy"] == 1 - before.metrics["accuracy"]


def test_order_alone_is_decoded_by_default(tmp_path, run):
    design = {"classes": ["same", "switch"], "order_only": True, "duration": 16, "blocks": 5}
    metrics = run(simulate_blocks(tmp_path / "order", **design, runs=1, effect=6, voxel_size=16), explain=0).metrics
    assert metrics["accuracy"] >= 0.9 and metrics["baselines"]["voxel_path"]["accuracy"] < 0.7


def test_noise_with_classes_of_different_duration_scores_chance_unless_looped(tmp_path, run):
    write_study(tmp_path, 20, effect=0, blocks=8, duration={"face": 2, "house": 16}, spacing=26)
    metrics = run(tmp_path, folds=2, epochs=4, explain=0).metrics
    for scores in (metrics, metrics["baselines"]["attention_path"], metrics["baselines"]["voxel_path"]):
        assert abs(scores["accuracy"] - 0.5) < 0.09
    looped = run(
        tmp_path,
        config="train paper",
        window_frames=8,
        scale="zscore",
        paper_width=4,
        repeats=1,
        epochs=12,
        batch_size=16,
        micro_batch=16,
        learning_rate=0.003,
        explain=0,
    )
    assert looped.metrics["baselines"]["noise_input"]["accuracy"] > 0.7


def test_a_fixed_order_is_flagged_by_the_design_control(tmp_path, decode):
    write_study(tmp_path, 10, effect=0, blocks=4)
    for table in tables(tmp_path):
        shutil.copy(tables(tmp_path)[0], tmp_path / "first")
        shutil.copy(tmp_path / "first", table)
    assert any("timing of the design alone" in text for text in decode(tmp_path, folds=5).metrics["warnings"])


def test_families_stay_together(tmp_path, decode):
    write_study(tmp_path, 8)
    save_table(
        tmp_path / "families.csv", ["Subject", "Family_ID"], [(f"0{n + 1}", f"f{n // 2}") for n in range(8)], ","
    )
    predictions = decode(tmp_path, participants="families.csv", group="Family_ID", folds=4).predictions
    assert sorted(map(sorted, predictions.groupby("fold").subject.unique())) == [
        [f"0{n}", f"0{n + 1}"] for n in (1, 3, 5, 7)
    ]


def test_within_subject_decoding_in_native_spaces(tmp_path, decode):
    write_study(tmp_path, 5, runs=3)
    for index, path in enumerate(images(tmp_path)):
        save_image(path, load_image(path)[:: (-1) ** (index // 3)], AFFINE + 40 * (index // 3) * np.eye(4, k=3))
    write_study(tmp_path, ["short"], runs=1, seed=4)
    result = decode(tmp_path, within_subject=True)
    assert result.metrics["accuracy"] > 0.9 and result.metrics["p_value"] == pytest.approx(1 / 32)
    assert len(result.predictions) == 60 and "too few runs" in (result.output_dir / "report.html").read_text()
    with pytest.raises(InputError, match="subjects/ID"):
        api.load_model(result.output_dir)


def test_a_spatial_transform_can_be_wired_in(study, run):
    shift = {"_target_": "monai.transforms.RandAffined", "keys": "image", "prob": 1.0, "translate_range": [0.3] * 3}
    settings = {"train::preprocessing::transforms": [shift], "dense": True, "paths": "attention", "explain": 0}
    assert run(study, epochs=4, **settings).metrics["accuracy"] == 1


@needs_public_data
def test_haxby_is_decoded_and_shuffled_labels_are_not(decode, tmp_path):
    scores = [
        decode(SHARED / "haxby_slice", folds=4, seed=seed, smoothing=None).metrics["accuracy"] for seed in range(3)
    ]
    assert np.mean(scores) >= 0.93
    shuffled, random = (
        shutil.copytree(SHARED / "haxby_slice", tmp_path / "h", copy_function=shutil.copyfile),
        np.random.default_rng(0),
    )
    for table in tables(shuffled):
        header, *rows = (line.split("\t") for line in table.read_text().splitlines())
        labels = random.permutation([row[2] for row in rows])
        save_table(table, header, [[*row[:2], label] for row, label in zip(rows, labels, strict=True)])
    assert decode(shuffled, folds=4, smoothing=None).metrics["accuracy"] < 0.23
