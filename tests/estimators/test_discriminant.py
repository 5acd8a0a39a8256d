import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fmri import parts
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.samples import labels_of
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare
from monai_fmri.estimators.calibration import log_losses
from monai_fmri.features import events
from monai_fmri.parts import Discriminant, Events
from tests.other_spaces import write_coupled_study
from tests.studies import BRAIN, SHAPE, images, load_image, save_image, write_study


def fitted(folder, **options):
    cohort = load_cohort(folder)
    samples = cut_windows(cohort)
    X, y = Events(samples, prepare(cohort)), labels_of(samples.items)
    return Discriminant(**options).fit(X, y), X, y


def test_all_fits_share_one_smoothing_of_the_cohort(clean_study, decode, monkeypatch):
    widths, original = [], events.SmoothedRuns
    monkeypatch.setattr(events, "SmoothedRuns", lambda *given: widths.append(given[1].fwhm) or original(*given))
    assert decode(clean_study, folds=4, repeats=2, smoothing=None).metrics["accuracy"] > 0.9
    assert widths == [18, 12, 7.5]


def test_the_unsmoothed_fit_of_a_large_space_is_skipped_for_a_broad_response(blocks, monkeypatch):
    monkeypatch.setattr("monai_fmri.spaces.volume.SMOOTHING_WIDTHS", (18.0, 19.0))
    monkeypatch.setattr("monai_fmri.estimators.discriminant.factor_covariance", None)
    model, _, y = fitted(blocks, large_space=0)
    assert (model.record.held_out.argmax(1) == y).mean() > 0.9


def test_a_pattern_that_smoothing_would_erase_is_still_found(tmp_path):
    noise = write_study(tmp_path / "noise", subjects=8, effect=0, blocks=4)
    signal = write_study(tmp_path / "signal", subjects=8, effect=5, blocks=4)
    checks = (-1.0) ** np.indices(SHAPE).sum(axis=0)
    fine = (checks * ndimage.gaussian_filter(BRAIN * 1.0, 1, mode="constant") ** 3)[..., None]
    for quiet, active in zip(images(noise), images(signal), strict=True):
        save_image(quiet, load_image(quiet) + 0.1 * fine * (load_image(active) - load_image(quiet))[1, 1, 1])
    model, _, y = fitted(noise, large_space=0)
    assert model.fwhm == 0 and (model.record.held_out.argmax(1) == y).mean() > 0.85


def test_patterns_are_class_means_of_the_weighted_windows(blocks):
    model, X, y = fitted(blocks)
    at_the_peak = model.frame_weights_ * model.frame_weights_.max() / np.square(model.frame_weights_).sum()
    windows = at_the_peak @ np.asarray(X).reshape(len(X), -1, X.space.n_voxels)
    means = np.stack([windows[y == label].mean(axis=0) for label in range(4)]) - windows.mean(axis=0)
    expected = X.space.smoothed(torch.from_numpy(means), model.fwhm)
    torch.testing.assert_close(model.patterns(X, y), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("n_voxels", [1, 2, 5])
def test_a_mask_of_a_few_voxels_is_decoded(clean_study, decode, tmp_path, n_voxels):
    mask = np.zeros(SHAPE, np.uint8)
    mask[1 : 1 + n_voxels, 1, 1] = 1
    region = str(save_image(tmp_path / "mask.nii", mask))
    assert decode(clean_study, mask=region, folds=4, smoothing=None).metrics["accuracy"] > 0.75


def test_the_inner_cross_validation_finds_nothing_in_noise(tmp_path):
    """With few parcels and many frames, a time course that had seen the held-out fold would tell its classes."""
    losses = []
    for seed in range(4):
        cohort = parts.read_cohort(None, data_list=write_coupled_study(tmp_path / str(seed), 8, seed))
        samples = parts.cut_windows(cohort)
        y = parts.event_labels(samples).y
        held_out = parts.Discriminant().fit(parts.Events(samples, parts.prepare(cohort)), y).record.held_out
        losses.append(log_losses(torch.tensor(held_out), torch.tensor(y)).mean())
    assert np.mean(losses) > 0.62
