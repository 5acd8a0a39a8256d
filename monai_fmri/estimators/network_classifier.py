"""A network on events' windows, trained by an Ignite engine: the attention path."""

import shutil
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from monai.transforms import Compose
from torch import nn
from torch.nn.utils import parametrize

from monai_fmri import process_group
from monai_fmri.cohorts.samples import by_run
from monai_fmri.data.datasets import SampleDataset, steps_of
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Estimator, Fit
from monai_fmri.estimators.precomputed import Embeddings
from monai_fmri.estimators.stages import MakePredictor, MakeTrainer, Stage, train, was_abandoned
from monai_fmri.estimators.warm_start import follow_the_cortex, warm_start
from monai_fmri.features.events import Events
from monai_fmri.networks.band import AttentionPath, FrameSupervision
from monai_fmri.networks.encoders import ShortcutEncoder
from monai_fmri.networks.layers import Rescale
from monai_fmri.tensor_files import weights_of
from monai_fmri.transforms import LoopFramesd, RandTemporalWindowd, TemporalWindowd

FRAME_PICKERS = (LoopFramesd, RandTemporalWindowd, TemporalWindowd)
EMBEDDINGS = ".embeddings"


@dataclass
class NetworkClassifier(Estimator[Events]):
    """`path` maps windows to logits. `preprocessing` applies to predictions, and `augmentation` to training.

    A `frozen` encoder is not trained, and a `pretrained` one keeps its weights at the start. `frame_loss` also trains
    each frame's embedding to tell the class. `scratch` is a folder that all processes share.
    """

    path: nn.Module
    hardware: Hardware
    evaluator: MakePredictor
    preprocessing: Compose
    dense: bool | str = "auto"
    trainer: MakeTrainer | None = None
    augmentation: Compose | None = None
    frozen: bool = False
    pretrained: bool = False
    frame_loss: bool = False
    scratch: Path | None = None
    name = "attention_path"

    def fit(self, X: Events, y: np.ndarray, fit: Fit | None = None) -> Self:
        fit = fit or Fit.plain(X, y)
        if not self.frozen:
            self._adapt(self.dataset(X[~fit.is_validation], y[~fit.is_validation]), X)
        stage, self.scratch = self.stage(X, y, fit), fit.scratch
        self.record.histories[stage.name] = train(stage, self.trainer)
        self.record.is_abandoned = was_abandoned(self.record.histories[stage.name])
        for module in list(self.path.modules()):
            if isinstance(module, ShortcutEncoder) and parametrize.is_parametrized(module.shortcut):
                parametrize.remove_parametrizations(module.shortcut, "weight")
        return self

    def predict(self, X: Events) -> np.ndarray:
        if self.scratch is None or not self._encodes_frames_alone(self.preprocessing):
            return self.evaluator(self.prediction_stage(X)).predict().numpy()
        # Overlapping windows share frames, so each frame is embedded once.
        folder = Path(self.scratch) / EMBEDDINGS / process_group.by_lead(lambda: uuid.uuid4().hex)
        logits = self.evaluator(self._on_embeddings(self.prediction_stage(X), X, folder)).predict()
        process_group.by_lead(lambda: shutil.rmtree(folder.parent, ignore_errors=True))
        return logits.numpy()

    def describe(self) -> str:
        parts = self.path.children() if isinstance(self.path, AttentionPath) else [self.path]
        names = " followed by a ".join(type(part).__name__ for part in parts)
        return f"a neural network on each event's window (a {names}), stopped early on an inner validation split"

    def state_dict(self) -> dict[str, torch.Tensor]:
        return weights_of(self.path)

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.path.load_state_dict(state)

    def dataset(self, X: Events, y: np.ndarray) -> SampleDataset:
        return SampleDataset(X.labelled(y), X.store, self.preprocessing, self.dense)

    def prediction_stage(self, X: Events) -> Stage:
        return Stage(self.hardware.place(self.path), X.store, X.items)

    def stage(self, X: Events, y: np.ndarray, fit: Fit) -> Stage:
        validation, training = (X[rows].labelled(y[rows]) for rows in (fit.is_validation, ~fit.is_validation))
        stage = Stage(self.hardware.place(self.path), X.store, validation, training, self.name, fit)
        stage = replace(stage, is_promising=fit.rival.is_challenged_by) if fit.rival else stage
        is_separable = self._encodes_frames_alone(self.preprocessing, self.augmentation)
        if self.frozen and not is_separable:
            raise InputError(
                "a frozen stage needs a network with a frame encoder, and transforms that only pick frames."
            )
        if self.frozen:
            return self._on_embeddings(replace(stage, name="frozen_encoder"), X, fit.scratch / "embeddings")
        if self.frame_loss and isinstance(self.path, AttentionPath):
            module = FrameSupervision(self.path, self.path.encoder.embedding_size, fit.n_classes)  # type: ignore[arg-type]
            stage = replace(stage, module=self.hardware.place(module))
        if is_separable and isinstance(encoder := self.path.encoder, ShortcutEncoder) and _reads_coarse_frames(encoder):
            folder, shape = fit.scratch / "coarse", encoder.coarsen.shape
            coarse = Embeddings(encoder.coarsen, X.store, X.items, self.hardware, folder, shape)
            stage = replace(stage, precomputed=coarse.replace_in)
        return stage

    def _encodes_frames_alone(self, *chains: Compose | None) -> bool:
        steps = [step for chain in chains for step in steps_of(chain)]
        return isinstance(self.path, AttentionPath) and all(isinstance(step, FRAME_PICKERS) for step in steps)

    def _on_embeddings(self, stage: Stage, X: Events, folder: Path) -> Stage:
        assert isinstance(self.path, AttentionPath)
        embeddings = Embeddings(self.path.encoder, X.store, X.items, self.hardware, folder)
        return replace(stage, module=self.path.temporal, precomputed=embeddings.replace_in)

    def _adapt(self, training: SampleDataset, X: Events) -> None:
        """Set what is computed from the training events instead of learned."""
        is_raw = X.store.strategy.scale == "none"
        if not self.pretrained:
            follow_the_cortex(self.path, X.space)
        for module in list(self.path.cpu().modules()):
            if isinstance(module, ShortcutEncoder) and is_raw:
                raise InputError("the default encoder needs `scale` zscore or percent; only the paper's take raw data.")
            if isinstance(module, ShortcutEncoder):
                whitened = warm_start(module, training, self.pretrained)
                parametrize.register_parametrization(module.shortcut, "weight", whitened, unsafe=True)
            elif isinstance(module, Rescale) and is_raw:
                mean, deviation = X.store.intensity_scale(list(by_run(training.data)))
                module.mean.fill_(mean)
                module.deviation.fill_(deviation)


def _reads_coarse_frames(encoder: ShortcutEncoder) -> bool:
    """A subclass with its own `forward` may need the whole frame."""
    return encoder.coarsen.step > 1 and type(encoder).forward is ShortcutEncoder.forward
