import json
import shutil

import pytest
import torch

from monai_fmri import api
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.errors import InputError
from tests.studies import write_study

DESIGN = {"classes": list("wxyz"), "repetition_time": 1.5, "voxel_size": 10, "orientation": "LAS", "seed": 11}


@pytest.fixture(scope="module")
def small_study(once):
    """Other classes on the source's regions, on another grid and repetition time, with little data."""
    return once(
        "small_study", lambda folder: simulate_blocks(folder, subjects=6, runs=1, blocks=2, effect=1.5, **DESIGN)
    )


@pytest.fixture
def transfer(run, decoder):
    defaults = {"model_dir": decoder.output_dir, "paths": "attention", "explain": 0, "epochs": 1}
    return lambda folder, **settings: run(folder, "band_transfer", **defaults | settings)


def encoder_of(result):
    return api.load_model(result.output_dir).network.attention.encoder.state_dict()


def splits_of(result):
    return json.loads((result.output_dir / "splits.json").read_text())["splits"]


def test_fine_tuning_beats_scratch_with_few_subjects(small_study, transfer, run, tmp_path):
    new, scores = simulate_blocks(tmp_path / "new", subjects=12, runs=1, effect=1.5, **DESIGN | {"seed": 12}), {}
    for mode in ("finetune", "scratch"):
        model = transfer(small_study, mode=mode, epochs=6).output_dir
        predictions = run(new, config="inference", model_dir=model).predictions
        scores[mode] = (predictions.label == predictions.predicted).mean()
    assert scores["finetune"] > scores["scratch"] + 0.1


def test_frozen_weights_and_statistics_are_unchanged(small_study, blocks, run, transfer):
    source = run(blocks, paths="attention", epochs=1, explain=0, **{"encoder_def::width": 8})
    frozen = encoder_of(transfer(small_study, mode="frozen", model_dir=source.output_dir))
    assert any("running_mean" in name for name in frozen)
    torch.testing.assert_close(frozen, encoder_of(source), rtol=0, atol=0)


def test_within_one_study_the_sources_split_is_kept(blocks, transfer, decoder):
    assert splits_of(transfer(blocks, seed=5)) == splits_of(decoder)
    tested = {name for split in splits_of(transfer(blocks, folds=2)) for name in split["test"]}
    assert tested == set(splits_of(decoder)[0]["test"])


def test_each_fold_starts_from_the_fit_that_never_saw_its_subjects(study, run, transfer, tmp_path):
    source = run(study, folds=2, epochs=1, least_steps=1, explain=0)
    target = transfer(study, model_dir=source.output_dir, mode="frozen")
    assert splits_of(target) == splits_of(source)
    for name in ("repeat-0_fold-0", "repeat-0_fold-1"):
        torch.testing.assert_close(
            *(encoder_of(api.Result(one.output_dir / "fits" / name)) for one in (source, target))
        )
    # The source's subjects are remembered by a model that was only fine-tuned on others.
    second = transfer(write_study(tmp_path / "other", seed=3), model_dir=source.output_dir)
    with pytest.raises(InputError, match="all these subjects trained the model"):
        run(study, config="evaluate", model_dir=second.output_dir)


def test_a_model_that_does_not_fit_is_an_error(small_study, transfer, decoder, decode, clean_study, tmp_path):
    stored = torch.load(decoder.output_dir / "model.pt")
    del stored["state_dict"]["attention.encoder.shortcut.weight"]
    torch.save(stored, tmp_path / "model.pt")
    with pytest.raises(InputError, match="do not fit.*shortcut"):
        transfer(small_study, model_dir=tmp_path)
    with pytest.raises(InputError, match="no frame encoder"):
        transfer(small_study, model_dir=decode(clean_study).output_dir)
    with pytest.raises(InputError, match="covers only"):
        transfer(clean_study)
    shutil.copy(decoder.output_dir / "model.pt", tmp_path)
    assert any("unchecked" in text for text in transfer(small_study, model_dir=tmp_path).metrics["warnings"])
