"""A bundle's config, built in scopes: the study once, an estimator for each fold, and engines for each stage.

The JSON describes the first fold and its first stage. A narrower scope parses it again with `this_fold` or `stage` set
to another, and takes over what the wider one built, so no two fits share a network or an optimiser.
"""

import re
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ComponentLocator, ConfigExpression, ConfigParser

from monai_fmri.errors import InputError
from monai_fmri.estimators.stages import Stage
from monai_fmri.experiments.definitions import targets_in
from monai_fmri.experiments.settings import LITERAL, SETTINGS, checked

_LOCATOR = ComponentLocator()  # Its first use scans all of MONAI.
_building: ContextVar["Wiring | None"] = ContextVar("building", default=None)


def is_wired(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@"))


class Wiring:
    """`wiring[id]` builds that part of `config`, once. What is `built` already stands for the ids of those names."""

    def __init__(self, config: dict[str, Any], folder: Path, built: dict[str, Any] | None = None) -> None:
        self.config, self.folder = config, folder
        settings = {
            name: checked(name, value)
            for name, value in config.items()
            if name in SETTINGS and (name in LITERAL or not is_wired(value))
        }
        if "trust" in settings:  # A class that the config names runs in any case.
            settings["trust"] = [*(settings["trust"] or []), *targets_in(config)]
        # MONAI would rewrite a # in a value, and evaluate one that starts with $.
        self.parser = ConfigParser({"_meta_": {}} | deepcopy(config) | dict.fromkeys(settings))
        self.parser.locator = _LOCATOR
        self.parser.parse()
        self.built = self.parser.ref_resolver.resolved_content
        self.built.update(settings | (built or {}) | {"": None})

    def __getitem__(self, id: str) -> Any:
        token = _building.set(self)
        try:
            return self.parser.get_parsed_content(id)
        except RuntimeError as error:
            cause = error.__cause__
            if isinstance(cause, TypeError) and "unexpected keyword argument" in str(cause):
                raise InputError(f"the config is miswired: {cause}.") from error
            raise
        finally:
            _building.reset(token)

    def get(self, id: str, default: Any = None) -> Any:
        """For a setting that only some configs have."""
        return self[id] if id in self.config else default

    def changed(self, changes: dict[str, Any]) -> dict[str, Any]:
        parser = ConfigParser(deepcopy(self.config))
        parser.update(deepcopy(changes))
        return parser.get()

    def scope(self, changes: dict[str, Any] | None = None, **objects: Any) -> "Wiring":
        """A narrower scope, with `changes` to the config and `objects` for their ids."""
        inherited = {id: value for id, value in self.built.items() if id not in (changes or {})}
        return Wiring(self.changed(changes) if changes else self.config, self.folder, inherited | objects)

    def settings(self) -> dict[str, Any]:
        """Worked out in a scope of their own, or a later `scope` would inherit values that its changes should alter."""
        apart = self.scope()
        return {name: self.config[name] if name == "trust" else apart[name] for name in self.config if name in SETTINGS}

    def describe(self, id: str, known: dict[str, Any] | None = None) -> Any:
        """The part's config with every reference replaced by its value, so that it can be built anywhere."""
        node = self.parser[id]
        if isinstance(node, dict) and "_disabled_" in node and self[id] is None:
            return None
        if known and id in known:
            return known[id]
        if ConfigExpression.is_expression(node) and not isinstance(self[id], str | int | float | list | tuple | None):
            for chosen in (other for other in re.findall(r"@([\w:]+)", node) if self[other] is self[id]):
                return self.describe(chosen, known)
        if id in SETTINGS or ConfigExpression.is_expression(node) or isinstance(self.built.get(id), int | float):
            return _plain(self[id], id)
        if is_wired(node):
            return self.describe(node[1:], known)
        if isinstance(node, dict):
            keys = [key for key in node if key not in ("_desc_", "_requires_", "_disabled_")]
            return {key: self.describe(f"{id}::{key}", known) for key in keys}
        if isinstance(node, list):
            return [self.describe(f"{id}::{index}", known) for index in range(len(node))]
        return node


class ForStage:
    """Gives an estimator the config's engine `id`, such as `train::trainer`, to build anew for each of its stages."""

    def __init__(self, id: str) -> None:
        self.id, self.wiring = id, _building.get()

    def __call__(self, stage: Stage) -> Any:
        if self.wiring is None:
            raise RuntimeError("an estimator of a config runs only within that config's `run`")
        return self.wiring.scope(stage=stage)[self.id]


def _plain(value: Any, id: str) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, id) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"`{id}` is a {type(value).__name__}, which cannot be stored with the model. Use a `_target_` entry."
    )
