"""Cases that are subjects."""

from pathlib import Path

import numpy as np
import torch

from monai_fmri.cohorts.samples import Samples, TrialTiming, by_subject, labels_of
from monai_fmri.cohorts.trials import MOTION_REASON
from monai_fmri.data.cache import spilled
from monai_fmri.data.store import Store
from monai_fmri.features.base import Features
from monai_fmri.features.responses import mean_responses
from monai_fmri.tables import Row


class Subjects(Features):
    """In sorted order. Networks read a subject's trials, and linear models the GLM response to each trial type."""

    unit = "trial"

    def __init__(self, samples: Samples[TrialTiming], store: Store, cache_dir: str | Path | None = None) -> None:
        super().__init__(samples, store, [trials for _, trials in sorted(by_subject(samples.items).items())], cache_dir)
        self.timing, n_types = samples.timing, len(samples.classes)
        self.counts = np.array([np.bincount(labels_of(trials), minlength=n_types) for trials in self.members])
        self._levels: dict[float, np.ndarray] = {}
        self._whole_rows: dict[int, np.ndarray] = {}

    def _forget(self) -> None:
        self._levels = {}

    def responses(self, fwhm: float = 0.0) -> np.ndarray:
        """`(the cohort's subjects, types, voxels)` at `fwhm` millimetres, in a temporary file. Index it by `rows`."""
        if fwhm not in self._levels and fwhm:
            smoother = self.space.smoother(fwhm)
            each = (smoother(torch.from_numpy(subject[None])).numpy() for subject in self.responses())
            self._levels[fwhm] = spilled(each, self.cache_dir)
        elif fwhm not in self._levels:
            self._levels[0] = values = spilled(map(self._response, range(len(self.members))), self.cache_dir)
            for row, trials in enumerate(self.members):  # What no filling changes is estimated only once.
                if not any(self.store.scans[trial.run].lacks_voxels for trial in trials):
                    self._whole_rows.setdefault(row, values[row : row + 1])
        return self._levels[fwhm]

    def _response(self, row: int) -> np.ndarray:
        if row in self._whole_rows:
            return self._whole_rows[row]
        return mean_responses(self.samples, self.store, self.members[row])[None].numpy()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.responses()[self.rows].reshape(len(self), -1), dtype)

    def names(self) -> list[Row]:
        return [{"subject": subject} for subject in self.subjects]

    def describe(self) -> str:
        counts = ", ".join(f"{name} {count}" for name, count in self.samples.counts().items())
        sentences, runs = [f"There were {len(self.samples.items)} trials ({counts})."], self.samples.cohort.runs
        if any(run.entry.confounds for run in runs):
            dropped = sum(count for (_, reason, _), count in self.samples.left_out.items() if reason == MOTION_REASON)
            threshold, rule = self.timing.motion_threshold, "was flagged"
            if threshold and any(run.mean_displacement is not None for run in runs):
                rule += f" or moved by more than {threshold:g} mm"
            sentences.append(f"{dropped} trial(s) were dropped for a frame that {rule}.")
        else:
            sentences.append("No motion estimates were available.")
        if lacking := int((self.counts == 0).any(axis=1).sum()):
            sentences.append(f"{lacking} subject(s) lacked a trial type, which then contributed nothing.")
        return " ".join(sentences)

    def describe_frames(self) -> str:
        def listed(offsets: list[float], start: float = 0.0) -> str:
            return ", ".join(f"{start + seconds + self.timing.delay:g}" for seconds in offsets)

        first, second = self.timing.cue_offsets, self.timing.probe_offsets
        with_probe = f"{listed(first)} s after the cue and {listed(second)} s after the probe"
        from_onset = f"{listed(first)}, {listed(second, self.timing.probe_delay)} s after its onset"
        has_probe = {trial.event.probe is not None for trial in self.items}
        if len(has_probe) == 2:
            return f"{with_probe} or, where no probe was recorded, {from_onset}"
        return with_probe if True in has_probe else from_onset
