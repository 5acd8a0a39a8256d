"""From seconds to frames. Times count from a run's first frame."""

from collections.abc import Sequence

import numpy as np


def nearest_frames(seconds: np.ndarray | float, repetition_time: float) -> np.ndarray:
    """They may lie outside the run. Ties go to the later frame."""
    return np.floor(np.asarray(seconds) / repetition_time + 0.5 + 1e-6).astype(np.int64)


def window_frames(start: float, count: int, interval: float, repetition_time: float) -> np.ndarray:
    """The frames nearest to `count` times that are `interval` seconds apart."""
    steps = np.floor(np.arange(count) * interval / repetition_time + 0.5).astype(np.int64)
    return nearest_frames(start, repetition_time) + steps


def event_frames(start: float, duration: float, interval: float, repetition_time: float, n_frames: int) -> np.ndarray:
    """As many frames as the event lasts, less those past the end of a run of `n_frames`."""
    count = min(max(1, int(duration / interval + 1e-6)), 50 * n_frames)
    frames = window_frames(start, count, interval, repetition_time)
    return frames[frames < n_frames] if 0 <= frames[0] < n_frames else frames


def trial_frames(
    cue: float, probe: float, cue_offsets: Sequence[float], probe_offsets: Sequence[float], repetition_time: float
) -> np.ndarray:
    return nearest_frames(np.concatenate([np.add(cue, cue_offsets), np.add(probe, probe_offsets)]), repetition_time)


def fitted(frames: np.ndarray, n_frames: int) -> np.ndarray | None:
    """`frames`, moved by one frame if that makes them fit the run; None if it does not."""
    shift = int(frames.min() == -1) - int(frames.max() == n_frames)
    frames = frames + shift
    return frames if frames.min() >= 0 and frames.max() < n_frames else None
