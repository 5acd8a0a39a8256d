"""The one cleaning strategy that serves every run of an experiment, and later every new scan."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_fmri.cohorts.confounds import NILEARN_STRATEGIES, STANDARD, nilearn_confounds, read_confounds
from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.records import Run
from monai_fmri.errors import InputError, Problems
from monai_fmri.images.cleaning import drift_regressors

MIXED_CONFOUNDS = "One strategy serves every run: add them, or set `confounds` to none."


@dataclass(frozen=True)
class Strategy:
    """`scale` is zscore, percent or none. `confounds` lists columns, or names a nilearn strategy."""

    scale: str
    confounds: list[str] | str

    @classmethod
    def choose(cls, runs: list[Run], scale: str, confounds: Any) -> "Strategy":
        if confounds == "auto":
            confounds = [name for name in STANDARD if any(name in run.confound_names for run in runs)]
        elif confounds == "none":
            confounds = []
        return cls(scale, confounds if confounds in NILEARN_STRATEGIES else as_texts(confounds))

    def check(self, runs: list[Run], remedy: str) -> None:
        problems = Problems()
        for run in runs if self.confounds else []:
            lacking = [name for name in STANDARD if name in as_texts(self.confounds) and name not in run.confound_names]
            if run.entry.confounds is None or lacking:
                needed = ", ".join(lacking or as_texts(self.confounds))
                problems.add(f"{run.entry.confounds or run.entry.image[0]}: no confounds {needed}. {remedy}")
        problems.raise_if_any()

    def describe(self) -> str:
        if self.scale == "none" and not self.confounds:
            return "Intensities were used as recorded."
        named = (
            f"nilearn's {self.confounds} confounds" if isinstance(self.confounds, str) else ", ".join(self.confounds)
        )
        removed = " and ".join(filter(None, ["polynomial drift" * (self.scale != "none"), named]))
        scaled = {"zscore": "z-scored", "percent": "expressed as percent signal change", "none": "left unscaled"}
        return f"In each run, each voxel was cleared of {removed}, and {scaled[self.scale]}."

    def regressors(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """What to regress out, `(frames, regressors)`, and which frames take part."""
        drift = drift_regressors(run.n_frames, run.repetition_time)
        columns, steady = [drift[:, :1] if self.scale == "none" else drift], np.ones(run.n_frames, bool)
        if run.entry.confounds is not None:
            confounds = read_confounds(run.entry.confounds, run.n_frames)
            steady = confounds.steady
            if isinstance(self.confounds, list):
                columns += [confounds.column(name) for name in self.confounds]
        if isinstance(self.confounds, str):
            series, kept = nilearn_confounds(run, self.confounds)
            columns.append(series)
            steady = steady & kept
        regressors = np.column_stack(columns)
        if steady.sum() <= regressors.shape[1]:
            raise InputError(
                f"{run.entry.image[0]}: {steady.sum()} usable frames are too few to regress out {regressors.shape[1]} "
                "series. Leave the run out, or choose fewer `confounds`."
            )
        return regressors, steady
