"""Only what the job uses can stop it, and nothing is guessed in silence."""

import unicodedata

import nibabel as nib
import numpy as np
import pytest

from monai_fmri.cli import main
from monai_fmri.cohorts.censoring import moved_frames
from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.timing_files import read_timing
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare
from monai_fmri.errors import InputError
from monai_fmri.features.missing import with_frames_filled
from monai_fmri.report.brains import backdrop_of
from tests.studies import (
    AFFINE,
    BRAIN,
    COLUMNS,
    MOTION,
    SHAPE,
    head_motion,
    images,
    load_image,
    pattern,
    save_image,
    save_table,
    sidecar,
    tables,
    write_study,
)


def wanted(cohort):
    return [[(event.onset, event.duration, event.label) for event in run.events if event.wanted] for run in cohort.runs]


def append(table, *rows):
    table.write_text(table.read_text() + "".join("\t".join(map(str, row)) + "\n" for row in rows))


def test_faults_in_rows_that_are_not_used_stop_nothing(study, clean_study):
    append(
        tables(study)[0],
        ("soon", "?", "note"),
        (3, -7, "note"),
        *[(9e6 + n, 0, "trigger") for n in range(9)],
        ["End of run"],
    )
    rules = EventRules(conditions=["face", "house"])
    assert wanted(load_cohort(study, events=rules)) == wanted(load_cohort(clean_study))
    (study / "participants.tsv").write_bytes("id\tage\n".encode("utf-16"))
    (study / "dataset_description.json").write_text("{")
    main(["datalist", str(study), "--conditions", "face", "house"])


def test_a_placeholder_repetition_time(study):
    for image in images(study):
        save_image(image, load_image(image), repetition_time=1.0)
    with pytest.raises(InputError, match="repetition time of 1 s seems a placeholder"):
        load_cohort(study)
    assert len(cut_windows(load_cohort(study, repetition_time=2)).items) == 16
    assert len(load_cohort(write_study(study.parent / "true", repetition_time=1.0)).runs) == 4


@pytest.mark.parametrize(("n_frames", "used"), [(3, 3), (12, 3), (30, 4)])
def test_a_run_that_was_stopped_early(study, n_frames, used):
    save_image(images(study)[1], load_image(images(study)[1])[..., :n_frames])
    ledger = Ledger.of(load_cohort(study)).to_dict()
    assert ledger["run"] == {"found": 4, "used": used, "left_out": {"stopped early": 1} if used == 3 else {}}
    assert ledger["event"]["used"] == (12 if used == 3 else 15)


def test_times_just_below_zero_are_zero(study):
    save_table(tables(study)[0], COLUMNS, [(-0.004, 8, "face"), (24, -0.0005, "house")])
    assert wanted(load_cohort(study))[0] == [(0, 8, "face"), (24, 0, "house")]


def test_filler_rows_are_counted_and_no_class(study, clean_study):
    for count, table in enumerate(tables(study)):
        append(table, *[(0, 0.5 * row, "NULL") for row in range(count)])
    cohort = load_cohort(study)
    assert wanted(cohort) == wanted(load_cohort(clean_study)) and cohort.left_out == {
        ("event", "a filler row with onset 0", "NULL"): 6
    }


@pytest.mark.parametrize(("one", "other"), [("1", "1.0"), ("é", unicodedata.normalize("NFD", "é"))])
def test_two_spellings_are_one_class(study, one, other, decode, run):
    for index, table in enumerate(tables(study)):
        table.write_text(table.read_text().replace("face", other if index % 2 else one))
    for conditions in (None, [one, "house"]):
        assert cut_windows(load_cohort(study, events=EventRules(conditions=conditions))).counts() == {
            one: 8,
            "house": 8,
        }
    new = write_study(study.parent / "new", ["x"], classes=[other, "house"], seed=1)
    assert run(new, config="evaluate", model_dir=decode(study).output_dir).metrics["n_test"] == 4


