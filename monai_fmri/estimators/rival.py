"""Whether a network can still earn a share of a blend, judged on the validation cases."""

from dataclasses import dataclass

import torch

from monai_fmri.estimators.calibration import MISTAKE, blend_weight, clearly_lower, log_losses

# A network is promising if it would get a share by a test this much more lenient than the blend's.
PROMISING_LEVEL, PROMISING_MISTAKE = 0.75, MISTAKE / 2


def confuses_classes(logits: torch.Tensor, labels: torch.Tensor, least_accuracy: float = 0.75) -> bool:
    """Whether the choice between some two classes is right less often than `least_accuracy`, on average over both."""
    if labels.is_floating_point():
        return False
    is_preferred = logits.gather(1, labels[:, None]) >= logits
    classes = labels.unique()
    right = torch.stack([is_preferred[labels == label][:, classes].float().mean(dim=0) for label in classes])
    return bool(((right + right.T) / 2).min() < least_accuracy)


@dataclass(frozen=True)
class Rival:
    """The linear parts' held-out `outputs` and the true `labels`. The blend asks for a gain that is clear at `level`.

    Where those parts have `confused_classes`, a network may sit level with them for long before it finds an order.
    """

    outputs: torch.Tensor
    labels: torch.Tensor
    level: float
    confused_classes: bool = False

    def can_be_beaten(self) -> bool:
        """By a network that is never wrong. Even gains pass a t test most easily, so each cap on them is tried."""
        room = log_losses(self.outputs, self.labels)
        if self.labels.is_floating_point():
            room = room - log_losses(torch.column_stack([self.labels, self.outputs[:, 1]]), self.labels)
        caps, margin = room.quantile(torch.linspace(0, 1, 21, dtype=room.dtype)), MISTAKE / len(room)
        return any(clearly_lower(-room.clamp_max(cap), torch.zeros_like(room), self.level, margin) for cap in caps)

    def is_challenged_by(self, outputs: torch.Tensor) -> bool:
        if self.confused_classes:
            ours, theirs = (log_losses(one, self.labels) for one in (self.outputs, outputs))
            if not clearly_lower(ours, theirs, self.level):
                return True
        return blend_weight(self.outputs, outputs.float(), self.labels, PROMISING_LEVEL, PROMISING_MISTAKE) > 0
