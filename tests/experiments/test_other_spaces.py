"""Surfaces, parcels and ready-made maps, from the files to an exported entry."""

import re
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from monai_fmri import api
from monai_fmri.cli import main
from monai_fmri.errors import InputError
from tests.other_spaces import (
    LABELS,
    NAMES,
    converted,
    cortex,
    save_cifti,
    save_dlabel,
    save_meshes,
    write_coupled_study,
    write_maps,
)
from tests.studies import (
    BRAIN,
    SHARED,
    chances,
    needs_public_data,
    page_of,
    pattern,
    save_image,
    save_table,
    tables,
    write_patients,
    write_study,
)

BRIEF = {"epochs": 3, "least_steps": 8}


@pytest.mark.parametrize("form", ["cifti", "gifti"])
def test_a_surface_gives_the_predictions_and_maps_of_the_same_values_as_a_volume(form, study, decode):
    expected = decode(study, explain=1)
    result = decode(converted(study, form), explain=1)
    np.testing.assert_allclose(chances(result), chances(expected), atol=1e-4)
    if form == "cifti":
        written = nib.load(result.output_dir / "maps/pattern_face.dscalar.nii").get_fdata()[0]
    else:
        sides = (nib.load(result.output_dir / f"maps/pattern_face_hemi-{side}.func.gii") for side in "LR")
        written = np.concatenate([side.agg_data() for side in sides])
    volume = nib.load(expected.output_dir / "maps/pattern_face.nii.gz").get_fdata()
    np.testing.assert_allclose(written, volume[BRAIN], atol=1e-4)


@pytest.mark.parametrize("form", ["tsv", "ptseries", "cifti"])
def test_parcellation_gives_the_predictions_of_parcels_averaged_by_hand(form, study, decode, tmp_path):
    expected = decode(study, parcellation=save_image(tmp_path / "cubes.nii.gz", LABELS))
    parcellation = save_dlabel(tmp_path / "cubes.dlabel.nii") if form == "cifti" else None
    result = decode(converted(study, form), parcellation=parcellation, explain=1)
    np.testing.assert_allclose(chances(result), chances(expected), atol=2e-3)
    table = pd.read_csv(result.output_dir / "maps/pattern_face.tsv", sep="\t")
    assert table.parcel.tolist() == NAMES and table.value.argmax() == 0


def test_columns_are_matched_by_name_and_an_empty_parcel_is_left_out_for_everyone(study, decode):
    paths = sorted(converted(study, "tsv").rglob("*timeseries.tsv"))
    expected = chances(decode(study))
    pd.read_csv(paths[0], sep="\t")[NAMES[::-1]].to_csv(paths[0], sep="\t", index=False)
    np.testing.assert_allclose(chances(decode(study)), expected, atol=1e-4)

    for path, value in zip(paths, ("n/a", 0), strict=False):
        pd.read_csv(path, sep="\t").assign(**{NAMES[5]: value}).to_csv(path, sep="\t", index=False)
    with_gap = chances(decode(study))
    for path in paths:
        pd.read_csv(path, sep="\t").drop(columns=NAMES[5]).to_csv(path, sep="\t", index=False)
    np.testing.assert_allclose(with_gap, chances(decode(study)), atol=1e-4)


def test_frames_that_xcpd_cut_out_still_took_time(study, decode):
    path = sorted(converted(study, "tsv").rglob("*timeseries.tsv"))[0]
    table, is_outlier = pd.read_csv(path, sep="\t"), np.isin(np.arange(46), [1, 2, 3, 20])
    table.mask(np.repeat(is_outlier[:, None], 8, axis=1)).to_csv(path, sep="\t", index=False, na_rep="n/a")
    expected = chances(decode(study, folds=4))
    table[~is_outlier].to_csv(path, sep="\t", index=False)
    save_table(path.with_name("sub-01_task-x_run-1_outliers.tsv"), ["framewise_displacement"], 1 * is_outlier[:, None])
    np.testing.assert_allclose(chances(decode(study, folds=4)), expected, atol=1e-5)


