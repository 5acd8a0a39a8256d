"""What an image's header says, checked before any voxel is read."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from monai_fmri.errors import InputError
from monai_fmri.files import check_present
from monai_fmri.images.grids import Grid, only_reorients

# nibabel's classes for NIfTI-1, NIfTI-2 and Analyze pairs all derive from this.
Image = nib.AnalyzeImage
MAX_VOXELS = 2**26
MAX_FRAMES = 50_000
MAX_VALUES = 2**33
REPETITION_TIME_RANGE = (0.02, 30.0)
SIMULATED = "simulated by monai_fmri"
# By the bits of NIfTI's `xyzt_units`; some tools leave the two spare ones set.
SPACE_BITS, MILLIMETRES_PER_UNIT = 0x07, {1: 1e3, 2: 1.0, 3: 1e-3}
TIME_BITS, SECONDS_PER_UNIT = 0x38, {8: 1.0, 16: 1e-3, 24: 1e-6}
VOXEL_SIZE_RANGE = (0.02, 100.0)
SPACE_OF_CODE = {1: "scanner", 3: "template", 4: "template", 5: "template"}


@dataclass(frozen=True)
class Header:
    """One run's geometry and timing. `files` is a 4D image, or its 3D frames in order."""

    files: tuple[Path, ...]
    grid: Grid
    n_frames: int
    repetition_time: float | None
    space: str
    simulated: bool


def open_image(path: Path) -> Image:
    """A nibabel image whose header is sound and within the size limits."""
    check_present(path)
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. Download or copy it again.")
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
    if voxels > MAX_VOXELS or frames > MAX_FRAMES or voxels * frames > MAX_VALUES:
        raise InputError(
            f"{path}: the header claims shape {shape}, past the limit of {MAX_VOXELS:,} voxels, {MAX_FRAMES:,} frames "
            f"and {MAX_VALUES:,} values. Check that the file is sound."
        )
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


def numeric_order(paths: Sequence[Path]) -> list[Path]:
    """`vol_2` before `vol_10`."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def read_header(files: Sequence[Path]) -> Header:
    first = open_image(files[0])
    grid, n_frames = grid_of(first), frame_count(first)
    if len(files) > 1:
        for path in files:
            image = open_image(path)
            if frame_count(image) > 1:
                raise InputError(f"{path}: a series of files must hold 3D frames, but this one is 4D.")
            if not only_reorients(grid_of(image), grid) or not np.allclose(
                grid_of(image).affine, grid.affine, atol=1e-3
            ):
                raise InputError(f"{path}: not on the grid of {files[0].name}. Use the resliced frames.")
        n_frames = len(files)
    if n_frames < 2:
        raise InputError(f"{files[0]}: a single 3D volume, but a run needs a 4D image or a series of 3D files.")
    header = first.header
    repetition_time, space = None, "unknown"
    if isinstance(header, nib.Nifti1Header):
        space = SPACE_OF_CODE.get(int(header["sform_code"]) or int(header["qform_code"]), "unknown")
        unit = SECONDS_PER_UNIT.get(int(header["xyzt_units"]) & TIME_BITS)
        if unit and len(files) == 1 and header["pixdim"][4] > 0:
            repetition_time = round(float(header["pixdim"][4]) * unit, 6)
    simulated = header["descrip"].item().startswith(SIMULATED.encode())
    return Header(tuple(files), grid, n_frames, repetition_time, space, simulated)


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
