import numpy as np
import pytest

from monai_fmri.cohorts.confounds import read_confounds
from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.trials import cut_trials
from monai_fmri.errors import InputError
from monai_fmri.targets.outcomes import read_outcomes
from tests.studies import MOTION, add_confounds, head_motion, save_table, tables, write_study

CLEAN = "onset\tduration\ttrial_type\n4.5\t8.25\tface\n24.0\t8.0\thouse\n"


def events_of(study, text, **rules):
    tables(study)[0].write_bytes(text if isinstance(text, bytes) else text.encode())
    cohort = load_cohort(study, events=EventRules(**rules))
    return [(e.onset, e.duration, e.label) for e in cohort.runs[0].events if e.wanted], cohort.left_out


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN + "\n\t\t\n",
        CLEAN.replace("\t", " \t "),
        CLEAN.replace("onset", "Onset"),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.replace(".", ","),
        CLEAN.replace("face", '"face"'),
        "My events, run 1\n\n" + CLEAN,
        "Onset times;;\n" + CLEAN.replace("\t", ";"),
        "sep=;\r\n" + CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.replace("trial_type", "trial_type\tnote").replace("face", "face\tfine"),
        "extra\ttrial_type\tonset\tduration\nx\thouse\t24\t8\ny\tface\t4.5\t8.25\n",
    ],
)
def test_events_as_people_save_them(study, text):
    assert events_of(study, text) == ([(4.5, 8.25, "face"), (24, 8, "house")], {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("\thouse", ""), "line 3: the row ends before `trial_type`"),
        (CLEAN.replace("\t", ",").replace(".", ","), "line 2: 5 cells"),
        (CLEAN.replace("trial_type", "kind"), "no column `trial_type`.*label_column"),
        (CLEAN.replace("onset", "start"), "no column `onset`"),
        (CLEAN.replace("4.5", "4.5 s"), "line 2, `onset`"),
        (CLEAN.replace("24.0", "1,024").replace("4.5", "4"), "'1,024' is not a plain number"),
        (CLEAN.replace("8.0", "-8"), "negative duration"),
        (CLEAN.replace("face", '"face'), "quot"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("face", "face\0"), "line 2: holds the control character"),
        ("", "no column"),
    ],
)
def test_events_that_are_ambiguous_or_broken(study, text, cause):
    with pytest.raises(InputError, match=f"sub-01_task-x_run-1_events.tsv.*{cause}"):
        events_of(study, text)


def test_instant_events_and_events_without_a_class(study):
    events, left_out = events_of(study, CLEAN.replace("8.25", "n/a").replace("8.0", "0") + "40\t1\tn/a\n")
    assert events == [(4.5, 0, "face"), (24, 0, "house")]
    assert left_out == {("event", "no `trial_type`", ""): 1}


def test_header_only_events_are_counted(study):
    assert events_of(study, "onset\tduration\ttrial_type\n")[1] == {("run", "no usable events", "01"): 1}


def test_classes_that_differ_only_by_case(study):
    with pytest.raises(InputError, match="'Face' in .*sub-01.* and 'face' in .*sub-02"):
        events_of(study, CLEAN.replace("face", "Face"))
    assert events_of(study, CLEAN.replace("face", "Face"), conditions={"f": ["Face", "face"]})[0] == [(4.5, 8.25, "f")]


def test_label_column_conditions_and_filter(study):
    for table in tables(study):
        rows = [(4, 1, "a", 1.0), (14, 1, "b", "TRUE"), (24, 1, "c", 1), (34, 1, "a", 0), (44, 1, "d", 1)]
        save_table(table, ["onset", "duration", "kind", "correct"], rows)
    rules = {"label_column": "kind", "conditions": {"ab": ["a", "b"], "c": "c"}, "event_filter": {"correct": 1}}
    events, left_out = events_of(study, tables(study)[0].read_text(), **rules)
    assert events == [(4, 1, "ab"), (14, 1, "ab"), (24, 1, "c")]
    assert left_out == {
        ("event", "removed by `event_filter`", "ab"): 4,
        ("event", "not among the chosen conditions", "d"): 4,
    }


