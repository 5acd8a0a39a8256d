from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from monai_fmri.engines.calibration import blend_weight, fit_scale
from monai_fmri.engines.linear_prognosis import PENALTIES, LinearPrognosis
from monai_fmri.engines.losses import site_discrepancy


def test_the_scale_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 3)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_scale(10 * logits, torch.zeros(3), labels) == pytest.approx(0.1, rel=0.1)


def test_the_blend_resists_a_lucky_rival_and_follows_a_clearly_better_one():
    def model(accuracy, n, sureness):
        right = torch.rand(n) < accuracy
        return sureness * torch.stack([right, ~right], dim=1).float()

    torch.manual_seed(0)
    shares = [blend_weight(model(0.75, 8, 1.1), model(0.55, 8, 2.5), torch.zeros(8, dtype=int)) for _ in range(200)]
    assert np.mean(np.array(shares) > 0) < 0.05
    assert blend_weight(model(0.6, 60, 0.4), model(0.97, 60, 3), torch.zeros(60, dtype=int)) > 0.7


def test_leave_one_out_matches_scikit_learn():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(14, 2, 30)).astype(np.float32), np.arange(12) % 2.0
    responses = SimpleNamespace(values=[values], counts=np.ones((14, 2), int))
    model = LinearPrognosis(responses, np.arange(12), np.arange(12, 14))
    features = (values[:12, 0] - values[:12, 0].mean(0)) / values[:12, 0].std(0) / np.sqrt(30)
    expected = cross_val_predict(Ridge(PENALTIES[0]), features, labels, cv=LeaveOneOut()) - (labels.sum() - labels) / 11
    np.testing.assert_allclose(model.to_left_out[0] @ labels, expected, atol=1e-5)
    sets = np.array([labels, random.permutation(labels)])
    np.testing.assert_allclose(model.fit(sets).test[1], model.fit(sets[1:]).test[0], atol=1e-5)


def test_site_discrepancy_is_the_mmd():
    points, sites = np.random.default_rng(0).normal(size=(9, 4)), np.array([0] * 4 + [1] * 5)
    kernel = rbf_kernel(points, gamma=1 / ((points[:, None] - points) ** 2).sum(axis=2).mean())
    expected = kernel[:4, :4].mean() + kernel[4:, 4:].mean() - 2 * kernel[:4, 4:].mean()
    assert site_discrepancy(torch.tensor(points).float(), torch.tensor(sites)).item() == pytest.approx(
        expected, rel=1e-4
    )
