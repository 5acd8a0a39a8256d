"""Turn a finished run into a MONAI model-zoo entry that holds nothing about individual subjects."""

import hashlib
import re
import shutil
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from torch import nn

from monai_fmri import __version__
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import LINEAR_ONLY, NETWORK_ONLY
from monai_fmri.experiments.input_chain import chain_section, write_chain_files
from monai_fmri.experiments.models import (
    BUNDLE_OF_KIND,
    EXPORTED_MEAN,
    EXPORTED_RECIPE,
    TrainedModel,
    load_model,
)
from monai_fmri.experiments.network_inputs import input_format
from monai_fmri.experiments.provenance import Provenance
from monai_fmri.files import (
    UNFINISHED,
    Json,
    read_json,
    read_text,
    require_empty,
    resource,
    write_bytes,
    write_json,
    write_text,
)
from monai_fmri.networks.band import AttentionPath
from monai_fmri.report.model_card import Training, model_card
from monai_fmri.tensor_files import save_tensors, weights_of

LARGE_FILE_BYTES = 25 * 10**6
SCORES = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity", "brier", "r2", "r", "mae")
UNNAMED = "To be completed by whoever shares this model"


def export_bundle(
    model_dir: Path, dest: Path, authors: str = UNNAMED, data_source: str = UNNAMED, trust: list[str] | None = None
) -> Path:
    """From a finished run; or from an earlier entry, whose card, credits and licence are kept."""
    model = load_model(model_dir, trust=trust)
    if not isinstance(model.network, nn.Module):
        raise InputError(f"{model_dir}: an entry holds a network, and this model is none. Share its model.pt instead.")
    bundle = resource("bundles") / BUNDLE_OF_KIND[model.spec.kind]
    is_entry = (model_dir / EXPORTED_RECIPE).exists()
    if is_entry and {authors, data_source} != {UNNAMED}:
        raise InputError(f"{model_dir}: an entry keeps its credits. Edit its card and metadata.json instead.")
    metadata, card, licence = (
        _renewed(model, model_dir) if is_entry else _described(model, bundle, authors, data_source)
    )
    require_empty(dest)
    dest = dest.resolve()
    draft = dest.with_name(f".{dest.name}{UNFINISHED}")
    shutil.rmtree(draft, ignore_errors=True)
    save_tensors(weights := draft / "models" / "model.pt", weights_of(model.network))
    benchmark = None if str(model.spec.benchmark).endswith(".json") else model.spec.benchmark
    private = replace(model.spec, space=replace(model.spec.space, subject=None), benchmark=benchmark)
    write_json(draft / EXPORTED_RECIPE, replace(model, spec=private).recipe)
    write_chain_files(model, draft)
    if model.mean_response is not None:
        save_tensors(draft / EXPORTED_MEAN, model.mean_response)
    for name, config in {"metadata": _inert(metadata | _data_format(model)), **_configs(model, bundle)}.items():
        write_json(draft / "configs" / f"{name}.json", config)
    write_bytes(draft / "configs" / "logging.conf", (bundle / "logging.conf").read_bytes())
    write_text(draft / "LICENSE", licence)
    write_text(draft / "docs" / "README.md", card)
    if weights.stat().st_size > LARGE_FILE_BYTES:
        checksum = hashlib.md5(weights.read_bytes(), usedforsecurity=False).hexdigest()
        entry = f'  - path: "models/model.pt"\n    url: ""\n    hash_val: "{checksum}"\n    hash_type: "md5"\n'
        write_text(draft / "large_files.yml", f"# Upload the weights and give their address.\nlarge_files:\n{entry}")
    draft.replace(dest)
    return dest


def _described(model: TrainedModel, bundle: Path, authors: str, data_source: str) -> tuple[Json, str, str]:
    """A run's metadata, card and licence."""
    provenance = Provenance.read(model.source)
    if provenance is None or not (model.source / "metrics.json").exists():
        raise InputError(f"{model.source}: not a finished training run; the model card needs its metrics and splits.")
    metrics, versions = read_json(model.source / "metrics.json"), read_json(model.source / "config.json")["versions"]
    metadata = _metadata(model, bundle, metrics, versions) | {
        "authors": authors,
        "copyright": f"Copyright (c) {authors}",
        "data_source": "Simulated by monai_fmri" if model.spec.simulated else data_source,
    }
    return (
        metadata,
        model_card(model.recipe, metadata, metrics, _training(model, provenance), chain_section(model)),
        _licence(),
    )


