import numpy as np
import pytest
import torch
from nilearn import image as nilearn_image

from monai_fmri.cohorts.load import load_cohort
from monai_fmri.data.prepare import prepare
from monai_fmri.features.smoothed_runs import SmoothedRuns
from tests.studies import AFFINE, BRAIN, save_image


def test_smoothing_matches_nilearn_away_from_the_edge(clean_study, tmp_path):
    layout, spike = prepare(load_cohort(clean_study)).layout, np.zeros(BRAIN.shape, np.float32)
    spike[3, 4, 3] = 1
    expected = nilearn_image.smooth_img(save_image(tmp_path / "spike.nii", spike, AFFINE), 5).get_fdata()[layout.box]
    np.testing.assert_allclose(layout.smoothed(torch.tensor(spike[BRAIN])[None], 5)[0], expected, atol=1e-3)


@pytest.mark.parametrize("scale", ["zscore", "percent", "none"])
def test_runs_smoothed_once_read_as_if_smoothed_each_time_and_leave_no_file(clean_study, tmp_path, scale):
    store = prepare(load_cohort(clean_study), scale=scale)
    smoother = store.layout.smoother(10)
    smoothed = SmoothedRuns(store, smoother, tmp_path)
    for run in range(len(store.runs)):
        torch.testing.assert_close(smoothed.series(run), smoother(store.series(run)), atol=1e-3, rtol=1e-6)
    assert not list(tmp_path.iterdir())