def data_in(space, root):
    """The settings that give a study, and the item that a model card's chain takes for its first case."""
    if space == "maps":
        return {"data_list": write_maps(root, "cifti", runs=4)}, {"image": root / "0_0.dscalar.nii", "frame": 0}
    if space == "connectivity":
        return {"data_list": write_coupled_study(root)}, {"image": root / "0.npy", "onset": 0, "repetition_time": 2}
    write_study(root, 6)
    settings = {"dataset_dir": root if space == "parcellated" else converted(root, space)}
    image = next(path for path in sorted(root.glob("sub-01/func/*")) if "events" not in path.name)
    return settings, {"image": image, "onset": 4, "repetition_time": 2}


@pytest.mark.parametrize("space", ["cifti", "gifti", "tsv", "parcellated", "maps", "connectivity"])
def test_band_trains_explains_exports_and_transfers(space, run, tmp_path, monkeypatch):
    data, item = data_in(space, tmp_path / "study")
    extra = {"mesh": save_meshes(tmp_path), "max_voxels": 100} if space == "cifti" else {}
    extra |= {"parcellation": save_image(tmp_path / "cubes.nii.gz", LABELS)} if space == "parcellated" else {}
    folder = data.pop("dataset_dir", None)
    trained = run(folder, **data, **extra, **BRIEF)
    part = "connectivity_path" if space == "connectivity" else "attention_path"
    assert min(trained.metrics["accuracy"], trained.metrics["baselines"][part]["accuracy"]) >= 0.85
    assert list(trained.output_dir.glob("maps/*face*"))
    evaluated = run(folder, config="evaluate", model_dir=trained.output_dir, **data)
    np.testing.assert_allclose(chances(evaluated), chances(trained), atol=1e-4)

    main(["export", str(trained.output_dir), str(entry := tmp_path / "entry")])
    model, names = api.load_model(entry), {}
    inputs = torch.stack([tensor for _, tensor in api.network_inputs(model, folder, **data)])
    predicted = chances(run(folder, entry, "inference", **data))
    np.testing.assert_allclose(torch.jit.script(model.network)(inputs).exp().detach(), predicted, atol=1e-3)
    monkeypatch.chdir(entry)
    exec(re.search("```python\n(.*?)```", (entry / "docs/README.md").read_text(), re.DOTALL)[1], names)
    torch.testing.assert_close(names["chain"](item)["image"].as_tensor(), inputs[0], rtol=2e-3, atol=2e-3)

    if space in ("cifti", "parcellated", "maps"):
        tuned = run(folder, "band_transfer", model_dir=trained.output_dir, paths="attention", explain=0, **data | BRIEF)
        assert tuned.metrics["accuracy"] >= 0.85


def test_connectivity_tells_classes_that_no_mean_does(run, tmp_path):
    result = run(None, data_list=write_coupled_study(tmp_path, 12), paths="linear", folds=3)
    assert result.metrics["accuracy"] >= 0.95 and result.metrics["baselines"]["voxel_path"]["accuracy"] < 0.75
    strongest = pd.read_csv(result.output_dir / "connections.tsv", sep="\t").query("pattern == 'face'").iloc[:2]
    assert strongest.sort_values("value")["to"].tolist() == ["parcel 4", "parcel 2"]


@pytest.mark.parametrize("form", ["cifti", "tsv"])
def test_prognosis_reads_other_spaces(form, run, tmp_path):
    root = converted(write_patients(tmp_path, ["no", "yes"] * 6, lambda n: 3 * pattern(1) * (n % 2)), form)
    result = run(root, "axcpt", target="better", folds=2, epochs=1, ensemble_epochs=1, permutations=0)
    assert result.metrics["auc"] > 0.85


