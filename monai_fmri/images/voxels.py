"""Read voxel values, decompressing each file once, and write volumes."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener

from monai_fmri.errors import InputError
from monai_fmri.files import write_bytes
from monai_fmri.images.grids import Grid
from monai_fmri.images.headers import SIMULATED, Header, Image, data_file, frame_count, grid_of, open_image

CHUNK_BYTES = 2**22


def _chunks(image: Image) -> Iterator[np.ndarray]:
    path, proxy = data_file(image), cast(ArrayProxy, image.dataobj)
    voxels, n_frames = grid_of(image).size, frame_count(image)
    frame_bytes = voxels * proxy.dtype.itemsize
    step = max(1, CHUNK_BYTES // frame_bytes)
    try:
        with igzip.open(path, "rb") if path.suffix == ".gz" else ImageOpener(str(path)) as stream:
            stream.seek(proxy.offset)
            for start in range(0, n_frames, step):
                count = min(step, n_frames - start)
                raw = stream.read(count * frame_bytes)
                if len(raw) < count * frame_bytes:
                    raise EOFError(f"it ends within frames {start} to {start + count} of {n_frames}")
                chunk: np.ndarray = np.frombuffer(raw, proxy.dtype).reshape(count, voxels)
                if (proxy.slope, proxy.inter) != (1, 0):
                    chunk = chunk * np.float32(proxy.slope) + np.float32(proxy.inter)
                yield chunk
            stream.read(1)  # Reaching the end makes gzip verify its checksum.
    except (EOFError, OSError, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{path}: truncated or damaged ({error}). Download or copy it again.") from error


def read_chunks(header: Header) -> Iterator[np.ndarray]:
    """A run, a few frames at a time, as `(frames, voxels)` with voxels in the file's order (x fastest)."""
    for path in header.files:
        yield from _chunks(open_image(path))


def as_volumes(chunk: np.ndarray, grid: Grid) -> np.ndarray:
    """View a chunk as `(frames, X, Y, Z)`."""
    return chunk.reshape(len(chunk), *grid.shape[::-1]).transpose(0, 3, 2, 1)


def read_volume(path: Path) -> tuple[np.ndarray, Grid]:
    image = open_image(path)
    if frame_count(image) > 1:
        raise InputError(f"{path}: a 4D image, but a mask or atlas must be 3D.")
    grid = grid_of(image)
    [chunk] = _chunks(image)
    return np.nan_to_num(as_volumes(chunk, grid)[0].astype(np.float32)), grid


def write_image(
    path: Path, array: np.ndarray, grid: Grid, *, repetition_time: float | None = None, simulated: bool = False
) -> None:
    """Write `(X, Y, Z)` or `(X, Y, Z, T)` as `.nii.gz`."""
    image = nib.Nifti1Image(array, grid.affine)
    image.header.set_xyzt_units("mm", "sec" if repetition_time else "unknown")
    if repetition_time:
        image.header["pixdim"][4] = repetition_time
    if simulated:
        image.header["descrip"] = SIMULATED
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
