"""Every bundle and space on a GPU, against the CPU. MONAI_FMRI_TEST_DEVICE=cpu rehearses these without one."""

import os

import numpy as np
import pytest
import torch

from monai_fmri import api
from tests.other_spaces import converted, write_maps
from tests.studies import bundle_command, call, chances, load_image, pattern, write_patients, write_study

DEVICE = os.environ.get("MONAI_FMRI_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="no GPU")
BRIEF = {"device": DEVICE, "epochs": 3, "paths": "attention"}


def assert_predicts_as_the_cpu_does(run, trained, folder, bundle="band", **data):
    """TF32 or bfloat16 would differ by about a thousandth."""
    each = (
        run(folder, bundle, "inference", model_dir=trained.output_dir, device=one, **data) for one in (DEVICE, "cpu")
    )
    np.testing.assert_allclose(*map(chances, each), atol=5e-5)


@pytest.mark.parametrize("space", ["volume", "cifti", "tsv", "maps"])
def test_decoding_and_transfer(space, run, tmp_path):
    data = {"data_list": write_maps(tmp_path, subjects=30)} if space == "maps" else {}
    folder = tmp_path if data else write_study(tmp_path, 10)
    folder = converted(folder, space) if space in ("cifti", "tsv") else folder
    trained = run(folder, **BRIEF, **data, **{"encoder_def::width": 8})
    assert trained.metrics["accuracy"] > 0.8
    assert_predicts_as_the_cpu_does(run, trained, folder, **data)
    for mode in ("finetune", "frozen"):
        assert (
            run(folder, "band_transfer", model_dir=trained.output_dir, mode=mode, **BRIEF, **data).metrics["accuracy"]
            > 0.7
        )


@pytest.mark.parametrize(("bundle", "space"), [("axcpt", "volume"), ("outcome", "cifti"), ("outcome", "tsv")])
def test_prognosis(bundle, space, run, tmp_path):
    folder = write_patients(tmp_path, ["yes", "no"] * 8, lambda subject: 5 * pattern(1) * (subject % 2))
    folder = folder if space == "volume" else converted(folder, space)
    trained = run(folder, bundle, target="better", folds=2, ensemble_epochs=3, **BRIEF | {"paths": "ensemble"})
    assert trained.metrics["auc"] > 0.7
    assert_predicts_as_the_cpu_does(run, trained, folder, bundle)


@pytest.mark.parametrize("model", ["model_band", "model_lstm", "model_3dcnn"])
def test_the_papers_models_train_and_are_explained(model, clean_study, run):
    trained = run(clean_study, config=f"train paper {model}", paper_width=4, window_frames=4, repeats=1, **BRIEF)
    assert all(np.isfinite(load_image(path)).all() for path in trained.output_dir.glob("maps/grad_cam*"))
    assert_predicts_as_the_cpu_does(run, trained, clean_study)


def test_the_searchlight(clean_study, decode):
    results = (decode(clean_study, folds=2, searchlight=6, device=device) for device in (DEVICE, "cpu"))
    ours, expected = (load_image(result.output_dir / "maps/searchlight.nii.gz") for result in results)
    assert np.mean(np.abs(ours - expected) < 1e-5) > 0.99


def test_two_ranks_train_together(blocks, tmp_path):
    if DEVICE == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc_per_node", "2"
    settings = {"dataset_dir": blocks, "output_dir": tmp_path, "encoder_def::width": 8, **BRIEF}
    done = call(bundle_command("band", "train multi_gpu_train", *launcher, **settings))
    assert done.returncode == 0, done.stderr
    assert api.Result(tmp_path).metrics["accuracy"] > 0.5
