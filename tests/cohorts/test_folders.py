import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from monai_fmri.cli import main
from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.errors import InputError
from tests.studies import (
    AFFINE,
    BRAIN,
    ROOT,
    chances,
    head_motion,
    images,
    load_image,
    save_image,
    save_table,
    sidecar,
    tables,
)

MNI = "space-MNI152NLin2009cAsym"


def preprocess(raw, folder, *versions):
    for image in images(raw):
        for version in versions or [MNI]:
            stem = folder / image.parent.relative_to(raw) / image.name.replace("bold.nii.gz", version)
            save_image(stem.with_name(f"{stem.name}_desc-preproc_bold.nii.gz"), load_image(image))
            save_image(stem.with_name(f"{stem.name}_desc-brain_mask.nii.gz"), BRAIN.astype(np.uint8))
    return folder


def test_inherited_sidecars_and_events_with_any_entities(study):
    for path in [*images(study)[:2], tables(study)[0]]:
        subject = path.parents[1]
        (subject / "ses-a/func").mkdir(parents=True, exist_ok=True)
        run = "run-01" if "bold" in path.name else "run-1"
        path.rename(subject / "ses-a/func" / path.name.replace("_task-x_run-1", f"_ses-a_task-x_acq-b_dir-AP_{run}"))
    next(study.rglob("sub-02*events.tsv")).rename(study / "task-x_events.tsv")
    sidecar(study, RepetitionTime=2.1)
    (study / "sub-02" / "sub-02_task-x_acq-b_bold.json").write_text('{"RepetitionTime": 2.2}')
    first, second, *_ = load_cohort(study).runs
    assert (first.entry.events.name, first.repetition_time) == (
        "sub-01_ses-a_task-x_acq-b_dir-AP_run-1_events.tsv",
        2.1,
    )
    assert (second.entry.events.name, second.repetition_time, second.entry.session) == ("task-x_events.tsv", 2.2, "a")


@pytest.mark.parametrize("place", ["study/derivatives/fmriprep", "fmriprep", "derivatives/fmriprep"])
def test_derivatives_find_their_events_above_or_beside(study, place):
    folder = preprocess(study, study.parent / place)
    for start in [folder, *([study] if place.startswith("study") else [])]:
        cohort = load_cohort(start)
        assert [run.entry.events for run in cohort.runs] == tables(study)
        assert all(MNI in run.entry.image[0].name and MNI in run.entry.brain_mask.name for run in cohort.runs)
        assert cohort.name == "simulated study 0"


def test_two_raw_folders_beside_need_a_choice(study):
    folder = preprocess(study, study.parent / "fmriprep")
    other = shutil.copytree(study, study.parent / "other")
    with pytest.raises(InputError, match="raw_dir"):
        load_cohort(folder)
    assert load_cohort(folder, raw_dir=other).runs[0].entry.events == tables(other)[0]


@pytest.mark.parametrize(
    ("versions", "settings", "used"),
    [
        ([MNI, "space-T1w"], {}, MNI),
        ([MNI, "space-T1w"], {"within_subject": True}, "space-T1w"),
        ([f"{MNI}_res-1", f"{MNI}_res-2"], {}, "res-2"),
        ([f"echo-1_{MNI}", MNI], {}, f"run-1_{MNI}"),
        (["space-A", "space-B"], {"space": "B"}, "space-B"),
        ([f"echo-1_{MNI}", f"echo-2_{MNI}"], {"select": {"echo": 2}}, "echo-2"),
    ],
)
def test_one_version_of_each_run_is_used(study, versions, settings, used):
    runs = load_cohort(preprocess(study, study.parent / "fmriprep", *versions), **settings).runs
    assert len(runs) == 4 and all(used in run.entry.image[0].name for run in runs)


@pytest.mark.parametrize("versions", [["space-A", "space-B"], ["echo-1", "echo-2"]])
def test_versions_with_no_safe_default_are_listed(study, versions):
    with pytest.raises(InputError, match=", ".join(versions)):
        load_cohort(preprocess(study, study.parent / "fmriprep", *versions))


def test_raw_scans_of_several_subjects_are_refused(study):
    for shift, path in enumerate(images(study)):
        save_image(path, load_image(path), AFFINE + np.eye(4, k=3) * 3 * shift)
    with pytest.raises(InputError, match="not in a common space.*fMRIPrep.*within_subject"):
        load_cohort(study)
    with pytest.raises(InputError, match="space-T1w is each subject's own"):
        load_cohort(preprocess(study, study.parent / "fmriprep", "space-T1w"))


