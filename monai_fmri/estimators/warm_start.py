"""Give a compact encoder a start, in closed form, from its training windows.

From random weights, a few hundred windows are learned by heart before the response is found.
"""

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.data.datasets import SampleDataset
from monai_fmri.networks.encoders import CompactEncoder

# These bound time and memory.
MOST_WINDOWS = 2000
KEPT_VALUES = 2**24
TIME_BINS = 6


@torch.no_grad()
def warm_start(
    encoder: CompactEncoder, dataset: SampleDataset, is_trained: bool, null_ratio: float = 2.0, floor: float = 0.5
) -> None:
    """Focus on voxels that respond to events, and turn the shortcut towards the directions that vary most.

    A voxel's focus is `sqrt(max(F - null_ratio, 0) + floor)`, where `F` is the energy of the classes' mean time courses
    over that of the noise. Noise alone seldom passes `null_ratio`, and `floor` leaves no voxel out of reach.
    An encoder that `is_trained` keeps its weights, and its focus is only widened to the new responses.
    """
    sums: dict[int, torch.Tensor] = {}
    counts: dict[int, int] = {}
    kept: dict[str, list[torch.Tensor]] = {}
    squares, power = torch.zeros(2, encoder.focus.numel())
    for index in np.random.default_rng(0).permutation(len(dataset))[:MOST_WINDOWS].tolist():
        item = dataset[index]
        window, label = dataset.unpacked(item["image"]), item["label"]
        window = encoder.coarsen(window[:, None]).flatten(1)
        binned = functional.adaptive_avg_pool1d(window.T, min(TIME_BINS, len(window))).T
        sums[label], counts[label] = sums.get(label, 0) + binned, counts.get(label, 0) + 1
        squares += binned.square().mean(dim=0)
        power += window.square().mean(dim=0)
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
        encoder.shortcut.weight.copy_(_shared_directions(kept, focus, encoder.embedding_size) / encoder.shortcut.gain)
    encoder.focus.copy_(focus.reshape(encoder.focus.shape))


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
