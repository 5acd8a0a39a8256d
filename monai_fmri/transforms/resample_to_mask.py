import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from monai_fmri.images.grids import resample
from monai_fmri.transforms.base import DictionaryTwin, Mask, MaskSource, grid_of, like, plain


class ResampleToMask(Transform):
    """Bring each frame to the grid and orientation of `mask`, and zero what lies outside it.

    Interpolation is linear, and a coarser grid averages what it covers. Without both affines it only masks.
    """

    def __init__(self, mask: MaskSource) -> None:
        self.mask = Mask(mask)

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        values, source, target = plain(image).float(), grid_of(image, tuple(image.shape[1:])), self.mask.grid
        if source is None or target is None:
            return like(values * torch.as_tensor(self.mask.on(image), device=values.device), image)
        frames = np.stack([resample(frame, source, target) for frame in values.detach().cpu().numpy()])
        moved = like(torch.from_numpy(frames * self.mask.values).to(values.device), image)
        assert isinstance(moved, MetaTensor)
        moved.affine = torch.tensor(target.affine)
        return moved


class ResampleToMaskd(DictionaryTwin):
    """`ResampleToMask` for each of `keys`."""

    def __init__(self, keys: KeysCollection, mask: MaskSource, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, ResampleToMask(mask), allow_missing_keys)
