"""Grad-CAM for each frame of a window.

A channel is weighted by its mean gradient, as in Grad-CAM, and before a global average that is all. A network that
keeps spatial position also has gradients that differ from cell to cell; those that stand out are added. Taking them
all would outline wherever the input is large, even with random weights.
"""

from dataclasses import dataclass

import numpy as np
import torch
from nibabel import affines
from torch import nn

from monai_fmri.data.layout import Layout
from monai_fmri.engines.stages import VOXELS_AT_ONCE
from monai_fmri.images.grids import Grid, resample
from monai_fmri.networks.band import AttentionPath

COARSEST_MM = 32.5
STANDS_OUT = 2.0


@dataclass(frozen=True)
class MapLayer:
    name: str
    step: int
    first_centre: float

    def on_box(self, cells: np.ndarray, layout: Layout) -> np.ndarray:
        """One map of cells, brought to the voxels of the layout's box."""
        box = layout.grid.cropped(layout.box)
        to_voxels = affines.from_matvec(self.step * np.eye(3), [self.first_centre - self.step] * 3)
        padded = np.pad(cells, 1, mode="edge")
        return resample(padded, Grid(padded.shape, box.affine @ to_voxels), box) * layout.box_mask


def _spatial_part(path: nn.Module) -> nn.Module:
    return path.encoder if isinstance(path, AttentionPath) else path


def map_layer(path: nn.Module, layout: Layout) -> MapLayer | None:
    """The deepest layer whose cells are no larger than those of the paper's last layer."""
    layers = [MapLayer(name, *cells) for name, cells in getattr(_spatial_part(path), "map_layers", {}).items()]
    fine = [layer for layer in layers if layer.step * layout.grid.voxel_size.max() <= COARSEST_MM]
    return fine[-1] if fine else next(iter(layers), None)


def margin(logits: torch.Tensor, label: int) -> torch.Tensor:
    """The class's logit above the mean, which unlike a probability does not saturate."""
    return logits[:, label] - logits.mean(dim=1)


def grad_cam(path: nn.Module, windows: torch.Tensor, label: int, layer: MapLayer) -> torch.Tensor:
    """Signed evidence for `label`, `(windows, frames, x, y, z)`; one frame for networks that mix frames at once."""
    seen: list[torch.Tensor] = []

    def keep(_module: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
        seen[:] = [output.detach().requires_grad_()]
        return seen[0]

    def evidence(score: torch.Tensor) -> torch.Tensor:
        [slopes] = torch.autograd.grad(score.sum(), seen[0])
        spread, mean = torch.std_mean(slopes, dim=(2, 3, 4), correction=0, keepdim=True)
        weights = slopes - (slopes - mean).clamp(-STANDS_OUT * spread, STANDS_OUT * spread)
        return (weights * seen[0].detach()).sum(dim=1)

    part = _spatial_part(path.eval())
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN's LSTM has no backward in eval mode.
        if not isinstance(path, AttentionPath):
            with part.get_submodule(layer.name).register_forward_hook(keep):
                return evidence(margin(path(windows), label))[:, None]
        with torch.no_grad():
            embeddings = path.embed(windows)
        [slopes] = torch.autograd.grad(margin(path.temporal(embeddings.requires_grad_()), label).sum(), embeddings)
        # Frame by frame from here, so that memory is that of a few frames.
        step = max(1, VOXELS_AT_ONCE // windows[0, 0].numel())
        chunks = zip(windows.flatten(0, 1).split(step), slopes.flatten(0, 1).split(step), strict=True)
        with part.get_submodule(layer.name).register_forward_hook(keep):
            maps = [evidence(part(frames[:, None]) * slope) for frames, slope in chunks]
    return torch.cat(maps).unflatten(0, windows.shape[:2])
