"""Bring a cohort to one grid, one mask and one cleaning strategy."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from monai_fmri.cohorts.records import Cohort, Run
from monai_fmri.cohorts.spaces import REMEDY
from monai_fmri.data import team
from monai_fmri.data.cache import PreparedRun, cache_entry, cache_folder, fill
from monai_fmri.data.layout import Layout
from monai_fmri.data.store import Store
from monai_fmri.data.strategy import MIXED_CONFOUNDS, Strategy
from monai_fmri.data.threads import side_by_side
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import located
from monai_fmri.images.grids import Grid, bounding_box, only_reorients, resample
from monai_fmri.images.headers import MAX_VOXELS, grid_of, open_image
from monai_fmri.images.voxels import read_mask_on

# A voxel missing from many runs could tell them apart, and so their classes.
SHARE_OF_RUNS = 0.9
LEAST_COVERAGE = 0.7
LEAST_MODEL_COVERAGE = 0.5
GREY_MATTER = "grey_matter"


def prepare(
    cohort: Cohort,
    *,
    cache_dir: str | Path | None = None,
    scale: str = "zscore",
    confounds: Any = "auto",
    mask: str | None = None,
    voxel_size: float | None = None,
    box_size: Sequence[int] | None = None,
    within: Layout | None = None,
) -> Store:
    """Prepare training data on their most common grid, or else on the grid and box of `within`."""
    strategy = Strategy.choose(cohort.runs, scale, confounds)
    strategy.check(cohort.runs, MIXED_CONFOUNDS)
    input_grid = _most_common_grid(cohort.runs)
    grid = within.grid if within else input_grid.canonical()
    if voxel_size and not within:
        grid = grid.with_voxel_size(voxel_size)
        if grid.size > MAX_VOXELS:
            raise InputError(f"`voxel_size` {voxel_size:g} gives a grid past {MAX_VOXELS:,} voxels. It is in mm.")
    region = _region(mask, grid, cohort)
    entries = _fill_cache(cohort, grid, strategy, cache_dir)
    counts = np.zeros(grid.shape, np.int32)
    for entry in entries:
        counts += entry.mask(grid)
    _check_coverage(
        cohort, entries, counts > len(entries) / 2 - 0.25, grid, LEAST_COVERAGE, f"other runs' brain. {REMEDY}"
    )
    common = (counts >= SHARE_OF_RUNS * len(entries)) & region
    if within:
        _check_coverage(cohort, entries, within.mask, grid, LEAST_MODEL_COVERAGE, "source model's mask. Use its space.")
        inside = np.zeros(grid.shape, bool)
        inside[within.box] = True
        common &= inside
    if not common.any():
        raise InputError(
            f"{mask or cohort.root}: no voxel of the mask has signal in nine runs of ten. Check its space."
        )
    layout = Layout(grid, input_grid, common, within.box if within else bounding_box(common, box_size))
    store = _store(cohort, entries, layout, strategy)
    if mask and mask != GREY_MATTER and not only_reorients(grid_of(open_image(located(mask, cohort.root))), grid):
        store.notes.append(f"The mask was resampled to the analysis grid ({grid}).")
    return store


def prepare_for_model(
    cohort: Cohort, *, layout: Layout, strategy: Strategy, cache_dir: str | Path | None = None
) -> Store:
    """Prepare new scans exactly as a model's training data were."""
    strategy.check(cohort.runs, "The model was trained with them regressed out, so new scans need them too.")
    entries = _fill_cache(cohort, layout.grid, strategy, cache_dir)
    _check_coverage(cohort, entries, layout.mask, layout.grid, LEAST_MODEL_COVERAGE, "model's mask. Use its space.")
    return _store(cohort, entries, layout, strategy)


def _most_common_grid(runs: list[Run]) -> Grid:
    keys = [run.header.grid.canonical().key for run in runs]
    return runs[keys.index(Counter(keys).most_common(1)[0][0])].header.grid


def _region(mask: str | None, grid: Grid, cohort: Cohort) -> np.ndarray:
    if mask is None:
        return np.ones(grid.shape, bool)
    if mask != GREY_MATTER:
        return read_mask_on(located(mask, cohort.root), grid)
    from nilearn.datasets import load_mni152_gm_template

    template = load_mni152_gm_template(resolution=1)
    probability, source = np.asarray(template.dataobj, np.float32), Grid(template.shape, template.affine)
    return resample(probability, source, grid) > 0.2


def _fill_cache(cohort: Cohort, grid: Grid, strategy: Strategy, cache_dir: str | Path | None) -> list[PreparedRun]:
    entries = [cache_entry(run, grid, strategy, cache_folder(cache_dir)) for run in cohort.runs]
    problems, mine = Problems(), team.share(range(len(entries)))

    def fill_one(index: int) -> None:
        with problems.collect():
            fill(entries[index], cohort.runs[index], grid, strategy)

    with side_by_side(fill_one, mine) as done:
        list(tqdm(done, "preparing runs", len(mine), leave=False, disable=None if team.is_lead() else True))
    problems.messages = sorted(message for found in team.gather(problems.messages) for message in found)
    problems.raise_if_any()
    # Only where the processes do not share the cache folder is anything left to do.
    for entry, run in zip(entries, cohort.runs, strict=True) if team.size() > 1 else ():
        fill(entry, run, grid, strategy)
    return entries


def _check_coverage(
    cohort: Cohort, entries: list[PreparedRun], expected: np.ndarray, grid: Grid, least: float, of_what: str
) -> None:
    problems = Problems()
    for run, entry in zip(cohort.runs, entries, strict=True):
        coverage = entry.mask(grid)[expected].mean() if expected.any() else 0.0
        if coverage < least:
            problems.add(f"{run.entry.image[0]}: covers only {coverage:.0%} of the {of_what}")
    problems.raise_if_any()


def _store(cohort: Cohort, entries: list[PreparedRun], layout: Layout, strategy: Strategy) -> Store:
    fingerprints = [str(entry.read("fingerprint")[0]) for entry in entries]
    problems, first = Problems(), dict[str, Run]()
    for run, fingerprint in zip(cohort.runs, fingerprints, strict=True):
        if (other := first.setdefault(fingerprint, run)) is not run:
            problems.add(f"{other.entry.image[0]} and {run.entry.image[0]} hold the same scan. Remove one.")
    store = Store(entries, layout, strategy, fingerprints)
    for index, run in enumerate(cohort.runs if strategy.scale == "percent" else []):
        mean, deviation = store.statistics(index)
        if np.mean(mean[deviation > 0] > deviation[deviation > 0]) < 0.5:
            problems.add(f"{run.entry.image[0]}: its mean was removed, so it has no percent change. Use unscaled data.")
    problems.raise_if_any()
    if moved := sum(not only_reorients(run.header.grid, layout.grid) for run in cohort.runs):
        store.notes.append(f"{moved} run(s) were resampled to the analysis grid ({layout.grid}).")
    return store
