"""GIFTI files, one for each hemisphere: values on the vertices, and meshes."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError

from monai_fmri.errors import InputError
from monai_fmri.files import write_bytes
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.images.limits import SIMULATED, check_not_empty, check_size

# How BIDS, HCP, FreeSurfer and nilearn mark the left and the right side in a name.
SIDE_MARKS = (("hemi-L", "hemi-R"), (".L.", ".R."), ("lh.", "rh."), ("_lh", "_rh"), ("left", "right"))
STRUCTURES = ("CortexLeft", "CortexRight")

_hemispheres = lru_cache(maxsize=8)(Grayordinates.of_hemispheres)


def is_gifti(path: Path) -> bool:
    return path.name.endswith((".gii", ".gii.gz"))


def both_hemispheres(files: Sequence[Path]) -> tuple[Path, Path]:
    """Left and right: the two given, or the one given and the other side's file beside it."""
    first = files[0]
    for marks in SIDE_MARKS:
        for own, other in (marks, marks[::-1]):
            if len(files) > 2 or own not in first.name:
                continue
            partner = files[1] if len(files) == 2 else first.with_name(other.join(first.name.rsplit(own, 1)))
            if other in partner.name and (partner.exists() or partner.is_symlink()):
                return (first, partner) if own == marks[0] else (partner, first)
            if len(files) == 1 or other in partner.name:
                side = "right" if own == marks[0] else "left"
                raise InputError(f"{first}: the {side} hemisphere is missing; there is no {partner.name}. Add it.")
    raise InputError(
        f"{first}: GIFTI needs one file for each hemisphere, with hemi-L and hemi-R, or .L. and .R., in their names."
    )


def shape_of(path: Path) -> tuple[int, int, bool]:
    """Frames, vertices and whether it is simulated, without decoding any values."""
    check_not_empty(path)
    try:
        root = ElementTree.parse(path).getroot()
        arrays = [array.attrib for array in root.iter("DataArray")]
        sizes = [(int(one["Dim0"]), int(one["Dim1"]) if one["Dimensionality"] == "2" else 1) for one in arrays]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path}: not a readable GIFTI file; it may be truncated ({error}). Copy it again.") from error
    if len({count for count, _ in sizes}) != 1 or any("POINTSET" in one.get("Intent", "") for one in arrays):
        raise InputError(f"{path}: holds no series of values on the vertices. A mesh belongs in `mesh`.")
    n_frames, n_vertices = sum(count for _, count in sizes), sizes[0][0]
    check_size(path, (n_vertices, n_frames), n_vertices, n_frames)
    return n_frames, n_vertices, any(value.text == SIMULATED for value in root.iterfind("MetaData/MD/Value"))


def describe_pair(left: Path, right: Path) -> tuple[Grayordinates, int, bool]:
    """The points, the number of frames, and whether it is simulated."""
    (n_frames, n_left, simulated), (n_others, n_right, _) = shape_of(left), shape_of(right)
    if n_frames != n_others:
        raise InputError(f"{left}: has {n_frames} frames, but {right.name} has {n_others}. Copy both again.")
    return _hemispheres(n_left, n_right), n_frames, simulated


def _load(path: Path) -> nib.GiftiImage:
    check_not_empty(path)
    try:
        return cast(nib.GiftiImage, nib.load(path))
    except (ImageFileError, ExpatError, OSError, EOFError, ValueError, KeyError, zlib.error) as error:
        raise InputError(f"{path}: not a readable GIFTI file; it may be damaged ({error}). Copy it again.") from error


def read_values(path: Path) -> np.ndarray:
    """`(frames, vertices)`."""
    return np.vstack([array.data.T for array in _load(path).darrays])


def write_values(paths: Sequence[Path], values: np.ndarray, grid: Grayordinates, simulated: bool = False) -> None:
    for path, name, (_, span) in zip(paths, STRUCTURES, grid.spans(), strict=True):
        facts = {"AnatomicalStructurePrimary": name} | ({"Description": SIMULATED} if simulated else {})
        arrays = [nib.gifti.GiftiDataArray(row[span].astype(np.float32)) for row in values]
        write_bytes(path, nib.GiftiImage(meta=nib.gifti.GiftiMetaData(facts), darrays=arrays).to_bytes())


@dataclass(frozen=True, eq=False)
class Mesh:
    """One hemisphere: `coordinates` `(vertices, 3)` in millimetres, and triangles of vertex numbers."""

    path: Path
    coordinates: np.ndarray
    faces: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Mesh":
        if re.search("inflated|sphere|flat", path.name) and "midthickness" not in path.name:
            raise InputError(f"{path}: distances on it are not the cortex's. Give the midthickness as `mesh`.")
        image = _load(path)
        points, faces = (image.get_arrays_from_intent(f"NIFTI_INTENT_{name}") for name in ("POINTSET", "TRIANGLE"))
        if not points or not faces or faces[0].data.max() >= len(points[0].data):
            raise InputError(f"{path}: not a mesh of vertices and triangles. `mesh` takes two .surf.gii files.")
        return cls(path, points[0].data.astype(float), faces[0].data.astype(np.int64))
