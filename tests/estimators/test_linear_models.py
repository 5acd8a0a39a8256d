import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from benchmarks.commands import wiring_of
from monai_fmri.engines.losses import site_discrepancy
from monai_fmri.estimators import linear_kernels
from monai_fmri.estimators.calibration import blend_weight, fit_scale
from monai_fmri.estimators.ridge_average import RidgeAverage
from monai_fmri.parts import KernelRidge
from tests.studies import tables, write_patients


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


@pytest.mark.parametrize("n_nuisances", [0, 2])
def test_ridge_and_its_leave_one_out_match_scikit_learn(n_nuisances):
    random = np.random.default_rng(0)
    values, nuisance, labels = random.normal(size=(12, 30)), random.normal(size=(12, n_nuisances)), np.arange(12) % 2.0
    average = RidgeAverage((values @ values.T)[None], [3.0], nuisance)
    duals, left_out = (part.ravel() for part in average.left_out(average.residuals(labels)[None, None]))

    # Columns on so large a scale are as good as free of the penalty.
    free = 1e4 * np.column_stack([nuisance, np.ones(12)])
    both, model = np.hstack([values, free]), Ridge(3.0, solver="svd")
    np.testing.assert_allclose(duals @ values, model.fit(both, labels).coef_[:30], atol=1e-5)
    with_values, without = (cross_val_predict(model, inputs, labels, cv=LeaveOneOut()) for inputs in (both, free))
    np.testing.assert_allclose(left_out, with_values - without, atol=1e-5)


@pytest.mark.parametrize(("target", "adjust"), [("better", None), ("score", "age"), ("kind", "age")])
@pytest.mark.parametrize("most_values", [0, 2**25])
def test_the_quick_refit_of_a_permutation_test_is_a_whole_fit(target, adjust, most_values, tmp_path, monkeypatch):
    monkeypatch.setattr(linear_kernels, "MOST_KERNEL_VALUES", most_values)
    columns = {"score": np.sqrt(np.arange(12)), "age": np.arange(12) * 7 % 11 + 20, "kind": list("abc") * 4}
    root = write_patients(tmp_path, ["yes", "no"] * 6, lambda subject: 0.3 * (subject % 2), **columns)
    tables(root)[0].write_text(tables(root)[0].read_text().replace("BX", "AX"))
    fold = wiring_of("outcome", dataset_dir=root, target=target, adjust=adjust, folds=4)["this_fold"]
    label_sets, model = np.array([fold.y, np.random.default_rng(0).permutation(fold.y)]), KernelRidge()
    expected = np.array([KernelRidge().fit(fold.X, y).predict(fold.X_test) for y in label_sets])
    compared = slice(1 if target == "score" else None)
    quick = model.refitted(fold.X, label_sets, fold.X_test, fold.fit)
    np.testing.assert_allclose(quick[..., compared], expected[..., compared], atol=2e-3)


def test_site_discrepancy_is_the_mmd():
    points, sites = np.random.default_rng(0).normal(size=(9, 4)), np.array([0] * 4 + [1] * 5)
    kernel = rbf_kernel(points, gamma=1 / ((points[:, None] - points) ** 2).sum(axis=2).mean())
    expected = kernel[:4, :4].mean() + kernel[4:, 4:].mean() - 2 * kernel[:4, 4:].mean()
    assert site_discrepancy(torch.tensor(points).float(), torch.tensor(sites)).item() == pytest.approx(
        expected, rel=1e-4
    )
