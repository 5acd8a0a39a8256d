"""CIFTI-2 files: rows of frames, maps or labels, over grayordinates or parcels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel import cifti2
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2.cifti2_axes import from_index_mapping
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from monai_fmri.errors import InputError
from monai_fmri.files import write_bytes
from monai_fmri.images.grayordinates import Grayordinates, Structure
from monai_fmri.images.grids import Grid
from monai_fmri.images.limits import SIMULATED, check_not_empty, check_size

ENDINGS = (".dtseries.nii", ".dscalar.nii", ".dlabel.nii", ".ptseries.nii", ".pscalar.nii")
EXTENSION_CODE = 32
PREFIX = "CIFTI_STRUCTURE_"
VALUES_AT_ONCE = 2**18
UNREADABLE = (
    *(ImageFileError, HeaderDataError, WrapStructError, cifti2.Cifti2HeaderError, ElementTree.ParseError),
    *(OSError, EOFError, ValueError, KeyError, IndexError),
)


def is_cifti(path: Path) -> bool:
    return path.name.endswith(ENDINGS)


@dataclass(frozen=True)
class Cifti:
    """`columns` are grayordinates, or the parcels' names."""

    values: ArrayProxy
    rows: cifti2.Axis
    columns: Grayordinates | tuple[str, ...]
    simulated: bool

    @property
    def repetition_time(self) -> float | None:
        is_timed = isinstance(self.rows, cifti2.SeriesAxis) and self.rows.unit == "SECOND" and self.rows.step > 0
        return round(float(self.rows.step), 6) if is_timed else None  # type: ignore[attr-defined]

    def blocks(self) -> Iterator[np.ndarray]:
        """`(rows, some columns)` in turn, which is the order in which the file holds them."""
        n_rows, n_columns = self.values.shape
        step = 1 + VALUES_AT_ONCE // n_rows
        return (self.values[:, start : start + step] for start in range(0, n_columns, step))


def open_cifti(path: Path) -> Cifti:
    """nibabel takes half a second to parse an HCP header, so the axis that all runs share is parsed only once."""
    check_not_empty(path)
    try:
        image = nib.Nifti2Image.from_filename(path, mmap=False)
        [xml] = [one.content for one in image.header.extensions if one.get_code() == EXTENSION_CODE]
        maps = {
            int(dimension): ElementTree.tostring(element)
            for element in ElementTree.fromstring(xml.rstrip(b"\0")).iter("MatrixIndicesMap")
            for dimension in element.attrib["AppliesToMatrixDimension"].split(",")
        }
        n_rows, n_columns = map(int, image.shape[4:])
        check_size(path, (n_rows, n_columns), n_columns, n_rows)
        rows, columns = _axis(maps[0]), _columns(maps[1])
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(
            f"{path}: not a readable CIFTI-2 file; it may be truncated ({error}). Copy it again."
        ) from error
    if columns is None or (columns.size if isinstance(columns, Grayordinates) else len(columns)) != n_columns:
        raise InputError(f"{path}: its columns are not the grayordinates or parcels of a CIFTI series or map.")
    values = cast(ArrayProxy, image.dataobj)
    if path.stat().st_size < (needed := values.offset + n_rows * n_columns * values.dtype.itemsize):
        raise InputError(f"{path}: truncated, {path.stat().st_size:,} of {needed:,} bytes. Copy it again.")
    simulated = image.header["descrip"].item().startswith(SIMULATED.encode())
    return Cifti(values.reshape((n_rows, n_columns)), rows, columns, simulated)


def _axis(element: bytes) -> cifti2.Axis:
    document = b'<CIFTI Version="2"><Matrix>' + element + b"</Matrix></CIFTI>"
    return from_index_mapping(Cifti2Extension.from_bytes(document).get_object().matrix[0])


@lru_cache(maxsize=8)
def _columns(element: bytes) -> Grayordinates | tuple[str, ...] | None:
    axis = _axis(element)
    if isinstance(axis, cifti2.ParcelsAxis):
        return tuple(axis.name.tolist())
    if not isinstance(axis, cifti2.BrainModelAxis):
        return None
    structures = []
    for name, span, _ in axis.iter_structures():
        count = int(axis.nvertices.get(name, 0))
        indices = axis.vertex[span] if count else np.ravel_multi_index(tuple(axis.voxel[span].T), axis.volume_shape)
        structures.append(Structure(str(name).removeprefix(PREFIX), count, indices))
    return Grayordinates(tuple(structures), Grid(axis.volume_shape, axis.affine) if axis.volume_shape else None)


@lru_cache(maxsize=1)
def _brain_models(grid: Grayordinates) -> cifti2.BrainModelAxis:
    vertices, voxels, names = np.full(grid.size, -1), np.full((grid.size, 3), -1), list[str]()
    for structure, span in grid.spans():
        names += [PREFIX + structure.name] * len(structure.indices)
        if structure.n_vertices:
            vertices[span] = structure.indices
        elif grid.volume:
            voxels[span] = np.column_stack(np.unravel_index(structure.indices, grid.volume.shape))
    affine, shape = (grid.volume.affine, grid.volume.shape) if grid.volume else (None, None)
    counts = {PREFIX + name: count for name, count in grid.density.items()}
    return cifti2.BrainModelAxis(np.array(names), voxels, vertices, affine, shape, counts)


def write_cifti(
    path: Path, values: np.ndarray, grid: Grayordinates, simulated: bool = False, labels: tuple[str, ...] = ()
) -> None:
    """`(rows, points)` as a dense scalar file or, given the names of `labels` from 1, as a dense label file."""
    rows: cifti2.Axis = cifti2.ScalarAxis([str(number + 1) for number in range(len(values))])
    if labels:
        table = {key: (name, (0.5, 0.5, 0.5, float(key > 0))) for key, name in enumerate(("???", *labels))}
        rows = cifti2.LabelAxis(["labels"], [table])
    image = nib.Cifti2Image(values.astype(np.float32), (rows, _brain_models(grid)))
    image.nifti_header.set_intent("ConnDenseLabel" if labels else "ConnDenseScalar")
    image.nifti_header["descrip"] = SIMULATED if simulated else ""
    write_bytes(path, image.to_bytes())
