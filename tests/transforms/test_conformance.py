"""The contract that every transform keeps."""

import pickle
import sys

import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor
from monai.transforms import Compose, Flipd, Orientationd, Spacingd
from monai.utils import set_determinism

from monai_fmri import transforms
from tests.studies import AFFINE, BRAIN, SHAPE, call, images

ARGUMENTS = {
    "BlockFrames": {"frames": [1, 2]},
    "CropToMask": {"mask": BRAIN},
    "ResampleToMask": {"mask": BRAIN},
    "LoopFrames": {"length": 15},
    "RandTemporalWindow": {"length": 3, "stride": 2},
    "SigmoidNormalize": {"mask": BRAIN},
    "StandardizeVoxels": {"scale": "percent"},
    "TemporalWindow": {"length": 3, "start": 1, "stride": 2},
}
# These need a run's repetition time and an onset, and are tested against the bundles in `test_chain.py`.
OF_A_RUN = ("EventWindow", "TrialFrames")
# These change the form of the data, and are tested against other libraries.
OF_ANOTHER_FORM = ("LoadBold", "LoadMap", "Parcellate", "Connectivity")
every_transform = pytest.mark.parametrize("name", ARGUMENTS)


def series():
    values = torch.randn(12, *SHAPE, generator=torch.Generator().manual_seed(0)) + 5
    return MetaTensor(values, torch.tensor(AFFINE), {"repetition_time": 0.8})


def seeded(name, twin=False, seed=3):
    set_determinism(seed)
    transform = getattr(transforms, name + "d" * twin)(**({"keys": "image"} if twin else {}), **ARGUMENTS[name])
    chain = Compose([transform])
    set_determinism(None)
    return chain


def test_every_transform_is_covered_and_has_a_twin():
    assert set(transforms.__all__) == {
        name + ending for name in (*ARGUMENTS, *OF_ANOTHER_FORM, *OF_A_RUN) for ending in ("", "d")
    }


@every_transform
def test_arrays_tensors_twins_and_pickles_agree(name):
    expected = seeded(name)(series())
    for result in (
        seeded(name)(series().numpy()),
        seeded(name)(series().as_tensor()),
        seeded(name, twin=True)({"image": series(), "other": 1})["image"],
        pickle.loads(pickle.dumps(seeded(name, twin=True)))({"image": series()})["image"],
    ):
        np.testing.assert_allclose(result, expected, atol=1e-5)


@every_transform
@pytest.mark.parametrize("as_array", [False, True])
def test_the_input_is_neither_changed_nor_shared(name, as_array):
    image = series().numpy() if as_array else series()
    seeded(name)(image).zero_()
    np.testing.assert_array_equal(image, series())
    if not as_array:
        assert image.meta["repetition_time"] == 0.8 and not image.applied_operations
        np.testing.assert_array_equal(image.affine, AFFINE)


@every_transform
def test_affine_and_repetition_time_stay_right(name):
    result = seeded(name)(series())
    assert result.meta["repetition_time"] == 0.8 * ARGUMENTS[name].get("stride", 1)
    np.testing.assert_allclose(result.affine[:3, 3], AFFINE[:3, 3] + 4 * (name == "CropToMask"))
    np.testing.assert_allclose(result.affine[:3, :3], AFFINE[:3, :3])


def test_a_chain_with_spatial_transforms_works_in_a_cache_dataset_with_workers(clean_study):
    chain = Compose(
        [
            transforms.LoadBoldd("image"),
            *(
                getattr(transforms, f"{name}d")("image", **ARGUMENTS[name])
                for name in ("StandardizeVoxels", "SigmoidNormalize", "CropToMask")
            ),
            Orientationd("image", "LAS", labels=None),
            Flipd("image", 1),
            Spacingd("image", [2, 4, 4]),
            transforms.RandTemporalWindowd("image", 5),
            transforms.LoopFramesd("image", 7),
            transforms.BlockFramesd("image", 0),
        ]
    )
    dataset = CacheDataset([{"image": path} for path in images(clean_study)], chain, progress=False)
    batch = next(iter(DataLoader(dataset, batch_size=2, num_workers=1)))["image"]
    assert batch.shape == (2, 7, 11, 7, 5)
    assert batch.meta["repetition_time"].tolist() == [2, 2]
    assert len({float(dataset[0]["image"].sum()) for _ in range(6)}) > 1


def test_importing_needs_no_heavy_library():
    """MONAI itself imports matplotlib where it is installed, so these are made to look absent."""
    code = "import sys; sys.modules.update(bids=None, nilearn=None, matplotlib=None); import monai_fmri.transforms"
    done = call([sys.executable, "-c", code])
    assert done.returncode == 0, done.stderr
