"""The contract that every space keeps."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from monai_fmri.images.gifti import Mesh
from monai_fmri.images.grayordinates import Grayordinates, Structure
from monai_fmri.images.grids import Grid, bounding_box
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.spaces.base import Space
from monai_fmri.spaces.kinds import space_from_dict, space_on
from monai_fmri.spaces.volume import Volume
from tests.other_spaces import sheet
from tests.studies import AFFINE, BRAIN, SHAPE

FLIPPED = AFFINE @ np.array([[-1, 0, 0, SHAPE[0] - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
SLICE = BRAIN[:, :, 3:4]
SOME, MESH = np.arange(210) % 9 > 0, Mesh(None, *sheet())
CORTEX = Grayordinates.of_hemispheres(105, 105)
WITH_VOXELS = Grayordinates((*CORTEX.structures, Structure("THALAMUS_LEFT", 0, np.arange(40))), Grid(SHAPE, AFFINE))
# Each space, and what a reader of its files finds at its analysed points.
SPACES = {
    "volume": (
        Volume(Grid(SHAPE, AFFINE), Grid(SHAPE, FLIPPED), BRAIN, bounding_box(BRAIN)),
        lambda path: nib.load(path).get_fdata()[::-1][BRAIN].T,
    ),
    "one slice": (
        Volume(Grid(SLICE.shape, AFFINE), Grid(SLICE.shape, AFFINE), SLICE, bounding_box(SLICE)),
        lambda path: nib.load(path).get_fdata()[SLICE].T,
    ),
    "gifti": (
        space_on(CORTEX, SOME, meshes=[MESH, MESH]),
        lambda *paths: np.hstack([nib.load(path).agg_data() for path in paths])[:, SOME],
    ),
    "cifti": (space_on(WITH_VOXELS, np.ones(250, bool), meshes=[MESH, MESH]), lambda path: nib.load(path).get_fdata()),
    "parcels": (
        space_on(ParcelNames(210), SOME),
        lambda path: pd.read_csv(path, sep="\t").dropna()[["frame_1", "frame_2"]].to_numpy("f4").T,
    ),
}


@pytest.fixture(params=SPACES)
def space(request):
    torch.manual_seed(0)
    return SPACES[request.param][0]


def test_every_space_is_covered():
    assert {type(space) for space, _ in SPACES.values()} == set(Space.__subclasses__())


def test_unpacking_is_undone_and_adds_only_zeros(space):
    packed = torch.randn(2, 3, space.n_voxels)
    frames = space.unpack(packed)
    assert list(frames.shape) == [2, 3, *space.shape] and frames.count_nonzero() == packed.numel()
    assert torch.equal(space.pack(frames), packed)


def test_a_stored_space_is_the_same(space):
    stored, packed = space_from_dict(json.loads(json.dumps(space.to_dict()))), torch.randn(space.n_voxels)
    assert torch.equal(stored.unpack(packed), space.unpack(packed)) and stored.to_dict() == space.to_dict()


def test_smoothing_damps_noise_and_has_the_right_transpose(space):
    data, spread = torch.randn(50, space.n_voxels), []
    for fwhm in (0, *space.smoothing_widths):
        smoother = space.smoother(fwhm)
        weights = torch.randn(2, smoother.n_voxels)
        torch.testing.assert_close(smoother(data) @ weights.T, data @ smoother.transposed(weights).T, atol=1e-4, rtol=0)
        assert not fwhm or smoother.positions.shape == (smoother.n_voxels, 3)
        spread.append(float(space.pack(space.smoothed(data, fwhm)).std()))
    assert spread == sorted(set(spread), reverse=True)


@pytest.mark.parametrize("name", SPACES)
def test_a_written_map_is_read_back_by_another_library(name, tmp_path):
    space, read = SPACES[name]
    packed = torch.randn(2, space.n_voxels)
    paths = [tmp_path / f"map{ending}" for ending in space.endings]
    space.write(paths, space.unpack(packed).numpy(), 2.0, simulated=True)
    np.testing.assert_array_equal(read(*paths), packed)
