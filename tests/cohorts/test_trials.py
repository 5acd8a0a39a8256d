import shutil

import numpy as np
import pytest

from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.trials import MOTION_REASON, cut_trials
from monai_fmri.errors import InputError
from tests.studies import MOTION, images, save_table, tables, write_study

PAPER = {"trial_types": ["AX", "BX"], "cue_offsets": [0, 2, 4], "probe_offsets": [0, 2, 4]}
PAIRS = [(10, 1, "AX", "cue", "n/a"), (14, 1, "AX", "probe", 1), (40, 1, "BX", "cue", "n/a"), (48, 1, "BX", "probe", 0)]


def trials_of(folder, rows, event_filter=None, **settings):
    save_table(tables(folder)[0], ["onset", "duration", "trial_type", "part", "correct"], rows)
    cohort = load_cohort(folder, events=EventRules(cue_and_probe=["cue", "probe"], event_filter=event_filter))
    trials = cut_trials(cohort, **PAPER, **settings)
    return [trial.frames.tolist() for trial in trials.items], cohort.left_out + trials.left_out


@pytest.fixture
def one(tmp_path):
    return write_study(tmp_path, 1)


def test_six_frames_from_cue_and_probe_rows(one):
    assert trials_of(one, PAIRS)[0] == [[5, 6, 7, 7, 8, 9], [20, 21, 22, 24, 25, 26]]


def test_six_frames_from_a_row_per_trial_at_another_repetition_time(tmp_path):
    write_study(tmp_path, 1, repetition_time=1.2)
    assert trials_of(tmp_path, [(12, 5, "AX", "x", 1)])[0] == [[10, 12, 13, 15, 17, 18]]


def test_halves_of_trials_are_counted(one):
    frames, left_out = trials_of(one, [(2, 1, "AX", "probe", 1), *PAIRS, (60, 1, "BX", "cue", "n/a")])
    assert len(frames) == 2
    assert left_out == {("event", "a probe without its cue", "AX"): 1, ("event", "a cue without its probe", "BX"): 1}


def test_a_filter_on_the_probe_row_keeps_the_whole_trial(one):
    assert trials_of(one, PAIRS, {"correct": 1})[0] == [[5, 6, 7, 7, 8, 9]]


@pytest.mark.parametrize("given_as", ["flag", "displacement"])
def test_a_trial_with_a_moved_frame_is_dropped(one, given_as):
    moved = np.zeros((46, 7))
    moved[slice(25, 26) if given_as == "flag" else slice(25, None), 6 if given_as == "flag" else 0] = 1
    save_table(
        images(one)[0].with_name("sub-01_task-x_run-1_desc-confounds_timeseries.tsv"), [*MOTION, "motion_flag"], moved
    )
    assert trials_of(one, PAIRS, motion_threshold=0.9) == ([[5, 6, 7, 7, 8, 9]], {("event", MOTION_REASON, "01"): 1})


def test_several_sessions_need_a_baseline(one):
    save_table(tables(one)[0], ["onset", "duration", "trial_type"], [(10, 1, "AX")])
    for session in ("01", "02"):
        (one / f"sub-01/ses-{session}/func").mkdir(parents=True)
        for path in (one / "sub-01/func").iterdir():
            shutil.copy(path, one / f"sub-01/ses-{session}/func" / path.name.replace("_task", f"_ses-{session}_task"))
    shutil.rmtree(one / "sub-01/func")
    with pytest.raises(InputError, match=r"several sessions \(01, 02\).*`session`"):
        cut_trials(load_cohort(one), **PAPER)
    assert len(cut_trials(load_cohort(one, session=1), **PAPER).items) == 1
