import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.samples import labels_of
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare
from monai_fmri.data.smoothing import smoothed_volumes
from monai_fmri.engines import views, voxel_fit
from monai_fmri.networks.band import VoxelPath
from tests.studies import BRAIN, SHAPE, images, load_image, save_image, write_study


@pytest.fixture
def smoothed(monkeypatch):
    """The widths at which a cohort was smoothed, with every grid counted as large."""
    widths, original = [], views.SmoothedRuns
    monkeypatch.setattr(voxel_fit, "CHEAP_VOXELS", 0)
    monkeypatch.setattr(views, "SmoothedRuns", lambda *given: widths.append(given[1].fwhm) or original(*given))
    return widths


def fitted(folder):
    cohort = load_cohort(folder)
    samples, store = cut_windows(cohort), prepare(cohort)
    own, path = views.Views(samples, store), VoxelPath(store.layout.shape, samples.n_frames, len(samples.classes))
    groups = np.array([sample.subject for sample in samples.items])
    return voxel_fit.fit_voxel_path(path, own, samples.items, groups), own, path


def test_all_fits_share_one_smoothing_of_the_cohort(clean_study, decode, smoothed):
    assert decode(clean_study, folds=4, repeats=2, smoothing=None).metrics["accuracy"] > 0.9
    assert smoothed == [16, 10]


def test_the_unsmoothed_fit_is_skipped_for_a_broad_response(blocks, smoothed, monkeypatch):
    monkeypatch.setattr(voxel_fit, "WIDTHS_IN_VOXELS", {True: (1.6, 1.5, 0.0)})
    monkeypatch.setattr(views, "unsmoothed_noise", None)
    fit, own, _ = fitted(blocks)
    assert (fit.held_out.argmax(1).numpy() == labels_of(own.unsmoothed.samples.items)).mean() > 0.9


def test_a_pattern_that_smoothing_would_erase_is_still_found(tmp_path, smoothed):
    noise = write_study(tmp_path / "noise", subjects=8, effect=0, blocks=4)
    signal = write_study(tmp_path / "signal", subjects=8, effect=5, blocks=4)
    checks = (-1.0) ** np.indices(SHAPE).sum(axis=0)
    fine = (checks * ndimage.gaussian_filter(BRAIN * 1.0, 1, mode="constant") ** 3)[..., None]
    for quiet, active in zip(images(noise), images(signal), strict=True):
        save_image(quiet, load_image(quiet) + 0.1 * fine * (load_image(active) - load_image(quiet))[1, 1, 1])
    fit, own, _ = fitted(noise)
    assert fit.fwhm == 0
    assert (fit.held_out.argmax(1).numpy() == labels_of(own.unsmoothed.samples.items)).mean() > 0.85


def test_patterns_are_class_means_of_the_weighted_windows(blocks):
    fit, own, path = fitted(blocks)
    items = own.unsmoothed.samples.items
    windows = torch.stack([path.frame_weights @ own.store.frames(one.run, one.frames).float() for one in items])
    means = torch.stack([windows[labels_of(items) == label].mean(dim=0) for label in range(4)]) - windows.mean(dim=0)
    expected = smoothed_volumes(own.store.layout, means, fit.fwhm)
    torch.testing.assert_close(voxel_fit.class_patterns(own, items, fit), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("n_voxels", [1, 2, 5])
def test_a_mask_of_a_few_voxels_is_decoded(clean_study, decode, tmp_path, n_voxels):
    mask = np.zeros(SHAPE, np.uint8)
    mask[1 : 1 + n_voxels, 1, 1] = 1
    region = str(save_image(tmp_path / "mask.nii", mask))
    assert decode(clean_study, mask=region, folds=4, smoothing=None).metrics["accuracy"] > 0.75
