"""Work that no training step changes, done once: a frozen encoder's embeddings, and frames averaged down."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import nn

from monai_fmri import process_group
from monai_fmri.cohorts.samples import Sample, by_run
from monai_fmri.cores import side_by_side
from monai_fmri.data.cache import mapped, spilled
from monai_fmri.data.datasets import SampleDataset, steps_of
from monai_fmri.data.store import Store
from monai_fmri.engines.hardware import Hardware
from monai_fmri.files import atomic_writer
from monai_fmri.networks.trials import TrialNetwork
from monai_fmri.transforms import SigmoidNormalized

VOXELS_AT_ONCE = 2**22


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
        for run in process_group.share(sorted(self.rows)):
            if not self._path(run).exists():
                embeddings = embed_frames(encoder, store, run, self.rows[run], hardware)
                with atomic_writer(self._path(run)) as stream:
                    stream.write(embeddings.numpy().tobytes())
        process_group.gather(None)

    def _path(self, run: int) -> Path:
        return self.folder / f"{run}.f32"

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        stored = mapped(self._path(run), np.float32).reshape(len(self.rows[run]), *self.shape)
        return torch.from_numpy(stored[np.searchsorted(self.rows[run], frames)])

    def replace_in(self, dataset: SampleDataset) -> SampleDataset:
        return dataset.replaced(source=self)


class CoarseTrials:
    """Each sample of `dataset`, after its transforms and `coarsen`."""

    def __init__(self, dataset: SampleDataset, coarsen: nn.Module, cache_dir: str | Path | None) -> None:
        def coarse(index: int) -> np.ndarray:
            return coarsen(dataset.unpacked(dataset[index]["image"])[None]).numpy()

        self.row_of = {(trial.run, trial.frames.tobytes()): row for row, trial in enumerate(dataset.data)}
        with side_by_side(coarse, range(len(dataset))) as trials:
            self.trials = spilled(trials, cache_dir)

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        return torch.tensor(self.trials[self.row_of[run, frames.tobytes()]])


def coarsened(dataset: SampleDataset, network: nn.Module, cache_dir: str | Path | None = None) -> SampleDataset:
    """A quicker dataset that gives `network` the same result, or else `dataset` itself."""
    is_reduced = type(network) is TrialNetwork and network.coarsen.step > 1
    if not is_reduced or type(dataset) is not SampleDataset or not len(dataset):
        return dataset
    if any(type(step) is not SigmoidNormalized for step in steps_of(dataset.transform)):
        return dataset
    coarsen = deepcopy(network.get_submodule("coarsen")).cpu()
    return dataset.replaced(source=CoarseTrials(dataset, coarsen, cache_dir), transform=None)
