"""Give a compact encoder a start, in closed form, from its training windows.

From random weights, a few hundred windows are learned by heart before the response is found.
"""

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.data.datasets import SampleDataset
from monai_fmri.data.layout import Layout
from monai_fmri.networks.encoders import CompactEncoder

MOST_WINDOWS = 2000
KEPT_VALUES = 2**24
TIME_BINS = 6
NULL_RATIO = 2.0
LEAST_FOCUS = 0.5
POWER = 3
AGREEMENT = 6.0
START_DEVIATION = 0.5


@torch.no_grad()
def warm_start(encoder: CompactEncoder, dataset: SampleDataset, layout: Layout, is_trained: bool) -> None:
    """Focus on voxels that respond to events, and turn the shortcut towards the directions that vary most.

    An encoder that `is_trained` keeps its weights, and its focus is only widened to the new responses.
    """
    sums: dict[int, torch.Tensor] = {}
    counts: dict[int, int] = {}
    kept: dict[str, list[torch.Tensor]] = {}
    squares, power = torch.zeros(2, encoder.focus.numel())
    for index in np.random.default_rng(0).permutation(len(dataset))[:MOST_WINDOWS].tolist():
        item = dataset[index]
        window, label = torch.as_tensor(item["image"]).float(), item["label"]
        window = encoder.coarsen((layout.unpack(window) if window.ndim == 2 else window)[:, None]).flatten(1)
        binned = functional.adaptive_avg_pool1d(window.T, min(TIME_BINS, len(window))).T
        sums[label], counts[label] = sums.get(label, 0) + binned, counts.get(label, 0) + 1
        squares += binned.square().mean(dim=0)
        power += window.square().mean(dim=0)
        if sum(counts.values()) * binned.numel() < KEPT_VALUES:
            kept.setdefault(dataset.data[index].subject, []).append(binned)
    n = sum(counts.values())
    # An F ratio: the energy of each class's mean time course against that of the noise.
    between = sum(total.square().mean(dim=0) / counts[label] for label, total in sums.items())
    ratio = between / len(sums) / ((squares - between) / max(n - len(sums), 1)).clamp_min(1e-12)
    inside, power = power > 0, power / n
    focus = _unit_scale(((ratio.clamp_max(1e3) - NULL_RATIO).clamp_min(0) + LEAST_FOCUS).sqrt() * inside, power)
    if is_trained:
        focus = _unit_scale(torch.hypot(focus, _unit_scale(encoder.focus.flatten(), power)), power)
    else:
        encoder.shortcut.weight.copy_(_shared_directions(kept, focus, encoder.embedding_size) / encoder.shortcut.gain)
    encoder.focus.copy_(focus.reshape(encoder.focus.shape))


def _shared_directions(windows: dict[str, list[torch.Tensor]], focus: torch.Tensor, count: int) -> torch.Tensor:
    """Random directions, turned by power iteration towards those that vary most in every subject.

    Weights that subjects do not agree on are dropped: they would hold single subjects' noise, which identifies them.
    """
    subjects = [(frames := torch.cat(own) * focus) - frames.mean(dim=0) for own in windows.values()]
    weights = torch.randn(count, len(focus))
    for step in range(POWER):
        total, squares = torch.zeros(2, *weights.shape)
        for frames in subjects:
            turned = weights @ frames.T @ frames
            total, squares = total + turned, squares + turned.square()
        if step == POWER - 1 and len(subjects) > 2:
            error = (len(subjects) * squares - total.square()) / (len(subjects) - 1)
            total *= (1 - AGREEMENT * error / total.square().clamp_min(1e-30)).clamp(0, 1)
        spread = torch.cat([frames @ total.T for frames in subjects]).std()
        weights = total * START_DEVIATION / spread.clamp_min(1e-30)
    return weights


def _unit_scale(focus: torch.Tensor, power: torch.Tensor) -> torch.Tensor:
    """So that the focused input has unit variance, which is what the training noise is measured against."""
    return focus / (focus.square() * power)[power > 0].mean().sqrt().clamp_min(1e-12)
