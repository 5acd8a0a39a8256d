"""Everything found is used or counted, and each way out that a message offers works as typed."""

import json
import shlex
import shutil
import signal
import subprocess
import time

import fire
import monai.bundle
import numpy as np
import pytest

from monai_fmri.cli import main
from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.errors import InputError
from tests.studies import (
    COLUMNS,
    ROOT,
    bundle_command,
    images,
    page_of,
    save_image,
    save_table,
    tables,
    write_patients,
    write_study,
)


def generate(root, random):
    """A folder with a bit of everything, and what was put in it, counted as it is written."""
    made, blocks = {"subject": set(), "run": 0, "image": 0, "event": 0}, random.random() < 0.5
    for subject in range(random.integers(3, 7)):
        made["subject"].add(name := f"sub-{subject:02d}")
        (root / name / "func").mkdir(parents=True)
        for run in range(random.integers(0 if subject > 1 else 2, 5)):
            kind = (
                "plain"
                if subject < 2
                else random.choice(["plain", "parts", "rest", "short", "no image", "other", "empty"])
            )
            stem = root / name / "func" / f"{name}_task-{kind if kind in ('rest', 'other') else 'x'}_run-{run}"
            versions = {"parts": ["_part-mag", "_part-phase"], "no image": []}.get(kind, [""])
            for version in versions:
                save_image(
                    stem.with_name(f"{stem.name}{version}_bold.nii"),
                    np.ones((2, 2, 2, 12 if kind == "short" else 60), np.int16),
                )
            labels = (
                np.repeat(random.permutation(list("abc")), 16) if blocks else random.choice(["a", "b", "c", "n/a"], 48)
            )
            rows = [(4 + 2.6 * index, 1, label) for index, label in enumerate(labels)]
            rows += [("n/a", 1, "a"), (0, 1, "NULL"), (0, 2, "NULL"), rows[3], (-9, 1, "b")][: random.integers(6)]
            if kind != "rest":
                save_table(stem.with_name(f"{stem.name}_events.tsv"), COLUMNS, [] if kind == "empty" else rows)
            made["run"] += 1
            made["image"] += len(versions)
            made["event"] += len(rows) * (kind in ("plain", "parts", "short") and (subject, run) != (1, 1))
    save_table(root / "participants.tsv", ["participant_id"], [["sub-00"], ["sub-99"]])
    return made | {"subject": len(made["subject"]) + 1}


@pytest.mark.parametrize("seed", range(25))
def test_the_counts_add_up_to_what_was_written(seed, tmp_path):
    random = np.random.default_rng(seed)
    made, rules = generate(tmp_path, random), EventRules(conditions=[None, ["a", "b"]][seed % 2])
    cohort = load_cohort(tmp_path, events=rules, task="x", exclude="sub-01_run-1")
    samples = cut_windows(cohort).without(lambda sample: "by the test" if sample.subject == "02" else None)
    for ledger in (Ledger.of(cohort), Ledger.of(cohort, samples)):
        assert ledger.found == made
        for unit, account in ledger.to_dict().items():
            assert account["found"] == account["used"] + sum(account["left_out"].values()), unit
    assert Ledger.of(cohort, samples).used["run"] == len({sample.run for sample in samples.items})


def test_the_ledger_reaches_the_score_in_each_command(tmp_path, prognose, run):
    root = write_patients(tmp_path, ["yes", "no"] * 7 + ["n/a"])
    trained = prognose(root, folds=2, exclude=["sub-01", "02"])
    subjects = {"found": 15, "used": 12, "left_out": {"left out by `exclude`": 2, "no `better`": 1}}
    assert trained.metrics["ledger"]["subject"] == subjects and "left out by `exclude`" in page_of(trained)
    evaluated = run(root, "axcpt", "evaluate", model_dir=trained.output_dir)
    assert evaluated.metrics["ledger"]["event"] == {
        "found": 135,
        "used": 18,
        "left_out": {"no `better`": 9, "seen in the model's training": 108},
    }
    assert evaluated.metrics["n_test"] == evaluated.metrics["ledger"]["subject"]["used"] == 2


