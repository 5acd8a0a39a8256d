"""The one pipeline: fit on each split, predict what it holds out, and score that beside the controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from monai_fmri import process_group
from monai_fmri.cohorts.splits import Split, deal, strata_of
from monai_fmri.estimators.base import HEADLINE, Estimator, Fit, History, Refittable
from monai_fmri.estimators.blend import Blend
from monai_fmri.estimators.outputs import as_reported, fixed_answer
from monai_fmri.evaluation.cases import Cases, Fold
from monai_fmri.evaluation.permutations import Permutations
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
    shares: dict[str, float] = field(default_factory=dict)
    is_abandoned: bool = False


Jobs = dict[str, Callable[[], FitResult]]
AfterFit = Callable[[Fold, Estimator, dict[str, np.ndarray]], Explanations]


class Analysis(Protocol):
    """Work on the first repeat's splits and null label sets, in parts that need no network and no other process."""

    name: str
    n_parts: int

    def part(self, number: int, permutations: Permutations) -> Explanations: ...


@dataclass(frozen=True)
class CrossValidation:
    """`fits` are by the names of the splits, and the parts of `analyses` by theirs."""

    fits: dict[str, FitResult]
    predictions: Predictions
    evaluation: Evaluation
    analyses: dict[str, list[Explanations]] = field(default_factory=dict)


@dataclass
class Refits:
    """The permutation test of a linear `estimator`, as an `Analysis` with a part for each split."""

    estimator: Refittable
    n_parts: int
    name: str = "test"

    def part(self, number: int, permutations: Permutations) -> Explanations:
        return {"decisions": torch.from_numpy(permutations.refitted(self.estimator, permutations.splits[number]))}


def in_turn(fits: Jobs, others: Jobs) -> dict[str, FitResult]:
    return {name: job() for name, job in (fits | others).items()}


def cross_validate(
    make_estimator: Callable[[Fold], Estimator],
    cases: Cases,
    splits: Sequence[Split],
    *,
    seed: int = 0,
    folder: Path = Path("runs"),
    permutations: int = 0,
    linear: Refittable | None = None,
    linear_permutations: int = 0,
    analyses: Sequence[Analysis] = (),
    after_fit: AfterFit = lambda *_: {},
    schedule: Callable[[Jobs, Jobs], dict[str, FitResult] | None] = in_turn,
) -> CrossValidation | None:
    """None if `schedule` leaves some fits, or the conclusion, to other processes.

    `permutations` refit the whole estimator, and `linear_permutations` only `linear` and the `analyses`, on the first
    repeat's splits. `after_fit` gets each fold, its fitted estimator and that one's test logits, to store or explain
    it.
    """
    first_repeat = [split for split in splits if split.repeat == 0]
    whole, quick = (Permutations(cases, first_repeat, count, seed) for count in (permutations, linear_permutations))
    analyses = [*analyses, *([Refits(linear, len(quick.splits))] if linear and linear_permutations else [])]

    def fit(split: Split, permutation: int = 0) -> FitResult:
        y = whole.label_sets[permutation] if permutation else None
        fold = cases.fold(split, seed, folder, y, _fit_name(split, permutation))
        estimator = make_estimator(fold).fit(fold.X, fold.y, fold.fit)
        if permutation:
            return FitResult({HEADLINE: torch.from_numpy(estimator.predict(fold.X_test))})
        return result_of(estimator, cases, fold, after_fit)

    def analyse(analysis: Analysis, number: int) -> FitResult:
        return FitResult({}, explanations=analysis.part(number, quick))

    # The fit to everyone takes longest. Were it last, the other cores would wait for it.
    fits: Jobs = {split.name: partial(fit, split) for split in sorted(splits, key=lambda split: bool(split.test))}
    fits |= {_fit_name(one, n): partial(fit, one, n) for n in range(1, permutations + 1) for one in whole.splits}
    others: Jobs = {part_name(one, n): partial(analyse, one, n) for one in analyses for n in range(one.n_parts)}
    if (results := schedule(fits, others)) is None:
        return None

    parts = {one.name: [results[part_name(one, n)].explanations for n in range(one.n_parts)] for one in analyses}
    tests = []
    if permutations:
        each = ([results[_fit_name(one, n)].logits[HEADLINE] for n in range(1 + permutations)] for one in whole.splits)
        tests.append(whole.test("whole", [whole.decisions(np.stack(logits)) for logits in each]))
    if linear and linear_permutations:
        tests.append(quick.test(linear.name, [part["decisions"].numpy() for part in parts["test"]]))
    logits = [(split, {key: one.numpy() for key, one in results[split.name].logits.items()}) for split in splits]
    predictions = held_out(cases, [(split, models) for split, models in logits if models])
    evaluation = evaluate(cases, predictions, tests, results[splits[-1].name].paths)
    if linear and linear_permutations and (nuisances := cases.controls.nuisances(evaluation.confounding)):
        beyond = Permutations(cases, first_repeat, linear_permutations, seed, nuisances).refitting_test(linear)
        evaluation = replace(evaluation, confounding=replace(evaluation.confounding, beyond=beyond))
    return CrossValidation({split.name: results[split.name] for split in splits}, predictions, evaluation, parts)


