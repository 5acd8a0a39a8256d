"""The seam between estimators and engines. An estimator says what to train on, and the config says how."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from monai_fmri.cohorts.samples import Sample
from monai_fmri.data.datasets import SampleDataset
from monai_fmri.data.store import FrameSource
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.trainer import Trainer
from monai_fmri.estimators.base import Fit, History


@dataclass(frozen=True)
class Stage:
    """One run of an engine: `module` trains on `train` and is applied to `held_out`, both read from `source`.

    `precomputed` turns a dataset of those into the one that `module` reads. Only training has a `fit`.
    `is_promising`, if given, judges the outputs for `held_out`.
    """

    module: nn.Module
    source: FrameSource
    held_out: list[Sample]
    train: list[Sample] = field(default_factory=list)
    name: str = ""
    fit: Fit | None = None
    precomputed: Callable[[SampleDataset], SampleDataset] = lambda dataset: dataset
    subject_facts: dict[str, dict[str, float]] = field(default_factory=dict)
    trial_type: int = 0
    is_promising: Callable[[torch.Tensor], bool] | None = None

    @property
    def seed(self) -> int:
        assert self.fit is not None
        return self.fit.seed(self.name)

    @property
    def checkpoint(self) -> Path:
        assert self.fit is not None
        return self.fit.scratch / f"{self.name}.pt"

    @property
    def log_dir(self) -> Path:
        assert self.fit is not None
        return self.fit.folder / "tensorboard" / self.fit.name / self.name


MakeTrainer = Callable[[Stage], Trainer]
MakePredictor = Callable[[Stage], Predictor]


def train(stage: Stage, make_trainer: MakeTrainer | None) -> History:
    assert make_trainer is not None, "this estimator was built only to predict"
    torch.manual_seed(stage.seed)
    trainer = make_trainer(stage)
    trainer.run()
    return trainer.history


def was_abandoned(history: History) -> bool:
    return bool(history and history[-1].get("abandoned"))
