"""Share fits among processes and the tasks of an array, and never redo one that is finished."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from monai_fmri import process_group
from monai_fmri.cores import MOST_PROCESSES, can_fork, in_processes
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import fit_folder
from monai_fmri.evaluation.cross_validation import FitResult, Jobs
from monai_fmri.experiments.outputs import locked, log
from monai_fmri.tensor_files import load_tensors, save_tensors


def stored_result(folder: Path, name: str) -> FitResult:
    return FitResult(**load_tensors(fit_folder(folder, name) / "result.pt"))


@dataclass(frozen=True)
class Schedule:
    """Results are kept in `folder/fits`. `precompute` does what processes on one machine should share.

    The other arguments are the settings of the same names.
    """

    folder: Path
    array_index: int
    array_size: int
    spread_fits: bool | str
    jobs: int | None
    precompute: Callable[[], None]

    def __call__(self, fits: Jobs, others: Jobs) -> dict[str, FitResult] | None:
        """All results, in the lead process of a task that finds them all done. Ranks can train only `fits` together."""
        if self.array_index >= self.array_size:
            raise InputError(f"`array_index` counts from 0 and must be below `array_size` ({self.array_size}).")
        jobs = fits | others
        names = list(jobs)[self.array_index :: self.array_size]
        own_fits = [name for name in names if name in fits]
        spread = len(own_fits) > process_group.size() if self.spread_fits == "auto" else self.spread_fits
        together = own_fits if process_group.size() > 1 and not spread else []
        for name in together:
            self._run(jobs, name)
        mine = process_group.share([name for name in names if name not in together])
        with process_group.alone():
            self._run_each(jobs, mine)
        process_group.gather(None)
        if process_group.is_lead() and all(self._path(name).exists() for name in jobs):
            return {name: stored_result(self.folder, name) for name in jobs}
        return None

    def _run_each(self, jobs: Jobs, names: Sequence[str]) -> None:
        at_once = self.jobs or min(torch.get_num_threads(), MOST_PROCESSES)
        if at_once > 1 and can_fork() and not all(self._path(name).exists() for name in names):
            self.precompute()
            in_processes(lambda number: self._run(jobs, names[number]), len(names), min(at_once, len(names)))
        else:
            for name in names:
                self._run(jobs, name)

    def _path(self, name: str) -> Path:
        return fit_folder(self.folder, name) / "result.pt"

    def _run(self, jobs: Jobs, name: str) -> None:
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.parent) if process_group.is_lead() else nullcontext():
            if not process_group.by_lead(path.exists):
                log.info("Step %d of %d: %s", list(jobs).index(name) + 1, len(jobs), name)
                result = jobs[name]()
                process_group.gather(None)
                if process_group.is_lead():
                    save_tensors(path, vars(result))
            if process_group.is_lead():
                shutil.rmtree(path.parent / "scratch", ignore_errors=True)
