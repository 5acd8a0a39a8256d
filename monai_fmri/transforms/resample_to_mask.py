import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from monai_fmri.images.geometry import moved
from monai_fmri.transforms.base import DictionaryTwin, Mask, MaskSource, grid_of, like, on_points, plain


class ResampleToMask(Transform):
    """Bring each frame to the grid and orientation of `mask`, and zero what lies outside it.

    Interpolation is linear, and a coarser grid averages what it covers. Without both affines it only masks.
    Grayordinates are matched by vertex, and parcels by name.
    """

    def __init__(self, mask: MaskSource) -> None:
        self.mask = Mask(mask)

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        values, source, target = plain(image).float(), grid_of(image, tuple(image.shape[1:])), self.mask.grid
        if source is None or target is None:
            return like(values * torch.as_tensor(self.mask.on(image), device=values.device), image)
        frames = moved(values.detach().cpu().numpy(), source, target)
        inside = self.mask.values.astype(np.float32, order="C")
        return on_points(torch.from_numpy(np.multiply(frames, inside, order="C")).to(values.device), target, image)


class ResampleToMaskd(DictionaryTwin):
    """`ResampleToMask` for each of `keys`."""

    def __init__(self, keys: KeysCollection, mask: MaskSource, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, ResampleToMask(mask), allow_missing_keys)
