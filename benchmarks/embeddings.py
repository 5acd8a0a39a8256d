"""What embedding each frame once saves, through the engines, on a simulated run of HCP's size."""

import time
from dataclasses import replace

import torch
from monai.transforms import Compose

from benchmarks.reading import prepared, write_run
from benchmarks.steps import HCP_BOX, WINDOW
from benchmarks.timing import seconds
from monai_fmri.cohorts.samples import WindowTiming, labels_of
from monai_fmri.cohorts.windows import cut_windows, sliding_windows
from monai_fmri.data.datasets import SampleDataset, StepSampler
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.engines.losses import ClassLoss
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.trainer import Trainer
from monai_fmri.estimators.base import Fit
from monai_fmri.files import read_json, resource
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import CompactEncoder, ResNet18Encoder
from monai_fmri.networks.temporal import TransformerHead
from monai_fmri.parts import Events, NetworkClassifier

HCP_EVENTS = 17_368  # As in the paper.
HCP_TRAINING_EVENTS = round(0.7 * HCP_EVENTS)


def timed_stage(estimator, samples, store, folder):
    """Its training stage, and the seconds for what that computes once."""
    X, y, start = Events(samples, store), labels_of(samples.items), time.perf_counter()
    return estimator.stage(X, y, replace(Fit.plain(X, y), n_classes=7, folder=folder)), time.perf_counter() - start


def frozen_epoch(side, scratch):
    """Seconds for an HCP epoch of the paper's model, scaled from a few samples. Both sides use the tuned path."""
    write_run(scratch)
    (cohort, store), hardware, frozen = prepared(scratch), choose_hardware(), side == "ours"
    if side == "setup":
        return None
    samples = cut_windows(cohort, window=WINDOW * 0.72)
    chunk_voxels = read_json(resource("bundles") / "band/paper.json")["attention_def"]["chunk_voxels"]
    path = AttentionPath(ResNet18Encoder(), TransformerHead(512, WINDOW, 7), chunk_voxels)
    batch, count = (128, 512) if frozen else (2, 16) if hardware.is_gpu else (1, 1)
    estimator = NetworkClassifier(path, hardware, None, Compose(), frozen=frozen)
    stage, once = timed_stage(estimator, replace(samples, items=samples.items[:1] * count), store, scratch)
    dataset = stage.precomputed(SampleDataset(stage.train, stage.source))
    optimizer = torch.optim.Adam(stage.module.parameters(), fused=True)
    trainer = Trainer(hardware, 1, dataset, StepSampler(stage.train, batch), stage.module, optimizer, ClassLoss())
    trainer.tuned = hardware
    each = seconds(trainer.run, 1, warm_up=int(count > 1)) / count
    return {"seconds": each * HCP_TRAINING_EVENTS, "embedding_once_seconds": once * HCP_TRAINING_EVENTS * frozen}


def sliding_inference(side, scratch):
    """The default attention path over all 257 windows of a run."""
    write_run(scratch)
    (cohort, store), hardware = prepared(scratch), choose_hardware()
    if side == "setup":
        return None
    samples = sliding_windows(
        cohort, classes=[], n_frames=WINDOW, timing=WindowTiming(WINDOW * 0.72, 0, None, None, 0.72)
    )
    path = AttentionPath(CompactEncoder(HCP_BOX), TransformerHead(64, WINDOW, 7, heads=4))

    def evaluator(stage):
        return Predictor(hardware, stage.precomputed(SampleDataset(stage.held_out, stage.source)), 8, stage.module)

    estimator = NetworkClassifier(path, hardware, evaluator, Compose(), scratch=scratch if side == "ours" else None)
    return {"seconds": seconds(lambda: estimator.predict(Events(samples, store)), 2, 0)}