def test_subjects_who_lack_a_rare_class_are_still_decoded(tmp_path, decode):
    root = write_study(tmp_path, 2, runs=3)
    append(tables(root)[0], (76, 2, "missed"))
    result = decode(root, within_subject=True)
    assert result.predictions.groupby("subject").size().to_dict() == {"01": 13, "02": 12}
    assert result.metrics["accuracy_by_subject"]["02"] > 0.8


def timed(root, ending, text_of):
    """A list in which each subject's two runs name the same files, or their own if `text_of` gives one for each."""
    rows, events = [], wanted(load_cohort(root))
    for index, image in enumerate(images(root)):
        folder = root / "timing" / (image.parts[-3] if ending == ".1D" else image.name[:-7])
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("face", "house"):
            own = events[index - index % 2 :][:2] if ending == ".1D" else [events[index]]
            (folder / f"{name}{ending}").write_text(
                "".join(text_of([one[0] for one in run if one[2] == name]) for run in own)
            )
        rows.append((image.parts[-3], image, folder / f"*{ending}"))
    return save_table(root / "runs.tsv", ["subject", "image", "events"], rows), events


@pytest.mark.parametrize(
    ("ending", "text_of", "duration"),
    [
        (".1D", lambda onsets: " ".join(map(str, onsets)) + "\n", 0),
        (".1D", lambda onsets: "# a comment\n" + " ".join(f"{onset}*0.3:8" for onset in onsets) + " *\n", 8),
        (".txt", lambda onsets: " ".join(map(str, onsets)) + "\n", 0),
        (".txt", lambda onsets: "".join(f"{onset}\n" for onset in onsets), 0),
        (".txt", lambda onsets: "".join(f"{int(any(0 <= 2 * n - at < 8 for at in onsets))}\n" for n in range(66)), 8),
        (".txt", lambda onsets: "".join(f"{onset} 8 {onset + 30}\n" for onset in onsets), 8),
    ],
    ids=["AFNI", "AFNI married", "AFNI as txt", "onsets", "FSL by frame", "FSL weighted"],
)
def test_timing_files_are_read_as_what_they_are(ending, text_of, duration, tmp_path):
    listed, events = timed(write_study(tmp_path, 2, runs=2, blocks=3), ending, text_of)
    expected = [[(onset, duration, label) for onset, _, label in run] for run in events]
    assert wanted(load_cohort(None, data_list=listed)) == expected
    main(
        [
            "datalist",
            str(tmp_path),
            "--data_list",
            str(listed),
            "--exclude",
            "*run-1*",
            "--output",
            str(tmp_path / "l.json"),
        ]
    )
    assert wanted(load_cohort(None, data_list=tmp_path / "l.json")) == expected[1::2]


def test_an_afni_file_with_rows_for_other_runs_is_an_error(tmp_path):
    listed, _ = timed(write_study(tmp_path, 2, runs=2, blocks=3), ".1D", lambda onsets: "4 24 44\n64 84\n")
    with pytest.raises(InputError, match="a row for each of 4 runs, but it is named by 2 listed"):
        load_cohort(None, data_list=listed)


def test_a_saved_list_follows_a_corrected_sidecar_or_header(study, tmp_path):
    main(["datalist", str(study), "--output", str(tmp_path / "list.json")])
    save_image(images(study)[0], load_image(images(study)[0]), repetition_time=2.2)
    assert [run.repetition_time for run in load_cohort(study, data_list=tmp_path / "list.json").runs] == [2.2, 2, 2, 2]
    sidecar(study, RepetitionTime=2.5)
    assert {run.repetition_time for run in load_cohort(study, data_list=tmp_path / "list.json").runs} == {2.5}


DISTANCE = np.linalg.norm(np.indices(SHAPE).T - [3, 4, 3], axis=-1).T


