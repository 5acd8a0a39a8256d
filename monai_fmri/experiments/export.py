"""Turn a finished run into a MONAI model-zoo entry that holds nothing about individual subjects."""

import hashlib
import re
import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from monai_fmri.engines.tensor_files import save_tensors, weights_of
from monai_fmri.errors import InputError
from monai_fmri.experiments.models import BUNDLE_OF_KIND, EXPORTED_RECIPE, TrainedModel, load_model
from monai_fmri.experiments.provenance import Provenance
from monai_fmri.files import UNFINISHED, read_json, require_empty, resource, write_bytes, write_json, write_text
from monai_fmri.networks.band import AttentionPath
from monai_fmri.report.model_card import model_card

LARGE_FILE_BYTES = 25 * 10**6
SCORES = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity", "brier")
UNNAMED = "To be completed by whoever shares this model"


def export_bundle(model_dir: Path, dest: Path, authors: str = UNNAMED, data_source: str = UNNAMED) -> Path:
    model, provenance = load_model(model_dir), Provenance.read(model_dir)
    if provenance is None or not (model_dir / "metrics.json").exists():
        raise InputError(f"{model_dir}: not a finished training run; the model card needs its metrics and splits.")
    require_empty(dest)
    metrics, versions = read_json(model_dir / "metrics.json"), read_json(model_dir / "config.json")["versions"]
    dest = dest.resolve()
    draft = dest.with_name(f".{dest.name}{UNFINISHED}")
    shutil.rmtree(draft, ignore_errors=True)
    save_tensors(weights := draft / "models" / "model.pt", weights_of(model.network))
    is_file = str(model.recipe["benchmark"]).endswith(".json")
    write_json(draft / EXPORTED_RECIPE, model.recipe | ({"benchmark": None} if is_file else {}))
    bundle = resource("bundles") / BUNDLE_OF_KIND[model.recipe["kind"]]
    metadata = _metadata(model, bundle, metrics, versions) | {
        "authors": _inert(authors),
        "copyright": _inert(f"Copyright (c) {authors}"),
        "data_source": _inert("Simulated by monai_fmri" if model.recipe["simulated"] else data_source),
    }
    for name, config in {"metadata": metadata, **_configs(model, bundle)}.items():
        write_json(draft / "configs" / f"{name}.json", config)
    write_bytes(draft / "configs" / "logging.conf", (bundle / "logging.conf").read_bytes())
    write_text(draft / "LICENSE", _licence())
    study = provenance.studies[0]
    cohort = {"members": len(study.seen[provenance.final]), "by_run": study.by_run, "group": provenance.group}
    cohort |= {"is_refit": provenance.final == "everyone", "is_checked": provenance.complete}
    write_text(draft / "docs" / "README.md", model_card(model.recipe, metadata, metrics, cohort))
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


def _inert(text: str) -> str:
    """MONAI parses metadata as config, so text must not start like an expression or hold a relative reference."""
    return re.sub(r"([@%])(#|::)", r"\1 \2", f" {text}" if text.startswith(("$", "@", "%")) else text)


def _configs(model: TrainedModel, bundle: Path) -> dict[str, dict[str, Any]]:
    """The bundle's own configs, pointed at this model. `network_def` is spelled out, as MONAI's tools expect."""
    configs = {name: read_json(bundle / f"{name}.json") for name in ("inference", "evaluate")}
    for config in configs.values():
        config["model"]["network"] = "@network_def"
    can_transfer = isinstance(getattr(model.network, "attention", None), AttentionPath)
    train = read_json((bundle.with_name("band_transfer") if can_transfer else bundle) / "train.json")
    configs["train"] = train | {"network": train["network_def"]}
    for config in configs.values():
        config.update(
            {"network_def": model.recipe["network"]} | ({"model_dir": "@bundle_root"} if "model_dir" in config else {})
        )
    return configs


def _metadata(model: TrainedModel, bundle: Path, metrics: dict[str, Any], versions: dict[str, str]) -> dict[str, Any]:
    recipe = model.recipe
    kinds = [f"{name} trial, " for name in recipe["timing"].get("trial_types", [])] or [""]
    channels = [f"{kind}frame {frame + 1}" for kind in kinds for frame in range(recipe["n_frames"])]

    def tensor(names: list[str], shape: list[int], **facts: Any) -> dict[str, Any]:
        definitions = {str(index): _inert(name) for index, name in enumerate(names)}
        sizes = {"num_channels": len(names), "spatial_shape": shape, "dtype": "float32", "value_range": []}
        return {**facts, **sizes, "is_patch_data": False, "channel_def": definitions}

    template = read_json(bundle / "metadata.json")
    return template | {
        "monai_version": versions["monai"],
        "pytorch_version": versions["torch"].partition("+")[0],
        "numpy_version": versions["numpy"],
        "required_packages_version": {name: versions[name] for name in ("monai_fmri", "pytorch-ignite", "nibabel")},
        "description": template["description"] + " Trained on simulated data." * recipe["simulated"],
        "data_type": "nibabel",
        "image_classes": f"Frames of BOLD fMRI on the grid in {EXPORTED_RECIPE}. {model.strategy.describe()}",
        "label_classes": _inert(", ".join(model.classes)),
        "pred_classes": "The log-probability of each class",
        "eval_metrics": {name: metrics[name] for name in SCORES if name in metrics},
        "network_data_format": {
            "inputs": {
                "image": tensor(channels, model.layout.shape, type="image", format="magnitude", modality="fMRI")
            },
            "outputs": {"pred": tensor(model.classes, [], type="probabilities", format="classes")},
        },
    }
