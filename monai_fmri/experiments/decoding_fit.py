"""One fit of a decoder: the attention path on the engines, the voxel path in closed form, and their blend."""

from typing import Any

import torch

from monai_fmri.cohorts.samples import by_run, labels_of
from monai_fmri.data import team
from monai_fmri.data.datasets import SampleDataset
from monai_fmri.data.store import NoiseStore
from monai_fmri.engines.calibration import beats_guessing, blend_weight
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.stages import Stage
from monai_fmri.engines.views import Views
from monai_fmri.engines.voxel_fit import class_patterns, fit_voxel_path
from monai_fmri.engines.warm_start import warm_start
from monai_fmri.errors import InputError
from monai_fmri.experiments.definitions import build
from monai_fmri.experiments.fits import Result, final_split, train_stage, with_training_mean
from monai_fmri.experiments.models import load_whole, save_model
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.explain.decoding import explain_fit
from monai_fmri.networks.band import BAnD
from monai_fmri.networks.encoders import CompactEncoder
from monai_fmri.networks.layers import Rescale


def fit_decoder(views: Views, wiring: Wiring) -> Result | None:
    wiring, mean = with_training_mean(wiring.keeping("fit"), wiring["split"])
    wiring, histories, borrowed = _train_attention_path(wiring)
    fit, network, samples, store = (wiring[id] for id in ("fit", "network", "samples", "store"))
    if store.lacks_voxels:  # Each fit fills them with its own mean.
        views = Views(samples, store, wiring["cache_dir"])
    result: Result = {"histories": histories, "choices": {}, "probabilities": {}}
    attention = voxel = on_validation = None
    if network.attention is not None:
        evaluator = wiring["validate::evaluator"]
        on_validation = None if network.voxel is None else evaluator.predict()
        attention = evaluator.predict(data=fit.test) if fit.test else None
        if fit.test and samples.timing["whole_events"]:
            result["probabilities"]["noise_input"] = _logits_on_noise(wiring).softmax(1)
    if not team.is_lead():
        return None
    evidence = views.unsmoothed
    if network.voxel is not None:
        known = fit.train + fit.validation
        groups = wiring["groups"].of(known)
        fitted = fit_voxel_path(network.voxel, views, known, groups, fit.seed("voxel"), wiring["smoothing"])
        voxel = evidence.logits(network.voxel, fit.test)
        if wiring["explain"] and wiring["split"] == final_split(wiring["splits"]):
            result["patterns"] = class_patterns(views, known, fitted)
        result["choices"] = {"Smoothing (mm)": fitted.fwhm, "Shrinkage threshold": fitted.threshold}
        if on_validation is not None:
            labels, first = torch.from_numpy(labels_of(known)), len(fit.train)
            # The blend leans to the voxel path only where that has found something.
            level = 0.95 if beats_guessing(fitted.held_out, labels) else None
            share = blend_weight(fitted.held_out[first:], on_validation, labels[first:], level)
            network.blend.weight.fill_(share)
            result["choices"]["Attention path's share"] = share
    if fit.test:
        result["probabilities"] |= path_probabilities(network, attention, voxel)
        result["probabilities"] |= wiring["controls"].probabilities(fit.train + fit.validation, fit.test, fit.seed())
        if attention is not None and wiring["explain"] and wiring["split"].repeat == 0:
            dataset = wiring["validate::dataset"].replaced(data=fit.test, source=store)
            device, predicted = wiring["hardware"].device, attention.argmax(1).numpy()
            result["explanation"] = explain_fit(
                network.attention.to(device), dataset, store, predicted, wiring["explain"], device
            )
    result["probabilities"] = {name: torch.as_tensor(values) for name, values in result["probabilities"].items()}
    frequencies = torch.bincount(
        torch.from_numpy(labels_of(fit.train + fit.validation)), minlength=len(samples.classes)
    )
    facts = {"estimates": evidence.estimates and network.voxel is not None, "class_counts": frequencies.tolist()}
    save_model(fit.folder / "model.pt", wiring, "decoding", samples.classes, mean, borrowed, **facts)
    return result


def path_probabilities(network: BAnD, attention: torch.Tensor | None, voxel: torch.Tensor | None) -> dict[str, Any]:
    """The model's probabilities from its paths' logits, and each path's own."""
    paths = {
        name: logits for name, logits in (("attention_path", attention), ("voxel_path", voxel)) if logits is not None
    }
    model = network.blend(voxel, attention) if len(paths) == 2 else next(iter(paths.values()))
    return {name: logits.double().softmax(1) for name, logits in {"model": model, **paths}.items()}


def _train_attention_path(wiring: Wiring) -> tuple[Wiring, dict[str, Any], dict[str, Any]]:
    """The joint stage, the frozen stage, or one after the other.

    Returns the wiring of the last, each stage's history, and the definitions of the parts that a source model gave.
    """
    source, later_stage, histories = wiring["source"], wiring.config["second_stage"], {}
    encoder, frozen, origin, borrowed = None, False, wiring["fit"].folder, {}
    if source is not None:
        model = source.model_for(*(wiring[id] for id in ("split", "cohort", "store", "groups")))
        borrowed = {"encoder_def": model.recipe["network"]["attention"]["encoder"]}
        encoder = None if source.mode == "scratch" else model.network.attention.encoder.state_dict()
        frozen, origin = source.mode == "frozen", model.path
    stages: list[dict[str, Any]] = [] if frozen else [{}]
    if frozen or later_stage:
        stages.append({**(later_stage or {}), "frozen": True, "stage_name": "frozen_encoder"})
    for changes in stages:
        stage = wiring.derive(changes)
        torch.manual_seed(stage["fit"].seed(f"weights/{stage['stage_name']}"))
        if borrowed:  # Built here, because a model's text must never enter a config.
            stage = stage.derive(None, **{id: build(part, origin, model.trust) for id, part in borrowed.items()})
        path = stage["network"].attention
        if path is None:
            break
        if encoder is not None:
            load_whole(path.encoder, encoder, origin)
        if not stage["frozen"]:
            _adapt_to_data(stage, path, is_trained=encoder is not None)
        if history := train_stage(stage):
            histories[stage["stage_name"]] = history
        encoder = path.encoder.state_dict() if hasattr(path, "encoder") else None
    return stage, histories, borrowed


def _adapt_to_data(stage: Wiring, path: torch.nn.Module, is_trained: bool) -> None:
    """Set what is computed from the training samples instead of learned."""
    store, train = stage["store"], stage["fit"].train
    for module in path.modules():
        if isinstance(module, CompactEncoder):
            if store.strategy.scale == "none":
                raise InputError("the default encoder needs `scale` zscore or percent; only the paper's take raw data.")
            dataset = SampleDataset(train, store, stage["validate::preprocessing"], stage["dense"])
            warm_start(module, dataset, store.layout, is_trained)
        elif isinstance(module, Rescale) and store.strategy.scale == "none":
            mean, deviation = store.intensity_scale(list(by_run(train)))
            module.mean.fill_(mean)
            module.deviation.fill_(deviation)


def _logits_on_noise(wiring: Wiring) -> torch.Tensor:
    store, evaluator = wiring["store"], wiring["validate::evaluator"]
    noise = Stage(wiring["network"].attention, NoiseStore(store.runs, store.layout, store.strategy, []), store.layout)
    dataset = evaluator.dataset.replaced(data=wiring["fit"].test, source=noise.source)
    return Predictor(evaluator.hardware, dataset, evaluator.batch_size, noise.module, noise.prepare_batch).predict()
