"""Images as tools really write them give the predictions of the clean ones, or an error naming the file."""

import gzip
import resource
import shutil
import sys

import nibabel as nib
import numpy as np
import pytest

from monai_fmri import api
from monai_fmri.errors import InputError
from tests.studies import AFFINE, BRAIN, call, chances, images, load_image, pattern, save_image, sidecar, write_study

FLIP = nib.affines.from_matvec(np.diag([-1, 1, 1]), [7, 0, 0])


@pytest.fixture(scope="module")
def clean(once, clean_study):
    settings = {"dataset_dir": clean_study, "paths": "voxel", "explain": 0, "smoothing": 0}
    return api.Result(once("clean_result", lambda out: api.run("band", output_dir=out, **settings)))


def scaled_integers(path, data):
    image = nib.Nifti1Image(((data - 100) * 2).astype(np.int16), AFFINE)
    image.header.set_slope_inter(0.5, 100)
    image.to_filename(path)


def big_endian(path, data):
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype(np.float32)
    nib.Nifti1Image(data, AFFINE, header).to_filename(path)


FORMS = {
    "uncompressed": lambda path, data: save_image(path.with_suffix(""), data),
    "nifti2": lambda path, data: save_image(path, data, kind=nib.Nifti2Image),
    "pair": lambda path, data: save_image(path.with_suffix("").with_suffix(".hdr"), data, kind=nib.Nifti1Pair),
    "analyze": lambda path, data: nib.AnalyzeImage(data[::-1], AFFINE @ FLIP).to_filename(
        path.with_suffix("").with_suffix(".hdr")
    ),
    "scaled": scaled_integers,
    "big_endian": big_endian,
    "float64": lambda path, data: save_image(path, data.astype(float)),
    "las": lambda path, data: save_image(path, data[::-1], AFFINE @ FLIP),
    "sagittal": lambda path, data: save_image(path, data.transpose(2, 0, 1, 3), AFFINE[:, [2, 0, 1, 3]]),
    "nan_background": lambda path, data: save_image(path, np.where(BRAIN[..., None], data, np.nan)),
    "constant_background": lambda path, data: save_image(path, np.where(BRAIN[..., None], data, 700)),
    "huge_values": lambda path, data: save_image(path, data * 1024),
    "wider_grid": lambda path, data: save_image(
        path, np.pad(data, [(2, 0), (0, 0), (0, 0), (0, 0)]), AFFINE - 8 * np.eye(4, k=3)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_predictions(form, study, clean, decode):
    sidecar(study, RepetitionTime=2)
    for path in images(study)[1::2]:
        data = load_image(path)
        path.unlink()
        FORMS[form](path, data)
    result = decode(study)
    np.testing.assert_allclose(chances(result), chances(clean), atol=2e-3)
    assert (result.output_dir / "report.html").read_text().count("Resampled") == (form == "wider_grid")


def huge_header(path):
    header = nib.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000, 2000))
    path.write_bytes(gzip.compress(header.binaryblock + bytes(4)))


def damage(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-6]), "truncated"),
        (damage, "damaged"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: (path.unlink(), path.symlink_to("../../.git/annex/objects/x")), "datalad get"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: save_image(path, load_image(path)[..., 0]), "a single 3D volume"),
        (lambda path: save_image(path, 0 * load_image(path)), "no voxel"),
        (lambda path: save_image(path, load_image(path) * pattern(0)[..., None]), "covers only 4%"),
        (huge_header, "past the limit"),
    ],
)
def test_a_broken_image(spoil, cause, study, decode):
    spoil(images(study)[2])
    with pytest.raises(InputError, match=f"sub-03_task-x_run-1_bold.nii.gz: .*{cause}"):
        decode(study)


def test_a_huge_header_is_refused_under_a_memory_cap(study):
    huge_header(images(study)[0])
    done = call(
        [sys.executable, "-m", "monai_fmri", "datalist", study],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert done.returncode == 1 and "past the limit" in done.stderr and "Traceback" not in done.stderr


def test_the_same_scan_under_another_name_and_format(study, decode):
    save_image(images(study)[3], load_image(images(study)[0])[::-1].astype(np.int16), AFFINE @ FLIP)
    with pytest.raises(InputError, match="sub-01_task.* and .*sub-04_task.* hold the same scan"):
        decode(study)


def test_a_single_slice(study, run):
    for path in images(study):
        save_image(path, load_image(path)[:, :, 1:2])
    result = run(study, epochs=2)
    assert result.metrics["accuracy"] == 1
    assert nib.load(result.output_dir / "maps/pattern_face.nii.gz").shape == (8, 9, 1)


def test_a_region_mask_on_another_grid_limits_the_analysis(tmp_path, decode):
    write_study(tmp_path / "study", 6, blocks=6, effect=2)
    fine = AFFINE @ nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    for region, low, high in ((0, 0.95, 1), (2, 0.2, 0.75)):
        mask = save_image(tmp_path / "mask.nii", np.kron(pattern(region), np.ones((2, 2, 2))), fine)
        result = decode(tmp_path / "study", mask=mask)
        np.testing.assert_array_equal(api.load_model(result.output_dir).layout.mask, pattern(region))
        assert low <= result.metrics["accuracy"] <= high


def test_a_coarser_voxel_size(clean_study, decode):
    result = decode(clean_study, voxel_size=8)
    assert api.load_model(result.output_dir).layout.grid.shape == (4, 5, 4)
    assert result.metrics["accuracy"] == 1


def test_new_scans_are_brought_to_the_models_grid_and_repetition_time(clean, tmp_path, run):
    write_study(tmp_path, 2, seed=9, repetition_time=1.0, effect=2)
    for path in images(tmp_path):
        finer = np.kron(load_image(path)[::-1], np.ones((2, 1, 1, 1)))
        save_image(path, finer, AFFINE @ FLIP @ nib.affines.from_matvec(np.diag([0.5, 1, 1]), [-0.25, 0, 0]), 1.0)
    shutil.rmtree(tmp_path / "sub-02")
    predictions = run(tmp_path, config="inference", model_dir=clean.output_dir).predictions
    assert len(predictions) == 4 and (predictions.predicted == predictions.label).all()
