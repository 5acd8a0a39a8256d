"""MONAI's spatial transforms in an overlay see volumes, with no further setting."""

import monai.transforms as mt
import numpy as np
import pytest
import torch

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.datasets import SampleDataset
from monai_fmri.data.prepare import prepare
from tests.studies import chances, write_patients


@pytest.fixture
def window(clean_study):
    cohort = load_cohort(clean_study)
    store, items = prepare(cohort), cut_windows(cohort).items

    def read(*steps, dense="auto"):
        image = SampleDataset(items, store, mt.Compose(steps), dense)[0]["image"]
        return image if image.ndim == 4 else store.layout.unpack(image)

    return read


@pytest.mark.parametrize("dense", ["auto", False, True])
def test_a_flip_is_a_flip(window, dense):
    torch.testing.assert_close(window(mt.OneOf([mt.Flipd("image", 0)]), dense=dense), window().flip(1))


def test_a_transform_of_ones_own_gets_volumes_unless_dense_is_false(window):
    seen = []
    for dense in ("auto", False):
        window(lambda item: seen.append(item["image"].ndim) or item, dense=dense)
    assert seen == [4, 2]


def test_crops_and_resizing_come_back_in_the_networks_shape(window):
    whole, cropped = window(), window(mt.CenterSpatialCropd("image", (4, 5, 3)))
    torch.testing.assert_close(cropped[:, 1:5, 1:6, 1:4], whole[:, 1:5, 1:6, 1:4])
    assert cropped.shape == whole.shape and not cropped[:, 0].any()
    resized = window(mt.Resized("image", (12, 14, 10)))
    assert resized.shape == whole.shape and np.corrcoef(resized.flatten(), whole.flatten())[0, 1] > 0.7


def test_a_spatial_overlay_trains_both_bundles_and_is_applied_again(clean_study, run, prognose, tmp_path):
    steps = [
        {"_target_": "Flipd", "keys": "image", "spatial_axis": 0},
        {"_target_": "SpatialPadd", "keys": "image", "spatial_size": 9},
    ]
    overlay = {f"{part}::preprocessing::transforms": steps for part in ("train", "validate")}
    trained = run(clean_study, epochs=4, paths="attention", explain=1, **overlay)
    assert trained.metrics["accuracy"] == 1
    np.testing.assert_allclose(
        chances(run(clean_study, config="evaluate", model_dir=trained.output_dir)), chances(trained), atol=1e-4
    )
    root = write_patients(tmp_path / "patients", ["yes", "no"] * 6)
    model = prognose(root, paths="ensemble", folds=2, epochs=1, ensemble_epochs=1, trials_per_subject=2, **overlay)
    assert np.isfinite(chances(api.predict(model.output_dir, root, output_dir=tmp_path / "out"))).all()
