"""fMRIPrep and HCP folders of every age: the right image, the right events, and no silent fall-back."""

import json
import re
import shutil

import numpy as np
import pytest

from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.simulation.hcp import simulate_hcp
from monai_fmri.data.prepare import prepare
from monai_fmri.errors import InputError
from tests.studies import BRAIN, MOTION, head_motion, images, load_image, save_image, save_table, tables, write_study

MNI = "space-MNI152NLin2009cAsym"


def derive(raw, folder, *endings, subjects=slice(None)):
    for image in sorted(raw.glob("sub-*/func/*_bold.nii.gz"))[subjects]:
        for ending in endings:
            path = folder / image.parent.relative_to(raw) / image.name.replace("bold.nii.gz", ending)
            if ending.endswith(".tsv"):
                save_table(path, MOTION, head_motion(46))
            else:
                save_image(path, BRAIN.astype(np.uint8) if "mask" in ending else load_image(image))
    return folder


def reasons(cohort):
    return {reason: counts.total() for reason, counts in Ledger.of(cohort).reasons("run").items()}


@pytest.mark.parametrize(
    ("used", "mask", "confounds", "others"),
    [
        (
            f"bold_{MNI}_preproc.nii.gz",
            f"bold_{MNI}_brainmask.nii.gz",
            "bold_confounds.tsv",
            ["bold_space-T1w_preproc.nii.gz", f"bold_{MNI}_variant-smoothAROMAnonaggr_preproc.nii.gz"],
        ),
        (
            f"{MNI}_res-02_desc-preproc_bold.nii.gz",
            f"{MNI}_res-02_desc-brain_mask.nii.gz",
            "desc-confounds_regressors.tsv",
            [f"{MNI}_res-01_desc-preproc_bold.nii.gz", f"{MNI}_res-01_desc-brain_mask.nii.gz"],
        ),
        (f"desc-preproc_{MNI}_bold.nii.gz", f"desc-brain_{MNI}_mask.nii.gz", "desc-confounds_timeseries.tsv", []),
        (
            f"part-mag_{MNI}_desc-preproc_bold.nii.gz",
            f"{MNI}_desc-brain_mask.nii.gz",
            "echo-1_desc-confounds_timeseries.tsv",
            ["echo-1_part-mag_desc-preproc_bold.nii.gz"],
        ),
    ],
)
def test_names_of_every_release_pair_up(study, used, mask, confounds, others):
    derive(study, study / "derivatives/fmriprep", used, mask, confounds, *others)
    runs = load_cohort(study).runs
    assert [run.name for run in runs] == [f"sub-0{number}_task-x_run-1" for number in range(1, 5)]
    for run, table in zip(runs, tables(study), strict=True):
        assert [path.name for path in (*run.entry.image, run.entry.brain_mask, run.entry.confounds)] == [
            f"{run.name}_{ending}" for ending in (used, mask, confounds)
        ]
        assert run.entry.events == table


def test_a_version_is_chosen_for_each_run(study):
    folder = derive(study, study / "derivatives/fmriprep", f"{MNI}_desc-preproc_bold.nii.gz", subjects=slice(2))
    derive(study, folder, *(f"echo-{n}_{MNI}_res-{n}_desc-preproc_bold.nii.gz" for n in (1, 2)), subjects=slice(2, 3))
    assert ["echo-2" in run.entry.image[0].name for run in load_cohort(study, select={"echo": "02"}).runs] == [0, 0, 1]
    assert reasons(load_cohort(study)) == {"not preprocessed": 1}


def test_two_templates_or_cohorts_are_never_pooled(study):
    folder, child = study / "derivatives/fmriprep", "space-MNIPediatricAsym_cohort-{}_desc-preproc_bold.nii.gz"
    derive(study, folder, child.format(1), subjects=slice(2))
    derive(study, folder, child.format(2), subjects=slice(2, 4))
    with pytest.raises(InputError, match="different spaces.*--space MNIPediatricAsym:cohort-1"):
        load_cohort(study)
    assert load_cohort(study, space="MNIPediatricAsym:cohort-1").subjects == ["01", "02"]
    derive(study, folder, f"{MNI}_desc-preproc_bold.nii.gz", subjects=slice(3))
    assert reasons(load_cohort(study)) == {f"not there in {MNI}": 1}


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("desc-hmc_boldref.nii.gz", "holds no preprocessed volumes.*--level full"),
        ("space-fsLR_den-91k_bold.dtseries.nii", "not a readable CIFTI-2 file"),
    ],
)
def test_derivatives_that_cannot_be_used_never_give_way_to_the_raw_scans(study, ending, cause):
    folder = derive(study, study / "derivatives/prep", ending)
    for start in (study, folder):
        with pytest.raises(InputError, match=cause):
            load_cohort(start)


