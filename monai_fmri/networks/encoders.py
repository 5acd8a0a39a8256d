"""Frame encoders: `(frames, 1, X, Y, Z)` or `(frames, 1, points)` to `(frames, embedding_size)`.

An encoder has an `embedding_size`. For Grad-CAM it may have `map_layers`, finest first: for each layer's name, the
spacing of its cells and the centre of the first, in input voxels.
"""

import math
from collections.abc import Sequence

import torch
from monai.networks.nets.resnet import ResNet, ResNetBlock
from torch import nn

from monai_fmri.images.connectivity import region_means
from monai_fmri.networks.layers import Coarsen, FoldedStem, GaussianNoise, NarrowConv3d, PatchMeans, Rescale, SlowLinear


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


class ShortcutEncoder(nn.Module):
    """What the default encoders share: a small network that keeps position, and a linear shortcut round it.

    Where a response lies is most of what it means, and small cohorts cannot teach that to a globally pooled network.
    `focus` scales each voxel, and is set from the training data. Noise added in training, to the input and to the
    embedding, keeps the network from learning a few hundred windows by heart. A subclass writes `features`.
    """

    focus: torch.Tensor

    def __init__(
        self,
        coarsen: Coarsen | PatchMeans,
        n_features: int,
        embedding_size: int,
        input_noise: float,
        embedding_noise: float,
    ) -> None:
        super().__init__()
        self.coarsen, self.embedding_size = coarsen, embedding_size
        self.register_buffer("focus", torch.ones(coarsen.shape))
        self.input_noise, self.embedding_noise = GaussianNoise(input_noise), GaussianNoise(embedding_noise)
        self.from_maps = SlowLinear(n_features, embedding_size) if n_features else None
        self.shortcut = SlowLinear(math.prod(coarsen.shape), embedding_size)
        self.map_layers = {"input_noise": (coarsen.step, (coarsen.step - 1) / 2)}

    def features(self, coarse: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        coarse = self.input_noise(self.coarsen(frames) * self.focus)
        embeddings = self.shortcut(coarse.flatten(1))
        if self.from_maps is not None:
            embeddings = embeddings + self.from_maps(self.features(coarse).flatten(1))
        return self.embedding_noise(embeddings)


class CompactEncoder(ShortcutEncoder):
    """For volumes: a narrow ResNet whose last map is flattened. A `width` of 0 leaves only the shortcut."""

    def __init__(
        self,
        shape: Sequence[int],
        width: int = 8,
        embedding_size: int = 64,
        max_voxels: int | None = 8192,
        input_noise: float = 1.0,
        embedding_noise: float = 0.3,
    ) -> None:
        coarsen = Coarsen(shape, max_voxels)
        n_features = 2 * width * math.prod(-(-side // 4) for side in coarsen.shape)
        super().__init__(coarsen, n_features, embedding_size, input_noise, embedding_noise)
        self.resnet = _narrow_resnet(width) if width else nn.Identity()
        # Convolutions vectorise along the last axis, which for a single slice would have one voxel.
        self.thinnest_first = [0, 1, *sorted((2, 3, 4), key=lambda axis: shape[axis - 2] > 2)]

    def features(self, coarse: torch.Tensor) -> torch.Tensor:
        return self.resnet(coarse.permute(self.thinnest_first))


def _narrow_resnet(width: int) -> nn.Sequential:
    block = ResNetBlock(width, 2 * width, stride=2, downsample=nn.Conv3d(width, 2 * width, 1, stride=2))
    block.conv1, block.conv2 = NarrowConv3d(width, 2 * width, stride=2), NarrowConv3d(2 * width, 2 * width)
    return nn.Sequential(NarrowConv3d(1, width, stride=2), nn.BatchNorm3d(width), nn.ReLU(inplace=True), block)


class SurfaceEncoder(ShortcutEncoder):
    """For surfaces: patches of cortex, and one small perceptron on the mean and spread of each area of 16 patches.

    A mesh has no axes to orient a kernel by, and those two need none. `area_of` is set from the cohort's space.
    """

    area_of: torch.Tensor

    def __init__(
        self,
        shape: Sequence[int],
        width: int = 4,
        embedding_size: int = 64,
        max_voxels: int | None = 8192,
        input_noise: float = 1.0,
        embedding_noise: float = 0.3,
    ) -> None:
        patches = PatchMeans(shape, max_voxels)
        n_areas = -(-patches.count // 16)
        super().__init__(patches, n_areas * width, embedding_size, input_noise, embedding_noise)
        self.n_areas, self.local = n_areas, nn.Sequential(nn.Linear(2, width), nn.ReLU())
        self.register_buffer("area_of", torch.arange(patches.count) // 16)

    def features(self, coarse: torch.Tensor) -> torch.Tensor:
        means, squares = (
            region_means(coarse, self.area_of, self.n_areas),
            region_means(coarse.square(), self.area_of, self.n_areas),
        )
        return self.local(torch.stack([means, (squares - means.square()).clamp_min(1e-4).sqrt()], dim=-1))


class ParcelEncoder(ShortcutEncoder):
    """For parcels, which have no neighbours: a perceptron with one hidden layer."""

    def __init__(
        self,
        shape: Sequence[int],
        width: int = 64,
        embedding_size: int = 64,
        input_noise: float = 1.0,
        embedding_noise: float = 0.3,
    ) -> None:
        super().__init__(PatchMeans(shape, None), width, embedding_size, input_noise, embedding_noise)
        self.hidden = nn.Sequential(SlowLinear(shape[0], width), nn.ReLU())

    def features(self, coarse: torch.Tensor) -> torch.Tensor:
        return self.hidden(coarse)
