from collections.abc import Sequence

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Crop, InvertibleTransform

from monai_fmri.errors import InputError
from monai_fmri.images.grids import Box, bounding_box
from monai_fmri.transforms.base import DictionaryTwin, Item, Mask, MaskSource, copied, like, plain


class CropToMask(Crop):
    """Crop to the box round `mask`, the same for every image of a cohort. Inverting pads with zeros.

    `size` grows the box evenly: `(75, 93, 81)` with the HCP mask gives the crop of the BAnD paper. As a config's
    `crop` it needs no `mask`, because the bundle gives it the cohort's.
    """

    def __init__(self, mask: MaskSource | None = None, size: Sequence[int] | None = None) -> None:
        super().__init__(lazy=False)
        self.mask, self.size = None if mask is None else Mask(mask), size

    def box(self, mask: np.ndarray) -> Box:
        return bounding_box(mask, self.size)

    def __call__(self, image: NdarrayOrTensor, lazy: bool | None = None) -> torch.Tensor:  # type: ignore[override]
        if self.mask is None:
            raise InputError("CropToMask needs a `mask`, so that every image gets the same box.")
        view = super().__call__(like(plain(image), image), self.box(self.mask.on(image)), lazy=False)
        return like(copied(plain(view)), view)


class CropToMaskd(DictionaryTwin, InvertibleTransform):
    """`CropToMask` for each of `keys`."""

    def __init__(
        self,
        keys: KeysCollection,
        mask: MaskSource,
        size: Sequence[int] | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        self.crop = CropToMask(mask, size)
        super().__init__(keys, self.crop, allow_missing_keys)

    def inverse(self, data: Item) -> Item:
        return self.applied(self.crop.inverse, data)
