from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Crop, InvertibleTransform

from monai_fmri.images.grids import bounding_box
from monai_fmri.transforms.base import DictionaryTwin, Mask, MaskSource, like, plain


class CropToMask(Crop):
    """Crop to the box round `mask`, the same for every image of a cohort. Inverting pads with zeros.

    `size` grows the box evenly: `(75, 93, 81)` with the HCP mask gives the crop of the BAnD paper.
    """

    def __init__(self, mask: MaskSource, size: Sequence[int] | None = None) -> None:
        super().__init__(lazy=False)
        self.mask, self.size = Mask(mask), size

    def __call__(self, image: NdarrayOrTensor, lazy: bool | None = None) -> torch.Tensor:  # type: ignore[override]
        box = bounding_box(self.mask.on(image), self.size)
        return super().__call__(like(plain(image), image), box, lazy=False).clone()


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

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return self.applied(self.crop.inverse, data)