def test_maps_give_one_result_in_every_space_and_are_not_cleaned(decode, tmp_path):
    lists = [write_maps(tmp_path / form, form, effect=1) for form in ("volume", "cifti", "npy")]
    results = [decode(None, data_list=path, folds=4, explain=1) for path in lists]
    for other in results[1:]:
        np.testing.assert_allclose(chances(other), chances(results[0]), atol=1e-4)
    assert results[0].metrics["ledger"]["map"] == {"found": 16, "used": 16, "left_out": {}}

    # Z-scoring a subject's two maps as a series would make each the other's negative, whatever its class.
    values = np.stack([np.load(path) for path in sorted((tmp_path / "npy").glob("*.npy"))])
    written = pd.read_csv(results[2].output_dir / "maps/pattern_face.tsv", sep="\t").value
    assert np.corrcoef(written, (values[:, 0] - values[:, 1]).mean(axis=0))[0, 1] > 0.99


def test_maps_are_decoded_within_subjects(decode, tmp_path):
    metrics = decode(None, data_list=write_maps(tmp_path, subjects=2, runs=6), within_subject=True).metrics
    assert metrics["accuracy"] > 0.85 and metrics["n_test"] == 24


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("\t1\thouse", "\t2\thouse", "numbered 0 to 1"), ("\t1\thouse", "\t0\thouse", "the same map, listed twice")],
)
def test_a_wrong_frame_is_refused(old, new, cause, decode, tmp_path):
    path = write_maps(tmp_path)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        decode(None, data_list=path)


def test_another_density_a_missing_hemisphere_and_mixed_spaces_are_refused(clean_study, decode, run, tmp_path):
    cifti, gifti = (converted(shutil.copytree(clean_study, tmp_path / form), form) for form in ("cifti", "gifti"))
    model, first = decode(cifti).output_dir, sorted(cifti.rglob("*.dtseries.nii"))[0]
    values = nib.load(first).get_fdata()
    with pytest.raises(InputError, match="a volume in place of a surface, unlike the model's"):
        run(clean_study, config="inference", model_dir=model)
    with pytest.raises(InputError, match="has 20 vertices, but the data's density is 105"):
        decode(cifti, mesh=save_meshes(tmp_path, columns=4, rows=5))

    save_cifti(first, values[:, :200])
    for job in ({}, {"config": "inference", "model_dir": model}):
        with pytest.raises(InputError, match=f"{first.name}: has another density, 100 vertices"):
            run(cifti, **job)
    save_cifti(first, values[:, :105], cortex(sides=["left"]))
    with pytest.raises(InputError, match=f"{first.name}: has no right hemisphere"):
        decode(cifti)

    next(gifti.rglob("*hemi-R*")).unlink()
    with pytest.raises(InputError, match="the right hemisphere is missing"):
        decode(gifti)

    scans = [*sorted(clean_study.rglob("*.nii.gz"))[:3], sorted(cifti.rglob("*.dtseries.nii"))[3]]
    rows = zip("abcd", scans, tables(clean_study), strict=True)
    with pytest.raises(InputError, match="is a surface in place of a volume"):
        decode(None, data_list=save_table(tmp_path / "runs.tsv", ["subject", "image", "events"], rows))


def test_a_mesh_is_found_beside_the_runs(study, run):
    save_meshes(converted(study, "cifti") / "sub-02/anat", "sub-02_hemi-{}_space-fsLR_den-32k_midthickness.surf.gii")
    page = page_of(run(study, paths="voxel"))
    assert "use the mesh sub-02_hemi-L" in page and "Smoothing (mm)" in page


@needs_public_data
def test_real_maps_and_parcels_are_decoded(run):
    common = {"folds": 5, "paths": "linear", "explain": 0}
    assert run(None, data_list=SHARED / "hcp_maps/maps.tsv", **common).metrics["accuracy"] > 0.84
    metrics = run(None, data_list=SHARED / "multitask/runs.tsv", **common).metrics
    assert metrics["accuracy"] > 0.93 and metrics["n_test"] == 160 and "design" in metrics["confounded_by"]
