from pathlib import Path

import numpy as np
import pytest
import torch

from monai_fmri.images.gifti import Mesh
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.spaces.kinds import space_on
from tests.other_spaces import sheet


def smoothed_point(points, faces, vertex, fwhm):
    count, mesh = len(points), Mesh(Path(), points.astype(float), faces.astype(int))
    space = space_on(Grayordinates.of_hemispheres(count, count), np.ones(2 * count, bool), meshes=[mesh, mesh])
    return space.smoothed(torch.eye(2 * count)[[vertex]], fwhm)[0].numpy().reshape(2, count)


@pytest.mark.parametrize(("spacing", "fwhm"), [(2.0, 7.5), (1.0, 6.0), (3.0, 18.0)])
def test_smoothing_has_the_stated_width(spacing, fwhm):
    points, faces = sheet(31, 31, spacing)
    left, right = smoothed_point(points, faces, 480, fwhm)
    variance = left @ np.sum((points - points[480]) ** 2, axis=1) / left.sum() / 2
    assert np.sqrt(8 * np.log(2) * variance) == pytest.approx(fwhm, rel=0.03) and not right.any()


def test_smoothing_does_not_cross_a_sulcus():
    points, faces = sheet(40, 5, 2.0)
    far_bank = points[:, 1] >= 40
    points[far_bank] = points[far_bank] * [1, -1, 1] + [2, 78, 0]
    left, _ = smoothed_point(points, faces, 12, 8.0)
    assert np.linalg.norm(points[far_bank] - points[12], axis=1).min() == 2 and left[far_bank].sum() < 1e-6