def test_a_folder_of_quality_measures_is_no_preprocessing(study):
    save_table(study / "derivatives/mriqc/sub-01/func/sub-01_task-x_run-1_timeseries.tsv", ["dvars"], [[1]])
    assert len(load_cohort(study).runs) == 4


@pytest.mark.parametrize("place", ["linked", "fmriprep/sourcedata/raw", "fmriprep/rawbids"])
def test_the_recorded_raw_folder_beats_a_neighbour(study, place, tmp_path):
    folder = derive(study, tmp_path / "fmriprep", f"{MNI}_desc-preproc_bold.nii.gz")
    raw = shutil.copytree(study, tmp_path / "elsewhere/raw" if place == "linked" else tmp_path / place)
    links = {"templateflow": "https://example.org/templates", "raw": str(raw)} if place == "linked" else {}
    (folder / "dataset_description.json").write_text(json.dumps({"DatasetType": "derivative", "DatasetLinks": links}))
    assert [run.entry.events for run in load_cohort(folder).runs] == tables(raw)


@pytest.mark.parametrize("how", ["other lengths", "other runs", "not the recorded one"])
def test_another_studys_events_beside_are_not_taken(study, how, tmp_path):
    folder = derive(study, tmp_path / "fmriprep", f"{MNI}_desc-preproc_bold.nii.gz")
    shutil.rmtree(study)
    write_study(tmp_path / "other", 3 if how == "other runs" else 4, seed=1, blocks=3 if how == "other lengths" else 2)
    if how == "not the recorded one":
        (folder / "dataset_description.json").write_text('{"DatasetLinks": {"raw": "/projects/faces/bids"}}')
    with pytest.raises(InputError, match="may be another study's.*--raw_dir"):
        load_cohort(folder)


def test_ica_aroma_finds_its_own_images(study):
    aroma = "space-MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold.nii.gz"
    folder = derive(study, study / "derivatives/fmriprep", f"{MNI}_desc-preproc_bold.nii.gz", aroma)
    names = [*MOTION, "csf", "white_matter", "cosine00"]
    for image in folder.rglob(f"*{aroma}"):
        save_table(
            image.with_name(image.name.replace(aroma, "desc-confounds_timeseries.tsv")),
            names,
            np.random.default_rng(0).normal(0, 0.01, (46, 9)),
        )
    cohort = load_cohort(study, confounds="ica_aroma")
    assert all(run.entry.image[0].name.endswith(aroma) for run in cohort.runs)
    assert len(prepare(cohort, confounds="ica_aroma").runs) == 4


def test_the_2025_hcp_packages_as_they_unzip(tmp_path):
    old = simulate_hcp(tmp_path / "old", subjects=2, voxel_size=40)
    for subject in ("sim001", "sim002"):
        shutil.copytree(old / subject, tmp_path / f"new/{subject}_Task3TRecommended/{subject}")
    for image in (tmp_path / "new").rglob("tfMRI*.nii.gz"):
        image.rename(str(image).replace(".nii.gz", "_hp0_clean_rclean_tclean.nii.gz"))
    expected, found = load_cohort(old), load_cohort(tmp_path / "new")
    assert [(run.name, run.events) for run in found.runs] == [(run.name, run.events) for run in expected.runs]
    for account in Ledger.of(load_cohort(tmp_path / "new", benchmark="motor")).to_dict().values():
        assert account["found"] == account["used"] + sum(account["left_out"].values())


def test_a_run_is_what_it_has_not_what_its_name_begins_with(study):
    for path in [*images(study), *tables(study)]:
        path.rename(str(path).replace("task-x", "task-restaurant"))
    shutil.copy(images(study)[0], study / "sub-01/func/sub-01_task-movie_bold.nii.gz")
    (study / "sub-02/func/sub-02_task-rest_bold.nii.gz").write_bytes(b"")
    shutil.copy(images(study)[1], study / "sub-02/func/sub-02_task-other_bold.nii.gz")
    save_table(study / "task-other_events.tsv", ["onset", "duration", "word"], [(1, 1, "x")])
    cohort = load_cohort(study)
    assert len(cohort.runs) == 4 and reasons(cohort) == {"no events file": 2, "its task has no `trial_type`": 1}


