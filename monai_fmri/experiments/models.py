"""A trained model: its weights, and the recipe that brings new scans to it."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from monai.transforms import Compose
from pydantic import TypeAdapter, ValidationError
from torch import nn

from monai_fmri.cohorts.covariates import Levels
from monai_fmri.cohorts.events import EventRules, as_texts
from monai_fmri.cohorts.samples import TrialTiming, WindowTiming
from monai_fmri.cohorts.spaces import ModelSpace
from monai_fmri.data.strategy import MAPS, Strategy
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import LINEAR_ONLY, Estimator
from monai_fmri.estimators.blend import Blend
from monai_fmri.estimators.connectivity_ridge import ConnectivityRidge
from monai_fmri.estimators.discriminant import Discriminant
from monai_fmri.estimators.kernel_ridge import KernelRidge
from monai_fmri.estimators.outputs import as_log
from monai_fmri.experiments.definitions import build, check_definition, targets_in
from monai_fmri.features.regions import Regions
from monai_fmri.files import Json, check_format, read_json
from monai_fmri.images.stored_arrays import from_text
from monai_fmri.spaces.base import Space
from monai_fmri.spaces.kinds import space_from_dict
from monai_fmri.tensor_files import load_tensors, save_tensors

FORMAT_VERSION = 2
EXPORTED_RECIPE = "models/recipe.json"
EXPORTED_MEAN = "models/mean_response.pt"
BUNDLE_OF_KIND = {"decoding": "band", "prognosis": "axcpt", "outcome": "outcome"}


@dataclass(frozen=True)
class Recipe:
    """All that brings new scans to a model. `network` and `preprocessing` are definitions, as in a config."""

    kind: Literal["decoding", "prognosis", "outcome"]
    classes: list[str]
    class_counts: list[int]
    simulated: bool
    benchmark: str | None
    events: Json
    timing: WindowTiming | TrialTiming
    n_frames: int
    cleaning: Strategy
    layout: Json
    space: ModelSpace
    preprocessing: Json
    network: Json
    dense: bool | str
    estimates: bool = False
    target: str | None = None
    site: str | None = None
    covariates: list[str] | None = None
    adjust: dict[str, Levels] = field(default_factory=dict)
    selection: list[str] | Json | None = None
    # For connectivity: each analysed point's region, as text, and their number.
    regions: str | None = None
    n_regions: int = 0
    # For a number, which has no classes: the training mean, and the half-width of its interval.
    fixed_answer: list[float] | None = None
    is_abandoned: bool = False


def load_whole(network: nn.Module | Estimator, weights: dict[str, torch.Tensor], source: Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{source}: its weights do not fit the network. {' '.join(str(error).split())[:300]}"
        ) from error


@dataclass
class TrainedModel:
    """`source` is what was opened and `path` its weights; `network` is in eval mode, or is an estimator of your own.

    `mean_response` stands in for voxels that a new scan lacks. `trust` names the unlisted classes that it may build.
    """

    source: Path
    path: Path
    spec: Recipe
    network: Any
    mean_response: torch.Tensor | None = None
    trust: tuple[str, ...] = ()

    @property
    def recipe(self) -> dict[str, Any]:
        """`spec` as plain values, the way it is stored."""
        return {"format_version": FORMAT_VERSION, **asdict(self.spec)}

    @property
    def classes(self) -> list[str]:
        return self.spec.classes

    @cached_property
    def layout(self) -> Space:
        return space_from_dict(self.spec.layout)

    @property
    def strategy(self) -> Strategy:
        return self.spec.cleaning

    @property
    def of_maps(self) -> bool:
        return self.strategy.scale == MAPS

    @property
    def regions(self) -> Regions | None:
        return Regions(from_text(self.spec.regions, "<i8").copy(), self.spec.n_regions) if self.spec.regions else None

    @property
    def fixed_answer(self) -> np.ndarray:
        counts = np.array(self.spec.class_counts)
        return as_log(counts / counts.sum()) if self.classes else np.array(self.spec.fixed_answer)

    @cached_property
    def preprocessing(self) -> Compose:
        return build(self.spec.preprocessing, self.path, self.trust)

    @property
    def attention(self) -> nn.Module:
        """A decoder's attention path, or a module that does nothing."""
        return getattr(self.network, "attention", None) or nn.Identity()

    @property
    def checksum(self) -> str:
        with self.path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def event_rules(self, labelled: bool, label_column: str | None = None, event_filter: Any = None) -> EventRules:
        """The training run's rules. Its filter applies to evaluation, but not to scans that are only predicted."""
        timing, rules = self.spec.timing, dict(self.spec.events)
        rules["spellings"] = timing.trial_types if isinstance(timing, TrialTiming) else self.classes
        rules["label_column"] = label_column or rules["label_column"]
        rules["event_filter"] = event_filter or (rules["event_filter"] if labelled else None)
        return EventRules(**rules, labelled=labelled, optional=self.spec.kind == "outcome")

    def estimator(self, nonlinear: Estimator) -> Estimator:
        """The fitted estimator again. `nonlinear` runs its network, if it has one."""
        if isinstance(self.network, Estimator):
            return self.network
        paths, linear = self.network.paths, Discriminant() if self.spec.kind == "decoding" else KernelRidge()
        module = getattr(self.network, "connectivity", None)
        return Blend(
            self.network,
            None if paths in ("attention", "connectivity") else linear,
            None if paths in LINEAR_ONLY or self.spec.is_abandoned else nonlinear,
            connectivity=ConnectivityRidge(module.shrinkage) if module else None,
        )


