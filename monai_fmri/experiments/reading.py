"""A job's cohort: the user's, or a simulated one when training is given no data."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from monai_fmri import __version__
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.cohorts.simulation.hcp import simulate_hcp
from monai_fmri.data.cache import cache_folder
from monai_fmri.errors import InputError
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.experiments.outputs import log
from monai_fmri.images.parcel_names import ParcelNames

COHORTS: dict[str, Callable[[Path], Path]] = {
    "blocks": simulate_blocks,
    "small_study": partial(simulate_blocks, subjects=10, runs=1, seed=1),
    # The paper's networks need thousands of events to find a small region, so these are large.
    "hcp": partial(simulate_hcp, subjects=12, effect=5.0, spread=28.0, voxel_size=18.0),
    "axcpt": simulate_axcpt,
}


def read_cohort(
    dataset_dir: str | None,
    model: TrainedModel | None = None,
    simulated: str | None = None,
    cache_dir: str | None = None,
    **settings: Any,
) -> Cohort:
    """`load_cohort`, in the space of `model` if there is one. With no data given, the `simulated` cohort, if any."""
    if simulated and not (dataset_dir or settings.get("data_list")):
        dataset_dir = _simulated_folder(simulated, cache_dir)
    cohort = load_cohort(dataset_dir, **(_like(model, settings) if model else {}), **settings)
    if simulated and settings.get("benchmark") and not cohort.benchmark:
        raise InputError(f"{cohort.root}: `benchmark` applies to HCP folders only. Use `conditions`.")
    if model and cohort.runs and cohort.holds_maps != model.of_maps:
        theirs, ours = ("ready-made maps" if flag else "runs" for flag in (cohort.holds_maps, model.of_maps))
        raise InputError(f"{cohort.root}: holds {theirs}, but the model was trained on {ours}.")
    if model:
        cohort.notes.extend(model.spec.space.check(cohort.runs, model.layout.input_grid))
    return cohort


def _like(model: TrainedModel, settings: dict[str, Any]) -> dict[str, Any]:
    """Which of a folder's images to prefer, and how to take a list whose rows have no class."""
    grid, is_labelled = model.layout.grid, getattr(settings.get("events"), "labelled", True)
    kind = grid.atlas.grid.kind if isinstance(grid, ParcelNames) and grid.atlas else grid.kind
    return {
        "preferred_space": model.spec.space.name,
        "preferred_kind": kind,
        "maps": None if is_labelled and model.spec.kind != "outcome" else model.of_maps,
    }


def _simulated_folder(name: str, cache_dir: str | None) -> str:
    folder = cache_folder(cache_dir) / "simulated" / f"{name}-{__version__}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    log.info("No data given: using a simulated cohort.")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(f"{folder}.unfinished", ignore_errors=True)
            COHORTS[name](Path(f"{folder}.unfinished")).rename(folder)
    return str(folder)
