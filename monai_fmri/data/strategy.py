"""The one cleaning strategy that serves every run of an experiment, and later every new scan."""

from dataclasses import dataclass

import numpy as np

from monai_fmri.cohorts.censoring import NILEARN_STRATEGIES, nilearn_confounds
from monai_fmri.cohorts.confounds import MOTION, STANDARD
from monai_fmri.cohorts.events import Texts, as_texts
from monai_fmri.cohorts.records import Run
from monai_fmri.cohorts.xcpd import is_denoised
from monai_fmri.errors import InputError, Problems
from monai_fmri.images.cleaning import drift_regressors

MAPS = "maps"
MIXED_CONFOUNDS = "One strategy serves every run: add them, or set `--confounds none`."


@dataclass(frozen=True)
class Strategy:
    """`scale` is zscore, percent, none or `MAPS`. `confounds` lists columns, or names a nilearn strategy."""

    scale: str
    confounds: list[str] | str

    @classmethod
    def choose(cls, runs: list[Run], scale: str, confounds: Texts) -> "Strategy":
        if any(run.maps for run in runs):
            if confounds not in ("auto", "none", []):
                raise InputError("ready-made maps are not cleaned again, so `confounds` does not apply. Remove it.")
            return cls(MAPS, [])
        if confounds == "auto" and any(is_denoised(run.entry.image[0]) for run in runs):
            confounds = []
        elif confounds == "auto":
            # Motion must be there for all if it is for any. fMRIPrep leaves a tissue's signal empty now and then.
            has = {name: [name in run.confound_names for run in runs if run.confounds] for name in STANDARD}
            confounds = [name for name in STANDARD if any(has[name]) and (name in MOTION or all(has[name]))]
        elif confounds == "none":
            confounds = []
        return cls(scale, str(confounds) if confounds in NILEARN_STRATEGIES else as_texts(confounds))

    def check(self, runs: list[Run], remedy: str, problems: Problems) -> None:
        for run in runs if self.confounds else []:
            lacking = [name for name in STANDARD if name in as_texts(self.confounds) and name not in run.confound_names]
            if run.confounds and (fault := next(filter(None, map(run.confounds.faults.get, lacking)), None)):
                problems.add(fault, run.name)
            elif run.confounds is None or lacking:
                needed = ", ".join(lacking or as_texts(self.confounds))
                problems.add(f"{run.entry.confounds or run.entry.image[0]}: no confounds {needed}. {remedy}", run.name)
            elif not set(as_texts(self.confounds)) <= set(STANDARD):
                with problems.collect(run.name):
                    self.regressors(run)

    def notes(self, runs: list[Run], given: Texts) -> list[str]:
        passed_over = [
            name for name in STANDARD if name not in self.confounds and any(name in run.confound_names for run in runs)
        ]
        if given != "auto" or not passed_over:
            return []
        if any(is_denoised(run.entry.image[0]) for run in runs):
            return ["The runs were denoised before, so their motion is not regressed out again."]
        return [f"Some runs have no usable {' or '.join(passed_over)}, so that is regressed out of none."]

    def describe(self, point: str = "voxel") -> str:
        if self.scale == MAPS:
            return "The maps were used as given."
        if self.scale == "none" and not self.confounds:
            return "Intensities were used as recorded."
        named = (
            f"nilearn's {self.confounds} confounds" if isinstance(self.confounds, str) else ", ".join(self.confounds)
        )
        removed = " and ".join(filter(None, ["polynomial drift" * (self.scale != "none"), named]))
        scaled = {"zscore": "z-scored", "percent": "expressed as percent signal change", "none": "left unscaled"}
        return f"In each run, each {point} was cleared of {removed}, and {scaled[self.scale]}."

    def regressors(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """What to regress out, `(frames, regressors)`, and which frames take part."""
        drift = drift_regressors(run.n_frames, run.repetition_time)
        columns, steady = [drift[:, :1] if self.scale == "none" else drift], run.steady
        if run.confounds is not None and isinstance(self.confounds, list):
            columns += run.confounds.columns(self.confounds)
        if isinstance(self.confounds, str):
            series, kept = nilearn_confounds(run, self.confounds)
            columns.append(series)
            steady = steady & kept
        regressors = np.column_stack(columns)
        if steady.sum() <= regressors.shape[1]:
            raise InputError(
                f"{run.entry.image[0]}: {steady.sum()} usable frames are too few to regress out {regressors.shape[1]} "
                "series. Choose fewer `confounds`."
            )
        return regressors, steady
