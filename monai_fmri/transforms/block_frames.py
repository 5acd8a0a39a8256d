from collections.abc import Sequence

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform
from monai.utils import ensure_tuple

from monai_fmri.errors import InputError
from monai_fmri.transforms.base import DictionaryTwin, copied, like, plain, whole_number


class BlockFrames(Transform):
    """Zero the given frames, counted from 0."""

    def __init__(self, frames: int | Sequence[int]) -> None:
        self.frames = [whole_number("frames", frame, 0) for frame in ensure_tuple(frames)]

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        if max(self.frames, default=0) >= len(image):
            raise InputError(f"cannot block frame {max(self.frames)} of a series of {len(image)} frames.")
        values = copied(plain(image))
        values[self.frames] = 0
        return like(values, image)


class BlockFramesd(DictionaryTwin):
    """`BlockFrames` for each of `keys`."""

    def __init__(self, keys: KeysCollection, frames: int | Sequence[int], allow_missing_keys: bool = False) -> None:
        super().__init__(keys, BlockFrames(frames), allow_missing_keys)
