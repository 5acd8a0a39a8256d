"""Bring a cohort to one grid, one mask and one cleaning strategy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from monai_fmri import process_group
from monai_fmri.cohorts.events import Texts, as_texts
from monai_fmri.cohorts.meshes import meshes_of
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.spaces import REMEDY, check_alike, most_common_grid
from monai_fmri.cores import side_by_side
from monai_fmri.data.analysis_grid import GREY_MATTER, analysis_grid, region_of
from monai_fmri.data.cache import PreparedRun, cache_entry, cache_folder, fill
from monai_fmri.data.copies import check_copied_maps, check_copied_runs
from monai_fmri.data.coverage import analysed_voxels, count_gaps
from monai_fmri.data.store import Scan, Store
from monai_fmri.data.strategy import MIXED_CONFOUNDS, Strategy
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import located
from monai_fmri.images.geometry import Geometry
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.images.grids import Grid, only_reorients
from monai_fmri.images.headers import read_header
from monai_fmri.images.values import forget_maps
from monai_fmri.spaces.base import Space
from monai_fmri.spaces.kinds import space_on
from monai_fmri.transforms import CropToMask
from monai_fmri.words import counted

LEAST_COVERAGE = 0.7
LEAST_MODEL_COVERAGE = 0.5


def prepare(
    cohort: Cohort,
    *,
    cache_dir: str | Path | None = None,
    scale: str = "zscore",
    confounds: Texts = "auto",
    mask: str | None = None,
    voxel_size: float | None = None,
    parcellation: str | None = None,
    mesh: Texts = None,
    crop: CropToMask | None = None,
    within: Space | None = None,
    most_copies: float = 0.0,
) -> Store:
    """Prepare training data on their most common grid, or else on the grid and box of `within`.

    A scan that two subjects have is an error, unless such copies are at most the share `most_copies` of the runs.
    """
    strategy = Strategy.choose(cohort.runs, scale, confounds)
    with _problems(cohort) as problems:
        strategy.check(cohort.runs, MIXED_CONFOUNDS, problems)
    input_grid, notes = most_common_grid(cohort.runs), strategy.notes(cohort.runs, confounds)
    check_alike(cohort.runs, input_grid, "the others")
    if within and (voxel_size or parcellation):
        raise InputError("A transfer keeps its source's grid, so `voxel_size` and `parcellation` do not apply.")
    grid = within.grid if within else analysis_grid(cohort, input_grid, voxel_size, parcellation, mask)
    if crop and crop.size and grid.kind != "volume":
        raise InputError(f"{cohort.root}: paper.json's crop and networks need volumes. Leave it out.")
    if mesh and grid.kind != "surface":
        raise InputError("`mesh` applies only to surfaces that are not parcellated. Remove it.")
    meshes = meshes_of(cohort, grid, as_texts(mesh), notes) if isinstance(grid, Grayordinates) else []
    region = region_of(mask, grid, cohort)
    entries = _fill_cache(cohort, grid, strategy, cache_dir)
    by_run, by_subject = count_gaps(cohort.runs, entries, grid)
    brain = by_run > len(entries) / 2 - 0.25
    remedy = REMEDY if grid.kind == "volume" else "The rest is constant or has no values."
    _check_coverage(cohort, entries, brain, grid, LEAST_COVERAGE, f"other runs' brain. {remedy}")
    if within:
        _check_coverage(cohort, entries, within.mask, grid, LEAST_MODEL_COVERAGE, "source model's mask. Use its space.")
        inside = np.zeros(grid.shape, bool)
        inside[within.box] = True
        region = region & inside
    common = analysed_voxels(by_run, by_subject, len(entries), region)
    if not common.any():
        raise InputError(
            f"{mask or cohort.root}: no voxel of the mask has signal in nine runs of ten. Check its space."
        )
    layout = space_on(grid, common, input_grid, within.box if within else (crop or CropToMask()).box(common), meshes)
    if strategy.scale == "auto":
        strategy = replace(strategy, scale="percent" if all(map(_has_baseline, entries)) else "zscore")
    store = _store(cohort, entries, layout, strategy, most_copies)
    store.notes += notes
    if mask:
        store.mask_name = "nilearn's MNI152 grey matter" if mask == GREY_MATTER else f"the mask {Path(mask).name}"
    if lost := int((brain & region & ~common).sum()):
        share = lost / (brain & region).sum()
        worst = min(zip(cohort.runs, entries, strict=True), key=lambda pair: pair[1].mask(grid)[brain & region].sum())
        store.notes.append(
            f"{lost:,} {grid.points if lost > 1 else grid.point} ({share:.{0 if share >= 0.01 else 2}%} of the brain) "
            f"{'are' if lost > 1 else 'is'} left out for "
            f"everyone, because some runs lack {'them' if lost > 1 else 'it'}; "
            f"{worst[0].name} lacks the most."
        )
    if mask and mask != GREY_MATTER and _is_resampled(read_header([located(mask, cohort.root)], False).grid, grid):
        store.notes.append(f"The mask was resampled to the analysis grid ({grid}).")
    return store


def prepare_for_model(
    cohort: Cohort, *, layout: Space, strategy: Strategy, cache_dir: str | Path | None = None, most_copies: float = 0.0
) -> Store:
    """Prepare new scans exactly as a model's training data were."""
    with _problems(cohort) as problems:
        strategy.check(
            cohort.runs, "The model was trained with them regressed out, so new scans need them too.", problems
        )
    entries = _fill_cache(cohort, layout.grid, strategy, cache_dir)
    _check_coverage(cohort, entries, layout.mask, layout.grid, LEAST_MODEL_COVERAGE, "model's mask. Use its space.")
    return _store(cohort, entries, layout, strategy, most_copies)


