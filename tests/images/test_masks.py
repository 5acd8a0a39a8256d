import numpy as np
import pytest
from nibabel import Nifti1Image, save
from scipy import ndimage

from monai_fmri.errors import InputError
from monai_fmri.images.masks import read_mask


def cubes(labels):
    volume = np.zeros(125, np.float32)
    volume[: len(labels)] = labels
    return np.pad(np.kron(volume.reshape(5, 5, 5), np.ones((4, 4, 4), np.float32)), 2)


def read(folder, volume, stored_as=np.float32):
    save(Nifti1Image(volume, np.eye(4), dtype=stored_as), folder / "mask.nii")
    return read_mask(folder / "mask.nii", one_region=True)[0]


@pytest.mark.parametrize("stored_as", [np.float32, np.int16])
@pytest.mark.parametrize(
    "labels", [[37, 38, 77, 78], [41, 42, *range(71, 77)], np.random.default_rng(0).permutation(91)]
)
def test_labels_are_never_taken_for_percent(labels, stored_as, tmp_path):
    with pytest.raises(InputError, match="a label image"):
        read(tmp_path, cubes(labels), stored_as)


@pytest.mark.parametrize("full", [1, 100])
def test_a_mask_that_splines_resampled_is_cut_at_one_half(full, tmp_path):
    shifted = ndimage.shift(cubes([1] * 10), (0.4, 0.3, 0.45), order=3)
    assert shifted.max() > 1.2
    np.testing.assert_array_equal(read(tmp_path, full * shifted), shifted > 0.5)


def test_a_map_from_0_to_255_is_refused(tmp_path):
    smooth = ndimage.gaussian_filter(cubes([1] * 10), 1.5)
    with pytest.raises(InputError, match="from 0 to 255"):
        read(tmp_path, (255 * smooth / smooth.max()).round())