def result_of(estimator: Estimator, cases: Cases, fold: Fold, after_fit: AfterFit) -> FitResult:
    """What an estimator that was fitted to `fold`, and the controls, predict for its test cases."""
    logits = predict_all(estimator, fold.X_test) if len(fold.test) else {}
    explanations, record, scan_logits = after_fit(fold, estimator, logits), estimator.record, None
    if logits and process_group.is_lead():
        if record.held_out is not None:
            scan_logits = np.vstack([record.held_out, logits[record.held_out_of]])
        logits["majority"] = np.tile(fixed_answer(fold.y, fold.fit.n_classes), (len(fold.test), 1))
        logits |= cases.controls.predictions(fold.train, fold.test, fold.y, fold.fit, scan_logits)
    tensors = {model: torch.as_tensor(values) for model, values in logits.items()}
    shares = estimator.shares if isinstance(estimator, Blend) else {}
    told = record.choices, record.histories, explanations, shares, record.is_abandoned
    return FitResult(tensors, estimator.describe(), paths_of(estimator), *told)


def _fit_name(split: Split, permutation: int) -> str:
    return f"permutation-{permutation}_{split.name}" if permutation else split.name


def part_name(analysis: Analysis, number: int) -> str:
    return f"{analysis.name}_part-{number}"


def validate(
    estimator: Estimator, cases: Cases, guess: np.ndarray, permutations: int = 0, control_folds: int = 5
) -> CrossValidation:
    """Score a model that was fitted elsewhere, where `guess` was the fixed answer. Controls are cross-validated
    here."""
    logits, names = predict_all(estimator, cases.features), cases.groups.names
    of_model, everyone = logits[HEADLINE], Split(0, 0, [], [], names)
    logits["majority"] = np.tile(guess, (len(cases.y), 1))
    strata = strata_of(cases.group_of, cases.target.labels.strata)
    folds = deal(strata, min(control_folds, len(names)), np.random.default_rng(0))
    parts = [(cases.rows_of(set(names) - set(fold)), cases.rows_of(fold)) for fold in folds]
    # A control that was shown one class would be worse than guessing, and so flatter the model.
    for train, test in parts if all(len(set(cases.y[train])) > 1 for train, _ in parts) else []:
        fit = Fit(len(cases.classes), cases.group_of[train], np.zeros(len(train), bool), np.zeros(len(train), int))
        controls = cases.controls.predictions(train, test, cases.y[train], fit, of_model[[*train, *test]])
        for name, values in controls.items():
            logits.setdefault(name, np.zeros(of_model.shape))[test] = values

    def tested(nuisances: Sequence[np.ndarray] = ()) -> PermutationTest:
        null = Permutations(cases, [everyone], permutations, 0, nuisances)
        return null.test("trained", [null.decisions(of_model[None])])

    predictions = held_out(cases, [(everyone, logits)])
    evaluation = evaluate(cases, predictions, [tested()] if permutations else [], paths_of(estimator))
    if permutations and (nuisances := cases.controls.nuisances(evaluation.confounding)):
        evaluation = replace(evaluation, confounding=replace(evaluation.confounding, beyond=tested(nuisances)))
    return CrossValidation({}, predictions, evaluation)


def predict_all(estimator: Estimator, X: Features) -> dict[str, np.ndarray]:
    logits, noise = estimator.predictions(X), X.on_noise()
    return logits if noise is None else logits | {"noise_input": estimator.predict(noise)}


def paths_of(estimator: Estimator) -> str:
    return estimator.network.paths if isinstance(estimator, Blend) else ""


def held_out(cases: Cases, tested: list[tuple[Split, dict[str, np.ndarray]]]) -> Predictions:
    """From each split, with every model's logits for its test cases. A model that some split lacks is left out."""
    each = [cases.test_rows(split) for split, _ in tested]
    rows = np.concatenate(each)
    repeats, folds = np.repeat([(split.repeat, split.fold) for split, _ in tested], list(map(len, each)), axis=0).T
    shared = [model for model in tested[0][1] if all(model in models for _, models in tested)]
    logits = {model: np.concatenate([models[model] for _, models in tested]) for model in shared}
    probabilities = {model: as_reported(values, len(cases.classes)) for model, values in logits.items()}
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
