"""Whether subjects share one space, and new scans a model's, as far as names and headers can show."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from monai_fmri.cohorts.records import Cohort, Run
from monai_fmri.errors import InputError, Problems
from monai_fmri.images.geometry import Geometry, conflict_between
from monai_fmri.images.grids import Grid, only_reorients
from monai_fmri.images.parcel_names import ParcelNames

NATIVE_SPACES = ("T1w", "T2w", "anat", "func", "boldref", "sbref", "run", "orig", "individual", "scanner", "fsnative")
# Adult templates that agree with MNI152 to a few millimetres; IXI549Space is SPM's.
MNI_VARIANT = re.compile(r"(MNI|ICBM)[-_]?152.*|MNI|MNI305|MNIColin27|IXI549Space", re.IGNORECASE)
TEMPLATE_CODES = ("template", "mni")
REMEDY = (
    "Normalise the scans to a template first (fMRIPrep, SPM or FSL), or train `band` with `--within_subject true` "
    "to decode each subject in their own space."
)


def is_template(space: str | None) -> bool:
    return space is not None and space not in NATIVE_SPACES


def is_mni(cohort: Cohort) -> bool:
    """As far as names or headers say. Simulated brains only borrow the coordinates."""
    first = cohort.runs[0]
    is_stated = MNI_VARIANT.fullmatch(first.entry.space) if first.entry.space else first.header.space == "mni"
    return bool(is_stated) and not cohort.simulated


def _is_oblique(run: Run) -> bool:
    grid = run.header.grid
    return isinstance(grid, Grid) and bool((np.abs(grid.affine[:3, :3] / grid.voxel_size).max(axis=0) < 0.9999).any())


def most_common_grid(runs: list[Run]) -> Geometry:
    keys = [run.header.grid.canonical().key for run in runs]
    return runs[keys.index(Counter(keys).most_common(1)[0][0])].header.grid


def check_alike(runs: list[Run], grid: Geometry, whose: str) -> None:
    """Refuse a mixture of volumes, surfaces and parcels, or of densities or parcellations."""
    problems = Problems()
    for run in runs:
        for header in dict.fromkeys(run.headers):
            if conflict := conflict_between(header.grid, grid):
                problems.add(f"{header.files[0]}: {conflict}, unlike {whose}. All need one space.", run.name)
    problems.raise_if_any(n_runs=len(runs))


def check_common_space(runs: list[Run]) -> None:
    n_subjects = len({run.subject for run in runs})
    if n_subjects < 2:
        return
    dense = [run for run in runs if run.header.grid.kind != "parcels"]  # A parcel is the same region in any space.
    if native := next((run for run in dense if run.entry.space in NATIVE_SPACES), None):
        raise InputError(f"{native.entry.image[0]}: space-{native.entry.space} is each subject's own. {REMEDY}")
    check_alike(runs, most_common_grid(runs), "the others")
    if len(named := {run.entry.space for run in dense} - {None}) > 1:
        raise InputError(f"runs are in different spaces ({', '.join(sorted(map(str, named)))}). Set `space` to one.")
    grids = Counter(run.header.grid.canonical().key for run in runs)
    if len(grids) == 1 or runs[0].header.grid.kind != "volume":
        return
    # A template has a few grids, all square to its axes; a scanner places a new one for each subject.
    one_each = len(grids) >= 3 and len(grids) > n_subjects / 2
    for run in runs:
        undeclared = not is_template(run.entry.space) and run.header.space not in TEMPLATE_CODES
        if undeclared and (one_each or run.header.space == "scanner" or _is_oblique(run)):
            raise InputError(
                f"{run.entry.image[0]}: the {n_subjects} subjects lie on {len(grids)} grids that are not a "
                f"template's, so they are not in a common space. {REMEDY}"
            )


def _is_native(run: Run) -> bool:
    if run.entry.space is not None:
        return run.entry.space in NATIVE_SPACES
    return run.header.space not in TEMPLATE_CODES and _is_oblique(run)


@dataclass(frozen=True)
class ModelSpace:
    """Where a model's voxels lie. Each of these is None if unknown.

    `is_shared` says that it is no one subject's own; if it is, `subject` says whose.
    """

    name: str | None
    is_shared: bool | None
    subject: str | None = None

    @classmethod
    def of(cls, cohort: Cohort) -> "ModelSpace":
        if cohort.runs[0].header.grid.kind == "parcels":
            return cls(None, True)
        name = next((run.entry.space for run in cohort.runs if run.entry.space), None)
        if len(cohort.subjects) > 1 or is_template(name):
            return cls(name, True)
        return cls(name, False, cohort.subjects[0]) if any(map(_is_native, cohort.runs)) else cls(name, None)

    def check(self, runs: list[Run], grid: Geometry) -> list[str]:
        """Refuse runs whose voxels are other places than the model's, which were on `grid`. Returns notes."""
        check_alike(runs, grid, "the model's data")
        notes, grid = [], grid.atlas.grid if isinstance(grid, ParcelNames) and grid.atlas else grid
        for run in (run for run in runs if run.header.grid.kind != "parcels"):
            own = run.header.grid
            on_its_grid = only_reorients(own, grid) if isinstance(own, Grid) and isinstance(grid, Grid) else True
            if cause := self._conflict(run, on_its_grid):
                raise InputError(
                    f"{run.entry.image[0]}: {cause}, so the model's weights would fall on the wrong places. Normalise "
                    "the scans to the model's space, or choose that version of them with `space`."
                )
            if run.entry.space != self.name or self.name is None:
                theirs, ours = (name or "an unstated space" for name in (run.entry.space, self.name))
                notes.append(f"Scans in {theirs} are taken to be aligned with the model's, in {ours}.")
        return list(dict.fromkeys(notes))

    def _conflict(self, run: Run, on_its_grid: bool) -> str | None:
        name, where = run.entry.space, f"space-{self.name}" if self.name else "a space that it does not state"
        if self.is_shared is False:
            if is_template(name):
                return f"is in space-{name}, but the model is in one subject's own space"
            is_same_subject = run.subject == self.subject if self.subject else on_its_grid
            return None if is_same_subject else "is of another subject than the one in whose own space the model is"
        if _is_native(run):
            # An oblique grid that the training scans had too is a template's, whatever its header says.
            is_allowed = on_its_grid and (name is None or not self.is_shared)
            return None if is_allowed else f"is in the subject's own space, but the model is in {where}"
        if name is None or name == self.name:
            return None
        if self.name is None:
            is_allowed = on_its_grid or bool(MNI_VARIANT.fullmatch(name))
        else:
            is_allowed = all(map(MNI_VARIANT.fullmatch, (name, self.name)))
        return None if is_allowed else f"is in space-{name}, but the model is in {where}"
