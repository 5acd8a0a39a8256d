"""Early stopping and progress. Decisions rest on gathered values, so every process makes the same one."""

import math
import time
from pathlib import Path
from typing import Any

from ignite.engine import Events
from tqdm import tqdm

from monai_fmri.data import team
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.tensor_files import weights_of
from monai_fmri.engines.trainer import Trainer


class KeepBest:
    """Records each epoch, stops after `patience` epochs without a lower validation loss, and restores the best.

    Attach it after the `ValidationHandler`.
    """

    def __init__(self, validator: Predictor, patience: int | None = None) -> None:
        self.validator, self.patience = validator, patience
        self.state: dict[str, Any] = {"history": [], "best": None, "best_epoch": 0, "loss_sum": 0.0, "loss_count": 0}
        self.best_loss = math.inf

    @property
    def history(self) -> list[dict[str, float]]:
        return self.state["history"]

    def state_dict(self) -> dict[str, Any]:
        return self.state | {"loss_sum": float(self.state["loss_sum"]), "best_loss": self.best_loss}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state, self.best_loss = state, state["best_loss"]

    def attach(self, trainer: Trainer) -> None:
        trainer.parts["stopping"] = self
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_clock)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._count)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._judge)
        trainer.add_event_handler(Events.COMPLETED, self._restore)

    def _start_clock(self) -> None:
        self.started = time.perf_counter()

    def _count(self, trainer: Trainer) -> None:
        self.state["loss_sum"] += trainer.state.output["loss"]
        self.state["loss_count"] += 1

    def _judge(self, trainer: Trainer) -> None:
        state, epoch = self.state, trainer.state.epoch
        metrics = {"train_loss": float(state["loss_sum"]) / state["loss_count"], **self.validator.state.metrics}
        trainer.state.metrics.update(metrics)
        self.history.append({"epoch": epoch, "seconds": time.perf_counter() - self.started, **metrics})
        state["loss_sum"], state["loss_count"] = 0.0, 0
        # With nothing to validate on, the last epoch is kept.
        if "val_loss" not in metrics or metrics["val_loss"] < self.best_loss:
            self.best_loss = metrics.get("val_loss", math.inf)
            state["best"], state["best_epoch"] = weights_of(trainer.module), epoch
        elif self.patience and epoch - state["best_epoch"] >= self.patience:
            trainer.terminate()

    def _restore(self, trainer: Trainer) -> None:
        if self.state["best"] is not None:
            trainer.module.load_state_dict(self.state["best"])


class Progress:
    """A progress bar on a terminal, and each epoch's metrics in TensorBoard, from the lead process."""

    def __init__(self, title: str, log_dir: Path) -> None:
        self.title, self.log_dir = title, log_dir

    def attach(self, trainer: Trainer) -> None:
        if team.is_lead():
            trainer.add_event_handler(Events.STARTED, self._open)
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._record)
            trainer.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        total = trainer.state.max_epochs * trainer.state.epoch_length
        self.bar = tqdm(desc=self.title, total=total, leave=False, disable=None)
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
