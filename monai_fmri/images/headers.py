"""What a run's or a map's files hold, whatever their format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.images.cifti import is_cifti, open_cifti
from monai_fmri.images.geometry import Geometry
from monai_fmri.images.gifti import both_hemispheres, describe_pair, is_gifti
from monai_fmri.images.grids import only_reorients
from monai_fmri.images.limits import SIMULATED
from monai_fmri.images.nifti import frame_count, grid_of, open_image, space_and_timing
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.images.parcel_tables import check_frames_by_parcels, is_table, read_parcel_table

REPETITION_TIME_RANGE = (0.02, 30.0)


@dataclass(frozen=True)
class Header:
    """`files` is one file, a volume's 3D frames in order, or two hemispheres. `absent` frames have no values."""

    files: tuple[Path, ...]
    grid: Geometry = field(compare=False)  # It follows from the files.
    n_frames: int
    repetition_time: float | None = None
    space: str = "unknown"
    simulated: bool = False
    absent: tuple[int, ...] = ()

    @property
    def sources(self) -> list[Path]:
        """With the voxels of an Analyze pair."""
        return [*self.files, *(path.with_suffix(".img") for path in self.files if path.suffix == ".hdr")]


def numeric_order(paths: Sequence[Path]) -> list[Path]:
    """`vol_2` before `vol_10`."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def read_header(files: Sequence[Path], is_run: bool = True) -> Header:
    """Of a run, or else of a file of maps."""
    first = files[0]
    if is_gifti(first):
        pair = both_hemispheres(files)
        grid, n_frames, simulated = describe_pair(*pair)
        header = Header(pair, grid, n_frames, simulated=simulated)
    elif is_cifti(first) or is_table(first):
        if len(files) > 1:
            raise InputError(f"{first}: listed with {len(files) - 1} more. Give each CIFTI file or table its own row.")
        header = _of_cifti(first) if is_cifti(first) else _of_table(first, is_run)
    else:
        header = _of_volumes(files)
    if is_run and header.n_frames < 2:
        held = "a single 3D volume" if header.grid.kind == "volume" else "a single frame"
        raise InputError(
            f"{first}: {held}, but a run needs a 4D image, a series of 3D files or a table of frames. List ready-made "
            "maps with their class and no events."
        )
    return header


def _of_cifti(path: Path) -> Header:
    file = open_cifti(path)
    grid = ParcelNames(len(file.columns), file.columns) if isinstance(file.columns, tuple) else file.columns
    return Header((path,), grid, file.values.shape[0], file.repetition_time, simulated=file.simulated)


def _of_table(path: Path, is_run: bool) -> Header:
    table = read_parcel_table(path)
    n_rows, n_columns = table.values.shape
    if not is_run:  # One map may be saved as a column.
        is_column = n_columns == 1 and n_rows > 1
        return (
            Header((path,), ParcelNames(n_rows), 1)
            if is_column
            else Header((path,), ParcelNames(n_columns, table.names), n_rows)
        )
    check_frames_by_parcels(path, table)
    absent = tuple(np.flatnonzero(np.isnan(table.values).all(axis=1)).tolist())
    return Header((path,), ParcelNames(n_columns, table.names), n_rows, absent=absent)


def _of_volumes(files: Sequence[Path]) -> Header:
    first = open_image(files[0])
    grid, (space, repetition_time) = grid_of(first), space_and_timing(first)
    simulated = first.header["descrip"].item().startswith(SIMULATED.encode())
    if len(files) == 1:
        return Header(tuple(files), grid, frame_count(first), repetition_time, space, simulated)
    for path in files:
        image = open_image(path)
        if frame_count(image) > 1:
            raise InputError(f"{path}: a series of files must hold 3D frames, but this one is 4D.")
        if not only_reorients(grid_of(image), grid) or not np.allclose(grid_of(image).affine, grid.affine, atol=1e-3):
            raise InputError(f"{path}: not on the grid of {files[0].name}. Use the resliced frames.")
    return Header(tuple(files), grid, len(files), None, space, simulated)


def repetition_time_of(header: Header, given: float | None) -> float:
    """The given value, else the header's. Never a guess."""
    seconds = header.repetition_time if given is None else given
    if seconds is None:
        raise InputError(
            f"{header.files[0]}: no repetition time; the header has none, or no time unit. Add RepetitionTime to a "
            "sidecar, or set `repetition_time` in seconds."
        )
    low, high = REPETITION_TIME_RANGE
    if not low <= seconds <= high:
        raise InputError(
            f"{header.files[0]}: a repetition time of {seconds:g} s is outside {low:g} to {high:g} s. If it is in "
            "milliseconds, correct it or set `repetition_time` in seconds."
        )
    return float(seconds)