def save_model(path: Path, spec: Recipe, estimator: Estimator, mean_response: torch.Tensor | None) -> None:
    content = {"format_version": FORMAT_VERSION, **asdict(spec), "mean_response": mean_response}
    save_tensors(path, content | {"state_dict": estimator.state_dict()})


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
    path, stored = _read(folder)
    if not isinstance(stored, dict) or not isinstance(stored.get("state_dict"), dict) or "format_version" not in stored:
        raise InputError(f"{path}: not a monai_fmri model.")
    check_format(path, stored, FORMAT_VERSION)
    try:
        stored = _from_version_1(stored, path) if stored["format_version"] == 1 else stored
        spec = TypeAdapter(Recipe).validate_python(stored)
    except (KeyError, TypeError, ValidationError):
        raise InputError(f"{path}: not a whole monai_fmri model. Copy it again.") from None
    if kind and (spec.kind == "decoding") != (kind == "decoding"):  # axcpt and outcome open each other's.
        raise InputError(f"{path}: a {spec.kind} model. Use it with the {BUNDLE_OF_KIND[spec.kind]} bundle.")
    definitions = [spec.preprocessing, spec.network]
    trusted = tuple(sorted(set(as_texts(trust)) & set(targets_in(definitions))))
    check_definition(definitions[:1] if network else definitions, path, trusted)
    built = network or build(spec.network, path, trusted)
    load_whole(built, stored["state_dict"], path)
    built = built.eval() if isinstance(built, nn.Module) else built
    return TrainedModel(folder, path, spec, built, stored.get("mean_response"), trusted)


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
    if recipe["kind"] == "prognosis":
        unused = ("trial_networks.", "ensemble.") if recipe["network"].get("paths") == "linear" else ()
        state = {key: value for key, value in recipe["state_dict"].items() if not key.startswith(unused)}
        recipe["state_dict"] = _with_means(state)
    return recipe


def _with_means(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Version 1 kept each trial type's mean score. Any mean response that has that score predicts the same."""
    weights, offsets = state["linear_weights"].flatten(1), state.pop("linear_offsets")[:, None]
    means = offsets * weights / weights.square().sum(dim=1, keepdim=True).clamp_min(1e-30)
    return state | {
        "linear_weights": weights.reshape(1, -1),
        "linear_means": means.flatten(),
        "linear_bias": state["linear_bias"].reshape(1),
        "linear_half_width": torch.tensor(0.0),
        "linear_n_classes": torch.tensor(2),
        "ensemble_offset": torch.zeros(2),
    }
