"""What one stage of training works on: the whole attention path, or a temporal model over stored embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.transforms import Compose
from torch import nn

from monai_fmri.cohorts.samples import Sample, by_run
from monai_fmri.data import team
from monai_fmri.data.cache import mapped
from monai_fmri.data.datasets import PrepareBatch, steps_of
from monai_fmri.data.layout import Layout
from monai_fmri.data.store import FrameSource, Store
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError
from monai_fmri.files import atomic_writer
from monai_fmri.networks.band import AttentionPath, FrameSupervision
from monai_fmri.networks.encoders import CompactEncoder
from monai_fmri.transforms import LoopFramesd, RandTemporalWindowd, TemporalWindowd

VOXELS_AT_ONCE = 2**22
SCRATCH = ".embeddings"
FRAME_PICKERS = (LoopFramesd, RandTemporalWindowd, TemporalWindowd)


@torch.no_grad()
def embed_frames(encoder: nn.Module, store: Store, run: int, frames: np.ndarray, hardware: Hardware) -> torch.Tensor:
    """The encoder's output for each of `frames`, leaving batch-norm statistics as they are."""
    hardware.place(encoder).eval()
    step = max(1, VOXELS_AT_ONCE // store.layout.box_mask.size)
    packed = (store.frames(run, frames[start : start + step]) for start in range(0, len(frames), step))
    return torch.cat([encoder(store.layout.unpack(part.to(hardware.device))[:, None]).cpu() for part in packed])


class Embeddings:
    """Each frame that a sample uses, put through `encoder` once and kept on disk. The result has this `shape`."""

    def __init__(
        self,
        encoder: nn.Module,
        store: Store,
        samples: Sequence[Sample],
        hardware: Hardware,
        folder: Path,
        shape: Sequence[int] = (-1,),
    ) -> None:
        self.folder, self.shape, self.rows = folder, shape, {}
        for run, positions in by_run(samples).items():
            self.rows[run] = np.unique(np.concatenate([samples[position].frames for position in positions]))
        for run in team.share(sorted(self.rows)):
            if not self._path(run).exists():
                embeddings = embed_frames(encoder, store, run, self.rows[run], hardware)
                with atomic_writer(self._path(run)) as stream:
                    stream.write(embeddings.numpy().tobytes())
        team.gather(None)

    def _path(self, run: int) -> Path:
        return self.folder / f"{run}.f32"

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        stored = mapped(self._path(run), np.float32).reshape(len(self.rows[run]), *self.shape)
        return torch.from_numpy(stored[np.searchsorted(self.rows[run], frames)])


@dataclass(frozen=True)
class Stage:
    """`module` is trained on what `source` gives, scattered to volumes if there is a `layout`."""

    module: nn.Module
    source: FrameSource
    layout: Layout | None

    @property
    def prepare_batch(self) -> PrepareBatch:
        return PrepareBatch(self.layout)


def can_embed_once(path: nn.Module | None, transforms: Sequence[Compose]) -> bool:
    steps = [step for chain in transforms for step in steps_of(chain)]
    return isinstance(path, AttentionPath) and all(isinstance(step, FRAME_PICKERS) for step in steps)


def attention_stage(
    path: nn.Module,
    store: Store,
    samples: Sequence[Sample],
    hardware: Hardware,
    folder: Path,
    n_classes: int,
    transforms: Sequence[Compose],
    frozen: bool = False,
    frame_loss: bool = False,
) -> Stage:
    """Overlapping windows and later epochs share what is not trained: a `frozen` encoder's work, or the coarsening."""
    if frozen:
        if not can_embed_once(path, transforms):
            raise InputError(
                "a frozen stage needs a network with a frame encoder, and transforms that only pick frames."
            )
        assert isinstance(path, AttentionPath)
        embeddings = Embeddings(path.encoder, store, samples, hardware, folder / "embeddings")
        return Stage(hardware.place(path.temporal), embeddings, None)
    module = path
    if frame_loss and isinstance(path, AttentionPath):
        module = FrameSupervision(path, path.encoder.embedding_size, n_classes)  # type: ignore[arg-type]
    if can_embed_once(path, transforms) and type(path.encoder) is CompactEncoder and path.encoder.coarsen.step > 1:
        coarsen = path.encoder.coarsen
        coarse = Embeddings(coarsen, store, samples, hardware, folder / "coarse", coarsen.shape)
        return Stage(hardware.place(module), coarse, None)
    return Stage(hardware.place(module), store, store.layout)


def prediction_stage(
    path: nn.Module,
    store: Store,
    samples: Sequence[Sample],
    hardware: Hardware,
    output_dir: Path | None,
    transform: Compose,
) -> Stage:
    if output_dir is None or not can_embed_once(path, [transform]):
        return Stage(hardware.place(path), store, store.layout)
    return attention_stage(path, store, samples, hardware, Path(output_dir) / SCRATCH, 0, [transform], frozen=True)
