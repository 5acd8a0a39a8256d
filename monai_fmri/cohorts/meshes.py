"""The meshes of a cohort of surfaces: those that `mesh` names, or else ones that lie with the data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from monai_fmri.cohorts.records import Cohort, Run
from monai_fmri.errors import InputError
from monai_fmri.files import located
from monai_fmri.images.gifti import Mesh, both_hemispheres
from monai_fmri.images.grayordinates import HEMISPHERES, Grayordinates

# Where fMRIPrep, XCP-D and HCP keep a subject's left midthickness, from some folder above the run.
PLACES = (
    "anat/*hemi-L*midthickness.surf.gii",
    "ses-*/anat/*hemi-L*midthickness.surf.gii",
    "fsaverage_LR*/*.L.midthickness*.gii",
)
MOST_SEARCHED = 5
FSAVERAGE5_VERTICES = 10_242


def meshes_of(cohort: Cohort, grid: Grayordinates, given: Sequence[str], notes: list[str]) -> list[Mesh]:
    if given:
        return _read(both_hemispheres([located(path, cohort.root) for path in given]), grid)
    runs = list({run.subject: run for run in cohort.runs}.values())[:MOST_SEARCHED]
    for left in (path for run in runs for path in _candidates(run)):
        with suppress(InputError):
            meshes = _read(both_hemispheres([left]), grid)
            notes.append(f"Smoothing and figures use the mesh {left.name} and its right side.")
            return meshes
    if set(grid.density.values()) == {FSAVERAGE5_VERTICES} and str(runs[0].entry.space).startswith("fsaverage"):
        notes.append("Smoothing and figures use nilearn's fsaverage5 mesh.")
        return _fsaverage5()
    notes.append("No mesh was found, so nothing is smoothed and maps are not drawn. `mesh` gives one.")
    return []


def _candidates(run: Run) -> Iterator[Path]:
    """A subject's own mesh may have as many vertices as a template's, in another order, so the spaces must agree."""
    own = (path for folder in run.entry.image[0].parents[:3] for place in PLACES for path in sorted(folder.glob(place)))
    for path in own:
        stated = next((part[6:] for part in path.name.split("_") if part.startswith("space-")), "fsnative")
        if path.parent.name != "anat" or stated == run.entry.space:
            yield path


def _read(paths: Sequence[Path], grid: Grayordinates) -> list[Mesh]:
    meshes = [Mesh.read(path) for path in paths]
    for name, mesh in zip(HEMISPHERES, meshes, strict=True):
        if grid.density.get(name, len(mesh.coordinates)) != len(mesh.coordinates):
            raise InputError(
                f"{mesh.path}: has {len(mesh.coordinates):,} vertices, but the data's density is "
                f"{grid.density[name]:,}. "
                "Give `mesh` at that density."
            )
    return meshes


def _fsaverage5() -> list[Mesh]:
    from nilearn.datasets import fetch_surf_fsaverage

    files, meshes = fetch_surf_fsaverage("fsaverage5"), []  # These come with nilearn.
    for side in ("left", "right"):
        pial, white = (Mesh.read(Path(files[f"{kind}_{side}"])) for kind in ("pial", "white"))
        meshes.append(Mesh(pial.path, (pial.coordinates + white.coordinates) / 2, pial.faces))
    return meshes
