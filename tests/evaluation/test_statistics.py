import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from monai_fmri.evaluation.relabelling import permuted_labels
from monai_fmri.targets.binary_scores import area_under_curve
from monai_fmri.targets.intervals import Precision
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import scores_to_json
from monai_fmri.targets.two_classes import TwoClasses


def scores_of(labels, chances, repeats=1):
    rows, numbers = np.tile(np.arange(len(labels)), repeats), np.arange(repeats).repeat(len(labels))
    probabilities = {"model": np.column_stack([1 - chances, chances])[rows]}
    predictions = Predictions(rows, labels[rows], rows, numbers, 0 * rows, probabilities)
    return scores_to_json(TwoClasses(None).scores(predictions, "model")) | {"n_test": predictions.n_test}


@pytest.fixture
def cohort():
    random = np.random.default_rng(0)
    chances = random.random(200).round(2).clip(0.01, 0.99)
    return (random.random(200) < chances).astype(int), chances


def test_metrics_match_scikit_learn(cohort):
    labels, chances = cohort
    found, called = scores_of(*cohort), chances > 0.5
    recalibration = LogisticRegression(C=1e9).fit(special.logit(chances)[:, None], labels)
    expected = {
        "auc": reference.roc_auc_score(labels, chances),
        "accuracy": reference.accuracy_score(labels, called),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, called),
        "sensitivity": reference.recall_score(labels, called),
        "specificity": reference.recall_score(labels, called, pos_label=0),
        "brier": reference.brier_score_loss(labels, chances),
        "calibration_slope": recalibration.coef_.item(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert area_under_curve(labels, chances) == pytest.approx(expected["auc"])
    wilson = stats.binomtest(int((called == labels).sum()), 200).proportion_ci(method="wilson")
    assert found["accuracy_ci"] == pytest.approx(list(wilson), abs=2e-3)


def test_repeats_never_increase_n(cohort):
    once, often = (scores_of(*cohort, repeats) for repeats in (1, 10))
    for name in ("n_test", "accuracy_ci", "auc_ci", "sensitivity_ci", "brier_ci", "calibration_slope_ci"):
        assert often[name] == pytest.approx(once[name])


@pytest.mark.parametrize("n_groups", [2, 3, 4, 10, 40])
@pytest.mark.parametrize(("truth", "likeness"), [(0.25, 50), (0.7, 8), (0.9, 8), (0.97, 30)])
def test_the_accuracy_interval_covers_when_subjects_differ(n_groups, truth, likeness):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        groups = np.repeat(np.arange(n_groups), random.integers(10, 40, n_groups))
        own = random.beta(likeness * truth, likeness * (1 - truth), n_groups)
        correct = (random.random(len(groups)) < own[groups]).astype(float)
        low, high = Precision.of(correct, groups, 1).proportion(correct.mean(), len(correct))
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.9


def test_the_auc_interval_covers_and_keeps_its_width_at_one():
    random, precision, truth = np.random.default_rng(0), Precision(1, 1.96), stats.norm.cdf(1.5 / np.sqrt(2))
    labels = np.arange(40) % 2
    bounds = [precision.auc(area_under_curve(labels, random.normal(1.5 * labels)), 20, 20) for _ in range(400)]
    assert np.mean([low <= truth <= high for low, high in bounds]) > 0.93
    assert 0.85 < precision.auc(1.0, 20, 20)[0] < 0.95


def test_permutations_stay_within_strata_and_move_families_whole():
    labels, sites = np.array([0, 0, 1, 1, 0, 1, 1, 1]), list("aaaabbbb")
    shuffled = permuted_labels(labels, sites, list("ppqqrstu"), 200, 0)
    assert shuffled[0].tolist() == labels.tolist()
    assert {tuple(row) for row in shuffled[:, :4]} == {(0, 0, 1, 1), (1, 1, 0, 0)}
    assert len({tuple(row) for row in shuffled[:, 4:]}) == 4 and set(shuffled[:, 4:].sum(axis=1)) == {3}