def test_rest_runs_hidden_files_odd_paths_and_a_read_only_folder(study, clean_study, decode):
    shutil.copy(images(study)[0], study / "sub-01/func/sub-01_task-rest_bold.nii.gz")
    (study / "sub-01/func/._sub-01_task-x_run-2_bold.nii.gz").write_text("x")
    folder = study.rename(study.parent / "mon étude #2, 100%")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    folder.chmod(0o555)
    np.testing.assert_array_equal(chances(decode(folder)), chances(decode(clean_study)))
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_every_problem_is_listed_at_once(study, capsys):
    images(study)[0].write_bytes(b"")
    tables(study)[1].write_text("start\tlength\n1\t2\n")
    (study / "sub-03/func/sub-03_task-x_run-1_bold.json").write_text("{oops")
    with pytest.raises(SystemExit) as exit:
        main(["datalist", str(study)])
    assert all(text in exit.value.code for text in ("3 problems", "is empty", "no column `onset`", "not valid JSON"))
    assert "face (2), house (2)" in capsys.readouterr().out


def test_a_written_data_list_gives_the_same_result(study, decode, tmp_path):
    save_table(
        study / "participants.tsv", ["participant_id", "family"], [(f"0{n}", "aabc"[n - 1]) for n in range(1, 5)]
    )
    main(["datalist", str(study), "--output", str(tmp_path / "list.json")])
    expected = chances(decode(study, group="family"))
    (study / "participants.tsv").unlink()
    np.testing.assert_array_equal(chances(decode(study, data_list=tmp_path / "list.json", group="family")), expected)


def test_a_data_lists_test_section_is_kept_and_may_not_leak(study, decode):
    items = [
        {"subject": image.parts[-3], "image": str(image.relative_to(study)), "events": str(table)}
        for image, table in zip(images(study), tables(study), strict=True)
    ]
    (study / "list.json").write_text(json.dumps({"training": items[1:], "test": items[:1]}))
    assert set(decode(study, data_list="list.json").predictions.subject) == {"01"}
    items[0]["subject"] = "02"
    (study / "list.json").write_text(json.dumps({"training": items[1:], "test": items[:1]}))
    with pytest.raises(InputError, match="subject 02 is in two sections"):
        decode(study, data_list="list.json")


def test_a_run_table_with_3d_series_and_three_column_files(clean_study, tmp_path, decode):
    rows = []
    for number, (image, table) in enumerate(zip(images(clean_study), tables(clean_study), strict=True), 1):
        for frame, volume in enumerate(np.moveaxis(load_image(image), 3, 0), 1):
            save_image(tmp_path / f"s{number}" / f"vol_{frame}.nii", volume)
        events = [line.split("\t") for line in table.read_text().splitlines()[1:]]
        for name in ("face", "house"):
            text = "".join(f"{onset} {duration} 1\n" for onset, duration, label in events if label == name)
            (tmp_path / f"s{number}" / f"{name}.txt").write_text(text)
        (tmp_path / f"s{number}" / "error.txt").write_text("0 0 0\n" * (number % 2))
        rows.append([f"0{number}", f"s{number}\\vol_*.nii", f"s{number}/*.txt", "2,0"])
    path = save_table(tmp_path / "runs.csv", ["Subject", "image", "events", "repetition_time"], rows, ";")
    assert load_cohort(None, data_list=path).left_out == {("event file", "empty", "error"): 4}
    np.testing.assert_array_equal(chances(decode(None, data_list=path)), chances(decode(clean_study)))


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "data_lists/examples").iterdir()))
def test_the_example_lists_describe_folders_that_load(example, tmp_path):
    """Every file that an example names is made up here."""
    text = (ROOT / "data_lists/examples" / example).read_text()
    names = [part.strip() for part in text.translate(str.maketrans('",\t', "\n\n\n")).splitlines() if "/" in part]
    for name in (name for name in names if name != "n/a"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "*" in name:
            for frame in range(20):
                nib.save(nib.Nifti1Image(np.ones((2, 2, 2)), AFFINE), str(path).replace("*", str(frame)))
        elif ".nii" in name:
            save_image(path, np.ones((2, 2, 2, 20)))
        elif name.endswith(".par") or "rp_" in name:
            np.savetxt(path, head_motion(20) / 50)
        else:
            path.write_text("onset\tduration\ttrial_type\n4\t2\ta\n" if name.endswith(".tsv") else "4 2 1\n")
    cohort = load_cohort(tmp_path, data_list=ROOT / "data_lists/examples" / example, events=EventRules())
    assert len(cohort.runs) == 3 and len(cohort.subjects) == 2
