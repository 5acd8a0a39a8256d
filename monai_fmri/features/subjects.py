"""Cases that are subjects."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from monai_fmri.cohorts.covariates import Levels, covariate
from monai_fmri.cohorts.samples import Samples, TrialTiming, by_run, by_subject, labels_of
from monai_fmri.cohorts.trials import FEWEST_FRAMES, MOTION_REASON
from monai_fmri.cores import side_by_side
from monai_fmri.data.cache import spilled
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.features.base import Features
from monai_fmri.features.connectomes import connectome, usable_frames
from monai_fmri.features.regions import Regions
from monai_fmri.features.responses import mean_responses
from monai_fmri.tables import Row
from monai_fmri.words import counted, listed

# What the trial networks suit: brief events, a few types, and enough trials of each subject to average.
LONGEST_TRIAL_SECONDS, MOST_TRIAL_TYPES, FEWEST_TRIALS = 10.0, 8, 8


class Subjects(Features):
    """In sorted order. Networks read a subject's trials. Linear models read the response to each trial type and, if
    the samples are of `whole_runs`, the connectivity between `regions`.

    `adjust` names the columns whose effect is to be removed. `nuisance` holds them for the whole cohort.
    """

    def __init__(
        self,
        samples: Samples[TrialTiming],
        store: Store,
        cache_dir: str | Path | None = None,
        adjust: Mapping[str, Levels] | None = None,
        regions: Regions | None = None,
    ) -> None:
        super().__init__(samples, store, [trials for _, trials in sorted(by_subject(samples.items).items())], cache_dir)
        self.unit = "map" if samples.cohort.holds_maps else "trial"
        self.timing, self.adjust, n_types = samples.timing, dict(adjust or {}), len(samples.classes)
        counts = [np.bincount(labels_of(trials) + 1, minlength=1 + n_types)[1:] for trials in self.members]
        self.counts = np.reshape(counts, (len(self), n_types))
        self.regions = regions or (self._regions() if self.timing.whole_runs and len(self) else None)
        columns = [
            covariate(samples.cohort.participants, name, self.subjects, own)
            for name, own in self.adjust.items()
            if len(self)
        ]
        self.nuisance = np.hstack([np.empty((len(self), 0)), *columns])
        self._levels: dict[float, np.ndarray] = {}
        self._whole_rows: dict[int, np.ndarray] = {}
        self._connectomes: list[np.ndarray] = []

    def _regions(self) -> Regions | None:
        regions = Regions.of(self.store)
        if not self.samples.cohort.holds_maps and regions.count > 1 and np.median(self.n_frames) >= FEWEST_FRAMES:
            return regions
        if self.samples.classes:
            return None
        raise InputError(
            f"{self.samples.cohort.root}: has no events to respond to, and connectivity needs several regions and "
            f"{FEWEST_FRAMES} frames."
        )

    @cached_property
    def n_frames(self) -> np.ndarray:
        """Usable ones, for each of the cohort's subjects."""
        each = (by_run(trials) for trials in self.members)
        return np.array([sum(usable_frames(self.samples, self.store, run).sum() for run in runs) for runs in each])

    @property
    def n_regions(self) -> int:
        return self.regions.count if self.regions else 0

    @property
    def has_trials(self) -> bool:
        if self.samples.cohort.holds_maps or not 0 < len(self.samples.classes) <= MOST_TRIAL_TYPES:
            return False
        durations = [0 if one.event.probe else one.event.duration for one in self.samples.items if one.label >= 0]
        totals = self.counts.sum(axis=1)
        return bool(
            totals.all() and np.median(totals) >= FEWEST_TRIALS and np.median(durations) < LONGEST_TRIAL_SECONDS
        )

    def adjusted_for(self, nuisance: np.ndarray) -> Self:
        other = copy(self)
        other.nuisance = nuisance
        return other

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

    def connectomes(self) -> np.ndarray:
        """`(the cohort's subjects, connections)`, in a temporary file, with NaN for what a subject lacks."""

        def of_row(row: int) -> np.ndarray:
            assert self.regions is not None
            return connectome(self.samples, self.store, by_run(self.members[row]), self.regions)[None]

        if not self._connectomes:
            with side_by_side(of_row, range(len(self.members))) as each:
                self._connectomes.append(spilled(each, self.cache_dir))
        return self._connectomes[0]

    def vector(self, row: int) -> np.ndarray:
        """A subject's unpacked responses, connections and `nuisance` in turn, with NaN for what is lacking."""
        parts = [*([self.connectomes()[row]] if self.regions else []), self.nuisance[row].astype(np.float32)]
        if self.samples.classes:
            responses = self.space.unpack(torch.tensor(self.responses()[row])).numpy()
            responses[self.counts[row] == 0] = np.nan
            parts.insert(0, responses.ravel())
        return np.concatenate(parts)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if self.adjust:
            raise InputError("`adjust` is applied by the shipped linear model, not by an estimator of your own.")
        parts = [self.responses()[self.rows].reshape(len(self), -1)] if self.samples.classes else []
        parts += [np.nan_to_num(self.connectomes()[self.rows])] if self.regions else []
        return np.asarray(np.hstack(parts), dtype)

    def names(self) -> list[Row]:
        return [{"subject": subject} for subject in self.subjects]

    @property
    def linear_input(self) -> str:
        kinds = []
        if self.samples.classes:
            kinds.append("maps" if self.samples.cohort.holds_maps else "GLM responses to the trial types")
            kinds += ["their contrasts"] if len(self.samples.classes) > 1 else []
        return listed([*kinds, *(["connectivity"] if self.regions else [])])

    def describe(self) -> str:
        sentences, runs, unit = [], self.samples.cohort.runs, self.unit
        if self.samples.classes:
            counts = ", ".join(f"{name} {count}" for name, count in self.samples.counts().items())
            sentences.append(f"There were {counted(self.counts.sum(), unit)} ({counts}).")
        if self.regions:
            between = "parcels" if self.regions.count == self.space.n_voxels else "patches of neighbouring points"
            sentences.append(
                f"Connectivity was the matrix logarithm of the correlations between {self.regions.count} {between}, "
                f"shrunk by half, over a median of {np.median(self.n_frames):g} frames for each subject."
            )
        if any(run.entry.confounds for run in runs):
            dropped = sum(count for (_, reason, _), count in self.samples.left_out.items() if reason == MOTION_REASON)
            threshold, rule = self.timing.motion_threshold, "were flagged"
            if threshold and any(run.mean_displacement is not None for run in runs):
                rule += f" or moved by more than {threshold:g} mm"
            sentences.append(
                f"Frames that {rule} took no part"
                + (f", nor did the {counted(dropped, 'trial')} with any." if dropped else ".")
            )
        elif unit == "trial":
            sentences.append("No frame-by-frame motion estimates were available.")
        if lacking := int((self.counts == 0).any(axis=1).sum()):
            sentences.append(
                f"A type of {unit} was lacking in {counted(lacking, 'subject')}, and counted as the training mean."
            )
        if self.adjust:
            sentences.append(
                f"The linear effect of {listed(self.adjust)}, fitted on the training subjects, was removed from the "
                f"predictors."
            )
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
