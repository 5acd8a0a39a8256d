"""One fit of a prognosis model: trial networks, their ensemble, the linear model and the blend."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_fmri.cohorts.samples import Sample, by_subject
from monai_fmri.data import team
from monai_fmri.data.store import Store
from monai_fmri.engines.calibration import blend_weight, fit_scale
from monai_fmri.engines.coarse_trials import coarsened
from monai_fmri.engines.linear_prognosis import LinearPrognosis
from monai_fmri.engines.subject_inputs import as_logits, embedded_bags, ensemble_logits, outcome_probabilities
from monai_fmri.errors import InputError
from monai_fmri.experiments.fits import Result, train_stage, with_training_mean
from monai_fmri.experiments.models import save_model
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.explain.trial_tables import blocked_frames, fusion_table, pooled_by_type
from monai_fmri.transforms import SigmoidNormalize

FROZEN_BLOCKS = {"freeze1": 1, "freeze2": 2, "freeze3": 3}
# A handful of validation subjects decide the blend, so the linear model gives way only to a very clear gain.
BLEND_LEVEL = 0.99
SAMPLED_TRIALS = 32
SAMPLED_VALUES = 200_000


def sigmoid_beta(store: Store, trials: list[Sample], beta: float | str) -> float:
    """The given beta, or for "auto" the one of greatest entropy on training trials. Saturated output is an error."""
    random = np.random.default_rng(0)
    drawn = [trials[at] for at in random.permutation(len(trials))[:SAMPLED_TRIALS]]
    frames = (store.frames(trial.run, trial.frames).flatten() for trial in drawn)
    values = torch.cat([own[random.integers(len(own), size=SAMPLED_VALUES // len(drawn))] for own in frames])

    def shares(candidate: float) -> torch.Tensor:
        return torch.histc(SigmoidNormalize(beta=candidate)(values), 64, 0.25, 1) / len(values)

    if beta == "auto":
        beta = max(
            np.geomspace(1 / 8, 8, 13).tolist(), key=lambda candidate: torch.special.entr(shares(candidate)).sum()
        )
    if shares(float(beta))[[0, -1]].sum() > 0.9:
        raise InputError("the sigmoid is saturated: nearly all its outputs are at its ends. Keep `scale` at percent.")
    return float(beta)


def trials_of_type(trials: list[Sample], kind: int, most_per_subject: int | None = None) -> list[Sample]:
    """With a limit, trials spread evenly over each subject's scans."""
    subjects = by_subject([trial for trial in trials if trial.label == kind]).values()
    return [trial for own in subjects for trial in own[:: -(-len(own) // (most_per_subject or len(own)))]]


def fit_prognosis(wiring: Wiring) -> Result | None:
    wiring, mean = with_training_mean(wiring, wiring["split"])
    wiring = wiring.keeping("fit", "fitted_beta")
    fit, outcome_of = wiring["fit"], wiring["outcome_of"]
    torch.manual_seed(fit.seed("weights"))
    wiring = wiring.keeping("network")
    network, result = wiring["network"], dict[str, Any](histories={}, choices={}, probabilities={})
    train, validation, test = (sorted(by_subject(part)) for part in (fit.train, fit.validation, fit.test))
    ensemble = _fit_ensemble(wiring, train, validation, test, result) if network.paths != "linear" else None
    if not team.is_lead():
        return None
    responses = wiring["responses"].filled_from(wiring["store"])
    labels = np.array([outcome_of[subject] for subject in train + validation])
    known, unknown = responses.rows(train + validation), responses.rows(test)
    linear = LinearPrognosis(responses, known, unknown)
    fitted = linear.fit(labels[None])
    weights, offsets = linear.collapsed(fitted.duals[0])
    network.linear_weights.copy_(responses.layout.unpack(weights))
    network.linear_offsets.copy_(offsets)
    network.linear_bias.fill_(fitted.bias[0])
    if ensemble is not None:
        on_validation, truth = ensemble[: len(validation)], torch.from_numpy(labels[len(train) :])
        # So few subjects can show that the ensemble is too sure, but not that it is too unsure.
        network.ensemble_scale.fill_(scale := min(1.0, fit_scale(on_validation, torch.zeros(2), truth)))
        share = blend_weight(as_logits(fitted.left_out[0, len(train) :]), scale * on_validation, truth, BLEND_LEVEL)
        network.blend.weight.fill_(share)
        result["choices"] = {"Sigmoid beta": wiring["fitted_beta"], "Ensemble's scale": scale}
        result["choices"] |= {"Ensemble's share": share} if network.paths == "both" else {}
        ensemble = ensemble[len(validation) :]
    if test:
        scan_logits = np.concatenate([fitted.left_out[0], fitted.test[0]])
        found = outcome_probabilities(network, as_logits(fitted.test[0]), ensemble)
        found |= wiring["controls"].probabilities(known, unknown, labels, scan_logits)
        result["probabilities"] = {name: torch.as_tensor(values) for name, values in found.items()}
    if fit.name == "everyone":
        facts = {"target": wiring["outcome_column"], "class_counts": np.bincount(labels).tolist()}
        facts |= {"site": wiring["site"], "covariates": wiring["covariates"]}
        save_model(fit.folder / "model.pt", wiring, "prognosis", wiring["outcomes"].classes, mean, **facts)
    return result


def _train_trial_network(
    wiring: Wiring, kind: int, network: nn.Module, scheme: str, source: Any, result: Result
) -> Any:
    name = f"type-{kind + 1}_{scheme}"
    stage = wiring.derive({"trial_type": kind, "stage_name": name}, trial_network=network)
    datasets = ("train::dataset", "validate::dataset")
    stage = stage.derive(None, **{id: coarsened(stage[id], network, stage["cache_dir"]) for id in datasets})
    torch.manual_seed(wiring["fit"].seed(f"weights/{name}"))
    model = stage["trial_model"]
    if scheme != "scratch":
        model.load_state_dict(source.state_dict())
    model.freeze(FROZEN_BLOCKS.get(scheme, 0))
    if stage["train::trials"]:
        result["histories"][f"{wiring['samples'].classes[kind]} ({scheme})"] = train_stage(stage)
    return model


def _fit_ensemble(
    wiring: Wiring, train: list[str], validation: list[str], test: list[str], result: Result
) -> torch.Tensor:
    """Train the trial networks and their ensemble; return its logits for `validation` and then `test`."""
    fit, network, reader = wiring["fit"], wiring["network"], wiring["trial_reader"]
    networks, (main_scheme, *other_schemes) = list(network.trial_networks), wiring["transfer_schemes"]
    untrained = deepcopy(networks[0])
    source = _train_trial_network(wiring, 0, networks[0], "scratch", None, result)
    for kind in range(1, len(networks)):
        _train_trial_network(wiring, kind, networks[kind], main_scheme, source, result)
    bags = embedded_bags(networks, reader, fit.samples)
    parts = {"train": bags.samples(train), "validation": bags.samples(validation)}
    stage = wiring.derive({"stage_name": "ensemble"}, bags=bags, bags_of=parts)
    result["histories"]["Ensemble"] = train_stage(stage, "ensemble")
    if test and wiring["paper_tables"] and wiring["fit_name"] is None:
        schemes = {main_scheme: pooled_by_type(networks, bags, test)}
        for scheme in other_schemes:
            others = [deepcopy(untrained) for _ in networks[1:]]
            for kind, other in enumerate(others, 1):
                _train_trial_network(wiring, kind, other, scheme, source, result)
            trained = [networks[0], *others]
            schemes[scheme] = pooled_by_type(trained, embedded_bags(trained, reader, fit.test), test)
        result["tables"] = {
            "schemes": schemes,
            "fusion": fusion_table(network, bags, test),
            "blocking": blocked_frames(networks, reader, fit.test, test, wiring["samples"].n_frames),
        }
    return ensemble_logits(network, bags, validation + test)
