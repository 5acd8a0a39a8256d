import math

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from monai_fmri.errors import InputError
from monai_fmri.transforms.base import DictionaryTwin, Mask, MaskSource, copied, like, plain


class SigmoidNormalize(Transform):
    """`low + (high - low) / (1 + beta * exp(-x))` of values clipped to `±clip`; zero outside `mask`, if given.

    Feed it percent signal change: raw intensities all become `high`.
    """

    def __init__(
        self, mask: MaskSource | None = None, beta: float = 2.5, clip: float = 100, low: float = 0.25, high: float = 1
    ) -> None:
        if beta <= 0 or clip <= 0 or low >= high:
            raise InputError("`beta` and `clip` must be positive, and `low` must be below `high`.")
        self.mask = None if mask is None else Mask(mask)
        self.beta, self.clip, self.low, self.high = beta, clip, low, high

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        values = copied(plain(image)).float().nan_to_num_().clamp_(-self.clip, self.clip)
        values.sub_(math.log(self.beta)).sigmoid_().mul_(self.high - self.low).add_(self.low)
        if self.mask is not None:
            values *= torch.as_tensor(self.mask.on(image), dtype=values.dtype, device=values.device)
        return like(values, image)


class SigmoidNormalized(DictionaryTwin):
    """`SigmoidNormalize` for each of `keys`."""

    def __init__(
        self,
        keys: KeysCollection,
        mask: MaskSource | None = None,
        beta: float = 2.5,
        clip: float = 100,
        low: float = 0.25,
        high: float = 1,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, SigmoidNormalize(mask, beta, clip, low, high), allow_missing_keys)
