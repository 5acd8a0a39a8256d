"""The AX-CPT paper's networks: one for each trial type, and the ensemble over them."""

import math
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import nn
from torch.nn import functional

from monai_fmri.networks.band import Blend
from monai_fmri.networks.layers import Coarsen, NarrowConv3d, PatchMeans

# Of a surface or of parcels. They are not pooled again, so this bounds the first linear layer.
MOST_PATCHES = 512
# An epoch may be only a few steps.
MOMENTUM = 0.3


def _spatial(before: int, after: int) -> nn.Sequential:
    convolution = NarrowConv3d(before, after)
    return nn.Sequential(
        convolution, nn.BatchNorm3d(after, momentum=MOMENTUM), nn.MaxPool3d(2, ceil_mode=True), nn.ReLU()
    )


def _pointwise(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv1d(before, after, 1, bias=False), nn.BatchNorm1d(after, momentum=MOMENTUM), nn.ReLU())


class TrialNetwork(nn.Module):
    """`(batch, frames, X, Y, Z)` to `n_outputs` logits. `embedding` names the linear layer that embeds: `first` or
    `last`.

    On `(batch, frames, points)`, which have no axes to convolve along, its blocks mix only each point's frames.
    """

    def __init__(
        self,
        shape: Sequence[int],
        n_frames: int,
        widths: Sequence[int] = (8, 16, 32),
        hidden: Sequence[int] = (64, 32),
        embedding: str = "first",
        max_voxels: int | None = None,
        dropout: float = 0.0,
        n_outputs: int = 2,
    ) -> None:
        super().__init__()
        self.channels = [n_frames, *widths]
        steps = list(zip(self.channels, widths, strict=False))
        self.coarsen = Coarsen(shape, max_voxels) if len(shape) == 3 else PatchMeans(shape, MOST_PATCHES)
        self.blocks = nn.Sequential(*((_spatial if len(shape) == 3 else _pointwise)(*step) for step in steps))
        pooling = 2 ** len(widths) if len(shape) == 3 else 1
        self.map_shape = [widths[-1], *(-(-side // pooling) for side in self.coarsen.shape)]
        first = [nn.Flatten(), nn.Dropout(dropout), nn.Linear(math.prod(self.map_shape), hidden[0]), nn.ReLU()]
        last = [nn.Linear(hidden[0], hidden[1]), nn.ReLU()]
        is_first = embedding == "first"
        self.to_embedding = nn.Sequential(*first, *([] if is_first else last))
        self.classifier = nn.Sequential(*(last if is_first else []), nn.Linear(hidden[1], n_outputs))
        self.embedding_size = hidden[0] if is_first else hidden[1]

    def embed(self, trial: torch.Tensor) -> torch.Tensor:
        return self.to_embedding(self.blocks(self.coarsen(trial)))

    def forward(self, trial: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.embed(trial))


class TrialEmbedder(nn.Module):
    """A trial network up to its embedding."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, trial: torch.Tensor) -> torch.Tensor:
        return self.network.embed(trial)  # type: ignore[operator]


class TrialAutoencoder(nn.Module):
    """For training: a trial network with a decoder that mirrors it and, given `n_sites`, a site classifier."""

    def __init__(self, network: TrialNetwork, n_sites: int = 0) -> None:
        super().__init__()
        self.network = network
        layers: list[nn.Module] = [
            nn.Linear(network.embedding_size, math.prod(network.map_shape)),
            nn.ReLU(),
            nn.Unflatten(1, network.map_shape),
        ]
        channels = network.channels[::-1]
        for before, after in zip(channels, channels[1:], strict=False):
            if len(network.map_shape) == 4:
                layers += [nn.ConvTranspose3d(before, after, 2, stride=2), nn.BatchNorm3d(after), nn.ReLU()]
            else:
                layers += list(_pointwise(before, after))
        self.decoder = nn.Sequential(*layers[:-2])
        self.site_head = nn.Linear(network.embedding_size, n_sites) if n_sites else None
        self.frozen_blocks = 0

    def freeze(self, n_blocks: int) -> None:
        """Fix the first convolutional blocks, with their batch-norm statistics."""
        self.frozen_blocks = n_blocks
        self.network.blocks[:n_blocks].requires_grad_(False)

    def train(self, mode: bool = True) -> "TrialAutoencoder":
        super().train(mode)
        self.network.blocks[: self.frozen_blocks].eval()
        return self

    def forward(self, trial: torch.Tensor) -> dict[str, torch.Tensor]:
        coarse = self.network.coarsen(trial)
        embedding = self.network.to_embedding(self.network.blocks(coarse))
        outputs = {"logits": self.network.classifier(embedding), "embedding": embedding}
        if self.training:
            decoded = self.decoder(embedding)[tuple(slice(side) for side in coarse.shape)]
            outputs["reconstruction_error"] = functional.mse_loss(decoded, coarse)
            if self.site_head is not None:
                # The same value with its gradient reversed: the head learns the site, and the network unlearns it.
                outputs["site_logits"] = self.site_head(2 * embedding.detach() - embedding)
        return outputs


class Ensemble(nn.Module):
    """`(batch, types, embedding_size + 1)` to logits. The last value is 1 for a type that is present, else 0."""

    def __init__(
        self, n_types: int, embedding_size: int, hidden: Sequence[int] = (512, 64, 8), n_outputs: int = 2
    ) -> None:
        super().__init__()
        sizes = [n_types * (embedding_size + 1), *hidden]
        layers: list[nn.Module] = []
        for before, after in zip(sizes, hidden, strict=False):
            layers += [nn.Linear(before, after), nn.LeakyReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden[-1], n_outputs))

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.layers((embeddings * embeddings[:, :, -1:]).flatten(1))


class Prognosis(nn.Module):
    """Everything that predicts an outcome: the linear model, the trial networks with their ensemble, and the blend.

    `forward` gives log-probabilities or, if `n_classes` is 0, a number and the half-width of its 95% interval. It
    flattens each subject's input. Unless `paths` is `ensemble`, that starts with the response to each trial type, the
    connections between `n_regions` regions, and `n_covariates` values. Unless it is `linear`, it goes on with any
    number of sets of `types × frames`, each a transformed trial of every type. What is lacking is NaN.
    """

    linear_weights: torch.Tensor
    linear_means: torch.Tensor
    linear_bias: torch.Tensor
    linear_half_width: torch.Tensor
    linear_n_classes: torch.Tensor
    ensemble_scale: torch.Tensor
    ensemble_offset: torch.Tensor

    def __init__(
        self,
        trial_network: TrialNetwork | None,
        ensemble: Ensemble | None,
        shape: Sequence[int],
        n_types: int,
        paths: str = "both",
        n_classes: int = 2,
        n_regions: int = 0,
        n_covariates: int = 0,
    ) -> None:
        super().__init__()
        self.paths, self.n_types, self.n_classes, self.linear_prefix = paths, n_types, n_classes, "linear_"
        self.trial_networks, self.ensemble, self.blend = nn.ModuleList(), nn.Identity(), Blend()
        self.trial_shape = [1, *shape]
        if paths != "linear" and trial_network and ensemble:
            self.trial_networks.extend(deepcopy(trial_network) for _ in range(n_types))
            self.ensemble, self.trial_shape = ensemble, [trial_network.channels[0], *shape]  # type: ignore[assignment]
        self.set_size = n_types * math.prod(self.trial_shape)
        n_values = n_types * math.prod(shape) + n_regions * (n_regions + 1) // 2 + n_covariates
        n_scores = n_classes if n_classes > 2 else 1
        self.register_buffer("linear_weights", torch.zeros(n_scores, n_values))
        self.register_buffer("linear_means", torch.zeros(n_values))
        self.register_buffer("linear_bias", torch.zeros(n_scores))
        self.register_buffer("linear_half_width", torch.tensor(0.0))
        self.register_buffer("linear_n_classes", torch.tensor(n_classes))
        self.register_buffer("ensemble_scale", torch.tensor(1.0))
        # For a number: the training mean, and the interval's half-width.
        self.register_buffer("ensemble_offset", torch.zeros(n_classes or 2))

    def linear_outputs(self, values: torch.Tensor) -> torch.Tensor:
        """What a subject lacks counts as the training mean, and so adds nothing."""
        scores = (values - self.linear_means).nan_to_num(0.0) @ self.linear_weights.T + self.linear_bias
        if self.n_classes == 0:
            return torch.cat([scores, self.linear_half_width.expand_as(scores)], dim=1)
        return functional.pad(scores, [self.n_classes - scores.shape[1], 0])

    def scaled(self, of_ensemble: torch.Tensor) -> torch.Tensor:
        padded = functional.pad(of_ensemble, [0, len(self.ensemble_offset) - of_ensemble.shape[1]])
        return self.ensemble_scale.to(padded.device) * padded + self.ensemble_offset.to(padded.device)

    def ensemble_outputs(self, trials: torch.Tensor) -> torch.Tensor:
        sets, pooled = trials.unflatten(1, [-1, self.n_types] + self.trial_shape), []
        for index, network in enumerate(self.trial_networks):
            present = sets[:, :, index].flatten(2)[:, :, :1].isfinite().float()
            embedded = network.embed(sets[:, :, index].flatten(0, 1).nan_to_num(0.0))  # type: ignore[operator]
            flagged = functional.pad(embedded.unflatten(0, sets.shape[:2]), [0, 1], value=1.0)
            pooled.append((flagged * present).sum(dim=1) / present.sum(dim=1).clamp_min(1))
        return self.scaled(self.ensemble(torch.stack(pooled, dim=1)))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        values, first = inputs.flatten(1), 0 if self.paths == "ensemble" else len(self.linear_means)
        rest = values.shape[1] - first
        if rest < 0 or (rest == 0) != (self.paths == "linear") or (rest > 0 and rest % self.set_size != 0):
            raise ValueError("the channels are not this model's responses and trials; api.network_inputs makes them")
        if self.paths == "linear":
            outputs = self.linear_outputs(values)
        elif self.paths == "ensemble":
            outputs = self.ensemble_outputs(values)
        else:
            outputs = self.blend(self.linear_outputs(values[:, :first]), self.ensemble_outputs(values[:, first:]))
        return outputs.log_softmax(1) if self.n_classes > 0 else outputs
