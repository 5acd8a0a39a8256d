"""Which voxels to analyse when runs differ in what they cover.

A gap that several subjects share could be learned in training and recognised in the test, so it is left out for
everyone. What stays missing is filled by `features.missing`, and the coverage control looks at it.
"""

from collections.abc import Sequence

import numpy as np

from monai_fmri.cohorts.records import Run
from monai_fmri.data.cache import PreparedRun
from monai_fmri.data.store import Store
from monai_fmri.images.geometry import Geometry

SHARE_OF_RUNS = 0.9
SMALL_LOSS = 0.1
LARGE_LOSS = 0.5
CELLS = 27


def count_gaps(runs: Sequence[Run], entries: Sequence[PreparedRun], grid: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel, how many runs have it in their brain, and how many subjects (or runs of the only one) lack it."""
    several = len({run.subject for run in runs}) > 1
    units: dict[str, list[PreparedRun]] = {}
    for run, entry in zip(runs, entries, strict=True):
        units.setdefault(run.subject if several else run.name, []).append(entry)
    by_run, by_unit = np.zeros((2, *grid.shape), np.int32)
    for own in units.values():
        by_run += sum(entry.brain(grid) for entry in own)
        by_unit += sum(~entry.mask(grid) for entry in own) > 0
    return by_run, by_unit


def analysed_voxels(by_run: np.ndarray, by_unit: np.ndarray, n_runs: int, region: np.ndarray) -> np.ndarray:
    """The voxels of `region` that every run has.

    If that loses over a tenth of those that nine runs in ten have, voxels that only one subject lacks are kept too.
    If half is still lost, all that nine runs in ten have are.
    """
    usual = region & (by_run >= SHARE_OF_RUNS * n_runs - 1e-9)
    for most_lacking, most_lost in ((0, SMALL_LOSS), (1, LARGE_LOSS)):
        kept = usual & (by_unit <= most_lacking)
        if kept.sum() >= (1 - most_lost) * usual.sum():
            return kept
    return usual


def missing_by_cell(store: Store) -> np.ndarray:
    """`(runs, 1 + cells)`: the share of the analysed voxels that each run lacks, in all and in each patch."""
    shares = np.zeros((len(store.runs), CELLS))
    for run, scan in enumerate(store.scans):
        if scan.lacks_voxels:
            cells = store.layout.patches(CELLS)
            shares[run] = np.bincount(cells, ~store.columns(run).present, shares.shape[1]) / len(cells)
    return np.column_stack([shares.sum(axis=1), shares])
