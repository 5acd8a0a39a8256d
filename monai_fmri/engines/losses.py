"""Training losses, each called with a network's output and the batch's targets."""

import torch
from torch.nn import functional

# Logits; or those with each frame's own; or those among other named outputs.
Output = torch.Tensor | tuple[torch.Tensor, torch.Tensor] | dict[str, torch.Tensor]


def logits_of(output: Output) -> torch.Tensor:
    if isinstance(output, dict):
        return output["logits"]
    return output[0] if isinstance(output, tuple) else output


def prediction_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Cross-entropy; for a standardised number, the normal log-loss, which is half the squared error."""
    if labels.is_floating_point():
        return functional.mse_loss(logits[:, 0], labels.float()) / 2
    return functional.cross_entropy(logits, labels, ignore_index=-1)


class ClassLoss:
    """`prediction_loss`, plus the cross-entropy of each frame's own logits if the network gives them."""

    def __init__(self, frame_weight: float = 0.0) -> None:
        self.frame_weight = frame_weight

    def __call__(self, output: Output, targets: dict[str, torch.Tensor]) -> torch.Tensor:
        labels = targets["label"]
        loss = prediction_loss(logits_of(output).float(), labels)
        if isinstance(output, tuple):
            per_frame = output[1].float().transpose(1, 2)
            labels = labels[:, None].expand(-1, per_frame.shape[2])
            loss = loss + self.frame_weight * functional.cross_entropy(per_frame, labels)
        return loss


class TrialLoss:
    """Cross-entropy plus reconstruction error, each a mean, and optional terms against site differences."""

    def __init__(self, reconstruction: float = 1.0, site_adversarial: float = 0.0, site_mmd: float = 0.0) -> None:
        self.reconstruction, self.site_adversarial, self.site_mmd = reconstruction, site_adversarial, site_mmd

    def __call__(self, output: dict[str, torch.Tensor], targets: dict[str, torch.Tensor]) -> torch.Tensor:
        loss = ClassLoss()(output, targets) + self.reconstruction * output["reconstruction_error"]
        if self.site_adversarial:
            site_loss = functional.cross_entropy(output["site_logits"].float(), targets["site"])
            loss = loss + self.site_adversarial * site_loss
        if self.site_mmd:
            loss = loss + self.site_mmd * site_discrepancy(output["embedding"].float(), targets["site"])
        return loss


def site_discrepancy(embeddings: torch.Tensor, sites: torch.Tensor) -> torch.Tensor:
    """Squared maximum mean discrepancy between each site and the rest, averaged over the sites in a batch.

    The Gaussian kernel's width is the mean squared distance.
    """
    distances = (embeddings[:, None] - embeddings).square().sum(dim=2)
    kernel = torch.exp(-distances / distances.detach().mean().clamp_min(1e-8))
    members = (sites.unique()[:, None] == sites).float()
    if len(members) < 2:
        return 0 * kernel.sum()
    contrasts = functional.normalize(members, p=1) - functional.normalize(1 - members, p=1)
    return ((contrasts @ kernel) * contrasts).sum(dim=1).mean()
