"""Early stopping and progress. Decisions rest on gathered values, so every process makes the same one."""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import torch
from ignite.engine import Events
from ignite.handlers import EarlyStopping
from tqdm import tqdm

from monai_fmri import process_group
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.trainer import Trainer
from monai_fmri.tensor_files import weights_of


class KeepBest:
    """Records each epoch in the trainer's `history`, stops early on the validation loss, and restores the best weights.

    Attach it after the `ValidationHandler`. With nothing to validate on, the last epoch is kept.
    """

    def __init__(self, validator: Predictor, patience: int | None = None) -> None:
        self.validator, self.patience = validator, patience
        self.best: dict[str, torch.Tensor] = {}
        self.losses: list[torch.Tensor] = []

    def attach(self, trainer: Trainer) -> None:
        self.history = trainer.history
        self.stopping = EarlyStopping(self.patience or 2**31, lambda _: -self.history[-1]["val_loss"], trainer)
        self.stopping.logger.disabled = True
        trainer.parts |= {"best": self, "stopping": self.stopping}
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_clock)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: self.losses.append(trainer.state.output["loss"]))
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._judge)
        trainer.add_event_handler(Events.COMPLETED, self.validator.end_workers)
        trainer.add_event_handler(Events.COMPLETED, lambda: self.best and trainer.module.load_state_dict(self.best))

    def state_dict(self) -> dict[str, object]:
        return {"history": self.history, "best": self.best, "losses": self.losses}

    def load_state_dict(self, state: dict) -> None:
        self.history[:], self.best, self.losses = state["history"], state["best"], state["losses"]

    def _start_clock(self) -> None:
        self.started = time.perf_counter()

    def _judge(self, trainer: Trainer) -> None:
        metrics = {"train_loss": fmean(map(float, self.losses)), **self.validator.state.metrics}
        trainer.state.metrics.update(metrics)
        self.history.append({"epoch": trainer.state.epoch, "seconds": time.perf_counter() - self.started, **metrics})
        self.losses = []
        if "val_loss" in metrics:
            self.stopping(trainer)
        if self.stopping.counter == 0:
            self.best = weights_of(trainer.module)


class Abandon:
    """Ends training after `steps` steps if `is_promising` has not held of any epoch's validation outputs.

    Attach it after `KeepBest`, whose `history` it marks. Without `is_promising` it does nothing.
    """

    def __init__(self, validator: Predictor, is_promising: Callable[[torch.Tensor], bool] | None, steps: int) -> None:
        self.validator, self.is_promising, self.steps = validator, is_promising, steps

    def attach(self, trainer: Trainer) -> None:
        if self.is_promising:
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._judge, self.is_promising)

    def _judge(self, trainer: Trainer, is_promising: Callable[[torch.Tensor], bool]) -> None:
        trainer.history[-1]["promising"] = float(is_promising(self.validator.outputs))
        has_ended = trainer.should_terminate or trainer.state.epoch == trainer.state.max_epochs
        if trainer.step >= self.steps and not has_ended and not any(row["promising"] for row in trainer.history):
            trainer.history[-1]["abandoned"] = 1.0
            trainer.terminate()


class Progress:
    """A progress bar on a terminal, and each epoch's metrics in TensorBoard, from the lead process."""

    def __init__(self, title: str, log_dir: Path) -> None:
        self.title, self.log_dir = title, log_dir

    def attach(self, trainer: Trainer) -> None:
        if process_group.is_lead():
            trainer.add_event_handler(Events.STARTED, self._open)
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._record)
            trainer.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        total = trainer.state.max_epochs * trainer.state.epoch_length
        is_beside_others = multiprocessing.parent_process() is not None  # Their bars would overwrite each other.
        self.bar = tqdm(desc=self.title, total=total, leave=False, disable=is_beside_others or None)
        self.writer = SummaryWriter(str(self.log_dir))

    def _advance(self, trainer: Trainer) -> None:
        self.bar.update(trainer.state.iteration - self.bar.n)

    def _record(self, trainer: Trainer) -> None:
        self.bar.set_postfix(trainer.state.metrics)
        for name, value in trainer.state.metrics.items():
            self.writer.add_scalar(name, value, trainer.state.epoch)

    def _close(self) -> None:
        self.bar.close()
        self.writer.close()
