"""BAnD and its paths, each from `(batch, frames, X, Y, Z)` or `(batch, frames, points)` to class logits."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from monai_fmri.images.connectivity import log_correlation, region_means, upper_triangle


class AttentionPath(nn.Module):
    """Encodes each frame, then reads the series with a temporal model.

    In training, frames beyond `chunk_voxels` voxels in all go through the encoder in chunks whose activations are
    computed again in the backward pass, which bounds memory.
    """

    def __init__(self, encoder: nn.Module, temporal: nn.Module, chunk_voxels: int | None = None) -> None:
        super().__init__()
        self.encoder, self.temporal = encoder, temporal
        self.chunk_voxels = chunk_voxels or 0

    def embed(self, window: torch.Tensor) -> torch.Tensor:
        frames = window.flatten(0, 1).unsqueeze(1)
        if not torch.jit.is_scripting() and 0 < self.chunk_voxels < frames.numel():
            return self._embed_in_chunks(frames).unflatten(0, window.shape[:2])
        return self.encoder(frames).unflatten(0, window.shape[:2])

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        return self.temporal(self.embed(window))

    @torch.jit.unused
    def _embed_in_chunks(self, frames: torch.Tensor) -> torch.Tensor:
        count = min(-(-frames.numel() // self.chunk_voxels), len(frames))
        if not (self.training and torch.is_grad_enabled()):
            return torch.cat([self.encoder(chunk) for chunk in frames.tensor_split(count)])
        # Interleaved, so that batch norm sees every sample in every chunk.
        chunks = [torch.arange(start, len(frames), count, device=frames.device) for start in range(count)]
        contexts = lambda: (nullcontext(), _statistics_kept(self.encoder))  # noqa: E731
        parts = [checkpoint(self.encoder, frames[chunk], use_reentrant=False, context_fn=contexts) for chunk in chunks]
        return torch.cat(parts)[torch.cat(chunks).argsort()]


@contextmanager
def _statistics_kept(module: nn.Module) -> Iterator[None]:
    """Recomputing a chunk must not count it twice in batch norm's running statistics."""
    saved = [buffer.clone() for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(module.buffers(), saved, strict=True):
            buffer.data.copy_(value)


class VoxelPath(nn.Module):
    """A linear read-out: a weight map for each class, times a weight for each frame, fitted in closed form.

    An extra frame after the window is read in its place: the event's GLM estimate, or its frames already weighted.
    If it was fitted to scaled maps, each is divided by its root mean square over the `scaled_over` analysed points.
    """

    weights: torch.Tensor
    frame_weights: torch.Tensor
    bias: torch.Tensor
    scaled_over: torch.Tensor

    def __init__(self, shape: Sequence[int], n_frames: int, n_classes: int, of_maps: bool = False) -> None:
        super().__init__()
        self.register_buffer("scaled_over", torch.tensor(0.0), persistent=of_maps)
        self.register_buffer("weights", torch.zeros(n_classes, *shape))
        self.register_buffer("frame_weights", torch.zeros(n_frames))
        self.register_buffer("bias", torch.zeros(n_classes))

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        has_extra = window.shape[1] == len(self.frame_weights) + 1
        pattern = window[:, -1].flatten(1) if has_extra else self.frame_weights @ window.flatten(2)
        if self.scaled_over > 0:
            pattern = pattern / (pattern.square().sum(dim=1, keepdim=True) / self.scaled_over).sqrt().clamp_min(1e-20)
        return pattern @ self.weights.flatten(1).T + self.bias


class Blend(nn.Module):
    """Mixes two models' logits or numbers; `weight` is the second model's share."""

    weight: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.tensor(0.0))

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return torch.lerp(first, second, self.weight.to(first.device))


class ConnectivityPath(nn.Module):
    """A linear read-out of the logarithm of the correlations between `n_regions` regions, fitted in closed form."""

    region_of: torch.Tensor
    weights: torch.Tensor
    bias: torch.Tensor

    def __init__(self, shape: Sequence[int], n_regions: int, n_classes: int, shrinkage: float = 0.5) -> None:
        super().__init__()
        self.n_regions, self.shrinkage, self.blend = n_regions, shrinkage, Blend()
        self.register_buffer("region_of", torch.zeros(math.prod(shape), dtype=torch.long))
        self.register_buffer("weights", torch.zeros(n_classes, n_regions * (n_regions + 1) // 2))
        self.register_buffer("bias", torch.zeros(n_classes))

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        series = region_means(window.flatten(2), self.region_of, self.n_regions)
        return upper_triangle(log_correlation(series, self.shrinkage)) @ self.weights.T + self.bias


class BAnD(nn.Module):
    """Class log-probabilities from the `paths`: `attention`, `voxel`, `connectivity`, the two `linear` ones, or `both`
    kinds. The connectivity path is blended into the voxel path, and then the attention path into those."""

    def __init__(
        self, attention: nn.Module, voxel: VoxelPath, paths: str = "both", connectivity: ConnectivityPath | None = None
    ) -> None:
        super().__init__()
        self.attention = attention if paths in ("both", "attention") else None
        self.voxel = voxel if paths in ("both", "linear", "voxel") else None
        self.connectivity = connectivity if paths in ("both", "linear", "connectivity") else None
        self.paths, self.linear_prefix, self.blend = paths, "voxel.", Blend()

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        logits = torch.empty(0)
        if self.voxel is not None:
            logits, window = self.voxel(window), window[:, : len(self.voxel.frame_weights)]
        if self.connectivity is not None:
            own = self.connectivity(window)
            logits = self.connectivity.blend(logits, own) if logits.numel() else own
        if self.attention is not None:
            own = self.attention(window)
            logits = self.blend(logits, own) if logits.numel() else own
        return logits.log_softmax(1)


class FrameSupervision(nn.Module):
    """For training: an attention path's logits, and a linear guess at the class from each frame alone."""

    def __init__(self, path: AttentionPath, embedding_size: int, n_classes: int) -> None:
        super().__init__()
        self.path, self.per_frame = path, nn.Linear(embedding_size, n_classes)

    def forward(self, window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        embeddings = self.path.embed(window)
        return self.path.temporal(embeddings), self.per_frame(embeddings)
