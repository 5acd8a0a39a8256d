"""The permutation test of events holds its level under slow noise, whatever the order, and has power."""

import numpy as np
import pytest
import torch
from scipy import signal

from monai_fmri.estimators.fixed_discriminant import class_scores
from monai_fmri.evaluation.across_subjects import across_subjects
from monai_fmri.evaluation.corrections import corrected_p, sign_flip_test
from monai_fmri.evaluation.relabelling import relabelled_events
from monai_fmri.evaluation.searchlight import sphere_folds, sphere_scores
from monai_fmri.targets.classes import Classes
from tests.studies import evaluation_of

SUBJECTS, EVENTS = 10, 24
ORDERS = {
    "one order of blocks": lambda random, subject: np.repeat([0, 1, 0, 1], 6),
    "alternating": lambda random, subject: (np.arange(EVENTS) + subject) % 2,
    "stretches in random order": lambda random, subject: np.repeat(random.permutation([0, 0, 1, 1]), 6),
    "a rare class in stretches": lambda random, subject: np.repeat(random.permutation([0, 0, 0, 0, 0, 1]), 4),
    "a rare class at random": lambda random, subject: random.permutation(np.arange(EVENTS) < 4).astype(int),
    "one class a subject": lambda random, subject: np.full(EVENTS, subject % 2),
}


def p_value(order, seed, effect):
    random, subjects = np.random.default_rng(seed), np.repeat(np.arange(SUBJECTS), EVENTS)
    labels = np.concatenate([ORDERS[order](random, subject) for subject in range(SUBJECTS)])
    noise = signal.lfilter([0.5], [1, -0.85], random.normal(size=(SUBJECTS, 20 + EVENTS, 8)), axis=1)[:, 20:]
    values, folds = (noise.reshape(-1, 8) + effect * labels[:, None]).astype("f4"), subjects // 5
    label_sets, _ = relabelled_events(labels, subjects.tolist(), subjects.tolist(), folds, 39, seed)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(2)]
    each = [class_scores([(values, np.arange(8))], train, test, label_sets[:, train], 2) for train, test in splits]
    scores = Classes(None).statistic(label_sets, np.hstack(each).argmax(axis=2))
    return np.mean(scores >= scores[0] - 1e-9)


@pytest.mark.parametrize("order", ORDERS)
def test_false_alarms_and_power(order):
    assert np.mean([p_value(order, seed, 0) <= 0.05 for seed in range(150)]) <= 0.09
    assert np.mean([p_value(order, seed, 0.8) <= 0.05 for seed in range(20)]) >= 0.6


def by_the_equation(train, labels, test):
    n, p = train.shape
    train, test = ((part - train.mean(axis=0)) / train.std(axis=0) for part in (train, test))
    inverse, scores = np.linalg.inv(train.T @ train + p * np.eye(p)), []
    for label in np.unique(labels):
        mean, noise = train[labels == label].mean(axis=0), (1 / np.sum(labels == label) - 1 / n) / n
        scores.append(test @ inverse @ mean - (mean @ inverse @ mean - np.trace(inverse @ train.T @ train) * noise) / 2)
    return np.column_stack(scores)


@pytest.mark.parametrize("n_values", [5, 80])
@pytest.mark.parametrize("counts", [(20, 20), (25, 10, 5)])
def test_the_fixed_discriminant_and_a_sphere_follow_the_equation(n_values, counts):
    random = np.random.default_rng(0)
    values = (random.normal(size=(140, n_values)) * random.uniform(1, 9, n_values) + 50).astype("f4")
    labels = np.append(np.repeat(np.arange(len(counts)), counts), np.arange(100) % len(counts))
    train, test = np.arange(40), np.arange(40, 140)
    expected = by_the_equation(values[train].astype(float), labels[train], values[test])
    ours = class_scores([(values, np.arange(n_values))], train, test, labels[None, train], len(counts))
    np.testing.assert_allclose(ours[0], expected, atol=1e-4)
    folds = sphere_folds([(train, test)], labels[None], len(counts), torch.device("cpu"))
    score = sphere_scores(torch.tensor(values.T), torch.arange(n_values + 2).clamp_max(n_values)[None], folds)
    assert score.item() == pytest.approx(Classes(None).statistic(labels[None, test], expected.argmax(axis=1))[0])


def test_corrected_p_values_hold_their_level_over_many_places():
    random = np.random.default_rng(0)
    np.testing.assert_allclose(corrected_p(np.array([0.5, 0.7, 0.9]), np.array([0.9, 0.7, 0.6, 0.6])), [1, 0.5, 0.25])
    rejected = [sign_flip_test(random.normal(size=(10, 30)), 59, seed)[1].min() <= 0.05 for seed in range(300)]
    assert np.mean(rejected) <= 0.08


def test_an_order_drawn_once_for_each_subject_is_permuted_so():
    subjects, runs = np.repeat(np.arange(12), 8), np.repeat(np.arange(48), 2)
    labels = (np.arange(96) + subjects) % 2
    label_sets, _ = relabelled_events(labels, runs.tolist(), subjects.tolist(), subjects % 2, 50, 0)
    by_run = label_sets.reshape(51, 12, 4, 2)
    assert (by_run == by_run[:, :, :1]).all() and len(np.unique(label_sets, axis=0)) > 40


def test_subjects_at_chance_but_for_rounding_are_no_finding():
    assert across_subjects({str(n): evaluation_of(0.5 + 1e-16) for n in range(12)}).facts["p_value"] == 1
