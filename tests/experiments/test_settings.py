import json

import pytest
import torch
from monai.bundle import ConfigWorkflow

from monai_fmri import api
from monai_fmri.errors import InputError
from tests.studies import ROOT, bundle_command, call, images


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epoch": 3}, "no setting `epoch`. Did you mean `epochs`"),
        ({"fold": 3}, "Did you mean `folds`"),
        ({"target": "x"}, "no setting `target`"),
        ({"folds": 1}, "`folds` is 1, but must be a whole number of at least 2"),
        ({"epochs": "many"}, "`epochs` is 'many'"),
        ({"paths": "voxels"}, "one of both, attention, voxel"),
        ({"overwrite": "maybe"}, "true or false"),
        ({"dataset_dir": 202401}, "quote it twice"),
        ({"dataset_dir": "nowhere"}, "nowhere: no such folder"),
        ({"device": "gpu"}, "not a device"),
        ({"task": "y"}, "no run has task 'y'. Found: x"),
        ({"conditions": ["face", "huose"]}, "huose"),
        ({"folds": 5}, "too few groups"),
        ({"group": "run"}, "one subject on both sides"),
        ({"samples#windw": 4}, "unexpected keyword argument 'windw'"),
        ({"benchmark": "motor"}, "HCP folders only"),
        ({"atlas": "atlas.nii"}, "no such file"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(settings, cause, clean_study, tmp_path):
    with pytest.raises(InputError, match=cause):
        api.run("band", **{"dataset_dir": clean_study, "output_dir": tmp_path / "out"} | settings)
    assert not (tmp_path / "out").exists()


def test_a_typo_in_an_overlay(tmp_path):
    (tmp_path / "mine.json").write_text('{"epoch": 3}')
    with pytest.raises(InputError, match="mine.json: this config has no setting `epoch`"):
        api.run("band", ["train", str(tmp_path / "mine")])


@pytest.mark.parametrize("fault", ["setting", "image"])
def test_on_the_command_line_a_mistake_has_no_traceback(fault, study):
    images(study)[0].write_bytes(images(study)[0].read_bytes()[:5000])
    done = call(
        bundle_command("band", "train", **({"epoch": 3} if fault == "setting" else {"dataset_dir": study})),
        cwd=study.parent,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: ") and not (study.parent / "runs").exists()


def test_results_are_never_overwritten_unasked(study, decode, tmp_path):
    out = tmp_path / "out"
    decode(study, output_dir=out)
    (out / "notes.txt").write_text("mine")
    written = (out / "model.pt").stat().st_mtime_ns
    decode(study, output_dir=out, overwrite="false")
    with pytest.raises(InputError, match="another experiment, which differs in seed"):
        decode(study, output_dir=out, seed=1, overwrite="false")
    images(study)[0].unlink()
    with pytest.raises(InputError, match="differs in the data"):
        decode(study, output_dir=out)
    with pytest.raises(InputError, match="also `model_dir`"):
        api.predict(out, study, output_dir=out, overwrite=True)
    assert (out / "model.pt").stat().st_mtime_ns == written
    decode(study, output_dir=out, seed=1, overwrite=True)
    assert json.loads((out / "config.json").read_text())["settings"]["seed"] == 1 and (out / "notes.txt").exists()


def test_someone_elses_files_are_not_ours_to_overwrite(clean_study, decode, tmp_path):
    (tmp_path / "report.html").write_text("thesis")
    with pytest.raises(InputError, match="not written by monai_fmri"):
        decode(clean_study, output_dir=tmp_path, overwrite=True)


def test_the_default_output_is_a_fresh_folder_outside_the_data(study, decode, monkeypatch):
    monkeypatch.chdir(study.parent)
    first, second = (decode(study, output_dir=None).output_dir for _ in range(2))
    assert first != second and first.parent.name == "runs"
    monkeypatch.chdir(study)
    with pytest.raises(InputError, match="inside the data folder"):
        decode(".", output_dir=None)


@pytest.mark.parametrize("bundle", ["band", "band_transfer", "axcpt"])
def test_configs_have_the_ids_that_monai_requires(bundle, decoder):
    settings = {"model_dir": str(decoder.output_dir)} if bundle == "band_transfer" else {}
    workflow = ConfigWorkflow(str(ROOT / "bundles" / bundle / "train.json"), **settings)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_inference_needs_a_model_and_data(decoder):
    with pytest.raises(InputError, match="set `model_dir`"):
        api.run("band", "inference")
    with pytest.raises(InputError, match="no data given"):
        api.run("band", "inference", model_dir=decoder.output_dir)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"network": {"_target_": "os.system", "command": "true"}}, "not an installed network"),
    ],
)
def test_a_model_from_the_future_or_with_code_in_it_is_refused(change, cause, decoder, tmp_path):
    torch.save(torch.load(decoder.output_dir / "model.pt") | change, tmp_path / "model.pt")
    with pytest.raises(InputError, match=cause):
        api.load_model(tmp_path)