@contextmanager
def _problems(cohort: Cohort) -> Iterator[Problems]:
    problems = Problems(cohort.excluded)
    yield problems
    problems.raise_if_any(n_runs=len(cohort.runs))


def _fill_cache(cohort: Cohort, grid: Geometry, strategy: Strategy, cache_dir: str | Path | None) -> list[PreparedRun]:
    entries = [cache_entry(run, grid, strategy, cache_folder(cache_dir)) for run in cohort.runs]
    problems, mine = Problems(cohort.excluded), process_group.share(range(len(entries)))

    def fill_one(index: int) -> None:
        with problems.collect(cohort.runs[index].name):
            fill(entries[index], cohort.runs[index], grid, strategy)

    with side_by_side(fill_one, mine) as done:
        list(tqdm(done, "preparing runs", len(mine), leave=False, disable=None if process_group.is_lead() else True))
    forget_maps()
    problems.messages = sorted(message for found in process_group.gather(problems.messages) for message in found)
    problems.runs = [name for names in process_group.gather(problems.runs) for name in names]
    problems.raise_if_any(n_runs=len(entries))
    # Only where the processes do not share the cache folder is anything left to do.
    for entry, run in zip(entries, cohort.runs, strict=True) if process_group.size() > 1 else ():
        fill(entry, run, grid, strategy)
    return entries


def _check_coverage(
    cohort: Cohort, entries: list[PreparedRun], expected: np.ndarray, grid: Geometry, least: float, of_what: str
) -> None:
    with _problems(cohort) as problems:
        for run, entry in zip(cohort.runs, entries, strict=True):
            coverage = entry.mask(grid)[expected].mean() if expected.any() else 0.0
            if coverage < least:
                problems.add(f"{run.entry.image[0]}: covers only {coverage:.0%} of the {of_what}", run.name)


def _scan(entry: PreparedRun, layout: Space) -> Scan:
    checksum, fingerprint, signature, censored = entry.read("checksum", "fingerprint", "signature", "censored")
    is_whole = entry.mask(layout.grid)[layout.mask].all()
    return Scan(int(checksum), str(fingerprint).split(), str(signature), np.flatnonzero(censored), not is_whole)


def _is_resampled(source: Geometry, grid: Geometry) -> bool:
    return isinstance(source, Grid) and isinstance(grid, Grid) and not only_reorients(source, grid)


def _has_baseline(entry: PreparedRun) -> bool:
    mean, deviation = entry.read("mean", "deviation")
    return bool(np.mean(mean > deviation) >= 0.5)


def _store(cohort: Cohort, entries: list[PreparedRun], layout: Space, strategy: Strategy, most_copies: float) -> Store:
    store = Store(entries, layout, strategy, [_scan(entry, layout) for entry in entries])
    problems = Problems(cohort.excluded)
    if cohort.holds_maps:
        check_copied_maps(cohort.runs, store, problems)
    else:
        store.copies = check_copied_runs(cohort.runs, store, problems, most_copies)
    for run, entry in zip(cohort.runs, entries, strict=True):
        if strategy.scale == "percent" and not _has_baseline(entry):
            problems.add(
                f"{run.entry.image[0]}: its mean was removed, so it has no percent change. Use unscaled data, or set "
                "`scale` to zscore.",
                run.name,
            )
    problems.raise_if_any(n_runs=len(entries))
    if lacking := sum(scan.lacks_voxels for scan in store.scans):
        store.notes.append(
            f"Some analysed {layout.grid.points} are lacking in {counted(lacking, 'run')}, and are given the mean "
            f"response in training."
        )
    if moved := sum(any(_is_resampled(one.grid, layout.grid) for one in run.headers) for run in cohort.runs):
        store.notes.append(f"Resampled to the analysis grid ({layout.grid}): {counted(moved, 'run')}.")
    return store
