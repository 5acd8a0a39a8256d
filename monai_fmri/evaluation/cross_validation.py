"""The one pipeline: fit on each split, predict what it holds out, and score that beside the controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import special

from monai_fmri import process_group
from monai_fmri.cohorts.splits import Split, deal, strata_of
from monai_fmri.estimators.base import HEADLINE, Estimator, Fit, History
from monai_fmri.estimators.blend import Blend
from monai_fmri.estimators.controls import majority
from monai_fmri.evaluation.cases import Cases, Fold
from monai_fmri.evaluation.permutations import permutation_test, shuffled_labels
from monai_fmri.features.base import Features
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import Evaluation, PermutationTest

Explanations = dict[str, torch.Tensor]


@dataclass(frozen=True)
class FitResult:
    """Of one fit: each model's `logits` for the test cases, and what the report tells of it."""

    logits: dict[str, torch.Tensor]
    description: str = ""
    paths: str = ""
    choices: dict[str, float] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    explanations: Explanations = field(default_factory=dict)


Jobs = dict[str, Callable[[], FitResult]]
AfterFit = Callable[[Fold, Estimator, dict[str, np.ndarray]], Explanations]


@dataclass(frozen=True)
class CrossValidation:
    """`fits` are by the names of the splits."""

    fits: dict[str, FitResult]
    predictions: Predictions
    evaluation: Evaluation


def in_turn(jobs: Jobs) -> dict[str, FitResult]:
    return {name: job() for name, job in jobs.items()}


def cross_validate(
    make_estimator: Callable[[Fold], Estimator],
    cases: Cases,
    splits: Sequence[Split],
    *,
    seed: int = 0,
    folder: Path = Path("runs"),
    permutations: int = 0,
    linear: Estimator | None = None,
    linear_permutations: int = 0,
    after_fit: AfterFit = lambda *_: {},
    schedule: Callable[[Jobs], dict[str, FitResult] | None] = in_turn,
) -> CrossValidation | None:
    """None if `schedule` leaves some fits, or the conclusion, to other processes.

    `permutations` refit the whole estimator, and `linear_permutations` only `linear`, on the first repeat's splits.
    `after_fit` gets each fold, its fitted estimator and that one's test logits, to store or explain it.
    """

    def job(split: Split, y: np.ndarray | None = None, name: str = "") -> FitResult:
        fold = cases.fold(split, seed, folder, y, name)
        estimator = make_estimator(fold).fit(fold.X, fold.y, fold.fit)
        if y is not None:
            return FitResult({HEADLINE: torch.from_numpy(estimator.predict(fold.X_test))})
        return result_of(estimator, cases, fold, after_fit)

    first_repeat = [split for split in splits if split.repeat == 0]
    label_sets = shuffled_labels(cases, first_repeat, permutations, seed) if permutations else cases.y[None]
    jobs: Jobs = {split.name: partial(job, split) for split in splits}
    for number in range(1, permutations + 1):
        for split in first_repeat:
            name = _permuted_name(split, number)
            jobs[name] = partial(job, split, label_sets[number], name)
    results = schedule(jobs)
    if results is None:
        return None

    def from_jobs(split: Split) -> np.ndarray:
        return np.stack([results[_permuted_name(split, number)].logits[HEADLINE] for number in range(len(label_sets))])

    tests = [permutation_test("whole", cases, first_repeat, label_sets, from_jobs)] if permutations else []
    if linear and linear_permutations:
        tests.append(refitting_test("linear", linear, cases, first_repeat, linear_permutations, seed))
    fits = {split.name: results[split.name] for split in splits}
    tested = [
        (split, {key: one.numpy() for key, one in fits[split.name].logits.items()}) for split in splits if split.test
    ]
    predictions = held_out(cases, tested)
    return CrossValidation(fits, predictions, evaluate(cases, predictions, tests, fits[splits[-1].name].paths))


def result_of(estimator: Estimator, cases: Cases, fold: Fold, after_fit: AfterFit) -> FitResult:
    """What an estimator that was fitted to `fold`, and the controls, predict for its test cases."""
    logits = predict_all(estimator, fold.X_test) if len(fold.test) else {}
    explanations, record, scan_logits = after_fit(fold, estimator, logits), estimator.record, None
    if logits and process_group.is_lead():
        if record.held_out is not None:
            scan_logits = np.vstack([record.held_out, logits[record.held_out_of]])
        logits["majority"] = majority(np.bincount(fold.y, minlength=fold.fit.n_classes), len(fold.test))
        logits |= cases.controls.predictions(fold.train, fold.test, fold.y, fold.fit, scan_logits)
    tensors = {model: torch.as_tensor(values) for model, values in logits.items()}
    return FitResult(tensors, estimator.describe(), paths_of(estimator), record.choices, record.histories, explanations)


