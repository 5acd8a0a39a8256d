"""Labels are drawn after the images are made, so the inputs must be the same and the score that of guessing."""

import numpy as np
import pandas as pd
import pytest
import torch
from nilearn.glm.first_level import make_first_level_design_matrix
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold, cross_val_score

from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare
from monai_fmri.features.events import Events
from tests.studies import BRAIN, COLUMNS, bold, images, load_image, save_image, save_table, tables, write_study


def trains(random, length, count, spacing, rest):
    steps = random.uniform(*spacing, (count, length))
    steps[:, -1] += rest
    return np.round(8 + np.cumsum(steps) - steps.ravel(), 2)


def write_alike(root, onsets, duration, subjects=4, effect=4):
    """Every event evokes the same response."""
    write_study(root, subjects)
    for seed, image in enumerate(images(root)):
        events = [(onset, duration, "a") for onset in onsets]
        save_image(image, bold(events, "a", int(onsets[-1] / 2) + 15, 2.0, seed, effect))
    return root


def label(root, onsets, draw, duration):
    for table in tables(root):
        save_table(table, COLUMNS, [(onset, duration(name), name) for onset, name in zip(onsets, draw(), strict=True)])


def inputs(root, **rules):
    """What the voxel path reads of each case, by run and onset."""
    cohort = load_cohort(root, events=EventRules(**rules))
    samples, store = cut_windows(cohort), prepare(cohort)
    linear, found = Events(samples, store).smoothed(), {}
    for sample in samples.items:
        rows, index = linear.rows(sample.run, [sample], store.series(sample.run))
        found[sample.run, sample.event.onset] = rows[index[0]]
    return found


@pytest.mark.parametrize("seed", range(8))
def test_other_labels_give_the_same_inputs(seed, tmp_path):
    random = np.random.default_rng(seed)
    least = random.choice([1.5, 2, 4, 14])
    onsets = trains(random, random.integers(4, 12), 3, (least, least + random.choice([0, 3])), random.choice([0, 16]))
    root, duration, each = write_alike(tmp_path, onsets, 1.0, subjects=2), random.choice([0, 0.5, 1.4]), []
    for shares in ([0.5, 0.3, 0.2], [0.8, 0.1, 0.1]):
        label(root, onsets, lambda: random.choice(list("abc"), len(onsets), p=shares), lambda _: duration)  # noqa: B023
        each.append(inputs(root))
    assert len(each[0]) == 2 * len(onsets)
    torch.testing.assert_close(*each)
    if duration < least:  # Nor does an estimate depend on which other classes were chosen.
        chosen = inputs(root, conditions=["a", "b"])
        torch.testing.assert_close(chosen, {key: each[1][key] for key in chosen}, atol=1e-4, rtol=0)


@pytest.mark.parametrize("stated", [{"go": 1.5, "nogo": 1.5}, {"go": 0.4, "nogo": 1.9}])
def test_trials_that_respond_alike_score_chance(stated, tmp_path, decode):
    random = np.random.default_rng(0)
    onsets = trains(random, 20, 4, (2, 2), 20)
    root = write_alike(tmp_path, onsets, 1.5, subjects=8, effect=12)
    label(root, onsets, lambda: random.choice(["go", "nogo"], 80, p=[0.7, 0.3]), stated.get)
    metrics = decode(root, folds=4).metrics
    assert metrics["n_test"] == 640 and abs(metrics["balanced_accuracy"] - 0.5) < 0.04


def test_a_button_press_that_one_class_lists_does_not_tell_it(tmp_path, decode):
    random = np.random.default_rng(1)
    onsets = trains(random, 60, 1, (3, 6), 0)
    root = write_alike(tmp_path, onsets, 1.5, subjects=6, effect=20)
    for table in tables(root):
        rows = [(onset, 1.5, random.choice(["go", "nogo"])) for onset in onsets]
        save_table(table, COLUMNS, rows + [(onset + 0.5, 0, "press") for onset, _, name in rows if name == "go"])
    assert abs(decode(root, folds=3, conditions=["go", "nogo"]).metrics["accuracy"] - 0.5) < 0.07


