"""Cases that are events."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from monai_fmri.cohorts.samples import Sample, Samples, WindowTiming, by_run
from monai_fmri.cohorts.trials import FEWEST_FRAMES, FEWEST_SECONDS
from monai_fmri.cohorts.windows import is_rapid
from monai_fmri.cores import side_by_side
from monai_fmri.data.cache import spilled
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.features.base import Features
from monai_fmri.features.estimates import Estimators
from monai_fmri.features.linear_inputs import TrialEstimates, Windows
from monai_fmri.features.missing import NoiseStore
from monai_fmri.features.regions import Regions
from monai_fmri.features.smoothed_runs import SmoothedRuns
from monai_fmri.images.stored_arrays import digest_of
from monai_fmri.tables import Row


class Events(Features):
    """Networks read each event's window. Linear models do too, or GLM `estimates`: by default, in a rapid design."""

    unit = "event"

    def __init__(
        self,
        samples: Samples[WindowTiming],
        store: Store,
        cache_dir: str | Path | None = None,
        estimates: bool | None = None,
    ) -> None:
        super().__init__(samples, store, [[replace(sample, label=-1)] for sample in samples.items], cache_dir)
        self.timing, self.estimates = samples.timing, is_rapid(samples) if estimates is None else estimates
        self._estimators: list[Estimators] = []
        self._forget()

    def _forget(self) -> None:
        self._summaries: dict[float, np.ndarray] = {}
        self._levels: dict[float, Windows] = {}
        self._connectivity: dict[tuple[str, float], np.ndarray] = {}

    def labelled(self, y: np.ndarray) -> list[Sample]:
        return [replace(sample, label=label) for sample, label in zip(self.items, y.tolist(), strict=True)]

    def smoothed(self, fwhm: float = 0.0) -> Windows:
        """The linear models' input at `fwhm` millimetres. The cohort is smoothed once for all fits."""
        if fwhm not in self._levels:
            smoother = self.space.smoother(fwhm)
            runs = SmoothedRuns(self.store, smoother, self.cache_dir) if fwhm else self.store
            if self.estimates:
                self._estimators[:] = self._estimators or [Estimators(self.samples, self.cache_dir)]
                self._levels[fwhm] = TrialEstimates(self.samples, runs, smoother, self._estimators[0])
            else:
                self._levels[fwhm] = Windows(self.samples, runs, smoother)
        return self._levels[fwhm]

    def summaries(self, fwhm: float = 0.0) -> np.ndarray:
        """`(the cohort's events, voxels)`, in a temporary file: each one's GLM estimate or map, or else its window
        weighted by the typical response. Index it by `rows`."""
        if self.timing.whole_events:
            raise InputError(
                "paper.json's events differ in length, so `permutations`, `regions` and `searchlight` do not apply."
            )
        if fwhm not in self._summaries:
            inputs, runs = self.smoothed(fwhm), list(by_run(self.samples.items).items())
            weights = inputs.typical_response()

            def of_run(number: int) -> np.ndarray:
                run, positions = runs[number]
                rows, index = inputs.rows(run, [self.samples.items[at] for at in positions], inputs.runs.series(run))
                return torch.cat([inputs.weighted(rows[one[None]], weights) for one in index]).numpy()

            with side_by_side(of_run, range(len(runs))) as each:
                self._summaries[fwhm] = spilled(each, self.cache_dir)
        return self._summaries[fwhm]

    @property
    def variants(self) -> list[Self]:
        """Forms of the same cases that a linear model may choose among."""
        return [self]

    @cached_property
    def regions(self) -> Regions:
        return Regions.of(self.store)

    @property
    def has_connectivity(self) -> bool:
        """Whether a window is long enough to estimate a covariance."""
        is_long = self.samples.n_frames >= FEWEST_FRAMES and self.timing.window >= FEWEST_SECONDS
        return is_long and not self.timing.whole_events and self.regions.count > 1

    def connectivity(self, regions: Regions, shrinkage: float) -> np.ndarray:
        """`(the cohort's events, connections)`, in a temporary file. Index it by `rows`."""
        if (key := (digest_of(regions.of_point), shrinkage)) not in self._connectivity:
            windows = (self.store.frames(sample.run, sample.frames) for [sample] in self.members)
            self._connectivity[key] = spilled((regions.connectivity(one, shrinkage) for one in windows), self.cache_dir)
        return self._connectivity[key]

    def on_noise(self) -> Self | None:
        if not self.timing.whole_events:
            return None
        noise = copy(self)
        noise.store = NoiseStore(self.store.runs, self.space, self.store.strategy, self.store.scans)
        noise._forget()
        return noise

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        inputs, items = self.smoothed(), self.items
        values = np.empty((len(items), inputs.n_positions * self.space.n_voxels), dtype or np.float32)
        for run, positions in by_run(items).items():
            rows, index = inputs.rows(run, [items[at] for at in positions], self.store.series(run))
            values[positions] = rows[index].flatten(1).numpy()
        return values

    def names(self) -> list[Row]:
        return [
            {"subject": sample.subject, "run": self.samples.run_of(sample).name, "onset": sample.event.onset}
            for sample in self.items
        ]

    @property
    def linear_input(self) -> str:
        return "events' GLM estimates, with all events modelled" if self.estimates else "events' windows"

    def describe(self) -> str:
        n_frames, timing, overlap = self.samples.n_frames, self.timing, self.samples.overlap
        if timing.whole_events:
            return f"Each event was looped or cut to {n_frames} frames, as in the paper."
        text = (
            f"Every event had a window of {n_frames} frames, {timing.frame_interval:g} s apart, from "
            f"{timing.delay:g} s after its onset."
        )
        if overlap:
            text += f" On average {overlap:.0%} of a window was shared with the responses to other events."
        return text
