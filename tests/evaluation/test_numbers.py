"""Intervals and tests for a number, and beyond a nuisance, against what simulation says they should give."""

import numpy as np
import pytest

from monai_fmri.estimators.score_calibration import for_several_classes, prediction_half_width
from monai_fmri.evaluation.associations import association_p
from monai_fmri.evaluation.nuisance import partial_correlations, residuals, smooth_basis
from monai_fmri.targets.number import Number
from monai_fmri.targets.predictions import Predictions


def test_intervals_cover_the_truth():
    random, n, covered = np.random.default_rng(0), 100, []
    truth = {"r2": 0.36, "r": 0.6, "mae": 0.8 * np.sqrt(2 / np.pi)}
    for _ in range(600):
        predicted, error = random.normal(size=(2, n)) * [[0.6], [0.8]]
        outputs = {"model": np.column_stack([predicted, np.ones(n)]), "majority": np.zeros((n, 2))}
        rows, zeros = np.arange(n), np.zeros(n, int)
        scores = Number(None).scores(Predictions(rows, predicted + error, rows, zeros, zeros, outputs), "model")
        covered.append([scores[name].bounds[0] <= value <= scores[name].bounds[1] for name, value in truth.items()])
    assert np.mean(covered, axis=0).min() >= 0.93


@pytest.mark.parametrize("n", [10, 40, 200])
def test_a_prediction_interval_holds_a_new_error(n):
    errors = np.random.default_rng(0).standard_t(4, (4000, n + 1))
    assert 0.94 <= np.mean(np.abs(errors[:, -1]) <= prediction_half_width(errors[:, :-1])) <= 0.975


def test_several_classes_are_calibrated_as_bayes_would():
    random, shares, means = np.random.default_rng(0), np.array([0.6, 0.3, 0.1]), np.array([[0, 0], [1.5, 0], [0, 2]])
    labels = random.choice(3, 20_000, p=shares)
    values, centred = means[labels] + random.normal(size=(len(labels), 2)) - shares @ means, means - shares @ means
    scores = 7 * shares * (values @ centred.T)
    [slope], [bias] = for_several_classes(scores[None], np.eye(3)[labels][None])
    np.testing.assert_allclose(slope * shares * 7, 1, rtol=0.05)
    np.testing.assert_allclose(bias, np.log(shares) - (centred**2).sum(axis=1) / 2, atol=0.1)


def test_a_curved_nuisance_raises_no_more_alarms_than_the_level():
    random, rejected = np.random.default_rng(0), []
    for _ in range(300):
        age = random.uniform(8, 60, (80, 1))
        outcome, scores = (np.log(age) + random.normal(0, 0.1, age.shape) for _ in range(2))
        basis, orders = smooth_basis([age]), [np.arange(80), *(random.permutation(80) for _ in range(39))]
        null = partial_correlations(residuals(outcome, basis)[orders], scores[None], basis)
        rejected.append(np.mean(null >= null[0]) <= 0.05)
    assert np.mean(rejected) <= 0.08


def test_a_number_goes_with_a_control_only_if_it_does():
    random = np.random.default_rng(0)

    def p_value(effect):
        values = random.normal(size=(60, 1))
        outcome = effect(values[:, 0]) + random.normal(size=60)
        return association_p(values, np.vstack([outcome, random.permuted(np.tile(outcome, (99, 1)), axis=1)]))

    assert np.mean([p_value(np.zeros_like) <= 0.05 for _ in range(200)]) <= 0.09
    assert p_value(lambda values: values) == p_value(lambda values: 2 * values**2) == 0.01
