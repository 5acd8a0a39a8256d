from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple

from monai_fmri.images.headers import Header, numeric_order, read_header, repetition_time_of
from monai_fmri.images.values import map_number, read_all, read_map
from monai_fmri.transforms.base import Item, on_points

Paths = str | Path | Sequence[str | Path]


def _header(path: Paths, is_run: bool) -> Header:
    return read_header(numeric_order([Path(file) for file in ensure_tuple(path)]), is_run)


def _as_image(values: np.ndarray, header: Header) -> MetaTensor:
    tensor = torch.from_numpy(values)
    image = on_points(tensor if header.grid.kind == "parcels" else tensor.nan_to_num_(0, 0, 0), header.grid)
    image.meta |= {
        "filename_or_obj": str(header.files[0]),
        "original_affine": image.affine.numpy().copy(),
        "spatial_shape": np.array(header.grid.shape),
        "original_channel_dim": 0,
    }
    return image


class LoadBold(Transform):
    """Read a run as a float32 `MetaTensor`.

    A 4D image or a list of 3D files gives `(T, X, Y, Z)`, and a CIFTI series or GIFTI pair `(T, points)`; NaN becomes
    zero. A table gives `(T, parcels)`, in which n/a stays NaN. `meta["repetition_time"]` is in seconds:
    `repetition_time` if given, else the header's.
    """

    def __init__(self, repetition_time: float | None = None) -> None:
        self.repetition_time = repetition_time

    def __call__(self, path: Paths) -> MetaTensor:
        header = _header(path, is_run=True)
        repetition_time, values = repetition_time_of(header, self.repetition_time), read_all(header)
        values[list(header.absent)] = np.nan
        image = _as_image(values, header)
        image.meta["repetition_time"] = repetition_time
        return image


class LoadMap(Transform):
    """Read a ready-made map as a series of one frame. `frame`, from 0, picks it out of a file that holds several."""

    def __call__(self, path: Paths, frame: int | None = None) -> MetaTensor:
        header = _header(path, is_run=False)
        number = map_number(header, frame, header.files[0])
        # A small file can be written twice within one tick of the clock, and is quick to read again.
        is_large = header.n_frames > 1 and header.n_frames * header.grid.size > 2**20
        return _as_image((read_map(header, number) if is_large else read_all(header)[number])[None].copy(), header)


class LoadMapd(MapTransform):
    """`LoadMap` for each of `keys`, with the item's `"frame"` if it has one."""

    def __call__(self, data: Item) -> Item:
        return {**data, **{key: LoadMap()(data[key], data.get("frame")) for key in self.key_iterator(data)}}


class LoadBoldd(MapTransform):
    """`LoadBold` for each of `keys`. An item's own `"repetition_time"`, as in a data list, beats the header's."""

    def __init__(
        self, keys: KeysCollection, repetition_time: float | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.repetition_time = repetition_time

    def __call__(self, data: Item) -> Item:
        load = LoadBold(self.repetition_time or data.get("repetition_time"))
        return {**data, **{key: load(data[key]) for key in self.key_iterator(data)}}
