"""Missing is not zero: what a run lacks reads as the response expected there, which no label or outcome shapes.

A censored frame gets the run's own mean response to all its events. A voxel outside the run's mask gets the mean
response of the training runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from monai_fmri.cohorts.design import event_responses, responses
from monai_fmri.cohorts.records import Run
from monai_fmri.cohorts.samples import Samples, TrialTiming
from monai_fmri.cores import side_by_side
from monai_fmri.data.cache import spilled
from monai_fmri.data.store import Columns, Store
from monai_fmri.images.cleaning import drift_regressors, orthonormal_basis

# Seconds. Three shifted copies follow a response that is earlier, later or wider than the standard one.
LAGS = (-3.0, 0.0, 3.0)


def _event_design(samples: Samples, run: Run) -> np.ndarray:
    if isinstance(samples.timing, TrialTiming):  # There the label is the subject's outcome, so types may be told apart.
        types = samples.classes or [""]  # At rest, the one regressor is zero.
        of_type = np.array([[event.label == name for name in types] for event in run.events])
        return event_responses(run, run.events) @ of_type.reshape(-1, len(types))
    onsets = np.array([event.onset for event in run.events])
    # A duration can give the class away, so every case gets the same one.
    durations = [samples.timing.event_duration or 0 if event.wanted else event.duration for event in run.events]
    return np.column_stack([responses(run.frame_times, onsets + lag, durations).sum(axis=1) for lag in LAGS])


def _design(samples: Samples, store: Store, index: int, cleaned: bool) -> np.ndarray:
    """`(frames, regressors)` less drift; if `cleaned`, less the confounds too in the frames that are not censored."""
    run, kept = samples.cohort.runs[index], np.ones(store.runs[index].n_frames, bool)
    if run.maps:  # What is expected of a map is the mean map.
        return np.ones((run.n_frames, 1))
    kept[store.scans[index].censored] = False
    design, drift = _event_design(samples, run), drift_regressors(run.n_frames, run.repetition_time)
    design = design - drift @ np.linalg.lstsq(drift[kept], design[kept])[0]
    if cleaned and store.strategy.confounds:
        nuisance = orthonormal_basis(store.strategy.regressors(run)[0][kept])
        design[kept] -= nuisance @ (nuisance.T @ design[kept])
    return design


def _fitted(store: Store, index: int, design: np.ndarray) -> torch.Tensor:
    """Least-squares coefficients, `(regressors, voxels)`, from the frames that are not censored."""
    design = design.copy()
    design[store.scans[index].censored] = 0
    return store.weighted_sums(index, torch.from_numpy(np.linalg.pinv(design, rcond=1e-3)).float())


def mean_response(samples: Samples, store: Store, runs: Sequence[int]) -> torch.Tensor:
    """`(regressors, voxels)`: the mean over those of `runs` that have each regressor and voxel."""

    def response_and_count(index: int) -> torch.Tensor:
        design = _design(samples, store, index, cleaned=True)
        present = np.outer(design.any(axis=0), store.columns(index).present)
        return torch.stack([_fitted(store, index, design), torch.from_numpy(present).float()])

    with side_by_side(response_and_count, runs) as each:
        total, count = sum(each, torch.zeros(()))
    return total / count.clamp_min(1)


@dataclass
class FilledStore(Store):
    """For each run with such a gap, a design `(frames, regressors)` and coefficients `(regressors, voxels)`."""

    for_frames: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    for_voxels: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        values = super().frames(run, frames)
        if run in self.for_frames and (rows := np.isin(frames, self.scans[run].censored)).any():
            design, response = self.for_frames[run]
            values[torch.from_numpy(rows)] += (design[frames[rows]] @ response).to(values.dtype)
        if run in self.for_voxels:
            (design, response), lacking = self.for_voxels[run], ~self.columns(run).present
            values[:, lacking] = (design[frames] @ response[:, lacking]).to(values.dtype)
        return values

    def project(self, run: int, weights: torch.Tensor) -> torch.Tensor:
        scores = super().project(run, weights)
        if run in self.for_frames:
            (design, response), censored = self.for_frames[run], self.scans[run].censored
            scores[censored] += design[censored] @ (response @ weights.T)
        if run in self.for_voxels:
            (design, response), lacking = self.for_voxels[run], ~self.columns(run).present
            scores += design @ (response[:, lacking] @ weights[:, lacking].T)
        return scores


class NoiseStore(FilledStore):
    """The same runs with every frame replaced by white noise, to show what a model learns from anything else."""

    def project(self, run: int, weights: torch.Tensor) -> torch.Tensor:
        return self.series(run) @ weights.T

    def _standardized(self, run: int, frames: np.ndarray, columns: Columns) -> torch.Tensor:
        generators = (np.random.default_rng([run, frame]) for frame in frames.tolist())
        noise = np.stack([random.standard_normal(self.layout.n_voxels, np.float32) for random in generators])
        return torch.from_numpy(noise * columns.present).half()


def with_frames_filled(samples: Samples, store: Store, cache_dir: str | Path | None = None) -> FilledStore:
    filled = FilledStore(
        store.runs, store.layout, store.strategy, store.scans, store.notes, store.mask_name, store.copies
    )
    designs = {run: _design(samples, store, run, False) for run, scan in enumerate(store.scans) if len(scan.censored)}
    if designs:
        with side_by_side(lambda run: _fitted(store, run, designs[run])[None].numpy(), list(designs)) as each:
            for run, response in zip(designs, torch.from_numpy(spilled(each, cache_dir)), strict=True):
                filled.for_frames[run] = torch.from_numpy(designs[run]).float(), response
    return filled


def with_voxels_filled(samples: Samples, store: FilledStore, mean: torch.Tensor) -> FilledStore:
    """`mean` is the `mean_response` of the training runs."""
    lacking = [run for run, scan in enumerate(store.scans) if scan.lacks_voxels]
    designs = {run: torch.from_numpy(_design(samples, store, run, True)).float() for run in lacking}
    return replace(store, for_voxels={run: (design, mean) for run, design in designs.items()})
