"""Give transforms volumes unless they are known to act alike on packed voxels."""

from collections.abc import Callable, Iterator

import monai.transforms
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, ResizeWithPadOrCrop, Spacing

from monai_fmri import transforms
from monai_fmri.images.grids import Grid
from monai_fmri.spaces.base import Space
from monai_fmri.transforms.base import on_points

# None of these looks at where a voxel lies.
POSITION_FREE = (
    *(transforms.LoopFramesd, transforms.TemporalWindowd, transforms.RandTemporalWindowd, transforms.BlockFramesd),
    *(transforms.StandardizeVoxelsd, monai.transforms.Identityd, monai.transforms.EnsureTyped),
    *(monai.transforms.ToTensord, monai.transforms.CastToTyped),
)
INTENSITY_WORDS = ("Intensity", "GaussianNoise", "RicianNoise", "Contrast", "Histogram")


def _steps(transform: Callable | None) -> Iterator[Callable]:
    if isinstance(transform, Compose):
        for step in transform.transforms:
            yield from _steps(step)
    elif transform is not None:
        yield transform


def _acts_on_positions(step: Callable) -> bool | None:
    """None for a class of the user's own."""
    name, module = type(step).__name__, type(step).__module__
    if type(step) is transforms.SigmoidNormalized:
        return step.transform.mask is not None  # type: ignore[attr-defined]
    if not module.startswith(("monai.", "monai_fmri.")):
        return True if isinstance(step, monai.transforms.LazyTrait) else None
    is_intensity = module == "monai.transforms.intensity.dictionary" and any(word in name for word in INTENSITY_WORDS)
    return not (type(step) in POSITION_FREE or (is_intensity and "Mask" not in name))


def needs_volumes(transform: Callable | None, dense: bool | str) -> bool:
    """`dense` true gives volumes always. False keeps voxels packed for the user's own classes, and `auto` does not."""
    acts = [_acts_on_positions(step) for step in _steps(transform)]
    return any(acts) or (None in acts if dense == "auto" else bool(dense))


def as_volumes(packed: torch.Tensor, layout: Space) -> MetaTensor:
    grid = layout.grid
    return on_points(layout.unpack(packed), grid.cropped(layout.box) if isinstance(grid, Grid) else grid)


def in_network_shape(image: torch.Tensor, layout: Space) -> torch.Tensor:
    """After a crop, a turn or a change of resolution: the layout's voxel size again, centred in its box."""
    if list(image.shape[1:]) != layout.shape and isinstance(layout.grid, Grid):
        if isinstance(image, MetaTensor) and not np.allclose(sorted(image.pixdim), sorted(layout.grid.voxel_size)):
            image = Spacing(layout.grid.voxel_size.tolist(), scale_extent=True)(image)
        image = ResizeWithPadOrCrop(layout.shape)(image)
    return image
