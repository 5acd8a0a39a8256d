import numpy as np
import pytest
import torch

from monai_fmri.estimators.covariance import Covariance, factor_covariance
from monai_fmri.estimators.smooth_covariance import smooth_covariance
from monai_fmri.estimators.spatial_basis import SpatialBasis

POSITIONS = 6.0 * np.argwhere(np.ones((12, 10, 10)))
SQUARED_DISTANCES = torch.cdist(*[torch.tensor(POSITIONS)] * 2).square().float()


def test_whitening_inverts_a_known_covariance():
    torch.manual_seed(0)
    loadings, own = torch.randn(3, 200), 0.5 + torch.rand(200)
    frames, patterns = torch.randn(5000, 3) @ loadings + torch.randn(5000, 200) * own, torch.randn(2, 200)
    expected = patterns @ torch.linalg.inv(loadings.T @ loadings + torch.diag(own**2))
    assert (factor_covariance(frames, rank=3).solve(patterns) - expected).norm() < 0.08 * expected.norm()


@pytest.mark.parametrize("seed", range(4))
def test_a_model_with_basis_agrees_with_its_dense_matrix(seed):
    torch.manual_seed(seed)
    basis = SpatialBasis(POSITIONS[torch.rand(len(POSITIONS)).numpy() < 0.2])
    n_voxels, variances = basis.functions.shape[1], torch.rand(3).double()
    deviation, components, patterns = 0.5 + torch.rand(n_voxels), torch.randn(seed, n_voxels), torch.randn(2, n_voxels)
    scales = [bumps.T @ bumps for bumps in basis.functions.split(basis.counts.tolist())]
    shared, units = components.T @ components, deviation * deviation[:, None]
    covariance = units * (torch.eye(n_voxels) + shared + sum(map(torch.mul, variances, scales)))
    model, expected = Covariance(deviation, components, basis, variances), patterns @ torch.linalg.inv(covariance)
    torch.testing.assert_close(model.solve(patterns), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(model.shared_part(expected), expected @ (units * shared), atol=1e-3, rtol=0)
    torch.testing.assert_close(torch.stack([scale.diagonal() for scale in scales]), torch.ones(3, n_voxels))


@pytest.mark.parametrize("common_strength", [0, 1])
def test_smooth_noise_comes_near_the_best_filter_for_a_new_subject(common_strength):
    """Each of 16 subjects has networks of their own, and with `common_strength` all have ten more in common."""
    torch.manual_seed(0)
    local, broad = (torch.exp(-SQUARED_DISTANCES / (2 * sigma**2)) for sigma in (7, 20))
    local += 0.05 * torch.eye(len(local))

    def draw(count, covariance):
        return torch.randn(count, len(local)) @ torch.linalg.cholesky(covariance + 1e-3 * torch.eye(len(local))).T

    common = common_strength * draw(10, local) ** 3 / 4
    own = torch.cat([torch.randn(40, 4) @ networks for networks in draw(64, broad).split(4)])
    frames = draw(640, local) + own / 2 + torch.randn(640, 10) @ common
    truth, pattern = local + broad + common.T @ common, torch.exp(-SQUARED_DISTANCES[[555]] / (2 * 11**2))

    def separation(weights):
        return (weights @ pattern.T / (weights @ truth @ weights.T).sqrt()).item()

    ours = smooth_covariance(frames.clone(), torch.arange(640) // 160, SpatialBasis(POSITIONS)).solve(pattern)
    assert separation(ours) > 0.85 * separation(pattern @ torch.linalg.inv(truth))
    assert separation(ours) > 1.1 * max(separation(pattern), separation(factor_covariance(frames).solve(pattern)))


@pytest.mark.parametrize(("n_frames", "n_voxels"), [(1, 1), (2, 2), (3, 40), (40, 3), (9, 9)])
@pytest.mark.parametrize("scale", [0, 1])
def test_few_or_silent_frames_still_give_a_positive_definite_model(n_frames, n_voxels, scale):
    frames = scale * torch.randn(n_frames, n_voxels, generator=torch.Generator().manual_seed(0))
    smooth = smooth_covariance(frames.clone(), torch.zeros(n_frames), SpatialBasis(POSITIONS[:n_voxels]))
    for model in (smooth, factor_covariance(frames)):
        assert torch.linalg.eigvalsh(model.solve(torch.eye(n_voxels))).min() > 0
