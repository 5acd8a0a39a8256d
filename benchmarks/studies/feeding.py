"""The default attention path at HCP's size, through the trainer: time for a step, and how much of it waits on data."""

import tempfile
import time
from pathlib import Path

import torch
from ignite.engine import Events
from ignite.handlers import Timer

from benchmarks.embeddings import HCP_EVENTS, HCP_TRAINING_EVENTS
from benchmarks.reading import prepared, write_run
from benchmarks.steps import HCP_BOX, WINDOW
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.datasets import SampleDataset, StepSampler, training_loader
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.engines.losses import ClassLoss
from monai_fmri.engines.stages import attention_stage
from monai_fmri.engines.trainer import Trainer
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import CompactEncoder
from monai_fmri.networks.temporal import TransformerHead

BATCH, EPOCHS = 16, 30


def _second_epoch(items, store, folder, compile):
    hardware = choose_hardware()
    steps = 100 if hardware.is_gpu else 20
    path, start = AttentionPath(CompactEncoder(HCP_BOX), TransformerHead(64, WINDOW, 7, heads=4)), time.perf_counter()
    stage = attention_stage(path, store, items, hardware, folder, 7, [], frame_loss=True)
    once = (time.perf_counter() - start) / len(items) * HCP_EVENTS
    sampler = StepSampler(items, BATCH, least_steps=steps)
    loader = training_loader(SampleDataset(items, stage.source), sampler, hardware.workers, hardware.is_gpu)
    optimizer = torch.optim.AdamW(stage.module.parameters(), fused=True)
    trainer = Trainer(hardware, 2, loader, stage.module, optimizer, ClassLoss(), stage.prepare_batch, compile=compile)
    if hardware.is_gpu:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: torch.cuda.synchronize())
    around_loading = {"resume": Events.GET_BATCH_STARTED, "pause": Events.GET_BATCH_COMPLETED}
    waiting = Timer().attach(trainer, start=Events.EPOCH_STARTED, **around_loading)
    trainer.run()
    epoch = trainer.state.times["EPOCH_COMPLETED"]
    return {
        "hardware": str(trainer.tuned),
        "step seconds": round(epoch / steps, 3),
        "waiting share": round(waiting.value() / epoch, 2),
        "projected HCP hours": round((once + epoch / steps * HCP_TRAINING_EVENTS / BATCH * EPOCHS) / 3600, 1),
    }


def feeding():
    with tempfile.TemporaryDirectory() as scratch:
        write_run(Path(scratch))
        cohort, store = prepared(Path(scratch))
        items = cut_windows(cohort, window=WINDOW * 0.72).items
        return {
            name: _second_epoch(items, store, Path(scratch, name), name == "compiled") for name in ("eager", "compiled")
        }
