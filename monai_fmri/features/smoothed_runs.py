"""A cohort smoothed once, for every fit to share."""

from pathlib import Path

import numpy as np
import torch

from monai_fmri.cores import side_by_side
from monai_fmri.data.cache import spilled
from monai_fmri.data.store import Store
from monai_fmri.spaces.base import Smoother


class SmoothedRuns:
    """Reads as `store` does, on the voxels that `smoother` keeps."""

    def __init__(self, store: Store, smoother: Smoother, cache_dir: str | Path | None) -> None:
        def smoothed(run: int) -> np.ndarray:
            frames = store.frames(run, np.arange(store.runs[run].n_frames))
            return smoother(frames).to(frames.dtype).numpy()

        self.n_voxels, self.starts = smoother.n_voxels, np.cumsum([0, *(run.n_frames for run in store.runs)])
        with side_by_side(smoothed, range(len(store.runs))) as runs:
            self.frames = torch.from_numpy(spilled(runs, cache_dir))

    def series(self, run: int) -> torch.Tensor:
        return self.frames[self.starts[run] : self.starts[run + 1]].float()

    def project(self, run: int, weights: torch.Tensor) -> torch.Tensor:
        return self.series(run) @ weights.T
