import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Orientation
from nilearn import signal

from monai_fmri import transforms as t
from monai_fmri.errors import InputError
from monai_fmri.images.values import read_all
from tests.studies import AFFINE, images, load_image, save_image

COUNTING = np.arange(6.0).reshape(6, 1, 1, 1)


@pytest.mark.parametrize(
    ("transform", "frames"),
    [
        (t.TemporalWindow(2, start=1, stride=3), [1, 4]),
        (t.LoopFrames(8), [0, 1, 2, 3, 4, 5, 0, 1]),
        (t.LoopFrames(3), [0, 1, 2, 3, 4, 5]),
        (t.BlockFrames([2, 5]), [0, 1, 0, 3, 4, 0]),
    ],
)
def test_frames_chosen(transform, frames):
    assert transform(COUNTING).flatten().tolist() == frames


def test_a_random_window_takes_every_start_that_fits_and_one_for_all_keys():
    transform = t.RandTemporalWindowd(["a", "b"], 2, stride=2).set_random_state(0)
    draws = [transform({"a": COUNTING, "b": COUNTING}) for _ in range(60)]
    assert {tuple(draw["a"].flatten().tolist()) for draw in draws} == {(0, 2), (1, 3), (2, 4), (3, 5)}
    assert all(torch.equal(draw["a"], draw["b"]) for draw in draws)


@pytest.mark.parametrize("transform", [t.TemporalWindow(7), t.RandTemporalWindow(4, stride=2), t.BlockFrames(6)])
def test_frames_that_do_not_exist_are_an_error(transform):
    with pytest.raises(InputError, match="frame"):
        transform(COUNTING)


def test_sigmoid_follows_its_formula():
    x = np.array([-500, -1, 0, 2, 500, 3.0]).reshape(1, 6, 1, 1)
    mask = np.array([1, 1, 1, 1, 1, 0]).reshape(6, 1, 1)
    expected = (0.25 + 0.75 / (1 + 2.5 * np.exp(-x.clip(-100, 100)))) * mask
    np.testing.assert_allclose(t.SigmoidNormalize(mask)(x), expected, atol=1e-6)


def test_standardizing_matches_nilearn_and_survives_dead_voxels():
    values = 500 + np.random.default_rng(0).normal(size=(60, 5)) + np.linspace(0, 9, 60)[:, None]
    residuals = signal.clean(values, detrend=True, standardize=None)
    values[:, 3], values[7, 4] = 70000, np.nan
    for scale, expected in (("zscore", residuals / residuals.std(0)), ("percent", 100 * residuals / values.mean(0))):
        result = t.StandardizeVoxels(scale)(values.reshape(60, 5, 1, 1)).reshape(60, 5)
        np.testing.assert_allclose(result[:, :3], expected[:, :3], atol=2e-4)
        assert not result[:, 3:].any()


def test_a_long_run_loses_curved_drift():
    drift = 100 + torch.linspace(-1, 1, 200).reshape(-1, 1, 1, 1) ** 3
    run = MetaTensor(drift + 0.01 * torch.randn(200, 1, 1, 1), meta={"repetition_time": 2.0})
    assert t.StandardizeVoxels("percent")(run).std() < 0.015


def test_the_hcp_mask_gives_the_papers_crop():
    mask = np.zeros((91, 109, 91), bool)
    mask[9:82, 9:101, 0:77] = True
    image = np.random.default_rng(0).random((1, 91, 109, 91), np.float32)
    np.testing.assert_array_equal(t.CropToMask(mask, size=(75, 93, 81))(image), image[:, 8:83, 8:101, 0:81])
    assert t.CropToMask(mask)(image).shape == (1, 73, 92, 77)


def test_cropping_follows_the_masks_affine_and_inverts(clean_study, tmp_path):
    left = np.zeros((8, 9, 7), np.uint8)
    left[1:3, 2:5, 1:6] = 1
    image = Orientation("LAS", labels=None)(t.LoadBold()(images(clean_study)[0]))
    chain = Compose([t.CropToMaskd("image", save_image(tmp_path / "mask.nii", left))])
    cropped = chain({"image": image})
    assert cropped["image"].affine[0, 3] == -6  # The mask's rightmost voxel, still left of the midline.
    restored = chain.inverse(cropped)["image"]
    np.testing.assert_array_equal(restored, image * left[::-1].copy())
    np.testing.assert_allclose(restored.affine, image.affine)


def test_loading_puts_time_first_and_reads_the_repetition_time(clean_study, tmp_path):
    data = load_image(images(clean_study)[0])
    path = save_image(tmp_path / "run.nii.gz", data, repetition_time=720, unit="msec")
    image = t.LoadBold()(path)
    np.testing.assert_array_equal(image, np.moveaxis(data, 3, 0))
    np.testing.assert_array_equal(image.affine, AFFINE)
    assert image.meta["repetition_time"] == 0.72
    assert t.LoadBoldd("image")({"image": path, "repetition_time": 3})["image"].meta["repetition_time"] == 3
    with pytest.raises(InputError, match="no repetition time"):
        t.LoadBold()(save_image(tmp_path / "bare.nii", data, unit="unknown"))


def test_maps_of_one_large_file_are_read_once_and_never_stale(tmp_path, monkeypatch):
    maps, path, reads = np.random.default_rng(0).random((50, 50, 50, 9), np.float32), tmp_path / "maps.nii", []
    monkeypatch.setattr("monai_fmri.images.values.read_all", lambda header: reads.append(1) or read_all(header))
    for scale in (1, 2):
        nib.Nifti1Image(scale * maps, np.diag([2, 2, 2, 1])).to_filename(path)
        for frame in (3, 8, 3):
            loaded = t.LoadMap()(path, frame)
            np.testing.assert_array_equal(loaded[0], scale * maps[..., frame])
            loaded.zero_()
    assert len(reads) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16])
def test_a_large_window_is_a_copy_of_the_same_kind(dtype):
    run = torch.randint(100, (40, 50, 50, 50)).to(dtype)
    window = t.TemporalWindow(20, stride=2)(run)
    assert window.dtype == dtype and torch.equal(window, run[::2])
    window.zero_()
    assert run[0].any()
