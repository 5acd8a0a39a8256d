"""Scale and blend logits on data that they were not fitted to."""

import numpy as np
import torch
from scipy import optimize, stats
from torch.nn import functional

from monai_fmri.estimators.outputs import NORMAL_QUANTILE

MISTAKE = 2.0


def log_losses(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For a number, those of the normal distribution that its interval implies."""
    if not labels.is_floating_point():
        return functional.cross_entropy(outputs.double(), labels, reduction="none")
    value, half_width = outputs.double().T
    return functional.gaussian_nll_loss(value, labels, (half_width / NORMAL_QUANTILE) ** 2, eps=1e-30, reduction="none")


def fit_scale(scores: torch.Tensor, offset: torch.Tensor, labels: torch.Tensor) -> float:
    """Temperature scaling (Guo et al. 2017): the `s > 0` for which `s * scores + offset` has the least log-loss.

    Targets are softened as Platt's (1999) are, so that it stays finite when no case is wrong.
    """
    spread = float((scores - scores.mean(dim=1, keepdim=True)).std().nan_to_num().clamp_min(1e-12))

    def loss(exponent: float) -> float:
        logits = np.exp(exponent) / spread * scores.double() + offset
        return functional.cross_entropy(logits, labels, label_smoothing=2 / (len(labels) + 2)).item()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-4, 5), method="bounded").x) / spread)


def calibrate(scores: torch.Tensor, labels: torch.Tensor) -> tuple[float, torch.Tensor]:
    """The scale and the biases that turn a discriminant's held-out `scores`, `(cases, classes)`, into logits.

    A class's midpoint is half of its own mean score. Training scores would overstate it, most of all for a rare class.
    """
    is_member = functional.one_hot(labels, scores.shape[1])
    counts = is_member.sum(dim=0)
    log_prior = torch.log((counts + 1e-3) / len(labels))
    midpoint = ((scores * is_member).sum(dim=0) / counts.clamp_min(1) / 2).clamp_min(0)
    scale = fit_scale(scores - midpoint, log_prior, labels)
    return scale, log_prior - scale * midpoint


def clearly_lower(losses: torch.Tensor, others: torch.Tensor, level: float = 0.95, margin: float = 0.0) -> bool:
    """A one-sided paired t test of whether `losses` are lower by more than `margin`."""
    gains = others - losses - margin
    if len(gains) < 2:
        return False
    return bool(gains.mean() > stats.t.ppf(level, len(gains) - 1) * gains.std() / len(gains) ** 0.5)


def beats_guessing(logits: torch.Tensor, labels: torch.Tensor) -> bool:
    frequencies = torch.bincount(labels, minlength=logits.shape[1]) / len(labels)
    return clearly_lower(log_losses(logits, labels), -frequencies[labels].log(), 0.99)


def blend_weight(
    safe: torch.Tensor, rival: torch.Tensor, labels: torch.Tensor, level: float | None = 0.95, mistake: float = MISTAKE
) -> float:
    """The share of `rival`: of those that beat `safe` alone at this `level`, the one of least log-loss; else none.

    Small validation sets often favour the worse model, and they also chose the rival's epoch. They may by luck hold
    none of its confident mistakes, so the gain must also exceed the cost of one: `mistake` nats, which is being wrong
    at odds of 6 to 1. With no `level`, any share may win.
    """
    losses = {share: log_losses(torch.lerp(safe, rival, share), labels) for share in np.linspace(0, 1, 11).tolist()}
    allowed = list(losses)
    if level:
        margin = mistake / len(labels)
        allowed = [share for share in losses if share == 0 or clearly_lower(losses[share], losses[0], level, margin)]
    return min(allowed, key=lambda share: losses[share].mean().item())
