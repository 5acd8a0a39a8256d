import json
from fractions import Fraction

import numpy as np
import pytest

from monai_fmri.cohorts.blocks import merged_blocks
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.records import Event
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.errors import InputError
from monai_fmri.images.frames import nearest_frames
from tests.studies import bold, images, load_image, save_image, save_table, sidecar, tables, write_study

COLUMNS = ["onset", "duration", "trial_type"]


def frames_of(folder, subject="01", **settings):
    samples = cut_windows(load_cohort(folder), **settings)
    return [sample.frames.tolist() for sample in samples.items if sample.subject == subject]


def test_a_header_in_milliseconds(study):
    save_image(images(study)[0], load_image(images(study)[0]), repetition_time=2000, unit="msec")
    assert load_cohort(study).runs[0].repetition_time == 2


def test_the_sidecar_beats_the_header_and_this_is_said_once(study):
    sidecar(study, RepetitionTime=2.1)
    cohort = load_cohort(study)
    assert {run.repetition_time for run in cohort.runs} == {2.1}
    assert len(cohort.notes) == 1 and "2.1 s" in cohort.notes[0]


@pytest.mark.parametrize("header", [{"repetition_time": 0}, {"unit": "unknown"}])
def test_a_missing_repetition_time_is_never_guessed(study, header):
    save_image(images(study)[1], load_image(images(study)[1]), **header)
    with pytest.raises(InputError, match=r"sub-02.*no repetition time.*`repetition_time`"):
        load_cohort(study)
    assert load_cohort(study, repetition_time=2).runs[1].repetition_time == 2


@pytest.mark.parametrize(("value", "cause"), [(2000, "milliseconds"), ("2", "number of seconds")])
def test_an_impossible_sidecar(study, value, cause):
    sidecar(study, RepetitionTime=value)
    with pytest.raises(InputError, match=cause):
        load_cohort(study)


def test_different_repetition_times_cover_the_same_seconds(study):
    write_study(study, ["fast"], repetition_time=0.5)
    np.testing.assert_allclose(0.5 * np.array(frames_of(study, "fast")), 2.0 * np.array(frames_of(study)))


def test_an_onset_of_2_4_s_at_0_8_s_is_frame_3(tmp_path):
    write_study(tmp_path, 1, repetition_time=0.8)
    save_table(tables(tmp_path)[0], COLUMNS, [(2.4, 4, "a"), (40, 4, "b")])
    assert frames_of(tmp_path)[0][0] == 3


@pytest.mark.parametrize("seed", range(5))
def test_onsets_go_to_the_nearest_frame_in_exact_arithmetic(seed):
    random = np.random.default_rng(seed)
    for step, start, onset in zip(
        random.integers(10, 300, 400), random.integers(0, 100, 400), random.integers(0, 9000, 400), strict=True
    ):
        assert (
            nearest_frames(onset / 10 - start / 100, step / 100)
            == (Fraction(int(10 * onset - start), int(step)) + Fraction(1, 2)) // 1
        )


def test_start_time_shifts_the_frames(study):
    before = frames_of(study)
    sidecar(study, RepetitionTime=2, StartTime=1.2)
    assert frames_of(study) == (np.array(before) - 1).tolist()


def test_volume_timing(study):
    sidecar(study, VolumeTiming=(2 + 2.0 * np.arange(46)).tolist())
    assert frames_of(study)[0][0] == 1
    sidecar(study, VolumeTiming=[0, 1, 2, 6, 7, 8])
    with pytest.raises(InputError, match="VolumeTiming is irregular"):
        load_cohort(study)


@pytest.mark.parametrize(("shortest", "n_frames"), [(0, 6), (4, 6), (10, 8)])
def test_the_default_window_outlasts_the_short_events_by_six_seconds_and_is_at_least_twelve(
    shortest, n_frames, tmp_path
):
    write_study(tmp_path, 2, duration={"face": shortest, "house": 14})
    assert {len(frames) for frames in frames_of(tmp_path)} == {n_frames}
    assert frames_of(tmp_path, window=4, delay=6)[0] == [5, 6]


def test_a_window_moves_back_one_frame_or_is_counted_and_the_papers_is_cut_short(study):
    save_table(tables(study)[0], COLUMNS, [(4, 8, "face"), (80, 8, "house"), (84, 20, "face")])
    samples = cut_windows(load_cohort(study))
    assert frames_of(study) == [list(range(2, 9)), list(range(39, 46))]
    assert samples.left_out == {("event", "its window does not fit in the run", "face"): 1}
    assert frames_of(study, whole_events=28)[2] == [42, 43, 44, 45]


def test_a_few_events_outside_the_run_are_counted(study):
    save_table(
        tables(study)[0],
        COLUMNS,
        [(-6, 8, "face"), (4, 8, "face"), (24, 8, "house"), (44, 8, "face"), (500, 8, "face")],
    )
    assert load_cohort(study).left_out == {("event", "starts before or after the run", "face"): 2}


def test_onsets_in_milliseconds(study):
    save_table(tables(study)[2], COLUMNS, [(4000, 8000, "face"), (24000, 8000, "house")])
    with pytest.raises(InputError, match=r"sub-03.*events.tsv: 2 of 2 events lie outside the run"):
        load_cohort(study)


def test_back_to_back_events_of_one_class_are_one_block():
    events = [Event(0, 0.5, "a"), Event(2, 0.5, "a"), Event(4, 0.5, "b"), Event(5, 0.5, "a"), Event(20, 1, "a")]
    blocks = [(block.onset, block.duration) for block in merged_blocks(tuple(events), 2.0)]
    assert blocks == [(0, 2.5), (4, 0.5), (5, 0.5), (20, 1)]
    assert merged_blocks(tuple(events), None) == events


def test_a_rapid_design_is_decoded_from_glm_estimates(tmp_path, decode):
    write_study(tmp_path, 5)
    for seed, (image, table) in enumerate(zip(images(tmp_path), tables(tmp_path), strict=True)):
        labels = np.random.default_rng(seed).choice(["a", "b", "c"], 60)
        events = [(4 + 4 * index, 1, label) for index, label in enumerate(labels)]
        save_image(image, bold(events, "abc", 135, 2.0, seed, effect=8))
        save_table(table, COLUMNS, events)
    result = decode(tmp_path)
    assert result.metrics["accuracy"] > 0.9
    assert "GLM estimates" in (result.output_dir / "report.html").read_text()
    assert json.loads((result.output_dir / "config.json").read_text())["settings"]["merge_gap"] == 2
