"""Voxel grids, their boxes and their orientations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import affines, orientations

from monai_fmri.files import Json

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """A 3D array shape and the affine from its indices to millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    kind = "volume"
    point, points = "voxel", "voxels"

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def voxel_size(self) -> np.ndarray:
        return affines.voxel_sizes(self.affine)

    @property
    def key(self) -> tuple[float, ...]:
        """Equal for grids that agree to a hundredth of a millimetre."""
        return (*self.shape, *(np.round(self.affine[:3], 2).ravel() + 0.0).tolist())

    def __str__(self) -> str:
        sizes = "×".join(f"{size:.3g}" for size in self.voxel_size)
        return f"{'×'.join(map(str, self.shape))} at {sizes} mm, {''.join(orientations.aff2axcodes(self.affine))}"

    @cached_property
    def orientation(self) -> np.ndarray:
        return orientations.io_orientation(self.affine)

    def canonical(self) -> "Grid":
        """The same voxels with axes running right, anterior and superior."""
        shape = tuple(self.shape[axis] for axis in np.argsort(self.orientation[:, 0]))
        return Grid(shape, self.affine @ orientations.inv_ornt_aff(self.orientation, self.shape))

    def cropped(self, box: Box) -> "Grid":
        shift = affines.from_matvec(np.eye(3), [side.start for side in box])
        return Grid(tuple(side.stop - side.start for side in box), self.affine @ shift)

    def with_voxel_size(self, millimetres: float) -> "Grid":
        steps = np.where(np.array(self.shape) > 1, millimetres / self.voxel_size, 1.0)
        shape = np.ceil(np.array(self.shape) / steps - 1e-6).astype(int).tolist()
        return Grid(tuple(shape), self.affine @ affines.from_matvec(np.diag(steps), (steps - 1) / 2))

    def to_dict(self) -> Json:
        return {"shape": [int(side) for side in self.shape], "affine": self.affine.tolist()}

    @classmethod
    def from_dict(cls, stored: Json) -> "Grid":
        return cls(tuple(stored["shape"]), np.array(stored["affine"]))


def bounding_box(mask: np.ndarray, size: Sequence[int] | None = None) -> Box:
    """The tightest box round `mask`, grown evenly to `size` as far as the array allows."""
    box = []
    for axis, extent in enumerate(mask.shape):
        inside = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        start, tight = int(inside[0]), int(inside[-1] - inside[0] + 1)
        width = max(tight, min(size[axis], extent)) if size else tight
        start = min(max(start - (width - tight + 1) // 2, 0), extent - width)
        box.append(slice(start, start + width))
    return tuple(box)


def only_reorients(source: Grid, target: Grid) -> bool:
    first, second = source.canonical(), target.canonical()
    return first.shape == second.shape and np.allclose(first.affine, second.affine, atol=1e-3)


def reorient(volume: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """`(X, Y, Z, ...)`."""
    return orientations.apply_orientation(volume, orientations.ornt_transform(source.orientation, target.orientation))
