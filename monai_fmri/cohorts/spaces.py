"""Whether subjects share one space, as far as names and headers can show."""

from collections import Counter

import numpy as np

from monai_fmri.cohorts.records import Run
from monai_fmri.errors import InputError

NATIVE_SPACES = ("T1w", "T2w", "anat", "func", "boldref", "sbref", "run", "orig", "individual", "scanner", "fsnative")
REMEDY = (
    "Normalise the scans to a template first (fMRIPrep, SPM or FSL), or set `within_subject` to decode each subject "
    "in their own space."
)


def is_template(space: str | None) -> bool:
    return space is not None and space not in NATIVE_SPACES


def _is_oblique(run: Run) -> bool:
    grid = run.header.grid
    return bool((np.abs(grid.affine[:3, :3] / grid.voxel_size).max(axis=0) < 0.9999).any())


def check_common_space(runs: list[Run]) -> None:
    n_subjects = len({run.subject for run in runs})
    if n_subjects < 2:
        return
    if native := next((run for run in runs if run.entry.space in NATIVE_SPACES), None):
        raise InputError(f"{native.entry.image[0]}: space-{native.entry.space} is each subject's own. {REMEDY}")
    if len(named := {run.entry.space for run in runs} - {None}) > 1:
        raise InputError(f"runs are in different spaces ({', '.join(sorted(map(str, named)))}). Set `space` to one.")
    grids = Counter(run.header.grid.canonical().key for run in runs)
    if len(grids) == 1:
        return
    # A template has a few grids, all square to its axes; a scanner places a new one for each subject.
    one_each = len(grids) >= 3 and len(grids) > n_subjects / 2
    for run in runs:
        undeclared = not is_template(run.entry.space) and run.header.space != "template"
        if undeclared and (one_each or run.header.space == "scanner" or _is_oblique(run)):
            raise InputError(
                f"{run.entry.image[0]}: the {n_subjects} subjects lie on {len(grids)} grids that are not a "
                f"template's, so they are not in a common space. {REMEDY}"
            )
