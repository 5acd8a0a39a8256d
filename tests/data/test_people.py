"""A person is on one side: relatives, one person under two ids, and copies of a scan."""

import shutil

import nibabel as nib
import numpy as np
import pytest

from monai_fmri.cli import main
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.data.look_alikes import look_alikes
from monai_fmri.data.prepare import prepare
from monai_fmri.errors import InputError
from tests.studies import (
    BRAIN,
    SHAPE,
    SHARED,
    images,
    load_image,
    needs_public_data,
    save_image,
    save_table,
    splits_of,
    write_patients,
    write_study,
)

PEOPLE = list(range(16)) * 2
OUTCOMES = ["yes" if person % 2 else "no" for person in PEOPLE]
FINGERPRINTS = np.random.default_rng(0).normal(size=(32, *SHAPE))


def folds_of(result):
    return result.predictions.sort_values("subject").groupby("subject").fold.first().to_numpy()


@pytest.mark.parametrize("column", ["family_id", "Family_ID", "FAMILY ID"])
def test_a_family_column_is_the_default_group(column, tmp_path, prognose):
    root = write_patients(tmp_path, OUTCOMES, lambda subject: 0.4 * FINGERPRINTS[PEOPLE[subject]], **{column: PEOPLE})
    result = prognose(root)
    assert (folds_of(result)[:16] == folds_of(result)[16:]).all() and result.metrics["p_value"] > 0.05
    if column == "family_id":
        assert "parts relatives" in str(prognose(root, group="subject").metrics["warnings"])


def test_whoever_has_no_family_is_alone_and_another_table_does_not_hide_the_families(tmp_path, decode):
    root = write_study(tmp_path, 6)
    families = zip(["01", "02", "03", "04", "05"], ["f", "F", "n/a", "n/a", ""], strict=True)
    save_table(root / "participants.tsv", ["participant_id", "family_id"], families)
    save_table(root / "ages.tsv", ["participant_id", "age"], [("01", 20)])
    folds = folds_of(decode(root, folds=5, participants="ages.tsv"))
    assert folds[0] == folds[1] and len(set(folds)) == 5


def test_relatives_of_training_subjects_test_neither_the_model_nor_a_transfer(tmp_path, run):
    old, new = write_study(tmp_path / "old", 6), write_study(tmp_path / "new", [f"1{n}" for n in range(9)], seed=1)
    save_table(old / "participants.tsv", ["participant_id", "family_id"], [(f"0{n + 1}", n) for n in range(6)])
    save_table(new / "participants.tsv", ["participant_id", "family_id"], [(f"1{n}", n) for n in range(9)])
    shutil.copy(old / "dataset_description.json", new)
    brief = {"epochs": 1, "least_steps": 1, "explain": 0, "paths": "attention"}
    source = run(old, folds=2, **brief).output_dir
    assert set(run(new, config="evaluate", model_dir=source).predictions.subject) == {"16", "17", "18"}
    assert set(run(new, "band_transfer", model_dir=source, folds=3, **brief).predictions.subject) == {"16", "17", "18"}


def test_one_person_under_two_ids_is_kept_together_and_named_but_not_in_the_card(tmp_path, prognose):
    root = write_patients(tmp_path / "study", OUTCOMES, lambda subject: FINGERPRINTS[PEOPLE[subject]])
    result = prognose(root)
    assert (folds_of(result)[:16] == folds_of(result)[16:]).all() and result.metrics["p_value"] > 0.05
    assert "01 and 17, by their mean images" in str(result.metrics["warnings"])
    main(["export", str(result.output_dir), str(tmp_path / "entry")])
    card = (tmp_path / "entry/docs/README.md").read_text()
    assert "look like one person" in card and "01 and 17" not in card


def test_a_site_or_an_effect_makes_nobody_a_look_alike(tmp_path):
    root = write_patients(tmp_path, OUTCOMES, lambda s: 2 * FINGERPRINTS[s // 8] + (s % 2) * FINGERPRINTS[9] + s / 9)
    cohort = load_cohort(root)
    assert look_alikes(cohort, prepare(cohort)) == []


def test_ids_that_differ_by_a_visit_look_like_one_person(tmp_path):
    cohort = load_cohort(
        write_study(tmp_path, ["07", "07retest", "P3pre", "P3post", "1", "01", "11", "12", "A2", "B2"])
    )
    assert [pair[:2] for pair in look_alikes(cohort, prepare(cohort))] == [
        ("01", "1"),
        ("07", "07retest"),
        ("P3post", "P3pre"),
    ]


ALTERATIONS = {
    "rescaled": lambda data: 0.37 * data + 11 * BRAIN[..., None],
    "rounded coarsely": lambda data: np.round(data / 8),
    "grand mean scaled": lambda data: 100 * data / data.mean(axis=3, keepdims=True).clip(1),
    "trimmed": lambda data: data[..., 4:],
}


@pytest.mark.parametrize("how", ALTERATIONS)
def test_an_altered_copy_is_the_same_scan(how, study, decode, run, tmp_path):
    original, model = load_image(images(study)[0]), decode(study, folds=2)
    other = write_study(tmp_path / "other", ["a", "b"], seed=5)
    for image in (images(study)[3], images(other)[0]):
        save_image(image, ALTERATIONS[how](original).astype(np.float32))
    with pytest.raises(InputError, match="sub-01_task.* and .*sub-04_task.* hold the same scan"):
        decode(study)
    assert set(run(other, config="evaluate", model_dir=model.output_dir).predictions.subject) == {"b"}


def test_strong_responses_to_one_design_are_not_copies(tmp_path):
    root = write_study(tmp_path, 8, classes=list("abcdefgh"), effect=0, blocks=1)
    response = load_image(images(write_study(tmp_path / "one", 1, classes=list("abcdefgh"), effect=30, blocks=1))[0])
    for image in images(root)[1:]:
        save_image(image, load_image(image) + np.random.default_rng(0).normal(1, 0.1) * 0.3 * response)
    assert len(prepare(load_cohort(root)).runs) == 8


@needs_public_data
def test_real_runs_of_one_person_are_distinct_and_a_rounded_one_is_found(tmp_path):
    root = shutil.copytree(SHARED / "haxby_slice", tmp_path / "haxby", copy_function=shutil.copyfile)
    first = nib.load(images(root)[0])
    save_image(images(root)[5], np.round(first.get_fdata() / 10).astype(np.int16), first.affine, 2.5)
    with pytest.raises(InputError, match="^[^\n]*run-01_bold.* and .*run-06_bold[^\n]*$"):
        prepare(load_cohort(root))


@pytest.mark.parametrize("folds", [None, 3])
def test_a_transfer_never_validates_on_subjects_that_trained_the_source(folds, tmp_path, run):
    brief = {"epochs": 1, "least_steps": 1, "explain": 0, "paths": "attention"}
    source = run(write_study(tmp_path, 14), **brief)
    write_study(tmp_path, 16)
    [theirs] = splits_of(source)
    for split in splits_of(
        run(tmp_path, "band_transfer", model_dir=source.output_dir, folds=folds, repeats=2, **brief)
    ):
        assert split["validation"] and not set(split["validation"] + split["test"]) & set(theirs["train"])
        assert not set(split["test"]) & set(theirs["validation"])


def test_a_training_subjects_second_visit_does_not_test_the_model(tmp_path, decode, run):
    old, new = write_study(tmp_path / "old", 3), write_study(tmp_path / "new", ["01retest", "2", "11"], seed=1)
    shutil.copy(old / "dataset_description.json", new)
    assert set(run(new, config="evaluate", model_dir=decode(old).output_dir).predictions.subject) == {"11"}
