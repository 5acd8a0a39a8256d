"""A trained model: its weights, and the recipe that brings new scans to it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pydoc import locate
from typing import Any

import torch
from monai.transforms import Compose, Transform
from torch import nn

from monai_fmri.cohorts.events import EventRules
from monai_fmri.data.layout import Layout
from monai_fmri.data.strategy import Strategy
from monai_fmri.engines.tensor_files import load_tensors, save_tensors, weights_of
from monai_fmri.errors import InputError
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import check_format, read_json

FORMAT_VERSION = 1
EXPORTED_RECIPE = "models/recipe.json"
BUNDLE_OF_KIND = {"decoding": "band", "prognosis": "axcpt"}


def build(definition: Any, source: Path) -> Any:
    """Build a stored network or transform. Unlike a config, a model file can evaluate nothing and call nothing else."""
    if isinstance(definition, list):
        return [build(item, source) for item in definition]
    if not isinstance(definition, dict):
        return definition
    arguments = {key: build(value, source) for key, value in definition.items() if key != "_target_"}
    if "_target_" not in definition:
        return arguments
    name = definition["_target_"]
    target = (
        locate(name) if "." in name else locate(f"monai.transforms.{name}") or locate(f"monai.networks.nets.{name}")
    )
    if not (isinstance(target, type) and issubclass(target, nn.Module | Transform)):
        raise InputError(f"{source}: needs `{name}`, which is not an installed network or transform.")
    try:
        return target(**arguments)
    except TypeError as error:
        raise InputError(f"{source}: its `{name}` cannot be built by this release ({error}).") from error


def load_whole(network: nn.Module, weights: dict[str, torch.Tensor], source: Path) -> None:
    try:
        network.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        raise InputError(
            f"{source}: its weights do not fit the network. {' '.join(str(error).split())[:300]}"
        ) from error


@dataclass
class TrainedModel:
    """`source` is what was opened and `path` its weights; `recipe` holds plain values; `network` is in eval mode."""

    source: Path
    path: Path
    recipe: dict[str, Any]
    network: Any

    @property
    def classes(self) -> list[str]:
        return self.recipe["classes"]

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_dict(self.recipe["layout"])

    @property
    def strategy(self) -> Strategy:
        return Strategy(**self.recipe["cleaning"])

    @cached_property
    def preprocessing(self) -> Compose:
        return build(self.recipe["preprocessing"], self.path)

    @property
    def checksum(self) -> str:
        with self.path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def event_rules(self, labelled: bool, label_column: str | None = None, event_filter: Any = None) -> EventRules:
        """The training run's rules. Its filter applies to evaluation, but not to scans that are only predicted."""
        rules = self.recipe["events"] | {"labelled": labelled}
        rules["label_column"] = label_column or rules["label_column"]
        rules["event_filter"] = event_filter or (rules["event_filter"] if labelled else None)
        return EventRules(**rules)


def save_model(path: Path, wiring: Wiring, kind: str, classes: list[str], **facts: Any) -> None:
    samples, store, rules = wiring["samples"], wiring["store"], wiring["event_rules"]
    recipe = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "classes": classes,
        "simulated": samples.cohort.simulated,
        "benchmark": samples.cohort.benchmark,
        "events": {
            name: getattr(rules, name) for name in ("label_column", "conditions", "event_filter", "cue_and_probe")
        },
        "timing": samples.timing,
        "n_frames": samples.n_frames,
        "cleaning": vars(store.strategy),
        "layout": store.layout.to_dict(),
        "preprocessing": wiring.describe("validate::preprocessing"),
        "network": wiring.describe("network"),
        **facts,
    }
    save_tensors(path, {**recipe, "state_dict": weights_of(wiring["network"])})


def load_model(model_dir: str | Path | None, kind: str | None = None, network: nn.Module | None = None) -> TrainedModel:
    """Open a finished run's folder, its model.pt, or an exported bundle; into `network`, if given."""
    if model_dir is None:
        raise InputError("set `model_dir` to the `output_dir` of a finished training run, or to an exported bundle.")
    folder = Path(model_dir).expanduser()
    if (folder / EXPORTED_RECIPE).exists():
        path, recipe = folder / "models" / "model.pt", read_json(folder / EXPORTED_RECIPE)
        weights = load_tensors(path)
    else:
        path = folder if folder.is_file() else folder / "model.pt"
        if not path.exists():
            hint = (
                f"It has a model for each subject: use {folder}/subjects/ID." if (folder / "subjects").is_dir() else ""
            )
            raise InputError(
                f"{folder}: no model.pt. {hint or '`model_dir` must be a finished run or an exported bundle.'}"
            )
        recipe = load_tensors(path)
        if not isinstance(recipe, dict) or not {"format_version", "state_dict"} <= recipe.keys():
            raise InputError(f"{path}: not a monai_fmri model.")
        weights = recipe.pop("state_dict")
    check_format(path, recipe, FORMAT_VERSION)
    if kind and recipe["kind"] != kind:
        raise InputError(f"{path}: a {recipe['kind']} model. Use it with the {BUNDLE_OF_KIND[recipe['kind']]} bundle.")
    network = network or build(recipe["network"], path)
    load_whole(network, weights, path)
    return TrainedModel(folder, path, recipe, network.eval())
