"""Small layers that several networks use."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from monai_fmri.images.connectivity import region_means


class Rescale(nn.Module):
    """Subtracts one mean and divides by one deviation, both set from the training data."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("deviation", torch.tensor(1.0))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) / self.deviation


class GaussianNoise(nn.Module):
    """Adds noise in training only."""

    def __init__(self, deviation: float) -> None:
        super().__init__()
        self.deviation = float(deviation)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.add(values, torch.randn_like(values), alpha=self.deviation) if self.training else values


class Dropout(nn.Dropout):
    """On a CPU, PyTorch's takes longer to draw its numbers than a small Transformer takes for its products."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting() or not (self.training and values.is_cpu and 0 < self.p < 1):
            return functional.dropout(values, self.p, self.training)
        return values * self._mask(values)

    @torch.jit.unused
    def _mask(self, values: torch.Tensor) -> torch.Tensor:
        """One 64-bit number makes four of 16 bits."""
        drawn = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        is_kept = drawn[: values.numel()].float().ge_(2**16 * (self.p - 0.5))
        return is_kept.mul_(1 / (1 - self.p)).view(values.shape)


class SlowLinear(nn.Linear):
    """A linear map scaled down by its width, because Adam moves every weight at one pace however many there are."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, bias=False)
        self.gain = min(1.0, 10 / math.sqrt(in_features))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.gain * functional.linear(values, self.weight)


class Coarsen(nn.Module):
    """Averages cubes of voxels, the smallest that leave at most `max_voxels`. None keeps every voxel."""

    along_x: torch.Tensor
    along_y: torch.Tensor
    along_z: torch.Tensor

    def __init__(self, shape: Sequence[int], max_voxels: int | None) -> None:
        super().__init__()
        step = 1
        while max_voxels and math.prod(-(-side // step) for side in shape) > max_voxels:
            step += 1
        self.shape = [-(-side // step) for side in shape]
        self.step = step
        # Three small matrix products run several times faster than a 3D pooling kernel.
        for axis, side in zip("xyz", shape, strict=True):
            cells = functional.one_hot(torch.arange(side) // step).float()
            self.register_buffer(f"along_{axis}", cells / cells.sum(dim=0))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.step == 1 or list(images.shape[2:]) == self.shape:  # Training coarsens each frame only once.
            return images
        slabs = (self.along_x.T @ images.flatten(3)).unflatten(3, images.shape[3:])
        return self.along_y.T @ (slabs @ self.along_z)


class PatchMeans(nn.Module):
    """Averages the points of a surface to at most `max_voxels` patches. `patch_of` is set from the cohort's space."""

    patch_of: torch.Tensor

    def __init__(self, shape: Sequence[int], max_voxels: int | None) -> None:
        super().__init__()
        self.count = min(shape[0], max_voxels or shape[0])
        self.shape, self.step = [self.count], -(-shape[0] // self.count)
        self.register_buffer("patch_of", torch.arange(shape[0]) * self.count // shape[0])

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return frames if frames.shape[-1] == self.count else region_means(frames, self.patch_of, self.count)


class NarrowConv3d(nn.Conv3d):
    """A 3×3×3 convolution of few channels, with the weights and the function of the plain one with a padding of 1.

    On a CPU with only AVX2, oneDNN's quick kernel for the weights' gradient cannot pad the first axis itself.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.pads_first = torch.backends.cpu.get_cpu_capability() == "AVX2"

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.pads_first and self.training and images.is_cpu and images.shape[2] > 2:
            padded = functional.pad(images, [0, 0, 0, 0, 1, 1])
            return functional.conv3d(padded, self.weight, None, self.stride, [0, 1, 1])
        return functional.conv3d(images, self.weight, None, self.stride, self.padding)


class FoldedStem(nn.Conv3d):
    """A 7×7×7 convolution of stride 2, with the weights and the function of the plain one.

    Its kernels are slow for few input channels, so those are folded into eight times as many for a 4×4×4 convolution.
    The padding is always explicit: PyTorch 2.13's own corrupts memory on a CPU when the volume is small.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=7, stride=2, padding=3, bias=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.in_channels > 3:
            return functional.conv3d(functional.pad(images, [3, 3, 3, 3, 3, 3]), self.weight, stride=2)
        x, y, z = images.shape[2], images.shape[3], images.shape[4]
        padded = functional.pad(images, [4, 2 + z % 2, 4, 2 + y % 2, 4, 2 + x % 2])
        return functional.conv3d(_fold(padded), _fold(functional.pad(self.weight, [1, 0, 1, 0, 1, 0])))


def _fold(volumes: torch.Tensor) -> torch.Tensor:
    """Move each 2×2×2 cell into channels, stored channels-last."""
    n, channels, x, y, z = volumes.shape
    cells = volumes.reshape(n, channels, x // 2, 2, y // 2, 2, z // 2, 2).permute(0, 2, 4, 6, 1, 3, 5, 7)
    return cells.reshape(n, x // 2, y // 2, z // 2, 8 * channels).permute(0, 4, 1, 2, 3)
