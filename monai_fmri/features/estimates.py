"""Each event's GLM estimate: solved once for the linear models, and written out as maps for other tools."""

from pathlib import Path

import numpy as np
import torch

from monai_fmri.cohorts import design
from monai_fmri.cohorts.samples import Sample, Samples, WindowTiming, by_run
from monai_fmri.data.cache import spilled
from monai_fmri.data.store import Store

# Past this median variance inflation, plain least squares gives little but noise.
MOST_INFLATION = 10.0


class Estimators:
    """The `single_event_estimator` of every case, in a temporary file that all smoothings and fits share."""

    def __init__(self, samples: Samples[WindowTiming], cache_dir: str | Path | None) -> None:
        self.cases = {run: [samples.items[at].event for at in own] for run, own in by_run(samples.items).items()}
        self.starts, start = {}, 0
        for run, events in self.cases.items():
            self.starts[run] = slice(start, start := start + len(events) * samples.cohort.runs[run].n_frames)
        each = (
            design.single_event_estimator(samples, samples.cohort.runs[run], own) for run, own in self.cases.items()
        )
        self.values = spilled((weights.astype(np.float32).ravel() for weights in each), cache_dir)

    def of(self, run: int, events: list[Sample]) -> torch.Tensor:
        """`(events, frames)`."""
        row_of = {event.onset: row for row, event in enumerate(self.cases[run])}
        weights = self.values[self.starts[run]].reshape(len(self.cases[run]), -1)
        return torch.from_numpy(weights[[row_of[one.event.onset] for one in events]])


def _cleaned_design(samples: Samples[WindowTiming], store: Store, run: int) -> tuple[np.ndarray, np.ndarray]:
    """Less what the scans were cleared of, and zero in censored frames."""
    onsets, regressors = design.event_design(samples, samples.cohort.runs[run])
    nuisance, steady = store.strategy.regressors(samples.cohort.runs[run])
    return onsets, design.without(nuisance * steady[:, None], regressors * steady[:, None])


def needs_shrinking(samples: Samples[WindowTiming], store: Store) -> bool:
    """Judged once for the cohort, on up to ten runs."""
    inflations, runs = [], list(by_run(samples.items))
    for run in runs[:: 1 + len(runs) // 10]:
        regressors = _cleaned_design(samples, store, run)[1]
        gram = regressors.T @ regressors
        inflations.append(
            np.median(np.diag(gram) * np.diag(np.linalg.inv(gram + 1e-9 * gram.max() * np.eye(len(gram)))))
        )
    return bool(np.median(inflations) > MOST_INFLATION)


def glm_estimates(samples: Samples[WindowTiming], store: Store, cases: list[Sample], is_shrunk: bool) -> torch.Tensor:
    """`(cases, voxels)` for the cases of one run, in the scans' unit at the plateau of a long block."""
    onsets, regressors = _cleaned_design(samples, store, cases[0].run)
    members = design.events_of_cases(samples.timing, onsets, [one.event for one in cases])
    weights = members @ design.least_squares_all(regressors, design.RIDGE * is_shrunk) / members.sum(axis=1)[:, None]
    return store.weighted_sums(cases[0].run, torch.from_numpy(weights).float())
