"""No file of the user's is lost, and no result is stale or mixed."""

import json
import shutil
import threading

import numpy as np
import pytest

from monai_fmri.cli import main
from monai_fmri.errors import InputError
from monai_fmri.experiments import training
from tests.studies import (
    BRAIN,
    MOTION,
    add_confounds,
    head_motion,
    images,
    load_image,
    save_image,
    save_table,
    tables,
    write_patients,
    write_study,
)

MINE = [
    "tables/table1.docx",
    "tables/table3.tsv",
    "subjects/01/T1.mgz",
    "subjects/99/config.json",
    "variants/a.vcf",
    "maps/my_roi.nii.gz",
    "maps/pattern_mine.nii.gz",
    "table.tsv",
    "fits/first_level/beta.nii",
    "fits/repeat-0_fold-0/notes.txt",
    "tensorboard/mine/events.out.tfevents.1",
]


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("first", [{"explain": 2}, {"within_subject": True}], ids=["across", "within"])
def test_overwriting_removes_what_was_written_and_nothing_else(first, tmp_path, decode):
    root, out = write_study(tmp_path / "study", 3, runs=3), tmp_path / "out"
    decode(root, output_dir=out, **first)
    for name in MINE:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    decode(root, output_dir=out, seed=1, overwrite=True)
    assert {name: (out / name).read_text() for name in MINE} == dict.fromkeys(MINE, "mine")
    assert files_in(out) - set(MINE) == files_in(decode(root, seed=1).output_dir)


def test_inference_leaves_a_folder_of_the_users_called_fits(decoder, blocks, run, tmp_path):
    (tmp_path / "fits").mkdir()
    (tmp_path / "fits/beta.nii").write_text("mine")
    run(blocks, config="inference", model_dir=decoder.output_dir, output_dir=tmp_path)
    assert [name for name in files_in(tmp_path) if name.startswith("fits/")] == ["fits/beta.nii"]


def test_a_users_file_where_one_is_to_be_written_stops_the_job_and_is_kept(clean_study, decode, tmp_path):
    (tmp_path / "peaks.tsv").write_text("mine")
    with pytest.raises(InputError, match="peaks.tsv: not written by monai_fmri"):
        decode(clean_study, output_dir=tmp_path, explain=1, overwrite=True)
    assert (tmp_path / "peaks.tsv").rename(tmp_path / "moved.tsv").read_text() == "mine"
    assert decode(clean_study, output_dir=tmp_path, explain=1).metrics["n_test"] == 4


def test_overwriting_never_removes_the_model_in_use(clean_study, decode, run, tmp_path):
    decode(clean_study, output_dir=tmp_path)
    with pytest.raises(InputError, match="holds `model_dir`"):
        run(clean_study, config="inference", model_dir=tmp_path / "model.pt", output_dir=tmp_path, overwrite=True)


def test_a_folder_is_not_taken_from_a_running_job(clean_study, decode, tmp_path, monkeypatch):
    fit, refusals = training.cross_validate, []

    def second_job():
        try:
            decode(clean_study, output_dir=tmp_path, seed=1, overwrite=True)
        except InputError as error:
            refusals.append(str(error))

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        (thread := threading.Thread(target=second_job)).start()
        thread.join()
        return fit(*arguments, **options)

    monkeypatch.setattr(training, "cross_validate", interrupted)
    decode(clean_study, output_dir=tmp_path)
    assert "another job is running there, which differs in seed" in refusals[0]
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["seed"] == 0
    assert not list(tmp_path.glob(".running*"))


def one_value(study):
    data = load_image(images(study)[0])
    data[(*np.argwhere(BRAIN)[7], 5)] += 50
    save_image(images(study)[0], data)


EDITS = {
    "one value of a scan": one_value,
    "confounds": lambda study: save_table(next(study.rglob("*timeseries.tsv")), MOTION, head_motion(46, 9)),
    "an event that is not decoded": lambda study: tables(study)[0].write_text(
        tables(study)[0].read_text() + "16\t1\tn/a\n"
    ),
    "families": lambda study: save_table(
        study / "participants.tsv", ["participant_id", "family_id"], [("01", 1), ("02", 1)]
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_never_answered_with_the_old_result(edit, study, decode, tmp_path):
    add_confounds(study)
    decode(study, output_dir=tmp_path / "out", confounds="none")
    decode(shutil.copytree(study, tmp_path / "moved"), output_dir=tmp_path / "out", confounds="none")
    EDITS[edit](study)
    with pytest.raises(InputError, match="differs in the data"):
        decode(study, output_dir=tmp_path / "out", confounds="none")


def test_a_corrected_participants_table_beats_a_saved_list_unless_that_was_edited(tmp_path, prognose):
    root, listed = write_patients(tmp_path / "study", ["yes", "no"] * 6), tmp_path / "list.json"
    main(["datalist", str(root), "--output", str(listed)])
    (root / "participants.tsv").write_text((root / "participants.tsv").read_text().replace("01\tyes", "01\tno"))
    predictions = prognose(root, data_list=listed, folds=2).predictions
    assert predictions.set_index("subject").label["01"] == "no"
    listed.write_text(listed.read_text().replace('"no"', '"yes"', 1))
    with pytest.raises(InputError, match="list.json and .*participants.tsv disagree: `better` of subject"):
        prognose(root, data_list=listed, folds=2)


def test_fits_that_outlived_their_config_are_never_carried_on(tmp_path, decode):
    out = decode(write_study(tmp_path / "study"), output_dir=tmp_path / "out").output_dir
    for path in out.glob("[!.]*.*"):
        path.unlink()
    noise = write_study(tmp_path / "noise", effect=0)
    with pytest.raises(InputError, match="config.json is gone"):
        decode(noise, output_dir=out)
    assert decode(noise, output_dir=out, overwrite=True).metrics["accuracy"] == decode(noise).metrics["accuracy"] < 0.9