@pytest.mark.parametrize("chances", [np.where(pattern(0), 0.9, 0.02), np.exp(-((DISTANCE / 2.5) ** 2)).round(2)])
def test_a_mask_in_percent_is_the_mask_from_0_to_1(chances, clean_study, tmp_path):
    for scale, kind in ((1, np.float32), (100, np.uint8)):
        mask = save_image(tmp_path / "mask.nii", (scale * chances).round(2).astype(kind))
        np.testing.assert_array_equal(prepare(load_cohort(clean_study), mask=mask).layout.mask, (chances > 0.5) & BRAIN)


@pytest.mark.parametrize("codes", [(1, 2, 3), (17, 53, 54), (1001, 2001, 2002)])
def test_a_label_image_is_no_mask(codes, clean_study, tmp_path):
    labels = save_image(
        tmp_path / "atlas.nii", sum(code * pattern(at) for at, code in enumerate(codes)).astype(np.int16)
    )
    with pytest.raises(InputError, match="atlas.nii: a label image of 3 regions"):
        prepare(load_cohort(clean_study), mask=labels)


def write_confounds(study, columns, spoiled=()):
    for seed, image in enumerate(images(study)):
        values = dict(zip(MOTION, head_motion(46, seed).T, strict=True)) | columns | dict(spoiled if seed == 1 else ())
        save_table(
            image.with_name(image.name.replace("bold.nii.gz", "desc-confounds_timeseries.tsv")),
            values,
            zip(*values.values(), strict=True),
        )


def test_a_confound_that_is_all_missing_stops_only_a_job_that_names_it(study):
    tissues = dict(zip(("csf", "white_matter"), np.random.default_rng(0).normal(size=(2, 46)), strict=True))
    write_confounds(study, tissues, {"csf": ["n/a"] * 46})
    store = prepare(load_cohort(study))
    assert store.strategy.confounds == [*MOTION, "white_matter"] and "no usable csf" in store.notes[0]
    with pytest.raises(InputError, match="sub-02.*`csf` has no value"):
        prepare(load_cohort(study, confounds=["csf"]), confounds=["csf"])
    next(study.rglob("sub-03*timeseries.tsv")).write_text("trans_x\n1\n")
    assert Ledger.of(load_cohort(study, confounds="none")).remarks() == [
        "1 confounds file: not regressed out, and unreadable"
    ]


def test_a_motion_threshold_holds_against_fmripreps_outliers(study):
    moved = {name: np.zeros(46) for name in MOTION} | {
        "trans_x": 0.6 * (np.arange(46) >= 9) + 2.0 * (np.arange(46) >= 20)
    }
    write_confounds(study, moved | {"motion_outlier00": np.eye(46)[9], "motion_outlier01": np.eye(46)[20]})
    run = load_cohort(study).runs[0]
    assert [np.flatnonzero(moved_frames(run, threshold)).tolist() for threshold in (0.9, 0.5, None)] == [
        [20],
        [9, 20],
        [9, 20],
    ]


def test_scrubbed_frames_are_missing_and_an_event_that_loses_most_is_counted(tmp_path):
    root, random = write_study(tmp_path, 2, blocks=5, effect=10), np.random.default_rng(0)
    names = [
        name + ending
        for name in [*MOTION, "csf", "white_matter"]
        for ending in ("", "_derivative1", "_power2", "_derivative1_power2")
    ]
    for image in images(root):
        displacement = np.isin(np.arange(106), [*range(12, 18), 37])
        rows = np.column_stack([random.normal(0, 0.01, (106, 34)), displacement])
        save_table(
            image.with_name(image.name.replace("bold.nii.gz", "desc-confounds_timeseries.tsv")),
            [*names, "cosine00", "std_dvars", "framewise_displacement"],
            rows,
        )
        image.rename(str(image).replace("_bold", "_space-MNI152NLin2009cAsym_desc-preproc_bold"))
    cohort = load_cohort(root, confounds="scrubbing")
    samples = cut_windows(cohort, confounds="scrubbing")
    assert Ledger.of(cohort, samples).to_dict()["event"]["left_out"] == {"most of its frames are censored": 2}
    frame = with_frames_filled(samples, prepare(cohort, confounds="scrubbing")).frames(0, np.array([37]))[0]
    assert frame[(pattern(0) + pattern(1))[BRAIN] > 0].mean() > 0.3


