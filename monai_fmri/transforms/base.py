"""What the transforms share: tensor conversion, masks and the dictionary twin."""

import json
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_fmri.errors import InputError
from monai_fmri.files import JsonValue
from monai_fmri.images.geometry import Geometry, geometry_from_dict, moved
from monai_fmri.images.grids import Grid
from monai_fmri.images.masks import read_mask

# A row of a MONAI data list, whose paths become tensors as it goes through a chain.
Item = Mapping[Hashable, JsonValue]
MaskSource = str | Path | NdarrayOrTensor
# The key of the metadata that tell grayordinates or parcels. It holds JSON, because a loader can collate text.
POINTS = "points"
HUGE_BYTES = 2**22


def plain(image: NdarrayOrTensor) -> torch.Tensor:
    """The values without metadata. They may share memory with `image`."""
    if isinstance(image, np.ndarray):
        return torch.from_numpy(np.require(image, image.dtype.newbyteorder("="), ["C", "W"]))
    return image.as_tensor() if isinstance(image, MetaTensor) else image


def copied(values: torch.Tensor) -> torch.Tensor:
    """NumPy asks the system for huge pages, which a whole run fills several times faster than PyTorch's small ones."""
    if not values.is_cpu or values.nbytes < HUGE_BYTES:
        return values.clone()
    return torch.from_numpy(np.empty(values.nbytes, np.uint8)).view(values.dtype).view(values.shape).copy_(values)


def like(values: torch.Tensor, image: NdarrayOrTensor) -> torch.Tensor:
    """`values` with their own copy of the metadata of `image`, if it has any."""
    if not isinstance(image, MetaTensor):
        return values
    if image.pending_operations:
        raise InputError("the image has pending lazy operations; put ApplyPending before this transform.")
    return MetaTensor(values, meta=deepcopy(image.meta), applied_operations=deepcopy(image.applied_operations))


def whole_number(name: str, value: int, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"`{name}` must be a whole number of frames, at least {minimum}; got {value!r}.")
    return int(value)


class Mask:
    """A mask from a file or an array. With affines on both sides, it follows the image's grid and orientation."""

    def __init__(self, source: MaskSource) -> None:
        self.grid: Geometry | None = None
        if isinstance(source, str | Path):
            self.values, self.grid = read_mask(Path(source))
            return
        values = plain(source).cpu().numpy() > 0
        self.values = values[0] if values.ndim == 4 and len(values) == 1 else values
        if not self.values.any():
            raise InputError("the mask is empty.")
        self.grid = grid_of(source, self.values.shape)

    def on(self, image: NdarrayOrTensor) -> np.ndarray:
        shape = tuple(image.shape[1:])
        target = grid_of(image, shape)
        if self.grid is not None and target is not None:
            inside = moved(self.values.astype(np.float32), self.grid, target, "the mask") >= 0.5
            if not inside.any():
                raise InputError("the mask covers no voxel of the image. Check that both are in one space.")
            return np.ascontiguousarray(inside)
        if self.values.shape != shape:
            raise InputError(f"the mask has shape {self.values.shape}, but the image's frames have {shape}.")
        return self.values


def grid_of(image: NdarrayOrTensor, shape: tuple[int, ...]) -> Geometry | None:
    if isinstance(image, MetaTensor) and POINTS in image.meta:
        return _parsed(image.meta[POINTS])
    # MONAI fills in the identity where a tensor has no affine.
    if not isinstance(image, MetaTensor) or np.array_equal(image.affine.numpy(), np.eye(4)):
        return None
    return Grid(shape, image.affine.numpy())


@lru_cache(maxsize=8)
def _parsed(points: str) -> Geometry:
    return geometry_from_dict(json.loads(points))


def on_points(values: torch.Tensor, grid: Geometry, image: NdarrayOrTensor | None = None) -> MetaTensor:
    """`values` that lie on `grid`, with the other metadata of `image`."""
    result = MetaTensor(like(values, image) if isinstance(image, MetaTensor) else values)
    result.affine = torch.tensor(grid.affine if isinstance(grid, Grid) else np.eye(4))
    if not isinstance(grid, Grid):
        result.meta[POINTS] = json.dumps(grid.to_dict())
    return result


def repeating_absent_frames(series: np.ndarray) -> np.ndarray:
    """In `(frames, points)`, frames that are all NaN are made to repeat another; returns which frames are not."""
    present = ~np.isnan(series).all(axis=1)
    series[~present] = series[present.argmax()]
    return present


class DictionaryTwin(MapTransform):
    """Applies one array transform to each key."""

    def __init__(
        self, keys: KeysCollection, transform: Callable[[NdarrayOrTensor], torch.Tensor], allow_missing_keys: bool
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = transform

    def __call__(self, data: Item) -> Item:
        return self.applied(self.transform, data)

    def applied(self, function: Callable[..., torch.Tensor], data: Item) -> Item:
        return {**data, **{key: function(data[key]) for key in self.key_iterator(data)}}
