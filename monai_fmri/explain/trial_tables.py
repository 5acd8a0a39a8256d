"""The predictions behind the AX-CPT paper's Tables 3 to 5: each subject's probability of the positive outcome."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from monai_fmri.data.bags import Bags, PoolTrialsd, RandTrialCombinationd
from monai_fmri.estimators.trial_ensemble import TrialEnsemble, on_cpu, pooled
from monai_fmri.evaluation.cases import Fold
from monai_fmri.features.subjects import Subjects
from monai_fmri.networks.trials import TrialNetwork

COMBINATIONS_VOTING = 51


def _positive(classifier: torch.nn.Module, embeddings: torch.Tensor) -> torch.Tensor:
    return on_cpu(classifier, embeddings).softmax(-1)[..., 1]


def pooled_by_type(
    networks: Sequence[TrialNetwork], bags: Bags, subjects: list[str], fusion: str = "mean"
) -> torch.Tensor:
    """`(subjects, types)`, NaN where a subject lacks a type."""
    fused = pooled(bags, subjects, PoolTrialsd(len(networks), fusion))
    chances = torch.stack([_positive(net.classifier, fused[:, kind, :-1]) for kind, net in enumerate(networks)], dim=1)
    return chances.masked_fill(fused[:, :, -1] == 0, torch.nan)


def fusion_table(model: TrialEnsemble, bags: Bags, subjects: list[str]) -> dict[str, torch.Tensor]:
    """For each fusion, `(subjects, types + 4)`: each type, majority vote, weighted average, ensemble, plain average."""
    network, networks = model.network, model.networks
    of_type = [
        [bags.rows[bag.frames][bags.rows[bag.frames, -1] == kind, :-1] for kind in range(len(networks))]
        for bag in bags.samples(subjects)
    ]
    counts = torch.tensor([[len(trials) for trials in own] for own in of_type])
    votes = [
        [(_positive(net.classifier, trials) > 0.5).float().mean() for net, trials in zip(networks, own, strict=True)]
        for own in of_type
    ]
    draw = RandTrialCombinationd(len(networks), hide=0)
    draw.set_random_state(state=np.random.RandomState(0))
    drawn = torch.stack([_positive(network.ensemble, pooled(bags, subjects, draw)) for _ in range(COMBINATIONS_VOTING)])
    fusions = {"vote": (torch.tensor(votes), (drawn > 0.5).float().mean(dim=0))}
    for fusion in ("max", "mean"):
        ensemble = _positive(network.ensemble, pooled(bags, subjects, PoolTrialsd(len(networks), fusion)))
        fusions[fusion] = pooled_by_type(networks, bags, subjects, fusion), ensemble
    table = {}
    for fusion, (types, ensemble) in fusions.items():
        # Four voters can tie; their mean probability then decides.
        majority = 0.5 + (types - 0.5).nan_to_num().sign().mean(dim=1) / 2 + 1e-3 * (types.nanmean(dim=1) - 0.5)
        weighted = (types.nan_to_num() * counts).sum(dim=1) / counts.sum(dim=1)
        table[fusion] = torch.column_stack([types, majority, weighted, ensemble, types.nanmean(dim=1)])
    return table


def paper_tables(ensemble: TrialEnsemble, fold: Fold, other_schemes: Sequence[str]) -> dict[str, torch.Tensor]:
    """For the fold's test subjects: `scheme/NAME` and `fusion/NAME`, and `blocking`, `(subjects, types, frames)`."""
    X, X_test, networks = cast(Subjects, fold.X), cast(Subjects, fold.X_test), ensemble.networks
    subjects, bags = X_test.subjects, ensemble.bags(X_test)
    tables = {f"fusion/{name}": table for name, table in fusion_table(ensemble, bags, subjects).items()}
    tables[f"scheme/{ensemble.scheme}"] = pooled_by_type(networks, bags, subjects)
    for scheme in other_schemes:
        others = ensemble.networks_by(scheme, X, fold.y, fold.fit)
        tables[f"scheme/{scheme}"] = pooled_by_type(others, ensemble.bags(X_test, others), subjects)
    blocked = (ensemble.bags(X_test, blocked_frame=frame) for frame in range(X.samples.n_frames))
    return tables | {"blocking": torch.stack([pooled_by_type(networks, one, subjects) for one in blocked], dim=2)}
