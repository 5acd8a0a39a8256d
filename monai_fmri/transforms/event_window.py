from collections.abc import Sequence

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_fmri.errors import InputError
from monai_fmri.images.frames import event_frames, fitted, trial_frames, window_frames
from monai_fmri.transforms.base import Item, like, plain, whole_number


def _repetition_time(image: NdarrayOrTensor) -> float:
    if "repetition_time" not in getattr(image, "meta", {}):
        raise InputError('the image needs meta["repetition_time"], as LoadBold gives it.')
    assert isinstance(image, MetaTensor)
    return float(image.meta["repetition_time"])


def _taken(image: NdarrayOrTensor, frames: np.ndarray, onset: float) -> torch.Tensor:
    if (inside := fitted(frames, len(image))) is None:
        raise InputError(f"the frames of the event at {onset:g} s do not fit in a run of {len(image)} frames.")
    return like(plain(image)[inside], image)


class EventWindow(Transform):
    """From a run, the frames nearest to `n_frames` times, `frame_interval` seconds apart, from `delay` after an onset.

    Without `n_frames`, as many as the event's `duration` holds. A window moves by one frame if that makes it fit.
    """

    def __init__(self, n_frames: int | None, frame_interval: float, delay: float = 0.0) -> None:
        self.n_frames = None if n_frames is None else whole_number("n_frames", n_frames, 1)
        self.frame_interval, self.delay = frame_interval, delay

    def __call__(self, image: NdarrayOrTensor, onset: float = 0.0, duration: float = 0.0) -> torch.Tensor:
        start, repetition_time = onset + self.delay, _repetition_time(image)
        if self.n_frames:
            frames = window_frames(start, self.n_frames, self.frame_interval, repetition_time)
        else:
            frames = event_frames(start, duration, self.frame_interval, repetition_time, len(image))
        window = _taken(image, frames, onset)
        assert isinstance(window, MetaTensor)
        window.meta["repetition_time"] = self.frame_interval
        return window


class EventWindowd(MapTransform):
    """`EventWindow` at the item's `"onset"` and `"duration"`. Its `"start_time"`, if any, is the first frame's."""

    def __init__(self, keys: KeysCollection, n_frames: int | None, frame_interval: float, delay: float = 0.0) -> None:
        super().__init__(keys)
        self.transform = EventWindow(n_frames, frame_interval, delay)

    def __call__(self, data: Item) -> Item:
        onset, duration = data["onset"] - data.get("start_time", 0), data.get("duration", 0)
        return {**data, **{key: self.transform(data[key], onset, duration) for key in self.key_iterator(data)}}


class TrialFrames(Transform):
    """From a run, the frames nearest to the offsets, in seconds, after a trial's cue and its probe.

    With no `probe` time given, that is `probe_delay` after the cue. `delay` is added to all.
    """

    def __init__(
        self, cue_offsets: Sequence[float], probe_offsets: Sequence[float], probe_delay: float = 6.0, delay: float = 0.0
    ) -> None:
        self.offsets, self.probe_delay, self.delay = (cue_offsets, probe_offsets), probe_delay, delay

    def __call__(self, image: NdarrayOrTensor, onset: float = 0.0, probe: float | None = None) -> torch.Tensor:
        probe = onset + self.probe_delay if probe is None else probe
        frames = trial_frames(onset + self.delay, probe + self.delay, *self.offsets, _repetition_time(image))
        return _taken(image, frames, onset)


class TrialFramesd(MapTransform):
    """`TrialFrames` at the item's `"onset"` and, if it has them, `"probe"` and `"start_time"`."""

    def __init__(
        self,
        keys: KeysCollection,
        cue_offsets: Sequence[float],
        probe_offsets: Sequence[float],
        probe_delay: float = 6.0,
        delay: float = 0.0,
    ) -> None:
        super().__init__(keys)
        self.transform = TrialFrames(cue_offsets, probe_offsets, probe_delay, delay)

    def __call__(self, data: Item) -> Item:
        start = data.get("start_time", 0)
        onset, probe = data["onset"] - start, data["probe"] - start if "probe" in data else None
        return {**data, **{key: self.transform(data[key], onset, probe) for key in self.key_iterator(data)}}
