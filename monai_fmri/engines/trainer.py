"""The training engine."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import Inferer
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from monai_fmri.data import team
from monai_fmri.data.datasets import StepSampler
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError


class Trainer(SupervisedTrainer):
    """MONAI's trainer with bfloat16 on any device, accumulation that synchronises once a step, and DDP.

    Each iteration seeds itself from its number, so a resumed run continues exactly.
    """

    def __init__(
        self,
        hardware: Hardware,
        max_epochs: int,
        train_data_loader: DataLoader,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable,
        prepare_batch: Callable,
        inferer: Inferer | None = None,
        train_handlers: Sequence | None = None,
        compile: bool = False,
    ) -> None:
        self.hardware, self.module = hardware, hardware.place(network)
        self.sampler: StepSampler = train_data_loader.batch_sampler  # type: ignore[assignment]
        # What a checkpoint must hold. A handler with state adds itself.
        self.parts: dict[str, Any] = {"network": self.module, "optimizer": optimizer}
        self.tuned: Hardware | None = None
        self.parallel: DistributedDataParallel | None = None
        if team.size() > 1:
            if hardware.is_gpu:
                nn.SyncBatchNorm.convert_sync_batchnorm(network)
            self.parallel = DistributedDataParallel(network, device_ids=[hardware.device] if hardware.is_gpu else None)
        super().__init__(
            hardware.device,
            max_epochs,
            train_data_loader,
            self.parallel or network,
            optimizer,
            loss_function,
            epoch_length=self.sampler.steps_per_epoch * self.sampler.accumulation,
            non_blocking=hardware.is_gpu,
            prepare_batch=prepare_batch,
            inferer=inferer,
            decollate=False,
            compile=compile,
            accumulation_steps=self.sampler.accumulation,
        )
        self.logger.disabled = True  # It would print a traceback for a user's mistake.
        self.add_event_handler(Events.EPOCH_COMPLETED, self._share_statistics)
        self._register_handlers(train_handlers or [])

    @property
    def step(self) -> int:
        """Optimiser steps taken."""
        return self.state.iteration // self.accumulation_steps

    @property
    def has_stepped(self) -> bool:
        return self.state.iteration % self.accumulation_steps == 0

    def continue_from(self, step: int, finished: bool) -> None:
        self.sampler.first_step = step
        self.state.iteration = step * self.accumulation_steps
        self.state.epoch = self.state.max_epochs if finished else step // self.sampler.steps_per_epoch

    def _share_statistics(self) -> None:
        """On CPUs each process keeps its own batch-norm statistics; all must validate the same model."""
        for buffer in self.module.buffers() if self.parallel else ():
            dist.broadcast(buffer, 0)

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        inputs, targets = self.prepare_batch(batchdata, self.state.device, self.non_blocking)
        self.tuned = self.tuned or self.hardware.suited_to(self.module, inputs)
        torch.manual_seed(hash((self.sampler.seed, self.state.iteration, team.rank())) % 2**63)
        self.network.train()
        with self.parallel.no_sync() if self.parallel and not self.has_stepped else nullcontext():
            with self.tuned.autocast():
                loss = self.loss_function(self.inferer(inputs, self.network), targets)
            (loss / self.accumulation_steps).backward()
        if self.has_stepped:
            self.optimizer.step()
            self.optimizer.zero_grad()
        if self.state.iteration % self.state.epoch_length == 0 and not loss.isfinite():
            raise InputError("training diverged: the loss is not finite. Lower `learning_rate`.")
        return {"loss": loss.detach()}
