"""Trials that are scaled and averaged down once, instead of in every epoch."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import nn

from monai_fmri.data.cache import spilled
from monai_fmri.data.datasets import SampleDataset, steps_of
from monai_fmri.data.store import Store
from monai_fmri.data.threads import side_by_side
from monai_fmri.networks.trials import TrialNetwork
from monai_fmri.transforms import SigmoidNormalized


class CoarseTrials:
    """Each sample of `dataset`, after its transforms and `coarsen`."""

    def __init__(self, dataset: SampleDataset, store: Store, coarsen: nn.Module, cache_dir: str | Path | None) -> None:
        def coarse(index: int) -> np.ndarray:
            image = dataset[index]["image"]
            return coarsen((image if image.ndim == 4 else store.layout.unpack(image))[None]).numpy()

        self.row_of = {(trial.run, trial.frames.tobytes()): row for row, trial in enumerate(dataset.data)}
        with side_by_side(coarse, range(len(dataset))) as trials:
            self.trials = spilled(trials, cache_dir)

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        return torch.tensor(self.trials[self.row_of[run, frames.tobytes()]])


def coarsened(dataset: SampleDataset, network: nn.Module, cache_dir: str | Path | None = None) -> SampleDataset:
    """A quicker dataset that gives `network` the same result, or else `dataset` itself."""
    if type(dataset) is not SampleDataset:
        return dataset
    store, is_fixed = dataset.source, all(type(step) is SigmoidNormalized for step in steps_of(dataset.transform))
    is_reduced = type(network) is TrialNetwork and network.coarsen.step > 1
    if not (is_fixed and is_reduced and len(dataset) and isinstance(store, Store)):
        return dataset
    coarsen = deepcopy(network.get_submodule("coarsen")).cpu()
    return dataset.replaced(source=CoarseTrials(dataset, store, coarsen, cache_dir), transform=None)
