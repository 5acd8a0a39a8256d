"""Frame encoders: `(frames, 1, X, Y, Z)` to `(frames, embedding_size)`.

An encoder has an `embedding_size`. For Grad-CAM it may have `map_layers`, finest first: for each layer's name, the
spacing of its cells and the centre of the first, in input voxels.
"""

import math
from collections.abc import Sequence

import torch
from monai.networks.nets.resnet import ResNet, ResNetBlock
from torch import nn

from monai_fmri.networks.layers import Coarsen, FoldedStem, GaussianNoise, Rescale, SlowLinear


class ResNet18Encoder(nn.Module):
    """The paper's 3D ResNet-18 (its Table 1) when `width` is 64."""

    def __init__(self, width: int = 64, in_channels: int = 1) -> None:
        super().__init__()
        self.rescale = Rescale()
        self.resnet = ResNet(
            "basic",
            [2, 2, 2, 2],
            [width, 2 * width, 4 * width, 8 * width],
            n_input_channels=in_channels,
            conv1_t_stride=2,
            no_max_pool=True,
            bias_downsample=False,
            feed_forward=False,
        )
        stem = FoldedStem(in_channels, width)
        stem.load_state_dict(self.resnet.conv1.state_dict())
        self.resnet.conv1 = stem
        self.embedding_size = 8 * width
        self.map_layers = {f"resnet.layer{stage}": (2**stage, 0.0) for stage in (1, 2, 3, 4)}

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.resnet(self.rescale(frames))


class CompactEncoder(nn.Module):
    """A narrow ResNet that keeps spatial position: it flattens its last map, and has a linear shortcut round it all.

    Where a response lies is most of what it means, and small cohorts cannot teach that to a globally pooled network.
    `focus` scales each voxel, and is set from the training data. Noise added in training, to the input and to the
    embedding, keeps the network from learning a few hundred windows by heart.
    """

    focus: torch.Tensor

    def __init__(
        self,
        shape: Sequence[int],
        width: int = 8,
        embedding_size: int = 64,
        max_voxels: int | None = 8192,
        input_noise: float = 1.5,
        embedding_noise: float = 0.3,
    ) -> None:
        super().__init__()
        self.coarsen = Coarsen(shape, max_voxels)
        self.register_buffer("focus", torch.ones(self.coarsen.shape))
        self.input_noise, self.embedding_noise = GaussianNoise(input_noise), GaussianNoise(embedding_noise)
        self.resnet = nn.Sequential(
            nn.Conv3d(1, width, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm3d(width),
            nn.ReLU(),
            ResNetBlock(width, 2 * width, stride=2, downsample=nn.Conv3d(width, 2 * width, 1, stride=2)),
        )
        # Convolutions vectorise along the last axis, which for a single slice would have one voxel.
        self.thinnest_first = [0, 1, *sorted((2, 3, 4), key=lambda axis: shape[axis - 2] > 2)]
        self.from_maps = SlowLinear(2 * width * math.prod(-(-side // 4) for side in self.coarsen.shape), embedding_size)
        self.shortcut = SlowLinear(math.prod(self.coarsen.shape), embedding_size)
        self.embedding_size = embedding_size
        self.map_layers = {"input_noise": (self.coarsen.step, (self.coarsen.step - 1) / 2)}

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        coarse = self.input_noise(self.coarsen(frames) * self.focus)
        maps = self.resnet(coarse.permute(self.thinnest_first))
        return self.embedding_noise(self.from_maps(maps.flatten(1)) + self.shortcut(coarse.flatten(1)))