def test_runs_without_events_in_a_raw_folder_are_not_told_to_set_raw_dir(study):
    for table in tables(study):
        table.unlink()
    with pytest.raises(InputError, match="no events file.*needs an events.tsv") as refusal:
        load_cohort(study)
    assert "raw_dir" not in str(refusal.value)


PREPROCESSED = f"{MNI}_desc-preproc_bold.nii.gz"


@pytest.mark.parametrize("place", ["preproc/fmriprep-23.2.0", "fmriprep/23.2.0/output"])
@pytest.mark.parametrize("raw", ["", "sourcedata/raw", "bids"])
def test_derivatives_and_their_events_are_found_at_any_usual_depth(place, raw, tmp_path):
    folder = derive(write_study(tmp_path / raw, 2), tmp_path / "derivatives" / place, PREPROCESSED)
    (folder / "dataset_description.json").write_text('{"DatasetLinks": {"raw": "doi:10/x", "anat": "../anat"}}')
    (folder.parent / "anat/sub-01").mkdir(parents=True)
    runs = load_cohort(tmp_path).runs
    assert [run.entry.events for run in runs] == tables(tmp_path / raw)
    assert all(run.entry.image[0].is_relative_to(folder) for run in runs)


def test_spms_derivatives_are_not_passed_over_and_the_way_out_works(study):
    folder = derive(study, study / "derivatives/spm", "bold.nii.gz")
    with pytest.raises(InputError, match=f"give that folder as the data, with --raw_dir {study}"):
        load_cohort(study)
    assert len(load_cohort(folder, raw_dir=study).runs) == 4
    for image in images(folder):
        image.rename(image.with_name(f"swr{image.name}"))
    with pytest.raises(InputError, match="list them in a `data_list`"):
        load_cohort(study)


def test_another_study_above_a_derivative_does_not_lend_its_events(study, tmp_path):
    folder = derive(write_study(tmp_path / "other", 5), study / "pilot/fmriprep", PREPROCESSED)
    with pytest.raises(InputError, match="folder above it may be another study's"):
        load_cohort(folder)


def test_a_label_with_a_dot_is_a_run_and_the_image_without_an_entity_can_be_chosen(study):
    for path in (images(study)[0], tables(study)[0]):
        shutil.copy(path, path.with_name(path.name.replace("_run", "_acq-1.5mm_run")))
    plain = images(study)
    derive(study, study, "rec-moco_bold.nii.gz")
    assert [run.entry.image[0] for run in load_cohort(study, select={"rec": None}).runs] == plain
    assert len(plain) == 5


def test_space_and_select_apply_to_a_list(tmp_path):
    root, spaces = write_study(tmp_path, 2, runs=2), ["MNI152NLin6Asym", "MNIPediatricAsym"] * 2
    rows = zip(["01", "01", "02", "02"], images(root), tables(root), spaces, strict=True)
    listed = save_table(root / "runs.tsv", ["subject", "image", "events", "space"], rows)
    for choice in ({"space": spaces[1]}, {"select": {"run": 2}}):
        cohort = load_cohort(root, data_list=listed, **choice)
        assert [run.entry.image[0] for run in cohort.runs] == images(root)[1::2]
        assert reasons(cohort) == {"not among the chosen entities": 2}
    with pytest.raises(InputError, match="no listed run has echo-2"):
        load_cohort(root, data_list=listed, select={"echo": 2})


def test_a_subject_is_listed_with_the_reason_that_was_not_asked_for(tmp_path):
    root = write_study(tmp_path, 2, runs=3)
    for path in [*images(root), *tables(root)]:
        path.rename(path.with_name(re.sub("task-[^_]+", "task-x" if "run-1" in path.name else "task-y", path.name)))
    next(derive(root, root / "derivatives/fmriprep", PREPROCESSED).glob("sub-02/func/*task-x*")).unlink()
    assert Ledger.of(load_cohort(root, task="x")).reasons("subject") == {"not preprocessed": {"02": 1}}
