"""Share fits among processes and the tasks of an array, and never redo one that is finished."""

import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from monai_fmri import process_group
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import fit_folder
from monai_fmri.evaluation.cross_validation import FitResult, Jobs
from monai_fmri.experiments.outputs import locked, log
from monai_fmri.tensor_files import load_tensors, save_tensors


def stored_result(folder: Path, name: str) -> FitResult:
    return FitResult(**load_tensors(fit_folder(folder, name) / "result.pt"))


@dataclass(frozen=True)
class Schedule:
    """Results are kept in `folder/fits`. The other arguments are the settings of the same names."""

    folder: Path
    array_index: int
    array_size: int
    spread_fits: bool | str

    def __call__(self, fits: Jobs, others: Jobs) -> dict[str, FitResult] | None:
        jobs = fits | others
        """All results, in the lead process of a task that finds them all done."""
        if self.array_index >= self.array_size:
            raise InputError(f"`array_index` counts from 0 and must be below `array_size` ({self.array_size}).")
        names = list(jobs)[self.array_index :: self.array_size]
        spread = len(names) > process_group.size() if self.spread_fits == "auto" else self.spread_fits
        mine = process_group.share(names) if spread else names
        with process_group.alone() if spread else nullcontext():
            for name in mine:
                self._run(jobs, name)
        process_group.gather(None)
        if process_group.is_lead() and all(self._path(name).exists() for name in jobs):
            return {name: stored_result(self.folder, name) for name in jobs}
        return None

    def _path(self, name: str) -> Path:
        return fit_folder(self.folder, name) / "result.pt"

    def _run(self, jobs: Jobs, name: str) -> None:
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.parent) if process_group.is_lead() else nullcontext():
            if not process_group.by_lead(path.exists):
                log.info("Fit %d of %d: %s", list(jobs).index(name) + 1, len(jobs), name)
                result = jobs[name]()
                process_group.gather(None)
                if process_group.is_lead():
                    save_tensors(path, vars(result))
            if process_group.is_lead():
                shutil.rmtree(path.parent / "scratch", ignore_errors=True)
