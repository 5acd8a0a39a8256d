"""Build the networks and transforms that a model file describes, and nothing else that it may name.

A model file may come from a stranger. It is read as plain values, it imports nothing, and its text is never evaluated.
"""

import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from pydoc import locate
from typing import Any

import monai.transforms
from monai.transforms import Transform
from torch import nn

from monai_fmri import transforms
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Estimator
from monai_fmri.estimators.connectivity_ridge import ConnectivityRidge
from monai_fmri.estimators.discriminant import Discriminant
from monai_fmri.estimators.kernel_ridge import KernelRidge
from monai_fmri.networks import band, baselines, encoders, temporal, trials

# Each class of these modules only computes. MONAI's others read, write, download or call what they are told to.
MONAI_MODULES = (
    "monai.transforms.spatial.dictionary",
    "monai.transforms.croppad.dictionary",
    "monai.transforms.intensity.dictionary",
)
MONAI_OTHERS = ("Compose", "OneOf", "RandomOrder", "SomeOf", "Identityd", "EnsureTyped", "ToTensord", "CastToTyped")
# What MONAI would take for an expression, a reference or a macro, were it ever put in a config.
ACTIVE_TEXT = re.compile(r"^\s*[$@%]|[@%](#|::)")


@cache
def listed_classes() -> dict[str, type]:
    """By every name that a config may have used."""
    found: dict[str, type] = {}
    for module in (band, baselines, encoders, temporal, trials, transforms, nn, monai.transforms):
        for name, value in vars(module).items():
            if not (isinstance(value, type) and issubclass(value, nn.Module | Transform)):
                continue
            if module is monai.transforms:
                is_listed = value.__module__ in MONAI_MODULES or value.__name__ in MONAI_OTHERS
                found |= {name: value} if is_listed else {}
            else:
                is_listed = value.__module__.startswith(("torch.nn.modules", "monai_fmri")) and not name.startswith(
                    ("Load", "Parcellate")
                )
            if is_listed:
                found |= {f"{module.__name__}.{name}": value, f"{value.__module__}.{name}": value}
    return found | {
        f"monai_fmri.parts.{kind.__name__}": kind for kind in (ConnectivityRidge, Discriminant, KernelRidge)
    }


def targets_in(definition: Any) -> Iterator[str]:
    if isinstance(definition, dict):
        yield from [str(definition["_target_"])] if "_target_" in definition else []
        definition = list(definition.values())
    for item in definition if isinstance(definition, list | tuple) else ():
        yield from targets_in(item)


def check_definition(definition: Any, source: Path, trust: Collection[str]) -> None:
    if unlisted := sorted({name for name in targets_in(definition) if name not in listed_classes()} - set(trust)):
        raise InputError(
            f"{source}: needs {', '.join(f'`{name[:200]}`' for name in unlisted)}, which is not an installed network "
            "or transform that is listed as safe. Building it runs its code: if you trust that, name it in `trust`."
        )
    _check_plain(definition, source)


def _check_plain(value: Any, source: Path) -> None:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key != "_target_" and not re.fullmatch(r"[A-Za-z0-9]\w*", str(key)):
                raise InputError(f"{source}: {str(key)[:60]!r} is not an argument's name, and a model holds no config.")
            _check_plain(inner, source)
    elif isinstance(value, list | tuple):
        for inner in value:
            _check_plain(inner, source)
    elif not isinstance(value, str | int | float | None) or ACTIVE_TEXT.search(str(value)):
        raise InputError(f"{source}: {str(value)[:60]!r} is not a plain value, and a model holds no expressions.")


def build(definition: Any, source: Path, trust: Collection[str]) -> Any:
    check_definition(definition, source, trust)
    return _built(definition, source)


def _built(definition: Any, source: Path) -> Any:
    if isinstance(definition, list):
        return [_built(item, source) for item in definition]
    if not isinstance(definition, dict):
        return definition
    arguments = {key: _built(value, source) for key, value in definition.items() if key != "_target_"}
    if "_target_" not in definition:
        return arguments
    name = definition["_target_"]
    places = [name] if "." in name else [f"monai.transforms.{name}", f"monai.networks.nets.{name}"]
    target = listed_classes().get(name) or next(filter(None, map(locate, places)), None)
    if not (isinstance(target, type) and issubclass(target, nn.Module | Transform | Estimator)):
        raise InputError(f"{source}: needs `{name}`, which is not an installed network or transform.")
    try:
        return target(**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{source}: its `{name}` cannot be built by this release ({error}).") from error
