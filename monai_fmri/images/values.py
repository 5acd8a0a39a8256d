"""Read the values of a run or of maps, whatever their format."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.images.cifti import is_cifti, open_cifti
from monai_fmri.images.gifti import is_gifti, read_values
from monai_fmri.images.grids import Grid
from monai_fmri.images.headers import Header
from monai_fmri.images.nifti import as_volumes, chunks_of, open_image
from monai_fmri.images.parcel_tables import read_parcel_table


def read_chunks(header: Header) -> Iterator[np.ndarray]:
    """Volumes, a few frames at a time, as `(frames, voxels)` with voxels in the file's order (x fastest)."""
    for path in header.files:
        yield from chunks_of(open_image(path))


def _column_blocks(header: Header) -> Iterator[np.ndarray]:
    first = header.files[0]
    if is_cifti(first):
        yield from open_cifti(first).blocks()
    elif is_gifti(first):
        yield from map(read_values, header.files)
    else:
        yield read_parcel_table(first).values.reshape(-1, header.grid.size)


def read_all(header: Header) -> np.ndarray:
    """Single-precision `(frames, *grid.shape)`. Absent frames repeat the first that is there."""
    values = np.empty((header.n_frames, *header.grid.shape), np.float32)
    if isinstance(grid := header.grid, Grid):
        return np.concatenate([as_volumes(chunk, grid) for chunk in read_chunks(header)], out=values)
    present, start = np.setdiff1d(np.arange(header.n_frames), header.absent), 0
    for block in _column_blocks(header):
        rows = slice(None) if len(block) == header.n_frames else present  # The file may leave absent frames out.
        values[rows, start : (start := start + block.shape[1])] = block
    if not len(present):
        raise InputError(f"{header.files[0]}: no frame has any values.")
    values[list(header.absent)] = values[present[0]]
    return values


@lru_cache(maxsize=2)
def _remembered(header: Header, stamps: tuple[int, ...]) -> np.ndarray:
    return read_all(header)


def read_map(header: Header, frame: int) -> np.ndarray:
    """One file may hold every subject's maps, so the last few that were read are kept until `forget_maps`."""
    return _remembered(header, tuple(path.stat().st_ctime_ns for path in header.sources if path.exists()))[frame]


forget_maps = _remembered.cache_clear


def map_number(header: Header, frame: object, where: str | Path) -> int:
    """Which of a file's maps `frame` picks."""
    if frame is None and header.n_frames > 1:
        raise InputError(
            f"{where}: holds {header.n_frames} frames or maps. Pick a map with `frame`, counted from 0; a run needs "
            "`events`."
        )
    text = "0" if frame is None else str(frame).removesuffix(".0")
    if not text.isdecimal() or int(text) >= header.n_frames:
        hint = " A table holds a map in each row." if header.grid.kind == "parcels" else ""
        raise InputError(f"{where}: `frame` is {frame}, but its maps are numbered 0 to {header.n_frames - 1}.{hint}")
    return int(text)
