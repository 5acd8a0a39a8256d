"""Haemodynamic regressors, and the general linear model that separates overlapping responses."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from monai_fmri.cohorts.records import Event, Run
from monai_fmri.images.cleaning import drift_regressors, orthonormal_basis

STEP = 0.05
SHORTEST_EVENT = 0.5
RIDGE = 0.1


@cache
def _step_response() -> np.ndarray:
    from nilearn.glm.first_level import spm_hrf

    return np.concatenate([[0], np.cumsum(spm_hrf(1.0, oversampling=round(1 / STEP)))])


def responses(times: np.ndarray, onsets: ArrayLike, durations: ArrayLike) -> np.ndarray:
    """`(times, events)`: each event convolved with SPM's haemodynamic response. A long block levels off at 1."""
    step = _step_response()
    clock = STEP * np.arange(len(step))
    since = times[:, None] - np.asarray(onsets, float)
    lasting = np.maximum(np.asarray(durations, float), SHORTEST_EVENT)
    return np.interp(since, clock, step) - np.interp(since - lasting, clock, step)


def event_responses(run: Run, events: Sequence[Event]) -> np.ndarray:
    return responses(run.frame_times, [event.onset for event in events], [event.duration for event in events])


def without_drift(run: Run, design: np.ndarray) -> np.ndarray:
    drift = orthonormal_basis(drift_regressors(run.n_frames, run.repetition_time))
    return design - drift @ (drift.T @ design)


def single_event_estimator(run: Run, events: Sequence[Event]) -> np.ndarray:
    """`(events, frames)` weights that estimate each event's response, with every other event of the run modelled.

    No label is used. Responses are shrunk towards their common mean, and each row has unit length, so that noise
    looks the same for long and short events.
    """
    starts, ends = np.array([[event.onset, event.onset + event.duration] for event in events]).T
    others = [
        event
        for event in run.events
        if not (event.wanted and ((starts - 1e-6 <= event.onset) & (event.onset <= ends + 1e-6)).any())
    ]
    design = without_drift(run, event_responses(run, [*events, *others]))
    gram = design.T @ design
    centring = np.eye(len(gram)) - 1 / len(gram)
    penalty = np.trace(gram) / len(gram) * (RIDGE * centring + 1e-6 * np.eye(len(gram)))
    weights = np.linalg.solve(gram + penalty, design.T)[: len(events)]
    return weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-12)


def rest_frames(run: Run, tail: float = 6.0) -> np.ndarray:
    """Frames outside every event and the `tail` seconds after it."""
    times, busy = run.frame_times, np.zeros(run.n_frames, bool)
    for event in run.events:
        busy |= (times >= event.onset) & (times < event.onset + event.duration + tail)
    return np.flatnonzero(~busy)
