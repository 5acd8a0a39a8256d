"""Both `paper.json` protocols as published: architectures, training, inputs and tables. No change may move these."""

import json

import monai.bundle
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal, special

from monai_fmri import api
from tests.studies import (
    BRAIN,
    COLUMNS,
    ROOT,
    images,
    load_image,
    save_image,
    save_table,
    tables,
    write_patients,
    write_study,
)

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def parts(bundle, *overlays, **settings):
    files = [str(ROOT / "bundles" / bundle / f"{name}.json") for name in ("train", "paper", *overlays)]
    return monai.bundle.create_workflow(config_file=files, **settings).parser.get_parsed_content


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("overlay", "parameters"),
    [((), 36_595_010), (("model_3dcnn",), 203_516), (("model_3dresnet",), 34_577_858), (("model_lstm",), 33_850_370)],
)
def test_bands_architectures(overlay, parameters, clean_study):
    network = parts("band", *overlay, dataset_dir=str(clean_study))("network_def")
    assert network.voxel is None and size(network) == parameters


def test_bands_training(clean_study, tmp_path):
    part = parts("band", dataset_dir=str(clean_study), output_dir=str(tmp_path))
    attention, optimizer, schedule = part("network_def").attention, part("optimizer"), part("lr_scheduler")
    layer = attention.temporal.layers[0]
    assert (size(attention.encoder), len(attention.temporal.layers)) == (33_160_000, 2)
    assert (layer.self_attn.num_heads, layer.linear1.out_features, layer.dropout.p, layer.norm_first) == (
        8,
        512,
        0.2,
        False,
    )
    assert (type(optimizer), optimizer.defaults["lr"], optimizer.defaults["weight_decay"]) == (
        torch.optim.Adam,
        3e-4,
        1e-4,
    )
    assert (schedule.T_max, schedule.eta_min) == (150, pytest.approx(1e-4))
    assert (part("train::sampler").batch_size, part("repeats"), part("phase_encoding")) == (64, 3, ["LR"])
    assert [type(step).__name__ for step in part("train::preprocessing").transforms] == [
        "LoopFramesd",
        "RandTemporalWindowd",
    ]


def test_bands_input_is_the_raw_event_looped_to_28_frames(clean_study, run):
    model = api.load_model(
        run(clean_study, config="train paper", paper_width=2, epochs=1, repeats=1, explain=0).output_dir
    )
    _, window = next(api.network_inputs(model, clean_study))
    frames = np.moveaxis(load_image(images(clean_study)[0]), 3, 0)[[2, 3, 4, 5] * 7]
    np.testing.assert_allclose(window, frames, atol=0.03)


def test_bands_crop_of_an_hcp_grid(tmp_path):
    brain = np.zeros((91, 109, 91), np.int16)
    brain[9:82, 9:101, :77] = 1000
    for seed, (image, table) in enumerate(zip(images(write_study(tmp_path, 3)), tables(tmp_path), strict=True)):
        noise = np.random.default_rng(seed).integers(0, 20, (*brain.shape, 4), np.int16) * (brain[..., None] > 0)
        save_image(image.with_suffix(""), brain[..., None] + noise, np.diag([-2.0, 2, 2, 1]))
        image.unlink()
        save_table(table, COLUMNS, [(0, 2, "a"), (4, 2, "b")])
    layout = parts("band", dataset_dir=str(tmp_path))("store").layout
    assert [(side.start, side.stop) for side in layout.box] == [(8, 83), (8, 101), (0, 81)]


