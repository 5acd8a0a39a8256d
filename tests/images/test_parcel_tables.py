import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import signal

from monai_fmri.errors import InputError
from monai_fmri.transforms import LoadBold, LoadMap
from tests.studies import SHARED, needs_public_data


def series(seed=0, shape=(60, 12)):
    return signal.lfilter([1], [1, -0.7], np.random.default_rng(seed).normal(size=shape), axis=0).round(4)


NAMED = pd.DataFrame(series(), columns=[f"area {number}" for number in range(12)])
WRITERS = {
    "array.npy": lambda path: np.save(path, series()),
    "numpy.txt": lambda path: np.savetxt(path, series()),
    "afni.1D": lambda path: np.savetxt(path, series(), delimiter="\t", header="\t".join(f"#{n}" for n in range(12))),
    "pandas.csv": pd.DataFrame(series()).to_csv,
    "named.tsv": lambda path: NAMED.to_csv(path, sep="\t", index=False),
    "excel.csv": lambda path: NAMED.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
    "named_rows.csv": NAMED.T.to_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_reads_the_same_however_it_was_saved(name, tmp_path):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(LoadBold(2.0)(tmp_path / name), series(), atol=1e-6)


def test_a_spreadsheets_error_is_no_comment_and_a_row_of_units_no_header(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n-,-,-\n1.5,2,3\n4.5,5,7\n")
    assert '["a", "b", "c"]' in LoadBold(2.0)(tmp_path / "a.csv").meta["points"]
    (tmp_path / "a.csv").write_text("a,b,c\n1.5,2,3\n#DIV/0!,5,7\n4.5,5,7\n")
    with pytest.raises(InputError, match="line 3: '#DIV/0!' is not a plain number"):
        LoadBold(2.0)(tmp_path / "a.csv")


@pytest.mark.parametrize("seed", range(10))
def test_only_a_table_of_parcels_by_frames_is_refused_for_that(seed, tmp_path):
    random = np.random.default_rng(seed)
    values = series(seed, random.integers(40, 200, 2))
    values = values + random.uniform(500, 1500, values.shape[1]) if seed % 2 else values - values.mean(axis=0)
    np.save(tmp_path / "right.npy", values)
    np.save(tmp_path / "wrong.npy", values.T)
    assert LoadBold(2.0)(tmp_path / "right.npy").shape == values.shape
    with pytest.raises(InputError, match="wrong.npy: seems to be saved as parcels by frames"):
        LoadBold(2.0)(tmp_path / "wrong.npy")


@needs_public_data
@pytest.mark.parametrize("name", ["abide", "multitask"])
def test_real_series_are_told_from_their_transposes(name, tmp_path):
    for path in sorted((SHARED / name).rglob("*.npy"))[::20]:
        np.save(tmp_path / "wrong.npy", np.load(path).T)
        assert LoadBold(2.0)(path).shape == np.load(path).shape
        with pytest.raises(InputError, match="parcels by frames"):
            LoadBold(2.0)(tmp_path / "wrong.npy")


@needs_public_data
def test_real_cifti_files_read_as_nibabel_reads_them():
    paths = [*(SHARED / "surface_formats").glob("*series.nii"), *(SHARED / "surface_formats").glob("*.dscalar.nii")]
    assert paths
    for path in paths:
        np.testing.assert_allclose(LoadMap()(path, 0)[0], nib.load(path).get_fdata()[0], rtol=1e-6)
