from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple

from monai_fmri.images.headers import numeric_order, read_header, repetition_time_of
from monai_fmri.images.voxels import as_volumes, read_chunks
from monai_fmri.transforms.base import Item


class LoadBold(Transform):
    """Read a 4D image, or a list of 3D files, as a float32 `MetaTensor` shaped `(T, X, Y, Z)`; NaN becomes zero.

    `meta["repetition_time"]` is in seconds: `repetition_time` if given, else the header's.
    """

    def __init__(self, repetition_time: float | None = None) -> None:
        self.repetition_time = repetition_time

    def __call__(self, path: str | Path | Sequence[str | Path]) -> MetaTensor:
        header = read_header(numeric_order([Path(file) for file in ensure_tuple(path)]))
        repetition_time = repetition_time_of(header, self.repetition_time)
        chunks = [as_volumes(chunk, header.grid) for chunk in read_chunks(header)]
        values = np.empty((header.n_frames, *header.grid.shape), np.float32)
        np.concatenate(chunks, out=values)
        meta = {
            "repetition_time": repetition_time,
            "filename_or_obj": str(header.files[0]),
            "original_affine": header.grid.affine.copy(),
            "spatial_shape": np.array(header.grid.shape),
            "original_channel_dim": 0,
        }
        return MetaTensor(torch.from_numpy(values).nan_to_num_(0, 0, 0), torch.tensor(header.grid.affine), meta)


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
