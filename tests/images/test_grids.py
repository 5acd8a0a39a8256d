import nibabel as nib
import numpy as np
import pytest
from nilearn.image import resample_img
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_fmri.images.grids import Grid
from monai_fmri.images.resampling import resample
from tests.studies import AFFINE


@pytest.mark.parametrize("seed", range(24))
def test_any_orientation_comes_to_the_same_canonical_volume(seed):
    random = np.random.default_rng(seed)
    volume = random.random((3, 4, 5), np.float32)
    turned = nib.Nifti1Image(volume, AFFINE).as_reoriented(
        np.column_stack([random.permutation(3), random.choice([-1, 1], 3)])
    )
    source = Grid(turned.shape, turned.affine)
    np.testing.assert_allclose(source.canonical().affine, AFFINE)
    np.testing.assert_array_equal(resample(np.asarray(turned.dataobj), source, source.canonical()), volume)


@pytest.mark.parametrize("seed", range(4))
def test_resampling_matches_nilearn(seed):
    random = np.random.default_rng(seed)
    volume = np.pad(ndimage.gaussian_filter(random.random((10, 12, 8)), 1), 2).astype(np.float32)
    axes = Rotation.from_rotvec(random.normal(0, 0.2, 3)).as_matrix() @ np.diag([-3.5, 4.5, 3.0])
    target = Grid((13, 11, 15), nib.affines.from_matvec(axes, [30, -8, -10]))
    expected = resample_img(nib.Nifti1Image(volume, AFFINE), target.affine, target.shape, interpolation="linear")
    assert expected.get_fdata().max() > 0.4
    np.testing.assert_allclose(resample(volume, Grid(volume.shape, AFFINE), target), expected.get_fdata(), atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_parallel_axes_give_what_a_slightly_oblique_grid_does_frame_by_frame(seed):
    random = np.random.default_rng(seed)
    volumes, source = random.random((2, 9, 10, 3 + seed % 5), np.float32), Grid((9, 10, 3 + seed % 5), AFFINE)
    steps = np.eye(3)[random.permutation(3)] * random.uniform(0.5, 3, 3) * random.choice([-1, 1], 3)
    start = (np.array(source.shape) - 1) / 2 - steps @ [3, 2.5, 2] + random.normal(0, 0.3, 3)
    parallel, oblique = (Grid((7, 6, 5), AFFINE @ nib.affines.from_matvec(steps + tilt, start)) for tilt in (0, 1e-6))
    expected = [resample(volume, source, oblique) for volume in volumes]
    assert np.max(expected) > 0.4
    np.testing.assert_allclose(resample(volumes, source, parallel), expected, atol=1e-4)


def test_a_nan_reaches_only_its_neighbours():
    source, volume = Grid((9, 9, 9), AFFINE), np.ones((9, 9, 9))
    volume[4, 4, 4] = np.nan
    assert 0 < np.isnan(resample(volume, source, source.with_voxel_size(5))).sum() <= 8


def test_a_coarser_grid_averages_noise_and_keeps_positions():
    source = Grid((30, 30, 30), AFFINE)
    coarse = source.with_voxel_size(12)
    assert resample(np.random.default_rng(0).normal(size=source.shape), source, coarse).std() < 0.3
    x = np.broadcast_to(4.0 * np.arange(30)[:, None, None] - 14, source.shape)
    np.testing.assert_allclose(
        resample(x, source, coarse)[2:8, 5, 5], coarse.affine[0, 3] + 12 * np.arange(2, 8), atol=0.05
    )