def _permuted_name(split: Split, number: int) -> str:
    return f"permutation-{number}_{split.name}" if number else split.name


def refitting_test(
    model: str, estimator: Estimator, cases: Cases, splits: Sequence[Split], count: int, seed: int
) -> PermutationTest:
    label_sets = shuffled_labels(cases, splits, count, seed)

    def refitted(split: Split) -> np.ndarray:
        fold = cases.fold(split, seed)
        return estimator.refitted(fold.X, label_sets[:, fold.train], fold.X_test, fold.fit)

    return permutation_test(model, cases, splits, label_sets, refitted)


def validate(
    estimator: Estimator, cases: Cases, class_counts: list[int], permutations: int = 0, control_folds: int = 5
) -> CrossValidation:
    """Score a model that was fitted elsewhere, to `class_counts` cases. Controls are cross-validated among `cases`."""
    logits, names = predict_all(estimator, cases.features), cases.groups.names
    of_model, everyone = logits[HEADLINE], Split(0, 0, [], [], names)
    logits["majority"] = majority(class_counts, len(cases.y))
    folds = deal(strata_of(cases.group_of, cases.y), min(control_folds, len(names)), np.random.default_rng(0))
    parts = [(cases.rows_of(set(names) - set(fold)), cases.rows_of(fold)) for fold in folds]
    # A control that was shown one class would be worse than guessing, and so flatter the model.
    for train, test in parts if all(len(set(cases.y[train])) > 1 for train, _ in parts) else []:
        fit = Fit(len(cases.classes), cases.group_of[train], np.zeros(len(train), bool), np.zeros(len(train), int))
        controls = cases.controls.predictions(train, test, cases.y[train], fit, of_model[[*train, *test]])
        for name, values in controls.items():
            logits.setdefault(name, np.zeros(of_model.shape))[test] = values
    tests = []
    if permutations:
        label_sets = shuffled_labels(cases, [everyone], permutations, seed=0)
        tests.append(permutation_test("trained", cases, [everyone], label_sets, lambda _: of_model))
    predictions = held_out(cases, [(everyone, logits)])
    return CrossValidation({}, predictions, evaluate(cases, predictions, tests, paths_of(estimator)))


def predict_all(estimator: Estimator, X: Features) -> dict[str, np.ndarray]:
    logits, noise = estimator.predictions(X), X.on_noise()
    return logits if noise is None else logits | {"noise_input": estimator.predict(noise)}


def paths_of(estimator: Estimator) -> str:
    return estimator.network.paths if isinstance(estimator, Blend) else ""


def held_out(cases: Cases, tested: list[tuple[Split, dict[str, np.ndarray]]]) -> Predictions:
    """From each split, with every model's logits for its test cases."""
    each = [cases.rows_of(split.test) for split, _ in tested]
    rows = np.concatenate(each)
    repeats, folds = np.repeat([(split.repeat, split.fold) for split, _ in tested], list(map(len, each)), axis=0).T
    logits = {model: np.concatenate([models[model] for _, models in tested]) for model in tested[0][1]}
    probabilities = {model: special.softmax(values.astype(float), axis=1) for model, values in logits.items()}
    return Predictions(rows, cases.y[rows], cases.group_of[rows], repeats, folds, probabilities)


def evaluate(cases: Cases, predictions: Predictions, tests: list[PermutationTest], paths: str = "") -> Evaluation:
    target = cases.target
    evaluation = Evaluation(
        scores=target.scores(predictions, HEADLINE),
        guessing=target.guessing(predictions),
        baselines={
            model: target.scores(predictions, model) for model in predictions.probabilities if model != HEADLINE
        },
        classes=cases.classes,
        n_test=predictions.n_test,
        n_groups=len(set(predictions.groups[predictions.by_repeat[0]])),
        group=cases.groups.kind,
        simulated=cases.features.samples.cohort.simulated,
        paths=paths,
        tests=tests,
        facts=target.facts(predictions),
    )
    return replace(evaluation, confounding=cases.controls.confounding(evaluation, cases.groups))
