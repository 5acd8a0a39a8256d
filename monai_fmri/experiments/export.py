"""Turn a finished run into a MONAI model-zoo entry that holds nothing about individual subjects."""

import hashlib
import re
import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from monai_fmri.engines.tensor_files import save_tensors, weights_of
from monai_fmri.errors import InputError
from monai_fmri.experiments.models import BUNDLE_OF_KIND, EXPORTED_MEAN, EXPORTED_RECIPE, TrainedModel, load_model
from monai_fmri.experiments.network_inputs import channel_names
from monai_fmri.experiments.provenance import Provenance
from monai_fmri.files import UNFINISHED, read_json, require_empty, resource, write_bytes, write_json, write_text
from monai_fmri.networks.band import AttentionPath
from monai_fmri.report.model_card import Training, model_card

LARGE_FILE_BYTES = 25 * 10**6
SCORES = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity", "brier")
UNNAMED = "To be completed by whoever shares this model"


def export_bundle(
    model_dir: Path, dest: Path, authors: str = UNNAMED, data_source: str = UNNAMED, trust: list[str] | None = None
) -> Path:
    model, provenance = load_model(model_dir, trust=trust), Provenance.read(model_dir)
    if provenance is None or not (model_dir / "metrics.json").exists():
        raise InputError(f"{model_dir}: not a finished training run; the model card needs its metrics and splits.")
    require_empty(dest)
    metrics, versions = read_json(model_dir / "metrics.json"), read_json(model_dir / "config.json")["versions"]
    dest = dest.resolve()
    draft = dest.with_name(f".{dest.name}{UNFINISHED}")
    shutil.rmtree(draft, ignore_errors=True)
    save_tensors(weights := draft / "models" / "model.pt", weights_of(model.network))
    private = {"space": model.recipe["space"] | {"subject": None}}
    is_file = str(model.recipe["benchmark"]).endswith(".json")
    write_json(draft / EXPORTED_RECIPE, model.recipe | private | ({"benchmark": None} if is_file else {}))
    if model.mean_response is not None:
        save_tensors(draft / EXPORTED_MEAN, model.mean_response)
    bundle = resource("bundles") / BUNDLE_OF_KIND[model.recipe["kind"]]
    metadata = _metadata(model, bundle, metrics, versions) | {
        "authors": authors,
        "copyright": f"Copyright (c) {authors}",
        "data_source": "Simulated by monai_fmri" if model.recipe["simulated"] else data_source,
    }
    for name, config in {"metadata": _inert(metadata), **_configs(model, bundle)}.items():
        write_json(draft / "configs" / f"{name}.json", config)
    write_bytes(draft / "configs" / "logging.conf", (bundle / "logging.conf").read_bytes())
    write_text(draft / "LICENSE", _licence())
    write_text(draft / "docs" / "README.md", model_card(model.recipe, metadata, metrics, _training(model, provenance)))
    if weights.stat().st_size > LARGE_FILE_BYTES:
        checksum = hashlib.md5(weights.read_bytes(), usedforsecurity=False).hexdigest()
        entry = f'  - path: "models/model.pt"\n    url: ""\n    hash_val: "{checksum}"\n    hash_type: "md5"\n'
        write_text(draft / "large_files.yml", f"# Upload the weights and give their address.\nlarge_files:\n{entry}")
    draft.replace(dest)
    return dest


def _licence() -> str:
    in_checkout = resource("bundles").parent / "LICENSE"
    return (
        in_checkout.read_text()
        if in_checkout.exists()
        else distribution("monai_fmri").read_text("licenses/LICENSE") or ""
    )


def _training(model: TrainedModel, provenance: Provenance) -> Training:
    study, network = provenance.studies[0], model.network
    if model.recipe["kind"] == "decoding":
        has_linear, has_network = network.voxel is not None, network.attention is not None
    else:
        has_linear, has_network = network.paths != "ensemble", network.paths != "linear"
    return Training(
        n_members=len(study.seen[provenance.final]),
        n_validated=len(study.validated.get(provenance.final, [])) or None,
        by_run=study.by_run,
        group=provenance.group,
        is_refit=provenance.final == "everyone",
        n_splits=len(provenance.splits),
        is_transfer=len(provenance.studies) > 1 or not provenance.complete,
        has_linear=has_linear,
        share=float(network.blend.weight) if has_network else None,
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


def _configs(model: TrainedModel, bundle: Path) -> dict[str, dict[str, Any]]:
    """The bundle's own configs, pointed at this model. `network_def` is spelled out, as MONAI's tools expect."""
    configs = {name: read_json(bundle / f"{name}.json") for name in ("inference", "evaluate")}
    for config in configs.values():
        config["model"]["network"] = "@network_def"
    can_transfer = isinstance(getattr(model.network, "attention", None), AttentionPath)
    train = read_json((bundle.with_name("band_transfer") if can_transfer else bundle) / "train.json")
    configs["train"] = train | {"network": train["network_def"]}
    for config in configs.values():
        config["network_def"] = model.recipe["network"]  # Checked on loading to hold nothing that MONAI would evaluate.
        if "model_dir" in config:
            config |= {"model_dir": "@bundle_root", "trust": list(model.trust) or None}
    return configs


def _metadata(model: TrainedModel, bundle: Path, metrics: dict[str, Any], versions: dict[str, str]) -> dict[str, Any]:
    recipe = model.recipe

    def tensor(names: list[str], shape: list[int], **facts: Any) -> dict[str, Any]:
        definitions = {str(index): name for index, name in enumerate(names)}
        sizes = {"num_channels": len(names), "spatial_shape": shape, "dtype": "float32", "value_range": []}
        return {**facts, **sizes, "is_patch_data": False, "channel_def": definitions}

    template = read_json(bundle / "metadata.json")
    return template | {
        "monai_version": str(versions["monai"]),
        "pytorch_version": versions["torch"].partition("+")[0],
        "numpy_version": str(versions["numpy"]),
        "required_packages_version": {
            name: str(versions[name]) for name in ("monai_fmri", "pytorch-ignite", "nibabel")
        },
        "description": template["description"] + " Trained on simulated data." * recipe["simulated"],
        "data_type": "nibabel",
        "image_classes": f"Frames of BOLD fMRI on the grid in {EXPORTED_RECIPE}. {model.strategy.describe()}",
        "label_classes": ", ".join(model.classes),
        "pred_classes": "The log-probability of each class",
        "eval_metrics": {name: float(metrics[name]) for name in SCORES if name in metrics},
        "network_data_format": {
            "inputs": {
                "image": tensor(
                    channel_names(model), model.layout.shape, type="image", format="magnitude", modality="fMRI"
                )
            },
            "outputs": {"pred": tensor(model.classes, [], type="probabilities", format="classes")},
        },
    }
