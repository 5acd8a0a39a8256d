"""Bring a cohort to one grid, one mask and one cleaning strategy."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tqdm import tqdm

from monai_fmri import process_group
from monai_fmri.cohorts.events import Texts
from monai_fmri.cohorts.records import Cohort, Run
from monai_fmri.cohorts.spaces import REMEDY
from monai_fmri.data.cache import PreparedRun, cache_entry, cache_folder, fill
from monai_fmri.data.coverage import analysed_voxels, count_gaps
from monai_fmri.data.signatures import WORTH_COMPARING, matches, share_noise
from monai_fmri.data.store import Scan, Store
from monai_fmri.data.strategy import MIXED_CONFOUNDS, Strategy
from monai_fmri.data.threads import side_by_side
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import located
from monai_fmri.images.grids import Grid, only_reorients, resample
from monai_fmri.images.headers import MAX_VOXELS, grid_of, open_image
from monai_fmri.images.masks import read_mask_on
from monai_fmri.spaces.volume import Volume
from monai_fmri.transforms import CropToMask

LEAST_COVERAGE = 0.7
LEAST_MODEL_COVERAGE = 0.5
COMPARED_VOXELS = 512
GREY_MATTER = "grey_matter"


def prepare(
    cohort: Cohort,
    *,
    cache_dir: str | Path | None = None,
    scale: str = "zscore",
    confounds: Texts = "auto",
    mask: str | None = None,
    voxel_size: float | None = None,
    crop: CropToMask | None = None,
    within: Volume | None = None,
) -> Store:
    """Prepare training data on their most common grid, or else on the grid and box of `within`."""
    strategy = Strategy.choose(cohort.runs, scale, confounds)
    with _problems(cohort) as problems:
        strategy.check(cohort.runs, MIXED_CONFOUNDS, problems)
    input_grid = _most_common_grid(cohort.runs)
    grid = within.grid if within else input_grid.canonical()
    if voxel_size and within:
        raise InputError("`voxel_size` does not apply to a transfer, which keeps its source's grid. Remove it.")
    if voxel_size:
        grid = grid.with_voxel_size(voxel_size)
        if grid.size > MAX_VOXELS:
            raise InputError(f"`voxel_size` {voxel_size:g} gives a grid past {MAX_VOXELS:,} voxels. It is in mm.")
    region = _region(mask, grid, cohort)
    entries = _fill_cache(cohort, grid, strategy, cache_dir)
    by_run, by_subject = count_gaps(cohort.runs, entries, grid)
    brain = by_run > len(entries) / 2 - 0.25
    _check_coverage(cohort, entries, brain, grid, LEAST_COVERAGE, f"other runs' brain. {REMEDY}")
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
    layout = Volume(grid, input_grid, common, within.box if within else (crop or CropToMask()).box(common))
    store = _store(cohort, entries, layout, strategy)
    store.notes += strategy.notes(cohort.runs, confounds)
    if lost := int((brain & region & ~common).sum()):
        share = lost / (brain & region).sum()
        worst = min(zip(cohort.runs, entries, strict=True), key=lambda pair: pair[1].mask(grid)[brain & region].sum())
        store.notes.append(
            f"{lost:,} voxel(s) ({share:.0%} of the brain) are left out for everyone, because some runs lack them; "
            f"{worst[0].name} lacks the most."
        )
    if mask and mask != GREY_MATTER and not only_reorients(grid_of(open_image(located(mask, cohort.root))), grid):
        store.notes.append(f"The mask was resampled to the analysis grid ({grid}).")
    return store


def prepare_for_model(
    cohort: Cohort, *, layout: Volume, strategy: Strategy, cache_dir: str | Path | None = None
) -> Store:
    """Prepare new scans exactly as a model's training data were."""
    with _problems(cohort) as problems:
        strategy.check(
            cohort.runs, "The model was trained with them regressed out, so new scans need them too.", problems
        )
    entries = _fill_cache(cohort, layout.grid, strategy, cache_dir)
    _check_coverage(cohort, entries, layout.mask, layout.grid, LEAST_MODEL_COVERAGE, "model's mask. Use its space.")
    return _store(cohort, entries, layout, strategy)


@contextmanager
def _problems(cohort: Cohort) -> Iterator[Problems]:
    problems = Problems(cohort.excluded)
    yield problems
    problems.raise_if_any(n_runs=len(cohort.runs))


def _most_common_grid(runs: list[Run]) -> Grid:
    keys = [run.header.grid.canonical().key for run in runs]
    return runs[keys.index(Counter(keys).most_common(1)[0][0])].header.grid


