"""NIfTI and Analyze volumes: checked before any voxel is read, and decompressed once."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from monai_fmri.errors import InputError
from monai_fmri.files import check_present, write_bytes
from monai_fmri.images.grids import Grid
from monai_fmri.images.limits import SIMULATED, check_not_empty, check_size

# nibabel's classes for NIfTI-1, NIfTI-2 and Analyze pairs all derive from this.
Image = nib.AnalyzeImage
CHUNK_BYTES = 2**22
# By the bits of NIfTI's `xyzt_units`; some tools leave the two spare ones set.
SPACE_BITS, MILLIMETRES_PER_UNIT = 0x07, {1: 1e3, 2: 1.0, 3: 1e-3}
TIME_BITS, SECONDS_PER_UNIT = 0x38, {8: 1.0, 16: 1e-3, 24: 1e-6}
VOXEL_SIZE_RANGE = (0.02, 100.0)
SPACE_OF_CODE = {1: "scanner", 3: "template", 4: "mni", 5: "template"}


def open_image(path: Path) -> Image:
    """A nibabel image whose header is sound and within the size limits."""
    check_not_empty(path)
    try:
        image = cast(Image, nib.load(path))
    except (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: not a readable image; it may be truncated ({error}). Copy it again.") from error
    if not isinstance(image, nib.AnalyzeImage) or image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: not a NIfTI or Analyze volume of real numbers. Convert it to NIfTI.")
    shape = image.shape
    if len(shape) < 3 or min(shape) < 1 or any(side > 1 for side in shape[4:]):
        raise InputError(f"{path}: has shape {shape}, but a 3D or 4D image is needed.")
    voxels, frames = int(np.prod(shape[:3], dtype=object)), frame_count(image)
    check_size(path, shape, voxels, frames)
    if not np.isfinite(image.affine).all() or abs(np.linalg.det(grid_of(image).affine)) < 1e-9:
        raise InputError(f"{path}: the header's affine is not invertible. Repair its sform or qform.")
    stored = data_file(image)
    check_present(stored)
    needed = getattr(image.dataobj, "offset", 0) + voxels * frames * image.get_data_dtype().itemsize
    if stored.suffix in (".nii", ".img") and stored.stat().st_size < needed:
        raise InputError(f"{stored}: truncated, {stored.stat().st_size:,} of {needed:,} bytes. Copy it again.")
    return image


def data_file(image: Image) -> Path:
    return Path(str(image.file_map["image"].filename))


def frame_count(image: Image) -> int:
    return int(image.shape[3]) if len(image.shape) > 3 else 1


def grid_of(image: Image) -> Grid:
    """In millimetres. A unit that would give voxels no brain has is a mistake for millimetres."""
    grid = Grid(tuple(int(side) for side in image.shape[:3]), image.affine)
    if not isinstance(image.header, nib.Nifti1Header):
        return grid
    scale = MILLIMETRES_PER_UNIT.get(int(image.header["xyzt_units"]) & SPACE_BITS, 1.0)
    if not VOXEL_SIZE_RANGE[0] <= scale * grid.voxel_size.min() <= VOXEL_SIZE_RANGE[1]:
        return grid
    return Grid(grid.shape, np.diag([scale, scale, scale, 1]) @ grid.affine)


def space_and_timing(image: Image) -> tuple[str, float | None]:
    """What the header says of the space, and its repetition time in seconds."""
    header = image.header
    if not isinstance(header, nib.Nifti1Header):
        return "unknown", None
    space = SPACE_OF_CODE.get(int(header["sform_code"]) or int(header["qform_code"]), "unknown")
    unit = SECONDS_PER_UNIT.get(int(header["xyzt_units"]) & TIME_BITS)
    return space, round(float(header["pixdim"][4]) * unit, 6) if unit and header["pixdim"][4] > 0 else None


def chunks_of(image: Image) -> Iterator[np.ndarray]:
    """A few frames at a time, as `(frames, voxels)` with voxels in the file's order (x fastest)."""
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


def as_volumes(chunk: np.ndarray, grid: Grid) -> np.ndarray:
    """View a chunk as `(frames, X, Y, Z)`."""
    return chunk.reshape(len(chunk), *grid.shape[::-1]).transpose(0, 3, 2, 1)


def read_volume(path: Path) -> tuple[np.ndarray, Grid]:
    image = open_image(path)
    if frame_count(image) > 1:
        raise InputError(f"{path}: a 4D image, but a mask or atlas must be 3D.")
    grid = grid_of(image)
    [chunk] = chunks_of(image)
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