@pytest.mark.parametrize(("length", "rest"), [(12, 12), (3, 10), (16, 0)])
def test_blocks_of_stimuli_are_joined_with_no_setting_and_that_is_said(length, rest, tmp_path, decode):
    root, onsets = write_study(tmp_path, 4), trains(np.random.default_rng(0), length, 6, (2, 2), rest)
    for seed, (image, table) in enumerate(zip(images(root), tables(root), strict=True)):
        names = np.repeat(np.roll(list("abcabc"), seed), length)
        events = [(onset, 0.5, name) for onset, name in zip(onsets, names, strict=True)]
        save_image(image, bold(events, "abc", int(onsets[-1] / 2) + 15, 2.0, seed, 10))
        save_table(table, COLUMNS, events)
    result = decode(root, folds=4)
    assert result.metrics["n_test"] == 24 and result.metrics["accuracy"] > 0.9
    assert f"{24 * length} events were joined into 24 blocks" in (result.output_dir / "report.html").read_text()


def test_a_model_of_trials_joins_nothing_in_a_run_that_happens_to_hold_one_class(tmp_path, decode, run):
    random, onsets = np.random.default_rng(0), 8 + 2.0 * np.arange(20)
    root = write_alike(tmp_path / "study", onsets, 1.5)
    label(root, onsets, lambda: random.choice(["go", "nogo"], 20), lambda _: 1.5)
    model = decode(root).output_dir
    label(root, onsets, lambda: ["go"] * 20, lambda _: 1.5)
    assert len(run(root, config="inference", model_dir=model).predictions) == 80


def test_two_conditions_of_a_rapid_design_do_as_well_as_nilearns_single_trial_estimates(tmp_path, decode):
    root, estimates, labels = write_study(tmp_path, 6), [], []
    for seed, (image, table) in enumerate(zip(images(root), tables(root), strict=True)):
        random = np.random.default_rng(seed)
        onsets, names = trains(random, 90, 1, (3, 5), 0), random.choice(list("abcdef"), 90)
        events = [(onset, 1, name) for onset, name in zip(onsets, names, strict=True)]
        # The other classes evoke the first two's patterns, so they mislead unless they are modelled.
        evoked = [(onset, 1, "ab"["abcdef".index(name) % 2]) for onset, _, name in events]
        save_image(image, bold(evoked, "ab", int(onsets[-1] / 2) + 15, 2.0, seed, 3))
        save_table(table, COLUMNS, events)
        series = load_image(image)[BRAIN].T
        each = pd.DataFrame({"onset": onsets, "duration": 1, "trial_type": [f"t{n:02d}" for n in range(90)]})
        design = make_first_level_design_matrix(2.0 * np.arange(len(series)), each, hrf_model="spm")
        estimates.append(np.linalg.lstsq(design, series)[0][:90][np.isin(names, ["a", "b"])])
        labels.append(names[np.isin(names, ["a", "b"])])
    groups, model = np.repeat(range(6), list(map(len, labels))), LinearDiscriminantAnalysis("lsqr", "auto")
    peer = cross_val_score(model, np.vstack(estimates), np.hstack(labels), groups=groups, cv=GroupKFold(6)).mean()
    result = decode(root, conditions=["a", "b"], folds=6, smoothing=None)
    assert "GLM estimates" in (result.output_dir / "report.html").read_text()
    assert result.metrics["accuracy"] >= max(peer, 0.75)


def test_brief_events_are_followed_past_their_peak(tmp_path, decode):
    root = write_study(tmp_path, 6, blocks=6, duration=0.5, spacing=16, effect=7)
    default, short = (decode(root, folds=3, window=window).metrics["accuracy"] for window in (None, 4))
    assert default > 0.9 and short < 0.8


def cases_of(root, labels_of_run, presses=False):
    """Twelve stimuli at a time, 2 s apart, with `labels_of_run` giving each run's 48 classes."""
    onsets = 4 + 2 * np.arange(48) + 12 * (np.arange(48) // 12)
    for index, table in enumerate(tables(root)):
        rows = [(onset, 0.5, label) for onset, label in zip(onsets, labels_of_run(index), strict=True)]
        save_table(table, COLUMNS, rows + [(onset + 0.6, 0, "press") for onset in onsets[::5] if presses])
    return cut_windows(load_cohort(root, events=EventRules(conditions=["a", "b"]))).items


def test_stimuli_are_joined_across_button_presses_but_never_in_runs_that_were_shuffled(tmp_path):
    root, random = write_study(tmp_path, 4, runs=2, blocks=4), np.random.default_rng(0)
    blocked = np.repeat(list("abba"), 12)
    assert len(cases_of(root, lambda _: blocked, presses=True)) == 8 * 4
    for other_run in (lambda: blocked, lambda: ["a"] * 48, lambda: random.choice(["b", "a"], 48, p=[0.85, 0.15])):
        cases = cases_of(
            root, lambda at, own=other_run: own() if at % 2 else random.choice(["a", "b"], 48, p=[0.85, 0.15])
        )
        assert len(cases) == 8 * 48
