"""The training engine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Protocol

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import Inferer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from monai_fmri import process_group
from monai_fmri.data.datasets import Batch, SampleDataset, StepSampler, training_loader
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError


class Stateful(Protocol):
    def state_dict(self) -> Mapping: ...

    def load_state_dict(self, state: dict, /) -> object: ...


class Trainer(SupervisedTrainer):
    """MONAI's trainer with bfloat16 on any device, accumulation that synchronises once a step, and DDP.

    Each iteration seeds itself from its number, so a resumed run continues exactly.
    """

    def __init__(
        self,
        hardware: Hardware,
        max_epochs: int,
        dataset: SampleDataset,
        sampler: StepSampler,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable,
        inferer: Inferer | None = None,
        train_handlers: Sequence | None = None,
        compile: bool = False,
        workers: int | None = None,
    ) -> None:
        self.hardware, self.module = hardware, hardware.place(network)
        self.sampler, self.history = sampler, list[dict[str, float]]()
        # What a checkpoint must hold. A handler with state adds itself.
        self.parts: dict[str, Stateful] = {"network": self.module, "optimizer": optimizer}
        self.tuned: Hardware | None = None
        self.parallel: DistributedDataParallel | None = None
        if process_group.size() > 1:
            if hardware.is_gpu:
                nn.SyncBatchNorm.convert_sync_batchnorm(network)
            self.parallel = DistributedDataParallel(network, device_ids=[hardware.device] if hardware.is_gpu else None)
        super().__init__(
            hardware.device,
            max_epochs,
            training_loader(dataset, sampler, hardware.workers if workers is None else workers, hardware.is_gpu),
            self.parallel or network,
            optimizer,
            loss_function,
            epoch_length=self.sampler.steps_per_epoch * self.sampler.accumulation,
            non_blocking=hardware.is_gpu,
            prepare_batch=dataset.prepare_batch,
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

    def _iteration(self, engine: SupervisedTrainer, batchdata: Batch) -> Batch:
        inputs, targets = self.prepare_batch(batchdata, self.state.device, self.non_blocking)
        self.tuned = self.tuned or self.hardware.suited_to(self.module, inputs)
        self.hardware.seed(hash((self.sampler.seed, self.state.iteration, process_group.rank())) % 2**63)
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
