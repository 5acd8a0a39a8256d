"""Which frames of a window matter."""

import torch
from torch import nn

from monai_fmri.explain.grad_cam import margin
from monai_fmri.networks.band import AttentionPath


@torch.no_grad()
def frame_importance(path: nn.Module, windows: torch.Tensor, label: int, blank: torch.Tensor) -> torch.Tensor:
    """`(windows, frames)`: how much the class's logit falls when one frame is replaced by `blank`."""
    model, series = path.eval(), windows
    if isinstance(path, AttentionPath):
        model, series, blank = path.temporal, path.embed(windows), path.embed(blank)
    whole, falls = margin(model(series), label), []
    for frame in range(series.shape[1]):
        blocked = series.clone()
        blocked[:, frame] = blank[:, 0]
        falls.append(whole - margin(model(blocked), label))
    return torch.stack(falls, dim=1)


@torch.no_grad()
def attention_over_time(path: nn.Module, windows: torch.Tensor) -> torch.Tensor | None:
    if not isinstance(path, AttentionPath) or not hasattr(path.temporal, "attention"):
        return None
    return path.eval().temporal.attention(path.embed(windows))  # type: ignore[operator]


@torch.no_grad()
def final_embeddings(path: nn.Module, windows: torch.Tensor) -> torch.Tensor:
    """What the last linear layer receives."""
    seen: list[torch.Tensor] = []
    last = [module for module in path.eval().modules() if isinstance(module, nn.Linear)][-1]
    with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        path(windows)
    return seen[-1]
