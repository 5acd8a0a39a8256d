"""Where in each frame a network found its evidence: Grad-CAM (Selvaraju et al. 2017), or gradient × input.

Grad-CAM weights each channel by its mean gradient, which says nothing of an encoder that keeps position in its
weights. That one gets gradient × input, with only the gradients that stand out from their mean: taking them all would
outline wherever the input is large, even with random weights.
"""

from dataclasses import dataclass

import numpy as np
import torch
from nibabel import affines
from torch import nn

from monai_fmri.estimators.precomputed import VOXELS_AT_ONCE
from monai_fmri.images.grids import Grid
from monai_fmri.images.resampling import resample
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import ShortcutEncoder
from monai_fmri.spaces.base import Space

COARSEST_MM = 32.5
STANDS_OUT, FEWEST_TO_STAND_OUT = 2.0, 100


@dataclass(frozen=True)
class MapLayer:
    name: str
    step: int
    first_centre: float
    kind: str = "grad_cam"

    def on_box(self, cells: np.ndarray, layout: Space) -> np.ndarray:
        """`(frames, *cells)`, brought to the voxels of the layout's box."""
        if not isinstance(layout.grid, Grid):
            return cells * layout.box_mask
        box = layout.grid.cropped(layout.box)
        to_voxels = affines.from_matvec(self.step * np.eye(3), [self.first_centre - self.step] * 3)
        padded = np.pad(cells, [(0, 0), *[(1, 1)] * 3], mode="edge")
        return resample(padded, Grid(padded.shape[1:], box.affine @ to_voxels), box) * layout.box_mask


def _spatial_part(path: nn.Module) -> nn.Module:
    return path.encoder if isinstance(path, AttentionPath) else path


def map_layer(path: nn.Module, layout: Space) -> MapLayer | None:
    """The deepest layer whose cells are no larger than those of the paper's last layer."""
    part = _spatial_part(path)
    kind = "gradient_x_input" if isinstance(part, ShortcutEncoder) else "grad_cam"
    layers = [MapLayer(name, step, centre, kind) for name, (step, centre) in getattr(part, "map_layers", {}).items()]
    size = layout.grid.voxel_size.max() if isinstance(layout.grid, Grid) else 0
    fine = [layer for layer in layers if layer.step * size <= COARSEST_MM]
    return fine[-1] if fine else next(iter(layers), None)


def margin(logits: torch.Tensor, label: int) -> torch.Tensor:
    """The class's logit above the mean, which unlike a probability does not saturate."""
    return logits[:, label] - logits.mean(dim=1)


def grad_cam(path: nn.Module, windows: torch.Tensor, label: int, layer: MapLayer) -> torch.Tensor:
    """Signed evidence for `label`, `(windows, frames, *cells)`; one frame for networks that mix frames at once."""
    seen: list[torch.Tensor] = []

    def keep(_module: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
        seen[:] = [output.detach().requires_grad_()]
        return seen[0]

    def evidence(score: torch.Tensor) -> torch.Tensor:
        [slopes] = torch.autograd.grad(score.sum(), seen[0])
        spread, weights = torch.std_mean(slopes, dim=tuple(range(2, slopes.ndim)), correction=0, keepdim=True)
        if layer.kind == "gradient_x_input":
            bound = spread * (STANDS_OUT if slopes[0].numel() >= FEWEST_TO_STAND_OUT else 0)
            weights = slopes - (slopes - weights).clamp(-bound, bound)
        return (weights * seen[0].detach()).sum(dim=1)

    part = _spatial_part(path.eval())
    with torch.enable_grad():
        if not isinstance(path, AttentionPath):
            with part.get_submodule(layer.name).register_forward_hook(keep):
                return evidence(margin(path(windows), label))[:, None]
        with torch.no_grad():
            embeddings = path.embed(windows)
        # cuDNN's LSTM has no backward in eval mode. The convolutions need cuDNN's speed.
        with torch.backends.cudnn.flags(enabled=False, allow_tf32=False):
            [slopes] = torch.autograd.grad(margin(path.temporal(embeddings.requires_grad_()), label).sum(), embeddings)
        # Frame by frame from here, so that memory is that of a few frames.
        step = max(1, VOXELS_AT_ONCE // windows[0, 0].numel())
        chunks = zip(windows.flatten(0, 1).split(step), slopes.flatten(0, 1).split(step), strict=True)
        with part.get_submodule(layer.name).register_forward_hook(keep):
            maps = [evidence(part(frames[:, None]) * slope) for frames, slope in chunks]
    return torch.cat(maps).unflatten(0, windows.shape[:2])
