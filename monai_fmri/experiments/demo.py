"""The simulated cohorts that training uses when it is given no data."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock

from monai_fmri import __version__
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.cohorts.simulation.hcp import simulate_hcp
from monai_fmri.data.cache import cache_folder
from monai_fmri.experiments.outputs import log

COHORTS: dict[str, Callable[[Path], Path]] = {
    "blocks": simulate_blocks,
    "small_study": partial(simulate_blocks, subjects=10, runs=1, seed=1),
    # The paper's networks need thousands of events to find a small region, so these are large.
    "hcp": partial(simulate_hcp, subjects=12, effect=5.0, spread=28.0, voxel_size=18.0),
    "axcpt": simulate_axcpt,
}


def data_folder(dataset_dir: str | None, data_list: str | None, cache_dir: str | None, simulated: str) -> str | None:
    if dataset_dir or data_list:
        return dataset_dir
    folder = cache_folder(cache_dir) / "simulated" / f"{simulated}-{__version__}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    log.info("No data given: using a simulated cohort.")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(f"{folder}.unfinished", ignore_errors=True)
            COHORTS[simulated](Path(f"{folder}.unfinished")).rename(folder)
    return str(folder)
