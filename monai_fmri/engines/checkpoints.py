"""Checkpoints from which training continues exactly."""

import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from ignite.engine import Events

from monai_fmri import process_group
from monai_fmri.cores import EXIT_TERMINATED
from monai_fmri.engines.trainer import Stateful, Trainer
from monai_fmri.tensor_files import load_tensors, save_tensors


class Checkpoint:
    """Saves after each epoch, every `minutes` within one, and on SIGTERM; resumes if `path` exists. Attach it last.

    `parts` are whatever else has a `state_dict`, such as the schedule.
    """

    def __init__(self, path: Path, parts: dict[str, Stateful] | None = None, minutes: float = 10) -> None:
        self.path, self.parts, self.seconds = path, parts or {}, 60 * minutes
        self.told_to_stop = False
        self.previous_handler: Callable | int | None = None

    def attach(self, trainer: Trainer) -> None:
        self.parts = trainer.parts | self.parts
        trainer.add_event_handler(Events.STARTED, self._resume)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._within_epoch)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._after_epoch)
        trainer.add_event_handler(Events.COMPLETED, self._release)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self._release)

    def _resume(self, trainer: Trainer) -> None:
        if saved := process_group.by_lead(lambda: load_tensors(self.path) if self.path.exists() else None):
            for name, part in self.parts.items():
                part.load_state_dict(saved[name])
            trainer.continue_from(saved["step"], saved["finished"])
        self.saved_at = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            self.previous_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "told_to_stop", True))

    def _release(self, trainer: Trainer, error: BaseException | None = None) -> None:
        if self.previous_handler is not None:
            signal.signal(signal.SIGTERM, self.previous_handler)
        if error is not None:
            raise error
        if self.told_to_stop:
            raise SystemExit(EXIT_TERMINATED)

    def _within_epoch(self, trainer: Trainer) -> None:
        # The last iteration is left to `_after_epoch`, or resuming would skip that epoch's validation.
        if trainer.has_stepped and trainer.state.iteration % trainer.state.epoch_length:
            self._save(trainer, is_due=time.monotonic() - self.saved_at > self.seconds)

    def _after_epoch(self, trainer: Trainer) -> None:
        self._save(trainer, is_due=True)

    def _save(self, trainer: Trainer, is_due: bool) -> None:
        must_stop = self.told_to_stop
        if process_group.size() > 1:
            votes = torch.tensor(int(must_stop), device=trainer.state.device)
            dist.all_reduce(votes)
            must_stop = bool(votes)
        if (is_due or must_stop) and process_group.is_lead():
            finished = (
                trainer.should_terminate or trainer.step == trainer.state.max_epochs * trainer.sampler.steps_per_epoch
            )
            states = {name: part.state_dict() for name, part in self.parts.items()}
            save_tensors(self.path, {"step": trainer.step, "finished": finished, **states})
            self.saved_at = time.monotonic()
        if must_stop:
            process_group.gather(None)  # A launcher kills the rest once one process ends, so wait for the lead to save.
            raise SystemExit(EXIT_TERMINATED)
