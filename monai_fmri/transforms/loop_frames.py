import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from monai_fmri.errors import InputError
from monai_fmri.transforms.base import DictionaryTwin, like, plain, whole_number


class LoopFrames(Transform):
    """Repeat a series from its start until it has `length` frames. A longer series is left as it is.

    The repeats show a model how long the series was, which inflates accuracy when classes differ in duration.
    """

    def __init__(self, length: int) -> None:
        self.length = whole_number("length", length, 1)

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        if len(image) == 0:
            raise InputError("cannot loop a series that has no frames.")
        return like(plain(image)[torch.arange(max(self.length, len(image))) % len(image)], image)


class LoopFramesd(DictionaryTwin):
    """`LoopFrames` for each of `keys`."""

    def __init__(self, keys: KeysCollection, length: int, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, LoopFrames(length), allow_missing_keys)
