"""The BAnD paper's baselines that treat frames as channels: `(batch, frames, X, Y, Z)` to class logits."""

import torch
from torch import nn

from monai_fmri.networks.encoders import ResNet18Encoder
from monai_fmri.networks.layers import FoldedStem, Rescale
from monai_fmri.networks.temporal import baseline_classifier


def _block(in_channels: int, out_channels: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv3d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return _normalized(convolution)


def _normalized(convolution: nn.Conv3d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm3d(convolution.out_channels), nn.ReLU())


class CNN3D(nn.Module):
    """3DCNN: four convolutions and a global average."""

    def __init__(self, n_frames: int, n_classes: int, width: int = 64) -> None:
        super().__init__()
        self.rescale = Rescale()
        self.blocks = nn.Sequential(
            _block(n_frames, 3, 1, 1),
            _normalized(FoldedStem(3, width // 2)),
            _block(width // 2, width, 3, 2),
            _block(width, width, 3, 2),
        )
        self.classifier = baseline_classifier(width, n_classes)
        self.map_layers = {f"blocks.{stage}": (2**stage, 0.0) for stage in (1, 2, 3)}

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.blocks(self.rescale(window)).mean(dim=(2, 3, 4)))


class ResNet3D(nn.Module):
    """3DResNet: a pointwise convolution over frames, then ResNet-18."""

    def __init__(self, n_frames: int, n_classes: int, width: int = 64) -> None:
        super().__init__()
        self.rescale = Rescale()
        self.over_frames = _block(n_frames, width, 1, 1)
        self.body = ResNet18Encoder(width, in_channels=width).resnet
        self.classifier = baseline_classifier(8 * width, n_classes)
        self.map_layers = {f"body.layer{stage}": (2**stage, 0.0) for stage in (1, 2, 3, 4)}

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.body(self.over_frames(self.rescale(window))))