def _region(mask: str | None, grid: Grid, cohort: Cohort) -> np.ndarray:
    if mask is None:
        return np.ones(grid.shape, bool)
    if mask != GREY_MATTER:
        return read_mask_on(located(mask, cohort.root), grid, one_region=True)
    from nilearn.datasets import load_mni152_gm_template

    template = load_mni152_gm_template(resolution=1)
    probability, source = np.asarray(template.dataobj, np.float32), Grid(template.shape, template.affine)
    return resample(probability, source, grid) > 0.2


def _fill_cache(cohort: Cohort, grid: Grid, strategy: Strategy, cache_dir: str | Path | None) -> list[PreparedRun]:
    entries = [cache_entry(run, grid, strategy, cache_folder(cache_dir)) for run in cohort.runs]
    problems, mine = Problems(cohort.excluded), process_group.share(range(len(entries)))

    def fill_one(index: int) -> None:
        with problems.collect(cohort.runs[index].name):
            fill(entries[index], cohort.runs[index], grid, strategy)

    with side_by_side(fill_one, mine) as done:
        list(tqdm(done, "preparing runs", len(mine), leave=False, disable=None if process_group.is_lead() else True))
    problems.messages = sorted(message for found in process_group.gather(problems.messages) for message in found)
    problems.runs = [name for names in process_group.gather(problems.runs) for name in names]
    problems.raise_if_any(n_runs=len(entries))
    # Only where the processes do not share the cache folder is anything left to do.
    for entry, run in zip(entries, cohort.runs, strict=True) if process_group.size() > 1 else ():
        fill(entry, run, grid, strategy)
    return entries


def _check_coverage(
    cohort: Cohort, entries: list[PreparedRun], expected: np.ndarray, grid: Grid, least: float, of_what: str
) -> None:
    with _problems(cohort) as problems:
        for run, entry in zip(cohort.runs, entries, strict=True):
            coverage = entry.mask(grid)[expected].mean() if expected.any() else 0.0
            if coverage < least:
                problems.add(f"{run.entry.image[0]}: covers only {coverage:.0%} of the {of_what}", run.name)


def _scan(entry: PreparedRun, layout: Volume) -> Scan:
    checksum, fingerprint, signature, censored = entry.read("checksum", "fingerprint", "signature", "censored")
    is_whole = entry.mask(layout.grid)[layout.mask].all()
    return Scan(int(checksum), str(fingerprint), str(signature), np.flatnonzero(censored), not is_whole)


def _check_copies(runs: list[Run], store: Store, problems: Problems) -> None:
    def is_copy(*pair: int) -> bool:
        masks = [store.runs[run].mask(store.layout.grid) for run in pair]
        step = 1 + int((masks[0] & masks[1]).sum()) // COMPARED_VOXELS
        columns = [np.flatnonzero((masks[0] & masks[1])[mask])[::step] for mask in masks]
        return share_noise(*(store.runs[run].series()[:, own] for run, own in zip(pair, columns, strict=True)))

    first: dict[str, int] = {}
    original = {index: first.setdefault(scan.fingerprint, index) for index, scan in enumerate(store.scans)}
    signatures, altered = [scan.signature for scan in store.scans], set()
    for later, earlier in matches(signatures, signatures, WORTH_COMPARING):
        if earlier < later == original[later] and is_copy(earlier, later):
            original[later] = earlier
            altered.add(later)
    for later, earlier in original.items():
        if later != earlier:
            how = ", rounded, rescaled or trimmed" if later in altered else ""
            problems.add(
                f"{runs[earlier].entry.image[0]} and {runs[later].entry.image[0]} hold the same scan{how}.",
                runs[later].name,
            )


def _store(cohort: Cohort, entries: list[PreparedRun], layout: Volume, strategy: Strategy) -> Store:
    store, problems = (
        Store(entries, layout, strategy, [_scan(entry, layout) for entry in entries]),
        Problems(cohort.excluded),
    )
    _check_copies(cohort.runs, store, problems)
    for index, run in enumerate(cohort.runs if strategy.scale == "percent" else []):
        mean, deviation = store.statistics(index)
        if np.mean(mean[deviation > 0] > deviation[deviation > 0]) < 0.5:
            problems.add(
                f"{run.entry.image[0]}: its mean was removed, so it has no percent change. Use unscaled data.", run.name
            )
    problems.raise_if_any(n_runs=len(entries))
    if lacking := sum(scan.lacks_voxels for scan in store.scans):
        store.notes.append(
            f"{lacking} run(s) lack some analysed voxels, which are given the mean response in training."
        )
    if moved := sum(not only_reorients(run.header.grid, layout.grid) for run in cohort.runs):
        store.notes.append(f"{moved} run(s) were resampled to the analysis grid ({layout.grid}).")
    return store
