"""A trained model: its weights, and the recipe that brings new scans to it."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Compose
from torch import nn

from monai_fmri.cohorts.events import EventRules, as_texts
from monai_fmri.cohorts.spaces import ModelSpace
from monai_fmri.data.layout import Layout
from monai_fmri.data.strategy import Strategy
from monai_fmri.engines.tensor_files import load_tensors, save_tensors, weights_of
from monai_fmri.errors import InputError
from monai_fmri.experiments.definitions import build, check_definition, targets_in
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import check_format, read_json

FORMAT_VERSION = 2
EXPORTED_RECIPE = "models/recipe.json"
EXPORTED_MEAN = "models/mean_response.pt"
BUNDLE_OF_KIND = {"decoding": "band", "prognosis": "axcpt"}
REQUIRED = {"format_version", "kind", "classes", "events", "timing", "cleaning", "layout", "preprocessing", "network"}


def load_whole(network: nn.Module, weights: dict[str, torch.Tensor], source: Path) -> None:
    try:
        network.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        raise InputError(
            f"{source}: its weights do not fit the network. {' '.join(str(error).split())[:300]}"
        ) from error


@dataclass
class TrainedModel:
    """`source` is what was opened and `path` its weights; `recipe` holds plain values; `network` is in eval mode.

    `mean_response` stands in for voxels that a new scan lacks. `trust` names the unlisted classes that it may build.
    """

    source: Path
    path: Path
    recipe: dict[str, Any]
    network: Any
    mean_response: torch.Tensor | None = None
    trust: tuple[str, ...] = ()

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
        return build(self.recipe["preprocessing"], self.path, self.trust)

    @property
    def space(self) -> ModelSpace:
        return ModelSpace(**self.recipe["space"])

    @property
    def checksum(self) -> str:
        with self.path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def event_rules(self, labelled: bool, label_column: str | None = None, event_filter: Any = None) -> EventRules:
        """The training run's rules. Its filter applies to evaluation, but not to scans that are only predicted."""
        rules = self.recipe["events"] | {
            "labelled": labelled,
            "spellings": self.recipe["timing"].get("trial_types", self.classes),
        }
        rules["label_column"] = label_column or rules["label_column"]
        rules["event_filter"] = event_filter or (rules["event_filter"] if labelled else None)
        return EventRules(**rules)


def save_model(
    path: Path,
    wiring: Wiring,
    kind: str,
    classes: list[str],
    mean_response: torch.Tensor | None,
    known: dict[str, Any] | None = None,
    **facts: Any,
) -> None:
    """`known` holds the definitions of parts that came from another model, by their ids."""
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
        "network": wiring.describe("network", known),
        "space": asdict(ModelSpace.of(samples.cohort)),
        "dense": wiring.get("dense", "auto"),
        **facts,
    }
    save_tensors(path, {**recipe, "mean_response": mean_response, "state_dict": weights_of(wiring["network"])})


def load_model(
    model_dir: str | Path | None,
    kind: str | None = None,
    network: nn.Module | None = None,
    trust: str | Sequence[str] | None = None,
) -> TrainedModel:
    """Open a finished run's folder, its model.pt, or an exported bundle; into `network`, if given.

    The file may build only listed classes and those that `trust` names, as in `trust=["mine.Encoder"]`.
    """
    if model_dir is None:
        raise InputError("set `model_dir` to the `output_dir` of a finished training run, or to an exported bundle.")
    folder = Path(model_dir).expanduser()
    path, recipe = _read(folder)
    if not isinstance(recipe, dict) or not isinstance(recipe.get("state_dict"), dict) or "format_version" not in recipe:
        raise InputError(f"{path}: not a monai_fmri model.")
    check_format(path, recipe, FORMAT_VERSION)
    if not recipe.keys() >= REQUIRED or recipe["kind"] not in BUNDLE_OF_KIND:
        raise InputError(f"{path}: not a whole monai_fmri model. Copy it again.")
    if kind and recipe["kind"] != kind:
        raise InputError(f"{path}: a {recipe['kind']} model. Use it with the {BUNDLE_OF_KIND[recipe['kind']]} bundle.")
    definitions = [recipe["preprocessing"], recipe["network"]]
    trusted = tuple(sorted(set(as_texts(trust)) & set(targets_in(definitions))))
    check_definition(definitions[:1] if network else definitions, path, trusted)
    if recipe["format_version"] == 1:
        recipe = _from_version_1(recipe, path)
    weights, mean = recipe.pop("state_dict"), recipe.pop("mean_response", None)
    network = network or build(recipe["network"], path, trusted)
    load_whole(network, weights, path)
    return TrainedModel(folder, path, recipe, network.eval(), mean, trusted)


def _read(folder: Path) -> tuple[Path, Any]:
    if (folder / EXPORTED_RECIPE).exists():
        path = folder / "models" / "model.pt"
        mean = load_tensors(folder / EXPORTED_MEAN) if (folder / EXPORTED_MEAN).exists() else None
        return path, read_json(folder / EXPORTED_RECIPE) | {"state_dict": load_tensors(path), "mean_response": mean}
    path = folder if folder.is_file() else folder / "model.pt"
    if path.exists():
        return path, load_tensors(path)
    if (folder / "subjects").is_dir():
        raise InputError(f"{folder}: no model.pt. It has a model for each subject: use {folder}/subjects/ID.")
    raise InputError(f"{folder}: no model.pt. `model_dir` must be a finished run or an exported bundle.")


def _from_version_1(recipe: dict[str, Any], path: Path) -> dict[str, Any]:
    """Version 1 recorded no space, mean response or joining of blocks, and kept the networks of an unused path."""
    splits = path.with_name("splits.json")
    is_shared = read_json(splits)["group"] != "run" if splits.is_file() else None
    space = ModelSpace("MNI152NLin6Asym" if recipe["benchmark"] else None, is_shared)
    recipe = {"dense": False} | recipe | {"format_version": FORMAT_VERSION, "space": asdict(space)}
    if recipe["kind"] == "decoding":
        recipe["timing"] = recipe["timing"] | {"blocks": None}
    elif recipe["network"].get("paths") == "linear":
        unused = ("trial_networks.", "ensemble.")
        recipe["state_dict"] = {key: value for key, value in recipe["state_dict"].items() if not key.startswith(unused)}
    return recipe
