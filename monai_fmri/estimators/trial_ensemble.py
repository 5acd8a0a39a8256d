"""The AX-CPT paper's model: a network for each trial type, and a perceptron on their embeddings."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, cast

import numpy as np
import torch
from monai.transforms import Compose
from torch import nn

from monai_fmri.cohorts.samples import Sample, by_subject
from monai_fmri.data.bags import Bags, PoolTrialsd
from monai_fmri.data.datasets import steps_of
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Estimator, Fit
from monai_fmri.estimators.calibration import fit_scale
from monai_fmri.estimators.outputs import n_classes_in
from monai_fmri.estimators.precomputed import coarsened
from monai_fmri.estimators.rival import Rival
from monai_fmri.estimators.score_calibration import prediction_half_width
from monai_fmri.estimators.stages import MakePredictor, MakeTrainer, Stage, train, was_abandoned
from monai_fmri.estimators.warm_start import follow_the_cortex
from monai_fmri.features.subjects import Subjects
from monai_fmri.networks.trials import Prognosis, TrialAutoencoder, TrialEmbedder, TrialNetwork
from monai_fmri.tensor_files import weights_of
from monai_fmri.transforms import BlockFramesd, SigmoidNormalize

FROZEN_BLOCKS = {"freeze1": 1, "freeze2": 2, "freeze3": 3}


def sigmoid_beta(X: Subjects, beta: float | str, n_trials: int = 32, n_values: int = 200_000) -> float:
    """The given beta, or for "auto" the one of greatest entropy on a sample of `X`. Saturated output is an error."""
    random, trials = np.random.default_rng(0), [trial for trial in X.items if trial.label >= 0]
    drawn = [trials[at] for at in random.permutation(len(trials))[:n_trials]]
    frames = (X.store.frames(trial.run, trial.frames).flatten() for trial in drawn)
    values = torch.cat([part[random.integers(len(part), size=n_values // len(drawn))] for part in frames])

    def shares(candidate: float) -> torch.Tensor:
        return torch.histc(SigmoidNormalize(beta=candidate)(values), 64, 0.25, 1) / len(values)

    if beta == "auto":
        beta = max(np.geomspace(1 / 8, 8, 13).tolist(), key=lambda one: torch.special.entr(shares(one)).sum())
    if shares(float(beta))[[0, -1]].sum() > 0.9:
        raise InputError("the sigmoid is saturated: nearly all its outputs are at its ends. Keep `scale` at percent.")
    return float(beta)


def usable_paths(paths: str, X: Subjects, needs_trials: bool = False) -> str:
    """`both` means the linear model alone where the networks cannot serve; `needs_trials` asks for brief events."""
    cause = None
    if X.adjust:
        cause = "`adjust` cannot remove an effect from the frames that networks read"
    elif X.samples.cohort.holds_maps or not X.counts.sum(axis=1).all():
        cause = "the networks need trials of every subject"
    if cause and paths == "ensemble":
        raise InputError(f"{cause}. Set `paths` to linear.")
    return "linear" if paths == "both" and (cause or (needs_trials and not X.has_trials)) else paths


def of_type(trials: list[Sample], kind: int, most_per_subject: int | None = None) -> list[Sample]:
    """With a limit, trials spread evenly over each subject's scans."""
    chosen = []
    for theirs in by_subject([trial for trial in trials if trial.label == kind]).values():
        chosen += theirs[:: -(-len(theirs) // most_per_subject)] if most_per_subject else theirs
    return chosen


def pooled(bags: Bags, subjects: list[str], pool: PoolTrialsd) -> torch.Tensor:
    """`(subjects, types, embedding_size + 1)`."""
    return torch.stack([pool({"image": bags.rows[bag.frames]})["image"] for bag in bags.samples(subjects)])


def _as_trained(y: np.ndarray) -> np.ndarray:
    """A number is standardised."""
    return y if n_classes_in(y) else (y - y.mean()) / y.std()


def _is_promising(rival: Rival, subjects: list[str], stage: Stage, y: np.ndarray, of_trials: torch.Tensor) -> bool:
    """By each subject's mean output, at the scale that suits those subjects best."""
    owners = torch.tensor([[trial.subject == subject for trial in stage.held_out] for subject in subjects]).float()
    means = torch.nn.functional.normalize(owners, p=1) @ of_trials
    if n_classes_in(y):
        return rival.is_challenged_by(means * fit_scale(means, torch.zeros(means.shape[1]), rival.labels))
    values = y.mean() + y.std() * means[:, 0] / means[:, 0].square().mean().sqrt().clamp_min(1e-12)
    return rival.is_challenged_by(torch.column_stack([values, rival.outputs[:, 1]]))


@torch.no_grad()
def on_cpu(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return module.eval()(inputs.to(next(module.parameters()).device)).cpu()


@dataclass
class TrialEnsemble(Estimator[Subjects]):
    """The first type's network is trained from scratch, and the others start from it as `scheme` says.

    At most `validation_trials` of each subject choose a network's epoch. `n_sites` adds the adversary's classifier.
    """

    network: Prognosis
    hardware: Hardware
    evaluator: MakePredictor
    trainer: MakeTrainer | None = None
    ensemble_trainer: MakeTrainer | None = None
    scheme: str = "finetune"
    validation_trials: int | None = None
    n_sites: int = 0
    choices: dict[str, float] = field(default_factory=dict)
    name = "ensemble"
    _frames = "the times that it was trained with"

    @property
    def networks(self) -> list[TrialNetwork]:
        return cast(list[TrialNetwork], list(self.network.trial_networks))

    def fit(self, X: Subjects, y: np.ndarray, fit: Fit | None = None) -> Self:
        fit = fit or Fit.plain(X, y)
        follow_the_cortex(self.network, X.space)
        self._untrained, self._frames = deepcopy(self.networks[0]), X.describe_frames()
        first = self.stage(X, y, fit)
        if fit.rival and first.held_out:
            first = replace(
                first, is_promising=partial(_is_promising, fit.rival, X[fit.is_validation].subjects, first, y)
            )
        self._first = self._trained(first, X, "scratch")
        if any(map(was_abandoned, self.record.histories.values())):
            self.record.is_abandoned = True
            return self
        for kind, network in enumerate(self.networks[1:], 1):
            self._trained(self.stage(X, y, fit, kind, network, self.scheme), X, self.scheme)
        bags, subjects = self.bags(X), np.array(X.subjects)
        validation, training = (
            bags.samples(subjects[rows].tolist()) for rows in (fit.is_validation, ~fit.is_validation)
        )
        module, facts = self.hardware.place(self.network.ensemble), first.subject_facts
        stage = Stage(module, bags, validation, training, self.name, fit, subject_facts=facts)
        self.record.histories["Ensemble"] = train(stage, self.ensemble_trainer)
        unscaled = self._unscaled(bags, subjects[fit.is_validation].tolist()) if validation else None
        self.record.choices = self.choices | {"Ensemble's scale": self._calibrate(unscaled, y, fit)}
        return self

    def _calibrate(self, of_validation: torch.Tensor | None, y: np.ndarray, fit: Fit) -> float:
        """So few subjects can show that the ensemble is too sure, but not that it is too unsure."""
        truth, scale = torch.from_numpy(_as_trained(y)[fit.is_validation]), 1.0
        if of_validation is not None and fit.n_classes:
            scale = min(1.0, fit_scale(of_validation, torch.zeros(fit.n_classes), truth))
        elif of_validation is not None:
            values = of_validation[:, 0].double()
            scale = float((values @ truth / (values @ values).clamp_min(1e-12)).clamp(0.01, 1))
        self.network.ensemble_scale.fill_(scale if fit.n_classes else scale * y.std())
        if not fit.n_classes:  # Nor can they show that its interval may be narrower than the training mean's.
            self.network.ensemble_offset.copy_(torch.tensor([y.mean(), prediction_half_width(y - y.mean())]))
        return scale

    def predict(self, X: Subjects) -> np.ndarray:
        return self.network.scaled(self._unscaled(self.bags(X), X.subjects)).numpy()

    def describe(self) -> str:
        return (
            "a convolutional network for each trial type, trained to predict the outcome and reconstruct trials "
            "(the frames "
            f"nearest {self._frames}) and combined by a multilayer perceptron on mean-pooled embeddings (Shi, Smucny "
            "and Davidson, 2022), stopped early on an inner validation split"
        )

    def state_dict(self) -> dict[str, torch.Tensor]:
        return weights_of(self.network)

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.network.load_state_dict(state)

    def prediction_stage(self, X: Subjects, kind: int = 0, network: nn.Module | None = None) -> Stage:
        network = network or next(iter(self.network.trial_networks), nn.Identity())
        return Stage(self.hardware.place(TrialEmbedder(network)), X.store, of_type(X.items, kind))

    def stage(
        self,
        X: Subjects,
        y: np.ndarray,
        fit: Fit,
        kind: int = 0,
        network: TrialNetwork | None = None,
        scheme: str = "scratch",
    ) -> Stage:
        name, network = f"type-{kind + 1}_{scheme}", network or self.networks[0]
        torch.manual_seed(fit.seed(f"weights/{name}"))
        module = TrialAutoencoder(network, self.n_sites)
        if scheme != "scratch":
            module.load_state_dict(self._first.state_dict())
        module.freeze(FROZEN_BLOCKS.get(scheme, 0))
        validation = of_type(X[fit.is_validation].items, kind, self.validation_trials)
        training = of_type(X[~fit.is_validation].items, kind)
        columns = {"label": _as_trained(y), "site": fit.sites}
        facts = {key: dict(zip(X.subjects, one.tolist(), strict=True)) for key, one in columns.items()}
        quicker = partial(coarsened, network=network, cache_dir=X.cache_dir)
        return Stage(self.hardware.place(module), X.store, validation, training, name, fit, quicker, facts, kind)

    def networks_by(self, scheme: str, X: Subjects, y: np.ndarray, fit: Fit) -> list[TrialNetwork]:
        """After `fit`: the trial networks that another scheme gives."""
        others = [deepcopy(self._untrained) for _ in self.networks[1:]]
        for kind, network in enumerate(others, 1):
            self._trained(self.stage(X, y, fit, kind, network, scheme), X, scheme)
        return [self.networks[0], *others]

    def bags(self, X: Subjects, networks: Sequence[TrialNetwork] = (), blocked_frame: int | None = None) -> Bags:
        """Each trial through the network of its type."""
        trials, embeddings = [], []
        for kind, network in enumerate(networks or self.networks):
            stage = self.prediction_stage(X, kind, network)
            if stage.held_out:
                evaluator = self.evaluator(stage)
                dataset = evaluator.dataset
                if blocked_frame is not None:
                    dataset = dataset.replaced(
                        transform=Compose([*steps_of(dataset.transform), BlockFramesd("image", blocked_frame)])
                    )
                embeddings.append(evaluator.predict(dataset))
                trials += stage.held_out
        return Bags(trials, torch.cat(embeddings))

    def _trained(self, stage: Stage, X: Subjects, scheme: str) -> nn.Module:
        if stage.train:
            self.record.histories[f"{X.samples.classes[stage.trial_type]} ({scheme})"] = train(stage, self.trainer)
        return stage.module

    def _unscaled(self, bags: Bags, subjects: list[str]) -> torch.Tensor:
        return on_cpu(self.network.ensemble, pooled(bags, subjects, PoolTrialsd(len(self.networks))))
