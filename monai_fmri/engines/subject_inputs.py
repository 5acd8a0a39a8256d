"""From a subject's trials to their predicted outcome, in training and afterwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_fmri.cohorts.samples import Sample, Samples, by_subject
from monai_fmri.data.bags import Bags, PoolTrialsd
from monai_fmri.data.store import Store
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.subject_responses import mean_responses
from monai_fmri.networks.trials import Prognosis


def embed(trials: torch.Tensor, network: Any) -> torch.Tensor:
    """An inferer that gives embeddings in place of logits."""
    return network.embed(trials)


def embedded_bags(networks: Sequence[nn.Module], reader: Predictor, trials: list[Sample], **changes: Any) -> Bags:
    """Each trial through the network of its type. `changes` apply to the reader's dataset."""
    ordered, embeddings = [], []
    for kind, network in enumerate(networks):
        if own := [trial for trial in trials if trial.label == kind]:
            reader.network = reader.hardware.place(network)
            embeddings.append(reader.predict(data=own, **changes))
            ordered += own
    return Bags(ordered, torch.cat(embeddings))


def pooled(bags: Bags, subjects: list[str], pool: PoolTrialsd) -> torch.Tensor:
    """`(subjects, types, embedding_size + 1)`."""
    return torch.stack([pool({"image": bags.rows[bag.frames]})["image"] for bag in bags.samples(subjects)])


@torch.no_grad()
def on_cpu(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return module.eval()(inputs.to(next(module.parameters()).device)).cpu()


def ensemble_logits(network: Prognosis, bags: Bags, subjects: list[str]) -> torch.Tensor:
    return on_cpu(network.ensemble, pooled(bags, subjects, PoolTrialsd(len(network.trial_networks))))


def as_logits(log_odds: np.ndarray | torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(torch.as_tensor(log_odds).float()[:, None], (1, 0))


def response_volumes(trials: Samples, store: Store, own: list[Sample]) -> torch.Tensor:
    """`(types, X, Y, Z)` for one subject, NaN for a type that they lack."""
    volumes = store.layout.unpack(mean_responses(trials, store, own))
    volumes[sorted(set(range(len(trials.classes))) - {trial.label for trial in own})] = torch.nan
    return volumes


def linear_logits(network: Prognosis, trials: Samples, store: Store, subjects: list[str]) -> torch.Tensor:
    of_subject, device = by_subject(trials.items), network.linear_weights.device
    each = (response_volumes(trials, store, of_subject[subject])[None].to(device) for subject in subjects)
    return torch.cat([network.linear_logits(responses).cpu() for responses in each])


def outcome_probabilities(network: Prognosis, linear: torch.Tensor, ensemble: torch.Tensor | None) -> dict[str, Any]:
    logits = {"model": linear, "linear": linear}
    if ensemble is not None:
        logits["ensemble"] = network.ensemble_scale.cpu() * ensemble
        logits["model"] = network.blend(linear, logits["ensemble"]) if network.paths == "both" else logits["ensemble"]
    return {name: values.double().softmax(1) for name, values in logits.items()}
