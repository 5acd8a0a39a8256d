"""The evidence at each smoothing that the voxel path tries. No label enters it, so all fits share it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from monai_fmri.cohorts.samples import Samples
from monai_fmri.cohorts.windows import is_rapid
from monai_fmri.data.smoothed_runs import SmoothedRuns
from monai_fmri.data.smoothing import Smoother
from monai_fmri.data.store import Store
from monai_fmri.engines.evidence import Evidence
from monai_fmri.engines.fields import Fields
from monai_fmri.engines.noise_model import NoiseModel, unsmoothed_noise
from monai_fmri.engines.smooth_noise import smooth_noise

NOISE_VALUES = 2**25
SMOOTHED_NOISE_VALUES = 2**21
NOISE_FRAMES = (640, 2048)


@dataclass(frozen=True)
class View:
    """`fields` is None where nothing is smoothed."""

    evidence: Evidence
    smoother: Smoother
    fields: Fields | None

    @property
    def noise_frames(self) -> int:
        values = SMOOTHED_NOISE_VALUES if self.fields else NOISE_VALUES
        return int(np.clip(values // self.smoother.n_voxels, *NOISE_FRAMES))

    def noise_model(self, residuals: torch.Tensor, folds: torch.Tensor) -> NoiseModel:
        return smooth_noise(residuals, folds, self.fields) if self.fields else unsmoothed_noise(residuals)


class Views:
    """`views[fwhm]` is made when first asked for."""

    def __init__(self, samples: Samples, store: Store, cache_dir: str | Path | None = None) -> None:
        self.store, self.cache_dir, self.unsmoothed = store, cache_dir, Evidence(samples, store, is_rapid(samples))
        self._made = {0.0: View(self.unsmoothed, Smoother(store.layout, 0.0), None)}

    def __getitem__(self, fwhm: float) -> View:
        if fwhm not in self._made:
            smoother = Smoother(self.store.layout, fwhm)
            evidence = replace(self.unsmoothed, runs=SmoothedRuns(self.store, smoother, self.cache_dir))
            self._made[fwhm] = View(evidence, smoother, Fields(smoother.positions))
        return self._made[fwhm]
