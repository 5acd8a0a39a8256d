import pickle

import numpy as np
import pytest
import torch
from nilearn.maskers import NiftiLabelsMasker
from scipy import linalg

from monai_fmri import transforms
from monai_fmri.errors import InputError
from tests.other_spaces import LABELS
from tests.studies import images, save_image


@pytest.mark.filterwarnings("ignore")
def test_parcels_are_nilearns_and_connectivity_is_scipys(clean_study, tmp_path):
    atlas, image = save_image(tmp_path / "cubes.nii.gz", LABELS), images(clean_study)[0]
    expected = NiftiLabelsMasker(atlas, standardize=None).fit_transform(image)
    item = pickle.loads(pickle.dumps(transforms.Parcellated("image", atlas)))({"image": transforms.LoadBold()(image)})
    np.testing.assert_allclose(item["image"], expected, rtol=1e-6)
    assert item["image"].meta["repetition_time"] == 2

    correlations = np.corrcoef(expected.T)
    np.testing.assert_allclose(transforms.Connectivity("correlation")(expected), correlations, atol=1e-4)
    logarithm = linalg.logm((correlations + np.eye(8)) / 2)[np.triu_indices(8)]
    np.testing.assert_allclose(transforms.Connectivityd("image", vectorize=True)(item)["image"], logarithm, atol=1e-4)


def test_a_constant_parcel_is_missing_and_changes_no_other_connection():
    series = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
    with_gap = transforms.Connectivity()(torch.column_stack([series, torch.ones(40)]))
    assert with_gap[5].isnan().all() and with_gap[:, 5].isnan().all()
    torch.testing.assert_close(with_gap[:5, :5], transforms.Connectivity()(series), atol=1e-5, rtol=0)
    with pytest.raises(InputError, match="Put Parcellate before it"):
        transforms.Connectivity()(torch.randn(10, 3, 3, 3))
