"""Give a default encoder a start, in closed form, from its training windows.

From random weights, a few hundred windows are learned by heart before the response is found.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from monai_fmri.data.datasets import SampleDataset
from monai_fmri.estimators.covariance import factor_covariance
from monai_fmri.networks.encoders import ShortcutEncoder, SurfaceEncoder
from monai_fmri.networks.layers import PatchMeans
from monai_fmri.spaces.base import Space

# These bound time and memory.
MOST_WINDOWS = 2000
KEPT_VALUES = 2**24
TIME_BINS = 6
NOISE_FRAMES = 2048


class Whitened(nn.Module):
    """For training a linear map as if its input were whitened: its weights are `start + learned W`.

    `W = I - V' (1 - (1 + s^2)^-1/2) V` whitens the noise's factors, whose singular vectors and values are `V` and `s`.
    Gradient descent would otherwise follow the noise that voxels share. Only the product is kept after training, as
    the factors could identify the subjects that they came from.
    """

    start: torch.Tensor
    directions: torch.Tensor
    damping: torch.Tensor

    def __init__(self, start: torch.Tensor, residuals: torch.Tensor, rank: int = 128) -> None:
        super().__init__()
        inside = residuals.any(dim=0)
        factors = factor_covariance(residuals[:, inside], rank).factors if inside.any() else torch.empty(0, 0)
        _, values, vectors = torch.linalg.svd(factors, full_matrices=False)
        directions = torch.zeros(len(vectors), len(inside))
        directions[:, inside] = vectors
        buffers = {"start": start.clone(), "directions": directions, "damping": 1 - (1 + values**2).rsqrt()}
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, learned: torch.Tensor) -> torch.Tensor:
        with torch.autocast(learned.device.type, enabled=False):
            return self.start + learned - (learned @ self.directions.T * self.damping) @ self.directions

    def right_inverse(self, weights: torch.Tensor) -> torch.Tensor:
        """Training begins at `start`."""
        return torch.zeros_like(weights)


def follow_the_cortex(network: nn.Module, space: Space) -> None:
    """Make the patches and areas of any part of `network` those of `space`."""
    for module in network.modules():
        means = getattr(module, "coarsen", None)
        if not isinstance(means, PatchMeans):
            continue
        patches = space.patches(means.count) if means.step > 1 else np.flatnonzero(space.mask)
        means.patch_of.copy_(space.patches_on_box(patches, means.count))
        if isinstance(module, SurfaceEncoder):
            area_of = np.full(means.count, module.n_areas)
            area_of[patches] = space.patches(module.n_areas)
            module.area_of.copy_(torch.from_numpy(area_of))


@torch.no_grad()
def warm_start(
    encoder: ShortcutEncoder, dataset: SampleDataset, is_trained: bool, null_ratio: float = 2.0, floor: float = 0.5
) -> Whitened:
    """Focus on voxels that respond to events, and return the noise model with which to train the shortcut.

    A quarter of the shortcut starts at the directions that vary most. Whitening would hide those, and they may hold a
    signal that no class mean shows, such as an order. All else starts at zero, and so adds no noise.

    A voxel's focus is `sqrt(max(F - null_ratio, 0) + floor)`, where `F` is the energy of the classes' mean time courses
    over that of the noise. Noise alone seldom passes `null_ratio`, and `floor` leaves no voxel out of reach.
    An encoder that `is_trained` keeps its weights, and its focus is only widened to the new responses.
    """
    sums: dict[int, torch.Tensor] = {}
    counts: dict[int, int] = {}
    kept: dict[str, list[torch.Tensor]] = {}
    noise: list[tuple[int, torch.Tensor, torch.Tensor]] = []
    frames_each, random = -(-NOISE_FRAMES // len(dataset)), np.random.default_rng(0)
    squares, power = torch.zeros(2, encoder.focus.numel())
    for index in np.random.default_rng(0).permutation(len(dataset))[:MOST_WINDOWS].tolist():
        item = dataset[index]
        window, label = dataset.unpacked(item["image"]), item["label"]
        window = encoder.coarsen(window[:, None]).flatten(1)
        binned = functional.adaptive_avg_pool1d(window.T, min(TIME_BINS, len(window))).T
        sums[label], counts[label] = sums.get(label, 0) + binned, counts.get(label, 0) + 1
        squares += binned.square().mean(dim=0)
        power += window.square().mean(dim=0)
        if len(noise) * frames_each < NOISE_FRAMES:
            drawn = torch.from_numpy(random.permutation(len(window))[:frames_each])
            noise.append((label, drawn * len(binned) // len(window), window[drawn]))
        if sum(counts.values()) * binned.numel() < KEPT_VALUES:
            kept.setdefault(dataset.data[index].subject, []).append(binned)
    n = sum(counts.values())
    between = sum(total.square().mean(dim=0) / counts[label] for label, total in sums.items())
    ratio = between / len(sums) / ((squares - between) / max(n - len(sums), 1)).clamp_min(1e-12)
    inside, power = power > 0, power / n
    focus = _unit_scale(((ratio.clamp_max(1e3) - null_ratio).clamp_min(0) + floor).sqrt() * inside, power)
    if is_trained:
        focus = _unit_scale(torch.hypot(focus, _unit_scale(encoder.focus.flatten(), power)), power)
    else:
        directions = _shared_directions(kept, focus, -(-encoder.embedding_size // 4))
        encoder.shortcut.weight.zero_()[: len(directions)] = directions / encoder.shortcut.gain
        if encoder.from_maps is not None:
            encoder.from_maps.weight.zero_()
    encoder.focus.copy_(focus.reshape(encoder.focus.shape))
    residuals = torch.cat([frames - sums[label][bins] / counts[label] for label, bins, frames in noise])
    return Whitened(encoder.shortcut.weight, residuals * focus)


def _shared_directions(
    windows: dict[str, list[torch.Tensor]],
    focus: torch.Tensor,
    count: int,
    steps: int = 3,
    least_t_squared: float = 6.0,
) -> torch.Tensor:
    """Random directions, turned by power iteration towards those that vary most in every subject.

    A weight is shrunk by `1 - least_t_squared / t^2` for its t value over subjects, so those with p over 0.02 are
    dropped: they would hold single subjects' noise, which identifies them. The embeddings start at a deviation of 1/2.
    """
    subjects = [(frames := torch.cat(parts) * focus) - frames.mean(dim=0) for parts in windows.values()]
    weights = torch.randn(count, len(focus))
    for step in range(steps):
        total, squares = torch.zeros(2, *weights.shape)
        for frames in subjects:
            turned = weights @ frames.T @ frames
            total, squares = total + turned, squares + turned.square()
        if step == steps - 1 and len(subjects) > 2:
            error = (len(subjects) * squares - total.square()) / (len(subjects) - 1)
            total *= (1 - least_t_squared * error / total.square().clamp_min(1e-30)).clamp(0, 1)
        spread = torch.cat([frames @ total.T for frames in subjects]).std()
        weights = total / 2 / spread.clamp_min(1e-30)
    return weights


def _unit_scale(focus: torch.Tensor, power: torch.Tensor) -> torch.Tensor:
    """So that the focused input has unit variance, which is what the training noise is measured against."""
    return focus / (focus.square() * power)[power > 0].mean().sqrt().clamp_min(1e-12)