def _renewed(model: TrainedModel, entry: Path) -> tuple[Json, str, str]:
    metadata = read_json(entry / "configs" / "metadata.json")
    metadata["required_packages_version"] = metadata.get("required_packages_version", {}) | {"monai_fmri": __version__}
    card, licence = (
        read_text(path) if path.exists() else "" for path in (entry / "docs" / "README.md", entry / "LICENSE")
    )
    section = chain_section(model)
    return metadata, card if section.partition("\n")[0] in card else f"{card}\n{section}", licence or _licence()


def _licence() -> str:
    in_checkout = resource("bundles").parent / "LICENSE"
    return (
        in_checkout.read_text()
        if in_checkout.exists()
        else distribution("monai_fmri").read_text("licenses/LICENSE") or ""
    )


def _training(model: TrainedModel, provenance: Provenance) -> Training:
    study, network = provenance.studies[0], model.network
    return Training(
        n_members=len(study.seen[provenance.final]),
        n_validated=len(study.validated.get(provenance.final, [])) or None,
        by_run=study.by_run,
        group=provenance.group,
        is_refit=provenance.final == "everyone",
        n_splits=len(provenance.splits),
        is_transfer=len(provenance.studies) > 1 or not provenance.complete,
        has_linear=network.paths not in NETWORK_ONLY,
        share=None if network.paths in LINEAR_ONLY or model.spec.is_abandoned else float(network.blend.weight),
    )


def _inert(value: Any) -> Any:
    """MONAI parses metadata as config, so text must not start like an expression or hold a relative reference."""
    if isinstance(value, dict):
        return {key: _inert(inner) for key, inner in value.items() if not key.startswith("_")}
    if isinstance(value, list):
        return [_inert(inner) for inner in value]
    if not isinstance(value, str):
        return value
    return re.sub(r"([@%])(#|::)", r"\1 \2", f" {value}" if value.startswith(("$", "@", "%")) else value)


def _configs(model: TrainedModel, bundle: Path) -> dict[str, Json]:
    """The bundle's own configs, pointed at this model. `network_def` is spelled out, as MONAI's tools expect."""
    configs = {name: read_json(bundle / f"{name}.json") for name in ("inference", "evaluate", "train")}
    this_model = {"model_dir": "@bundle_root", "trust": list(model.trust) or None}
    for config in (configs["inference"], configs["evaluate"]):
        config["model"]["network"] = "@network_def"
        config |= this_model
    configs["train"]["network"] = configs["train"]["network_def"]
    if isinstance(model.attention, AttentionPath):
        configs["train"] |= this_model
    # The definition was checked on loading to hold nothing that MONAI would evaluate.
    return {name: config | {"network_def": model.spec.network} for name, config in configs.items()}


def _metadata(model: TrainedModel, bundle: Path, metrics: Json, versions: dict[str, str]) -> Json:
    template = read_json(bundle / "metadata.json")
    return template | {
        "monai_version": str(versions["monai"]),
        "pytorch_version": versions["torch"].partition("+")[0],
        "numpy_version": str(versions["numpy"]),
        "required_packages_version": {"monai_fmri": __version__}
        | {name: str(versions[name]) for name in ("pytorch-ignite", "nibabel")},
        "description": template["description"] + (" Trained on simulated data." if model.spec.simulated else ""),
        "data_type": "nibabel",
        "image_classes": f"fMRI on the {model.layout.grid.points} in {EXPORTED_RECIPE}. "
        + model.strategy.describe(model.layout.grid.point),
        "label_classes": ", ".join(model.classes),
        "pred_classes": "The log-probability of each class" if model.classes else "A number and its uncertainty",
        "eval_metrics": {name: float(metrics[name]) for name in SCORES if name in metrics},
    }


def _data_format(model: TrainedModel) -> Json:
    def tensor(names: list[str], shape: list[int], **facts: str) -> Json:
        definitions = {str(index): name for index, name in enumerate(names)}
        sizes = {"num_channels": len(names), "spatial_shape": shape, "dtype": "float32", "value_range": []}
        return {**facts, **sizes, "is_patch_data": False, "channel_def": definitions}

    image = tensor(*input_format(model), type="image", format="magnitude", modality="fMRI")
    prediction = tensor(model.classes, [], type="probabilities", format="classes")
    if not model.classes:
        prediction = tensor(["value", "half-width of its 95% interval"], [], type="tuples", format="n/a")
    return {"network_data_format": {"inputs": {"image": image}, "outputs": {"pred": prediction}}}
