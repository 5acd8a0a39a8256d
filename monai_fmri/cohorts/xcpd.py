"""XCP-D's derivatives, whose frames may no longer be at the times that the events refer to."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.records import Entry, Run
from monai_fmri.errors import InputError
from monai_fmri.images.headers import Header
from monai_fmri.tables import read_table

DENOISED = re.compile(r"sub-.*_((seg|atlas)-.*_timeseries\.|desc-(denoised|interpolated))")


def is_denoised(image: Path) -> bool:
    return DENOISED.match(image.name) is not None


def beside(image: Path, *endings: str) -> Path | None:
    """The run's `outliers.tsv` or `motion.tsv`."""
    stem = re.split("_(?:space|seg|atlas|den|res|desc)-", image.name)[0]
    paths = (image.with_name(f"{stem}_{ending}") for ending in endings if is_denoised(image))
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def with_outliers_absent(header: Header) -> Header:
    """High-motion frames were cut out or interpolated. Either way they hold no data, but they took time."""
    if (path := beside(header.files[0], "outliers.tsv", "desc-filtered_outliers.tsv")) is None:
        return header
    is_outlier = read_table(path, ["framewise_displacement"]).numbers("framewise_displacement") > 0
    is_whole = header.n_frames == len(is_outlier)
    if is_whole and header.grid.kind == "volume":
        return header
    if not is_whole and (header.grid.kind == "volume" or header.n_frames != (~is_outlier).sum() or header.absent):
        raise InputError(
            f"{header.files[0]}: has {header.n_frames} frames, but {path.name} lists {len(is_outlier)}, so their times "
            "are unknown. Use XCP-D's parcel tables, or its --output-type interpolated."
        )
    absent = sorted({*header.absent, *np.flatnonzero(is_outlier).tolist()})
    return replace(header, n_frames=len(is_outlier), absent=tuple(absent))


def after_dummy_scans(run: Run) -> Entry:
    """With the first frame at the time that it was acquired, if earlier ones were dropped."""
    dropped = max((run.entry.acquired_frames or 0) - run.n_frames, 0)
    return replace(run.entry, start_time=run.entry.start_time + dropped * run.repetition_time)
