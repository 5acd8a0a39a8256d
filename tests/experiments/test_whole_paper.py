"""What a decoding paper needs beside the accuracy: a p value, regions, a searchlight, cross-decoding and estimates."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm
from scipy import ndimage

from monai_fmri import api
from monai_fmri.cohorts import design
from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.errors import InputError
from tests.other_spaces import LABELS, NAMES, converted, save_dlabel, save_meshes, write_maps
from tests.studies import (
    AFFINE,
    BRAIN,
    MOTION,
    add_confounds,
    chances,
    images,
    load_image,
    page_of,
    pattern,
    save_image,
    save_table,
    tables,
    write_study,
)

RESPONDING = pattern(0) + pattern(1) > 0


def table_of(result, name):
    return pd.read_csv(result.output_dir / name, sep="\t")


@pytest.mark.parametrize("space", ["volume", "cifti", "tsv", "maps"])
def test_the_test_regions_and_searchlight_find_the_planted_cubes(space, decode, tmp_path):
    root, settings = tmp_path / "study", {"regions": save_image(tmp_path / "cubes.nii.gz", LABELS), "searchlight": 4}
    if space == "maps":
        root, settings["data_list"] = None, write_maps(root, subjects=16)
    elif space == "cifti":
        settings |= {"regions": save_dlabel(tmp_path / "cubes.dlabel.nii"), "mesh": save_meshes(tmp_path)}
    elif space == "tsv":
        settings = {
            "regions": save_table(tmp_path / "r.tsv", ["parcel", "region"], zip(NAMES, "abcdefgh", strict=True))
        }
    if root:
        write_study(root, 8)
        root = root if space == "volume" else converted(root, space)
    result = decode(root, folds=4, permutations=199, **settings)
    assert result.metrics["p_value"] <= 0.02 and result.metrics["p_value_of"] == "fixed_discriminant"
    assert result.metrics["per_class"]["face"]["recall"] > 0.8

    regions = table_of(result, "regions.tsv")
    assert (regions.p_corrected < 0.05).tolist() == [True] * 2 + [False] * 6 and (
        regions.p <= regions.p_corrected
    ).all()
    assert ((regions.low <= regions.score) & (regions.score <= regions.high)).all()
    if space != "tsv":
        [scores], [p_values] = (
            list(result.output_dir.glob(f"maps/searchlight{end}.*")) for end in ("", "_p_corrected")
        )
        inside = RESPONDING[BRAIN][None] if space == "cifti" else RESPONDING
        assert load_image(scores)[inside].mean() > 0.85 and (load_image(p_values)[inside] < 0.05).mean() > 0.5
    if space == "volume":
        assert (load_image(p_values)[~ndimage.binary_dilation(RESPONDING)] > 0.05).all()


def test_subjects_decoded_separately_get_a_group_map_and_table(decode, tmp_path):
    masks = [
        save_image(tmp_path / f"{name}.nii.gz", pattern(at).astype("u1")) for name, at in (("left", 0), ("none", 4))
    ]
    root = write_study(tmp_path / "study", 7, runs=3)
    result = decode(root, within_subject=True, regions=masks, searchlight=4, permutations=199, save_estimates=True)
    regions = table_of(result, "regions.tsv")
    assert regions.region.tolist() == ["left", "none"] and (regions.p_corrected < 0.05).tolist() == [True, False]
    assert regions.p[0] == pytest.approx(2**-7) and regions.low[0] < 0.97
    p_values = load_image(result.output_dir / "maps/searchlight_p_corrected.nii.gz")
    assert (p_values[RESPONDING] < 0.05).all() and np.mean(p_values[~ndimage.binary_dilation(RESPONDING)] < 0.05) < 0.01
    assert len(table_of(result, "estimates.tsv")) == 84 and "The model was a linear discriminant" in page_of(result)
    assert all((result.output_dir / name).exists() for name in table_of(result, "estimates.tsv").image)


def test_cross_decoding_trains_on_some_conditions_and_tests_on_others(decode, tmp_path):
    root = write_study(tmp_path, 6, blocks=4)
    for table in tables(root):
        events = pd.read_csv(table, sep="\t")
        turns = np.where(events.groupby("trial_type").cumcount() % 2, "_seen", "_imagined")
        events.assign(trial_type=events.trial_type + turns).to_csv(table, sep="\t", index=False)
    seen = {"face": "face_seen", "house": "house_seen"}
    result = decode(
        root, folds=3, conditions=seen, test_conditions={"face": "face_imagined", "house": "house_imagined"}
    )
    assert result.metrics["accuracy"] > 0.9 and result.metrics["n_test"] == 24 and result.metrics["p_value"] < 0.01
    first = pd.read_csv(tables(root)[0], sep="\t").query("trial_type.str.endswith('imagined')")
    assert result.predictions.query("subject == '01'").onset.tolist() == first.onset.tolist()
    # Had the test conditions trained too, their swapped classes would cancel the others.
    swapped = decode(
        root, folds=3, conditions=seen, test_conditions={"house": "face_imagined", "face": "house_imagined"}
    )
    np.testing.assert_array_equal(chances(swapped), chances(result))
    with pytest.raises(InputError, match="no event has `trial_type` face_heard.*Check `test_conditions`"):
        decode(root, conditions=seen, test_conditions={"face": "face_heard"})
    with pytest.raises(InputError, match="class 'cat', which `conditions` does not train"):
        decode(root, conditions=seen, test_conditions={"cat": "face_imagined"})


@pytest.mark.filterwarnings("ignore")
def test_saved_estimates_are_nilearns_and_can_be_given_back(study, decode):
    add_confounds(study)
    result = decode(study, save_estimates=True, scale="percent")
    listed = table_of(result, "estimates.tsv")
    events = pd.read_csv(tables(study)[0], sep="\t").assign(trial_type=list("abcd"))
    motion = pd.read_csv(next(study.glob("sub-01/func/*confounds*")), sep="\t")[MOTION]
    matrix = make_first_level_design_matrix(2.0 * np.arange(46), events, "spm", "polynomial", add_regs=motion)
    series = load_image(images(study)[0])[BRAIN].T
    [fit] = run_glm(100 * series / series.mean(axis=0), matrix.to_numpy(), "ols")[1].values()
    ours = load_image(result.output_dir / listed.image[0])[BRAIN].T
    assert np.corrcoef(ours.ravel(), fit.theta[:4].ravel())[0, 1] > 0.999
    np.testing.assert_allclose(ours, fit.theta[:4], atol=0.1)
    again = decode(None, data_list=result.output_dir / "estimates.tsv", folds=4).metrics
    assert again["accuracy"] > 0.9 and again["n_test"] == 16


@pytest.mark.parametrize("form", ["gifti", "tsv"])
def test_estimates_of_other_spaces_can_be_given_back(form, study, decode):
    listed = decode(converted(study, form), save_estimates=True).output_dir / "estimates.tsv"
    assert decode(None, data_list=listed, folds=4).metrics["accuracy"] > 0.9


def test_each_runs_glm_is_solved_once(decode, tmp_path, monkeypatch):
    calls, solve = [], design.least_squares_all
    monkeypatch.setattr(design, "least_squares_all", lambda *arguments: calls.append(1) or solve(*arguments))
    decode(write_study(tmp_path, 5, blocks=8, duration=1, spacing=5), folds=5, smoothing=[0, 8], explain=1)
    assert len(calls) == 5


def test_an_empty_region_and_too_small_a_radius_are_named(study, decode, tmp_path):
    result = decode(study, regions=save_image(tmp_path / "r.nii.gz", (pattern(0) + 2 * ~BRAIN).astype("u1")))
    assert table_of(result, "regions.tsv")["size"].tolist() == [8, 0]
    assert any("No analysed point lies in the region region 2" in text for text in result.metrics["warnings"])
    with pytest.raises(InputError, match="far.nii.gz: no region holds any analysed voxel"):
        decode(study, regions=save_image(tmp_path / "far.nii.gz", LABELS, AFFINE + 200 * np.eye(4, k=3)))
    with pytest.raises(InputError, match="radius in millimetres, and 3 does not reach from one voxel to the next"):
        decode(study, searchlight=3)


def test_one_image_is_predicted_from_a_file_or_from_memory(study, decode, tmp_path):
    add_confounds(study)
    model, image, outputs = api.load_model(decode(study).output_dir), images(study)[0], iter("abcd")

    def predict(data, **given):
        return chances(api.predict(model, data, output_dir=tmp_path / next(outputs), **given))

    expected, confounds = predict(study)[:4], next(image.parent.glob("*confounds*"))
    np.testing.assert_allclose(predict(image), expected, atol=1e-5)
    in_memory = nib.load(shutil.copy(image, tmp_path / "copy.nii.gz"))
    events = pd.read_csv(tables(study)[0], sep="\t")
    np.testing.assert_allclose(predict(in_memory, events=events, confounds=confounds), expected, atol=1e-5)
    assert len(predict(in_memory, confounds=confounds)) == 40


def test_a_test_that_cannot_reach_significance_says_so(decode, tmp_path):
    metrics = decode(None, data_list=write_maps(tmp_path, subjects=4), folds=4).metrics
    assert metrics["p_value"] == pytest.approx(1 / 8, abs=0.04)
    assert any("cannot give a p below about 0.1" in warning for warning in metrics["warnings"])


@pytest.mark.parametrize(("group", "columns"), [("twins", {}), ("site", {"family_id": np.arange(24) // 2})])
def test_relatives_are_permuted_together_whatever_the_group(group, columns, tmp_path):
    listed = write_maps(tmp_path, subjects=24, twins=np.arange(24) // 2, site=np.arange(24) // 8, **columns)
    units = Groups(cut_windows(load_cohort(None, data_list=listed)), group).units_of(range(24))
    assert units[::2] == units[1::2] and len(set(units)) == 12


def test_one_image_of_regions_is_refused_for_subjects_in_their_own_spaces(decode, tmp_path):
    for image in images(write_study(tmp_path / "study", 2, runs=3)):
        image.rename(str(image).replace("_bold", "_space-T1w_bold"))
    with pytest.raises(InputError, match="must share a template"):
        decode(tmp_path / "study", within_subject=True, regions=save_image(tmp_path / "cubes.nii.gz", LABELS))
