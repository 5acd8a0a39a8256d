"""One bundle config, parsed afresh for each fit so that no two share a network or an optimiser."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ComponentLocator, ConfigExpression, ConfigParser

from monai_fmri.errors import InputError
from monai_fmri.experiments.definitions import targets_in
from monai_fmri.experiments.settings import LITERAL, SETTINGS, checked

_LOCATOR = ComponentLocator()  # Its first use scans all of MONAI.


def is_wired(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@"))


class Wiring:
    """`wiring[id]` builds that part of `config`, once. `objects` stand in for the ids of the same names."""

    def __init__(self, config: dict[str, Any], folder: Path, objects: dict[str, Any] | None = None) -> None:
        self.config, self.folder, self.objects = config, folder, objects or {}
        settings = {
            name: checked(name, value)
            for name, value in config.items()
            if name in SETTINGS and (name in LITERAL or not is_wired(value))
        }
        if "trust" in settings:  # A class that the config names runs in any case.
            settings["trust"] = [*(settings["trust"] or []), *targets_in(config)]
        # MONAI would rewrite a # in a value, and evaluate one that starts with $.
        self.parser = ConfigParser(deepcopy(config) | dict.fromkeys(settings))
        self.parser.locator = _LOCATOR
        self.parser.parse()
        self.parser.ref_resolver.resolved_content.update(settings | self.objects | {"": None})

    def __getitem__(self, id: str) -> Any:
        try:
            return self.parser.get_parsed_content(id)
        except RuntimeError as error:
            cause = error.__cause__
            if isinstance(cause, TypeError) and "unexpected keyword argument" in str(cause):
                raise InputError(f"the config is miswired: {cause}.") from error
            raise

    def get(self, id: str, default: Any = None) -> Any:
        """For a setting that only some configs have."""
        return self[id] if id in self.config else default

    def derive(self, changes: dict[str, Any] | None = None, **objects: Any) -> "Wiring":
        """A fresh parse, with `changes` to the config. Only `objects`, these and earlier ones, carry over."""
        parser = ConfigParser(deepcopy(self.config))
        parser.update(deepcopy(changes or {}))
        return Wiring(parser.get(), self.folder, self.objects | objects)

    def keeping(self, *ids: str) -> "Wiring":
        """Build these now, and share them with all that derives from the result."""
        return self.derive(**{id: self[id] for id in ids})

    def settings(self) -> dict[str, Any]:
        return {name: self.config[name] if name == "trust" else self[name] for name in self.config if name in SETTINGS}

    def describe(self, id: str, known: dict[str, Any] | None = None) -> Any:
        """The part's config with every reference replaced by its value, so that it can be built anywhere."""
        node = self.parser[id]
        if known and id in known:
            return known[id]
        if id in SETTINGS or ConfigExpression.is_expression(node) or isinstance(self.objects.get(id), int | float):
            return _plain(self[id], id)
        if is_wired(node):
            return self.describe(node[1:], known)
        if isinstance(node, dict):
            return {key: self.describe(f"{id}::{key}", known) for key in node if key not in ("_desc_", "_requires_")}
        if isinstance(node, list):
            return [self.describe(f"{id}::{index}", known) for index in range(len(node))]
        return node


def _plain(value: Any, id: str) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, id) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"`{id}` is a {type(value).__name__}, which cannot be stored with the model. Use a `_target_` entry."
    )