def test_no_problems_is_not_said_beside_a_large_loss(study, capsys):
    main(["datalist", str(study), "--conditions", "face", "house", "--exclude", "sub-01", "sub-02"])
    assert "No problems" in capsys.readouterr().out
    for table in tables(study)[:2]:
        table.unlink()
    main(["datalist", str(study)])
    said = capsys.readouterr().out
    assert (
        "No problems" not in said
        and "2 of 4 runs are left out" in said
        and "2 left out: no events file (01, 02)" in said
    )


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("sub-01", 6),
        ("01,02", 4),
        (["sub-01_run-02"], 7),
        ("run-2", 4),
        ("sub-03_task-x_run-1_bold.nii.gz", 7),
        ("*_run-1", 4),
    ],
)
def test_ways_to_name_what_to_exclude(exclude, left, tmp_path):
    assert len(load_cohort(write_study(tmp_path, runs=2), exclude=exclude).runs) == left


def test_an_exclusion_that_matches_nothing_is_an_error(clean_study):
    with pytest.raises(InputError, match="`exclude` has '1', which is no subject.*leading zeros"):
        load_cohort(clean_study, exclude=1)


def offered(message):
    return shlex.split("--" + message.rpartition(" --")[2])


def bundle(name, *arguments):
    fire.Fire(monai.bundle.run, ["--config_file", str(ROOT / "bundles" / name), *map(str, arguments)])


def two_echoes(study):
    for image in images(study):
        shutil.copy(image, str(image).replace("_bold", "_echo-1_bold"))
        image.rename(str(image).replace("_bold", "_echo-2_bold"))


FAULTS = {
    "an empty image": lambda study: images(study)[1].write_bytes(b""),
    "a truncated image": lambda study: images(study)[1].write_bytes(images(study)[1].read_bytes()[:5000]),
    "a copy": lambda study: shutil.copy(images(study)[0], images(study)[1]),
    "milliseconds": lambda study: save_table(tables(study)[1], COLUMNS, [(4000, 8000, "face"), (24000, 8000, "house")]),
    "a bad sidecar": lambda study: (study / "sub-02/func/sub-02_task-x_run-1_bold.json").write_text("{"),
    "two echoes": two_echoes,
    "unfinished derivatives": lambda study: (study / "derivatives/fmriprep").mkdir(parents=True),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_way_out_works_as_typed_in_a_bundle_and_in_datalist(fault, tmp_path):
    study = write_study(tmp_path / "study", 5)
    FAULTS[fault](study)
    settings = [
        "--dataset_dir",
        study,
        "--output_dir",
        tmp_path / "out",
        "--paths",
        "voxel",
        "--explain",
        0,
        "--smoothing",
        0,
    ]
    with pytest.raises(SystemExit) as stop:
        bundle("band/train.json", *settings, "--exclude", "sub-05")
    bundle("band/train.json", *settings, *offered(stop.value.code))
    main(["datalist", str(study), *offered(stop.value.code)])
    used = json.loads((tmp_path / "out/metrics.json").read_text())["ledger"]["subject"]["used"]
    assert used == (3 if "--exclude" in stop.value.code else 5)


def test_another_task_is_told_to_set_trial_types(tmp_path):
    root = write_patients(tmp_path / "study", ["yes", "no"] * 6)
    for table in tables(root):
        table.write_text(table.read_text().replace("AX", "go").replace("BX", "stop"))
    settings = ["--dataset_dir", root, "--output_dir", tmp_path / "out", "--paths", "linear", "--target", "better"]
    with pytest.raises(SystemExit, match="--trial_types") as stop:
        bundle("axcpt/train.json", *settings)
    bundle("axcpt/train.json", *settings, *offered(stop.value.code))
    assert (tmp_path / "out/metrics.json").exists()


def test_recognised_scans_are_not_told_to_set_same_subjects(study, decode, run):
    with pytest.raises(InputError, match="recognised by content") as refusal:
        run(study, config="evaluate", model_dir=decode(study, folds=2).output_dir, same_subjects=False)
    assert "same_subjects" not in str(refusal.value)


def test_a_setting_corrects_a_sidecar_in_milliseconds(study):
    (study / "task-x_bold.json").write_text('{"RepetitionTime": 2000}')
    assert load_cohort(study, repetition_time=2).runs[0].repetition_time == 2


def test_ctrl_c_ends_in_one_line(clean_study, tmp_path):
    command = bundle_command("band", "train", dataset_dir=clean_study, output_dir=tmp_path, epochs=999, patience=999)
    job = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while job.poll() is None and not any(tmp_path.glob("fits/*/scratch/*.pt")):
        time.sleep(0.05)
    job.send_signal(signal.SIGINT)
    said = job.communicate(timeout=60)[1]
    assert job.returncode == 130 and "Traceback" not in said and said.splitlines()[-1].startswith("Interrupted")
