"""What embedding each frame once saves, through the engines, on a simulated run of HCP's size."""

import shutil
from dataclasses import replace

import torch
from monai.transforms import Compose

from benchmarks.reading import prepared, write_run
from benchmarks.steps import HCP_BOX, WINDOW
from benchmarks.timing import seconds
from monai_fmri.cohorts.windows import cut_windows, sliding_windows
from monai_fmri.data.datasets import SampleDataset, StepSampler, training_loader
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.engines.losses import ClassLoss
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.stages import attention_stage, prediction_stage
from monai_fmri.engines.trainer import Trainer
from monai_fmri.files import read_json, resource
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import CompactEncoder, ResNet18Encoder
from monai_fmri.networks.temporal import TransformerHead

HCP_EVENTS = 17_368  # As in the paper.
HCP_TRAINING_EVENTS = round(0.7 * HCP_EVENTS)


def frozen_epoch(side, scratch):
    """Seconds for an HCP epoch of the paper's model, scaled from a few samples. Both sides use the tuned path."""
    write_run(scratch)
    (cohort, store), hardware, frozen = prepared(scratch), choose_hardware(), side == "ours"
    if side == "setup":
        return None
    sample = cut_windows(cohort, window=WINDOW * 0.72).items[0]
    chunk_voxels = read_json(resource("bundles") / "band/paper.json")["attention_def"]["chunk_voxels"]
    path = AttentionPath(ResNet18Encoder(), TransformerHead(512, WINDOW, 7), chunk_voxels)
    batch, count = (128, 512) if frozen else (2, 16) if hardware.is_gpu else (1, 1)
    items, stages = [replace(sample) for _ in range(count)], []
    once = seconds(lambda: stages.append(attention_stage(path, store, items, hardware, scratch, 7, [], frozen)), 1, 0)
    [stage] = stages
    loader = training_loader(SampleDataset(items, stage.source), StepSampler(items, batch), hardware.workers)
    optimizer = torch.optim.Adam(stage.module.parameters(), fused=True)
    trainer = Trainer(hardware, 1, loader, stage.module, optimizer, ClassLoss(), stage.prepare_batch)
    trainer.tuned = hardware
    each = seconds(trainer.run, 1, warm_up=int(count > 1)) / count
    return {"seconds": each * HCP_TRAINING_EVENTS, "embedding_once_seconds": once * HCP_TRAINING_EVENTS * frozen}


def sliding_inference(side, scratch):
    """The default attention path over all 257 windows of a run."""
    write_run(scratch)
    (cohort, store), hardware = prepared(scratch), choose_hardware()
    if side == "setup":
        return None
    timing = {"frame_interval": 0.72, "delay": 0, "window": WINDOW * 0.72}
    items = sliding_windows(cohort, classes=[], n_frames=WINDOW, timing=timing).items
    path = AttentionPath(CompactEncoder(HCP_BOX), TransformerHead(64, WINDOW, 7, heads=4))

    def work():
        shutil.rmtree(scratch / "sliding", ignore_errors=True)
        stage = prediction_stage(
            path, store, items, hardware, scratch / "sliding" if side == "ours" else None, Compose()
        )
        Predictor(hardware, SampleDataset(items, stage.source), 8, stage.module, stage.prepare_batch).predict()

    return {"seconds": seconds(work, 2, 0)}