@pytest.mark.parametrize(
    ("bits", "scale"), [(3 + 8, 1000), (1 + 8, 0.001), (2 + 8 + 64 + 128, 1), (7 + 8, 1), (1 + 8, 1)]
)
def test_units_become_millimetres(study, bits, scale):
    image = nib.Nifti1Image(load_image(images(study)[0]), np.diag([scale, scale, scale, 1]) @ AFFINE)
    image.header["xyzt_units"], image.header["pixdim"][4] = bits, 2
    image.to_filename(images(study)[0])
    run = load_cohort(study).runs[0]
    assert run.repetition_time == 2 and np.allclose(run.header.grid.affine, AFFINE, atol=1e-3)


def test_an_oblique_scan_is_drawn_along_its_own_axes(tmp_path):
    root, turn = write_study(tmp_path, 1), nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0, 0.3))
    save_image(images(root)[0], load_image(images(root)[0]), turn @ AFFINE)
    drawn = backdrop_of(prepare(load_cohort(root)), load_cohort(root)).image(BRAIN.astype(float))
    np.testing.assert_allclose(drawn.affine[:3, :3], 4 * np.eye(3), atol=1e-4)
    assert drawn.get_fdata().sum() == BRAIN.sum()


@pytest.mark.parametrize("ids", [["1", "2", "03", "04"], ["sub_01", "Sub-02", "03", "sub-04"]])
def test_ids_that_a_spreadsheet_changed_never_lose_a_family_in_silence(study, ids):
    save_table(
        study / "participants.tsv",
        ["Title of the sheet"],
        [["participant_id", "family_id"], *zip(ids, "aabb", strict=True)],
    )
    participants = load_cohort(study).participants
    if "1" in ids:
        with pytest.raises(InputError, match="lists 1, but the scans are of 01"):
            participants.families()
    else:
        assert participants.families() == {"01": "a", "02": "a", "03": "b", "04": "b"}


@pytest.mark.parametrize("text", ["4.5,8,1\n24,8,1\n", '"4,5";"8";"1"\n24;8;1\n', "# onset duration\n4.5, 8\n24, 8\n"])
def test_a_timing_file_that_a_spreadsheet_saved(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    assert read_timing(tmp_path / "a.txt") == [(4.5, 8), (24, 8)]


@pytest.mark.parametrize(
    ("text", "cause"), [("#DIV/0!\t8\t1\n24\t8\t1\n", "not a plain number"), ("4,8\n24,8\n", "one number or two")]
)
def test_a_timing_file_that_a_spreadsheet_spoiled(text, cause, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=f"a.txt, line 1: .*{cause}"):
        read_timing(tmp_path / "a.txt")


@pytest.mark.parametrize("cell", ['"Alice', "\x1b"])
def test_a_stray_mark_stops_the_job_only_in_a_cell_that_is_read(cell, study):
    clean, table = wanted(load_cohort(study)), tables(study)[0]
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([f"{header}\tword", f"{rows[0]}\t{cell}", *(f"{row}\tw" for row in rows[1:])]))
    assert wanted(load_cohort(study)) == clean
    with pytest.raises(InputError, match="line 2: `word` (starts with a quotation|holds the control)"):
        load_cohort(study, events=EventRules(label_column="word"))


def test_durations_in_milliseconds_are_an_error(study):
    save_table(tables(study)[0], COLUMNS, [(4, 8000, "face"), (24, 8000, "house")])
    with pytest.raises(InputError, match="its events last 8000 s"):
        load_cohort(study)


def test_datalist_checks_confounds_of_any_name(study):
    write_confounds(study, {})
    with pytest.raises(SystemExit, match="no column `pulse`"):
        main(["datalist", str(study), "--confounds", "pulse"])
