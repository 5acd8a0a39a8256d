"""Missing is not zero: gaps that go with the label must not become a finding."""

import numpy as np
import pytest
import torch

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare
from monai_fmri.features.missing import mean_response, with_frames_filled, with_voxels_filled
from tests.studies import (
    BRAIN,
    COLUMNS,
    MOTION,
    add_mask,
    block_events,
    bold,
    head_motion,
    images,
    page_of,
    pattern,
    save_image,
    save_table,
    tables,
    write_patients,
    write_study,
)

TIGHT = BRAIN & (np.arange(8) > 1)[:, None, None]


def censor(image, frames, n_frames):
    rows = np.column_stack([head_motion(n_frames), np.isin(np.arange(n_frames), frames)])
    path = image.with_name(image.name.replace("bold.nii.gz", "desc-confounds_timeseries.tsv"))
    save_table(path, [*MOTION, "non_steady_state_outlier00"], rows)


def test_a_gap_that_patients_share_is_left_out_for_everyone(tmp_path, prognose):
    root = write_patients(tmp_path, ["yes"] * 4 + ["no"] * 36)
    for image in images(root)[:4]:
        add_mask(image, TIGHT)
    result = prognose(root, folds=4)
    np.testing.assert_array_equal(api.load_model(result.output_dir).layout.mask, TIGHT)
    assert result.metrics["p_value"] > 0.05 and "35 voxels (17% of the brain) are left out" in page_of(result)


def test_one_subjects_large_gap_costs_the_others_nothing(tmp_path, decode):
    root = write_study(tmp_path, 12, classes=("left", "none"))
    add_mask(images(root)[0], BRAIN & (np.arange(8) > 2)[:, None, None] | BRAIN & (np.arange(9) > 5)[:, None])
    result = decode(root, folds=3)
    np.testing.assert_array_equal(api.load_model(result.output_dir).layout.mask, BRAIN)
    assert result.metrics["accuracy"] > 0.9 and "coverage" in result.metrics["baselines"]


def test_where_gaps_are_everywhere_they_get_the_training_mean_and_a_control(tmp_path, prognose):
    random, responding = np.random.default_rng(0), BRAIN * 3.0
    root = write_patients(tmp_path, ["yes"] * 6 + ["no"] * 54, lambda subject: responding)
    for number, image in enumerate(images(root)):
        add_mask(image, TIGHT if number < 6 else BRAIN & ((random.random(BRAIN.shape) > 0.03) | ~TIGHT))
    result = prognose(root, folds=3)
    assert api.load_model(result.output_dir).layout.mask[1].sum() == 35
    assert result.metrics["auc"] < 0.8 and "coverage" in result.metrics["confounded_by"]
    assert "coverage" in result.metrics["summary"].partition(". ")[0]


def test_a_new_patients_gap_reads_as_the_training_mean(tmp_path, prognose):
    """The effect lies in the gap, on top of a large common response. Zero there would be a very sure "no"."""
    outcomes = ["yes", "no"] * 12
    root = write_patients(tmp_path / "old", outcomes, lambda subject: pattern(0) * (subject % 2 == 0))
    model, new = prognose(root, folds=3), write_patients(tmp_path / "new", outcomes, seed=1)
    for image in images(new):
        add_mask(image, BRAIN & (pattern(0) == 0))
    assert model.metrics["auc"] > 0.9
    assert 0.2 < api.predict(model.output_dir, new, output_dir=tmp_path / "out").predictions.p_yes.mean() < 0.8


@pytest.mark.parametrize("spacing", [20, 6])
def test_censored_frames_do_not_tell_the_class(spacing, tmp_path, decode):
    """One class always loses the frames at its peak, in windows and in GLM estimates."""
    root = write_study(tmp_path, 8)
    for seed, (image, table) in enumerate(zip(images(root), tables(root), strict=True)):
        events = block_events(["moved", "still"], seed, blocks=12, duration=2, spacing=spacing)
        n_frames = events[-1][0] // 2 + 14
        save_image(image, bold([(*event[:2], "a") for event in events], "a", n_frames, 2.0, seed, 12))
        save_table(table, COLUMNS, events)
        censor(image, [onset // 2 + 3 for onset, _, name in events if name == "moved"], n_frames)
    metrics = decode(root, folds=4, confounds="none").metrics
    assert metrics["accuracy"] < 0.62 and "coverage" in metrics["confounded_by"]


def test_an_event_that_loses_most_of_its_frames_is_counted(study):
    censor(images(study)[0], range(7), 46)
    samples = cut_windows(load_cohort(study))
    assert len(samples.items) == 15 and [reason for _, reason, _ in samples.left_out] == [
        "most of its frames are censored"
    ]


@pytest.mark.parametrize("scale", ["zscore", "percent"])
def test_filled_values_follow_the_planted_response_by_every_route(scale, tmp_path):
    root = write_study(tmp_path, 12, classes=["a"], effect=8, blocks=4)
    whole = prepare(load_cohort(root), scale=scale).series(0)
    add_mask(images(root)[0], BRAIN & (np.arange(8) > 1)[:, None, None])
    censor(images(root)[0], [5, 6, 15], 46)
    cohort = load_cohort(root)
    samples = cut_windows(cohort, classes=["a"])
    store = with_frames_filled(samples, prepare(cohort, scale=scale, confounds="none"))
    store = with_voxels_filled(samples, store, mean_response(samples, store, range(1, 12)))
    active, weights = torch.from_numpy(pattern(0)[BRAIN] > 0), torch.randn(2, 210)
    error = (store.series(0) - whole)[:, active]
    assert error.square().mean() < 0.1 * whole[:, active].square().mean()
    assert error[[5, 6, 15]].abs().mean() < 0.35 * whole[[5, 6, 15]][:, active].abs().mean()
    torch.testing.assert_close(store.project(0, weights), store.series(0) @ weights.T, atol=0.02, rtol=0)
