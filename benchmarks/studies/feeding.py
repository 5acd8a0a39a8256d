"""The default attention path at HCP's size, through the trainer: time for a step, and how much of it waits on data."""

import tempfile
from pathlib import Path

import torch
from ignite.engine import Events
from ignite.handlers import Timer
from monai.transforms import Compose

from benchmarks.embeddings import HCP_EVENTS, HCP_TRAINING_EVENTS, timed_stage
from benchmarks.reading import prepared, write_run
from benchmarks.steps import HCP_BOX, WINDOW
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.datasets import SampleDataset, StepSampler
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.engines.losses import ClassLoss
from monai_fmri.engines.trainer import Trainer
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import CompactEncoder
from monai_fmri.networks.temporal import TransformerHead
from monai_fmri.parts import NetworkClassifier

BATCH, EPOCHS = 16, 30


def _second_epoch(samples, store, folder, compile):
    hardware = choose_hardware()
    steps = 100 if hardware.is_gpu else 20
    path = AttentionPath(CompactEncoder(HCP_BOX), TransformerHead(64, WINDOW, 7, heads=4))
    stage, once = timed_stage(
        NetworkClassifier(path, hardware, None, Compose(), frame_loss=True), samples, store, folder
    )
    once *= HCP_EVENTS / len(samples.items)
    dataset = stage.precomputed(SampleDataset(stage.train, stage.source))
    sampler = StepSampler(stage.train, BATCH, least_steps=steps)
    optimizer = torch.optim.AdamW(stage.module.parameters(), fused=True)
    trainer = Trainer(hardware, 2, dataset, sampler, stage.module, optimizer, ClassLoss(), compile=compile)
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
        samples = cut_windows(cohort, window=WINDOW * 0.72)
        return {
            name: _second_epoch(samples, store, Path(scratch, name), name == "compiled")
            for name in ("eager", "compiled")
        }
