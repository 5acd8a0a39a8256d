"""What a linear model reads of an event: the frames of its window, or its GLM estimate."""

from dataclasses import dataclass

import numpy as np
import torch

from monai_fmri.cohorts.design import responses, rest_frames
from monai_fmri.cohorts.samples import Sample, Samples, WindowTiming, by_run
from monai_fmri.data.store import Store
from monai_fmri.features.estimates import Estimators
from monai_fmri.features.smoothed_runs import SmoothedRuns
from monai_fmri.spaces.base import Smoother


@dataclass(frozen=True)
class Windows:
    """Events at one smoothing level: `runs` are the cohort's after `smoother`. An event has `n_positions` rows."""

    samples: Samples[WindowTiming]
    runs: Store | SmoothedRuns
    smoother: Smoother

    @property
    def n_positions(self) -> int:
        return self.samples.n_frames

    def rows(self, run: int, events: list[Sample], series: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows made from the run's `series`, and `(events, positions)` indices into them."""
        return series, torch.from_numpy(np.stack([event.frames for event in events]))

    def rest(self, run: int) -> np.ndarray:
        """The rows that hold no response."""
        return rest_frames(self.samples.cohort.runs[run])

    def typical_response(self) -> torch.Tensor:
        """Over a window's frames, at unit length: the haemodynamic response to an event of the median duration."""
        timing, durations = self.samples.timing, [sample.event.duration for sample in self.samples.items]
        times = timing.delay + timing.frame_interval * np.arange(self.samples.n_frames)
        response = torch.from_numpy(responses(times, [0], [float(np.median(durations))])[:, 0]).float()
        return torch.nn.functional.normalize(response if response.any() else torch.ones_like(response), dim=0)

    def frame_weights(self, position_weights: torch.Tensor) -> torch.Tensor:
        """A weight for each frame of a window, for a model that weights the positions so."""
        return position_weights

    def weighted(self, values: torch.Tensor, frame_weights: torch.Tensor) -> torch.Tensor:
        """`(events, positions, columns)` to `(events, columns)`."""
        return frame_weights @ values

    def scores(self, events: list[Sample], weights: torch.Tensor, frame_weights: torch.Tensor) -> torch.Tensor:
        """`(events, maps)` for packed `weights`, `(maps, voxels)`. Projecting each run first saves reading windows."""
        scores = torch.empty(len(events), len(weights))
        for run, positions in by_run(events).items():
            rows, index = self.rows(run, [events[at] for at in positions], self.runs.project(run, weights))
            scores[positions] = self.weighted(rows[index], frame_weights)
        return scores


@dataclass(frozen=True)
class TrialEstimates(Windows):
    """One row for each event, for designs whose responses overlap."""

    estimators: Estimators

    @property
    def n_positions(self) -> int:
        return 1

    def rows(self, run: int, events: list[Sample], series: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.estimators.of(run, events) @ series, torch.arange(len(events))[:, None]

    def rest(self, run: int) -> np.ndarray:
        return np.empty(0, int)

    def frame_weights(self, position_weights: torch.Tensor) -> torch.Tensor:
        """The typical response, which stands in for the GLM where a model is given a bare window."""
        return self.typical_response()

    def weighted(self, values: torch.Tensor, frame_weights: torch.Tensor) -> torch.Tensor:
        return values[:, 0]