def test_a_table_past_the_size_limit_is_refused_unread(study):
    with tables(study)[0].open("wb") as stream:
        stream.truncate(2**34)
    with pytest.raises(InputError, match="larger than the limit"):
        load_cohort(study)


def outcomes_of(folder, rows, **settings):
    save_table(folder / "participants.tsv", ["participant_id", "better"], rows)
    trials = cut_trials(load_cohort(folder), trial_types=["face"], cue_offsets=[0], probe_offsets=[0])
    return read_outcomes(trials, "better", **settings)


@pytest.mark.parametrize(
    ("yes", "no"), [("yes", "no"), ("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("improver", "non-improver")]
)
def test_outcome_spellings(study, yes, no):
    rows = [("sub-01", no), ("02", yes), ("sub-03", yes.upper()), ("sub-04", no)]
    outcomes = outcomes_of(study, rows)
    assert (outcomes.y.tolist(), outcomes.names) == ([0, 1, 1, 0], [no, yes])
    assert outcomes_of(study, rows, positive=no).y[0] == 1


def test_subjects_001_and_1_are_distinct(tmp_path):
    write_study(tmp_path, ["001", "1", "2", "3"])
    assert outcomes_of(tmp_path, [("001", 1), ("sub-1", 0), ("2", 1), ("3", 0)]).y.tolist() == [1, 0, 1, 0]


def test_subjects_without_an_outcome_a_row_or_scans_are_counted(tmp_path):
    rows = [("01", 1), ("02", 0), ("02", "0.0"), ("03", "n/a"), ("05", 1), ("06", 0), ("09", 1)]
    outcomes = outcomes_of(write_study(tmp_path, 6), rows)
    assert outcomes.y.tolist() == [1, 0, 1, 0]
    assert sorted(
        name
        for names in Ledger.of(outcomes.samples.cohort, outcomes.samples).reasons("subject").values()
        for name in names
    ) == ["03", "04", "09"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("01", 1), ("sub-01", 0), ("02", 0)], "subject 01 is listed with `better` 1 and 0"),
        ([("01", 1), ("02", 1)], "must differ"),
        ([("01", 1), ("02", 0), ("03", 2)], "codes or amounts"),
        ([("1", 1), ("2", 0)], "leading zeros"),
        ([("01", 1), ("", 0)], "line 3: no `participant_id`"),
    ],
)
def test_unusable_outcomes(study, rows, cause):
    with pytest.raises(InputError, match=f"participants.tsv.*{cause}"):
        outcomes_of(study, rows)


def test_every_motion_format_gives_the_same_displacement(tmp_path):
    motion = head_motion(20)
    change = np.abs(np.diff(motion, axis=0))
    expected = [0, *(change[:, :3].sum(axis=1) + 50 * change[:, 3:].sum(axis=1))]
    np.savetxt(tmp_path / "mcf.par", motion[:, [3, 4, 5, 0, 1, 2]], delimiter="  ")
    np.savetxt(tmp_path / "rp_run.txt", motion)
    np.savetxt(tmp_path / "Movement_Regressors.txt", np.hstack([motion[:, :3], np.degrees(motion[:, 3:]), motion]))
    rows = [[*row, value] for row, value in zip(motion, ["n/a", *expected[1:]], strict=True)]
    save_table(tmp_path / "confounds.tsv", [*MOTION, "framewise_displacement"], rows)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_confounds(path, 20).displacement, expected, atol=1e-9)
    with pytest.raises(InputError, match="does not tell its column order"):
        read_confounds((tmp_path / "rp_run.txt").rename(tmp_path / "motion.txt"), 20)


@pytest.mark.parametrize("ending", ["desc-confounds_timeseries.tsv", "desc-confounds_regressors.tsv"])
def test_confounds_are_found_and_must_have_the_runs_length(study, ending):
    add_confounds(study, ending)
    assert load_cohort(study).runs[0].confound_names == set(MOTION)
    save_table(next(study.rglob(f"sub-02*{ending}")), MOTION, head_motion(45))
    with pytest.raises(InputError, match=r"sub-02.*45 rows, but its run has 46 frames"):
        load_cohort(study)
