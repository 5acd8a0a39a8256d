"""The largest input that is read, and the mark of simulated data."""

from pathlib import Path

from monai_fmri.errors import InputError
from monai_fmri.files import check_present

MAX_VOXELS = 2**26
MAX_FRAMES = 50_000
MAX_VALUES = 2**33
MAX_PARCELS = 20_000
SIMULATED = "simulated by monai_fmri"


def check_not_empty(path: Path) -> None:
    check_present(path)
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. Download or copy it again.")


def check_size(path: Path, shape: tuple[int, ...], points: int, frames: int) -> None:
    if points > MAX_VOXELS or frames > MAX_FRAMES or points * frames > MAX_VALUES:
        raise InputError(
            f"{path}: the header claims shape {shape}, past the limit of {MAX_VOXELS:,} voxels, {MAX_FRAMES:,} frames "
            f"and {MAX_VALUES:,} values. Check that the file is sound."
        )
