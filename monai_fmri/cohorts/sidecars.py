"""Frame timing from JSON sidecars."""

from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.files import Json


def seconds(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not np.isfinite(value):
        raise InputError(f"{where} is {str(value)[:40]!r}. Give it as a number of seconds, without quotation marks.")
    return float(value)


def frame_timing(image: Path, metadata: Json) -> tuple[float | None, float]:
    """The repetition time, if the sidecars give one, and the time of the first frame."""
    start = seconds(metadata.get("StartTime", 0), f"{image}: its sidecar's StartTime")
    if "VolumeTiming" in metadata:
        listed = metadata["VolumeTiming"]
        times = [seconds(time, f"{image}: its sidecar's VolumeTiming") for time in np.atleast_1d(listed).tolist()]
        steps = np.diff(times)
        if len(steps) == 0 or np.ptp(steps) > 0.01 * steps.mean():
            raise InputError(
                f"{image}: VolumeTiming is irregular, and windows need evenly spaced frames. Resample it in time."
            )
        return round(float(steps.mean()), 6), start + times[0]
    if "RepetitionTime" in metadata:
        return seconds(metadata["RepetitionTime"], f"{image}: its sidecar's RepetitionTime"), start
    return None, start
