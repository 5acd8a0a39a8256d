"""The chain of public transforms in a model card gives what the model's network is fed."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

from monai_fmri import api
from monai_fmri.cli import main
from tests.studies import (
    AFFINE,
    MOTION,
    SHAPE,
    add_confounds,
    images,
    load_image,
    save_image,
    tables,
    write_patients,
    write_study,
)

BRIEF = {"epochs": 1, "least_steps": 1, "explain": 0, "paths": "attention"}
FLIP = [{"_target_": "Flipd", "keys": "image", "spatial_axis": 0}]
MODELS = {
    "default": ("band", "train", BRIEF | {"delay": 1.0}),
    "coarser, with a transform": (
        "band",
        "train",
        BRIEF | {"voxel_size": 6, "validate::preprocessing::transforms": FLIP},
    ),
    "paper": ("band", "train paper", BRIEF | {"paper_width": 2, "repeats": 1}),
    "prognosis": ("axcpt", "train", {"target": "better", "paths": "ensemble", "folds": 2, "permutations": 0}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_cards_chain_is_the_networks_input(name, run, tmp_path, monkeypatch):
    bundle, configs, settings = MODELS[name]
    root = (
        write_study(tmp_path / "study") if bundle == "band" else write_patients(tmp_path / "study", ["yes", "no"] * 6)
    )
    if bundle == "axcpt":
        settings = settings | {
            "epochs": 1,
            "ensemble_epochs": 1,
            "motion_threshold": None,
            "train::sampler::least_steps": 1,
        }
    add_confounds(root)
    image = images(root)[0]
    mirrored = AFFINE @ np.array([[-1, 0, 0, SHAPE[0] - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    save_image(image, load_image(image)[::-1], mirrored)
    main(["export", str(run(root, bundle, configs, **settings).output_dir), str(tmp_path / "entry")])

    monkeypatch.chdir(tmp_path / "entry")
    names = {}
    exec(re.search("```python\n(.*?)```", (tmp_path / "entry/docs/README.md").read_text(), re.DOTALL)[1], names)
    events = pd.read_csv(tables(root)[0], sep="\t")
    event = (events[events.trial_type == "AX"] if bundle == "axcpt" else events).iloc[0]
    confounds = pd.read_csv(next(image.parent.glob("*confounds*.tsv")), sep="\t")[list(MOTION)]
    ours = names["chain"]({"image": image, "onset": event.onset, "duration": event.duration, "confounds": confounds})[
        "image"
    ]
    fed = next(api.network_inputs(api.load_model(tmp_path / "entry"), root))[1][: len(ours)]

    # Sums in another order may move a value across a step of half precision.
    assert ours.shape == fed.shape and (ours.as_tensor() == fed).float().mean() > 0.95
    torch.testing.assert_close(ours.as_tensor(), fed, rtol=1e-3, atol=1e-3)
