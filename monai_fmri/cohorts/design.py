"""Haemodynamic regressors, and the general linear model that separates overlapping responses."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from monai_fmri.cohorts.records import Event, Run
from monai_fmri.cohorts.samples import Samples, WindowTiming
from monai_fmri.images.cleaning import drift_regressors, orthonormal_basis

STEP = 0.05
SHORTEST_EVENT = 0.5
# Of a regressor's mean energy: enough to tame responses that overlap almost wholly.
RIDGE = 0.1
# Seconds. The response to an instant event peaks after 5 and is over after 12; a block's outlasts it by about 6.
SHORTEST_RESPONSE = 12.0
HAEMODYNAMIC_TAIL = 6.0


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


def event_design(samples: Samples[WindowTiming], run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The onsets of the events that are modelled, and a regressor for each, `(frames, events)`.

    They depend on onsets alone: events of the decoded classes all get the cohort's median duration.
    """
    duration = samples.timing.event_duration or 0.0
    decoded = [event.label in samples.classes or (event.wanted and event.label is None) for event in run.events]
    onsets = np.array([event.onset for event in run.events])
    durations = np.where(decoded, duration, [event.duration for event in run.events])
    # A short event within a trial, such as the button press that only one class has, cannot be told apart from it.
    since = onsets[:, None] - onsets[decoded]
    is_within = ((since > -1e-6) & (since < max(duration - 1e-6, 1e-6))).any(axis=1) & (durations <= 2 * duration + 1)
    modelled = np.array(decoded) | ~is_within
    return onsets[modelled], responses(run.frame_times, onsets[modelled], durations[modelled])


def without(nuisance: np.ndarray, design: np.ndarray) -> np.ndarray:
    basis = orthonormal_basis(nuisance)
    return design - basis @ (basis.T @ design)


def least_squares_all(design: np.ndarray, ridge: float) -> np.ndarray:
    """`(events, frames)` weights that estimate each event's response with all others modelled (Mumford et al. 2012).

    `ridge` shrinks the responses towards their common mean.
    """
    gram = design.T @ design
    centring = np.eye(len(gram)) - 1 / len(gram)
    penalty = np.trace(gram) / len(gram) * (ridge * centring + 1e-6 * np.eye(len(gram)))
    return linalg.solve(gram + penalty, design.T, assume_a="pos")


def events_of_cases(timing: WindowTiming, onsets: np.ndarray, cases: Sequence[Event]) -> sparse.csr_array:
    """`(cases, events)` of 0 and 1. A joined block has the stimuli of a stretch that is the same for every block."""
    stretch = max((timing.short_duration or 0.0) - (timing.event_duration or 0.0), 0) if timing.blocks else 0
    after_case = onsets - np.array([case.onset for case in cases])[:, None]
    return sparse.csr_array((after_case > -1e-6) & (after_case < stretch + 1e-6), dtype=float)


def single_event_estimator(samples: Samples[WindowTiming], run: Run, cases: Sequence[Event]) -> np.ndarray:
    """`(cases, frames)` shrunk `least_squares_all` weights, of unit length so that noise is as large in each."""
    onsets, design = event_design(samples, run)
    of_event = least_squares_all(without(drift_regressors(run.n_frames, run.repetition_time), design), RIDGE)
    weights = events_of_cases(samples.timing, onsets, cases) @ of_event
    return weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-12)


def responding(run: Run) -> np.ndarray:
    """`(frames, events)`: whether a frame lies within an event's response."""
    since = run.frame_times[:, None] - np.array([event.onset for event in run.events])
    lasting = np.array([max(event.duration + HAEMODYNAMIC_TAIL, SHORTEST_RESPONSE) for event in run.events])
    return (since >= 0) & (since < lasting)


def rest_frames(run: Run) -> np.ndarray:
    return np.flatnonzero(~responding(run).any(axis=1))
