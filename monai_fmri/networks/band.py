"""BAnD: an attention path and a voxel path, each from `(batch, frames, X, Y, Z)` to class logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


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
    """

    weights: torch.Tensor
    frame_weights: torch.Tensor
    bias: torch.Tensor

    def __init__(self, shape: Sequence[int], n_frames: int, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(n_classes, *shape))
        self.register_buffer("frame_weights", torch.zeros(n_frames))
        self.register_buffer("bias", torch.zeros(n_classes))

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        has_extra = window.shape[1] == len(self.frame_weights) + 1
        pattern = window[:, -1].flatten(1) if has_extra else self.frame_weights @ window.flatten(2)
        return pattern @ self.weights.flatten(1).T + self.bias


class Blend(nn.Module):
    """Mixes two models' log-probabilities; `weight` is the second model's share."""

    weight: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.tensor(0.0))

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return torch.lerp(first.log_softmax(1), second.log_softmax(1), self.weight.to(first.device)).log_softmax(1)


class BAnD(nn.Module):
    """Class log-probabilities from the paths that `paths` names: `both`, `attention` or `voxel`."""

    def __init__(self, attention: nn.Module, voxel: VoxelPath, paths: str = "both") -> None:
        super().__init__()
        self.attention = None if paths == "voxel" else attention
        self.voxel = None if paths == "attention" else voxel
        self.paths, self.linear_prefix, self.blend = paths, "voxel.", Blend()

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        if self.attention is None:
            assert self.voxel is not None
            return self.voxel(window).log_softmax(1)
        elif self.voxel is None:  # noqa: RET505 (TorchScript drops only a whole branch)
            return self.attention(window).log_softmax(1)
        else:
            return self.blend(self.voxel(window), self.attention(window[:, : len(self.voxel.frame_weights)]))


class FrameSupervision(nn.Module):
    """For training: an attention path's logits, and a linear guess at the class from each frame alone."""

    def __init__(self, path: AttentionPath, embedding_size: int, n_classes: int) -> None:
        super().__init__()
        self.path, self.per_frame = path, nn.Linear(embedding_size, n_classes)

    def forward(self, window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        embeddings = self.path.embed(window)
        return self.path.temporal(embeddings), self.per_frame(embeddings)