def test_bands_tables():
    def rows(name):
        variants = json.loads((ROOT / f"bundles/band/{name}.json").read_text())["comparison"]["variants"]
        return {key: (row.get("source"), row.get("mode"), *row.get("paper", ())) for key, row in variants.items()}

    assert rows("table3") == {
        "3dcnn": (None, None, 0.914, 0.0204),
        "3dresnet": (None, None, 0.948, 0.011),
        "lstm": (None, None, 0.534, 0.053),
        "band": (None, None, 0.951, 0.0062),
        "band_plus": ("band", "frozen", 0.972, 0.0057),
        "lstm_plus": ("band", "frozen", 0.97, 0.0037),
    }
    assert rows("table4") == {
        "seven_task": (None, None),
        "seven_task_b": ("seven_task", "frozen", 0.936, 0.012),
        "without_motor": (None, None),
        "motor_frozen": ("without_motor", "frozen", 0.511, 0.027),
        "motor_finetune": ("without_motor", "finetune", 0.941, 0.0014),
        "motor_scratch": ("without_motor", "scratch", 0.934, 0.0067),
        "without_wm": (None, None),
        "wm_frozen": ("without_wm", "frozen", 0.623, 0.031),
        "wm_finetune": ("without_wm", "finetune", 0.71, 0.0043),
        "wm_scratch": ("without_wm", "scratch", 0.23, 0.018),
    }


@pytest.fixture(scope="module")
def patients(once):
    return once("pinned_patients", lambda folder: write_patients(folder, ["yes", "no"] * 6))


def test_axcpts_architecture_and_training(patients, tmp_path):
    settings = {"dataset_dir": str(patients), "output_dir": str(tmp_path), "target": "better", "mask": "none"}
    part = parts("axcpt", **settings)
    network, optimizer, schedule = part("network_def"), part("optimizer"), part("lr_scheduler")
    trial = network.trial_networks[0]
    assert (network.paths, trial.channels, trial.embedding_size, trial.coarsen.step) == (
        "ensemble",
        [6, 8, 16, 32],
        64,
        1,
    )
    convolution, *others = trial.blocks[0]
    assert (convolution.kernel_size, convolution.stride, convolution.padding) == ((3, 3, 3), (1, 1, 1), (1, 1, 1))
    assert [type(layer).__name__ for layer in others] == ["BatchNorm3d", "MaxPool3d", "ReLU"]
    assert [layer.out_features for layer in network.ensemble.layers[::2]] == [512, 64, 8, 2]
    assert (type(optimizer), optimizer.defaults["lr"], optimizer.defaults["momentum"]) == (torch.optim.SGD, 0.01, 0.95)
    assert (schedule.step_size, schedule.gamma, part("repeats"), part("folds"), part("motion_threshold")) == (
        50,
        0.5,
        10,
        5,
        None,
    )
    overlay = json.loads((ROOT / "bundles/axcpt/paper.json").read_text())
    assert (overlay["mask"], overlay["ensemble::dataset::transform::hide"]) == ("grey_matter", 0)
    assert overlay["ensemble::lr_scheduler"] | {"optimizer": "@optimizer"} == overlay["lr_scheduler"]


def test_axcpts_input_is_the_sigmoid_of_six_frames_and_its_tables_are_the_papers(patients, run):
    brief = {
        "folds": 2,
        "repeats": 1,
        "epochs": 1,
        "ensemble_epochs": 1,
        "permutations": 0,
        "transfer_schemes": "finetune",
    }
    result = run(patients, "axcpt", "train paper", target="better", mask="none", **brief)
    _, trials = next(api.network_inputs(api.load_model(result.output_dir), patients))
    raw, onset = (
        load_image(images(patients)[0])[BRAIN].T.astype(float),
        pd.read_csv(tables(patients)[0], sep="\t").query("trial_type == 'AX'").onset.min(),
    )
    percent = (100 * signal.detrend(raw, axis=0) / raw.mean(axis=0))[onset // 2 :][:6]
    np.testing.assert_allclose(trials[:6].flatten(1), 0.25 + 0.75 * special.expit(percent - np.log(2.5)), atol=2e-3)
    table = pd.read_csv(result.output_dir / "tables/table4.tsv", sep="\t")
    assert list(table.row.unique()) == ["Vote", "Max pooling", "Mean pooling"]
    assert list(table.column.unique()) == ["AX", "BX", "Majority vote", "Weighted average", "Ensemble"]
