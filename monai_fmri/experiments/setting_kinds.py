"""The kinds of value that a setting may hold, checked by pydantic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any, Literal

from annotated_types import Interval


@dataclass(frozen=True)
class Kind:
    """`tidy` comes before the check. A `literal` holds users' own words, and is never read as a MONAI expression."""

    annotation: Any
    expected: str
    tidy: Callable[[Any], Any] = lambda value: value
    literal: bool = False
    is_text: bool = False
    is_list: bool = False

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter  # Here, so that `monai-fmri --help` need not wait for it.

        return TypeAdapter(self.annotation)

    def check(self, value: Any) -> Any:
        return self._adapter.validate_python(self.tidy(value), strict=True)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, str | int | float | PurePath) else value


def _as_flag(value: Any) -> Any:
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower(), value)


def number(least: float | None = None, *, above: float | None = None, whole: bool = False) -> Kind:
    bound = f" of at least {least:g}" if least is not None else f" above {above:g}" if above is not None else ""
    limits = Interval(ge=-(2**31) if least is None else least, gt=above, le=2**31)
    return Kind(Annotated[int if whole else float, limits], f"a {'whole number' if whole else 'number'}{bound}")


def choice(*options: str) -> Kind:
    return Kind(Literal[options], f"one of {', '.join(options)}", is_text=True)


def several(kind: Kind) -> Kind:
    def tidy(value: Any) -> list[Any]:
        return [kind.tidy(item) for item in (value if isinstance(value, list | tuple) else [value])]

    return replace(kind, annotation=list[kind.annotation], tidy=tidy, is_list=True)  # type: ignore[name-defined]


def optional(kind: Kind, words: tuple[str, ...] = ("none", "null")) -> Kind:
    def tidy(value: Any) -> Any:
        return None if value is None or value in words else kind.tidy(value)

    return replace(kind, annotation=kind.annotation | None, tidy=tidy)


def or_auto(kind: Kind) -> Kind:
    return replace(kind, annotation=kind.annotation | Literal["auto"])


PATH = optional(
    Kind(
        str,
        "a path; the command line read it as something else, so quote it twice, as in '\"2024_01\"'",
        lambda value: str(value) if isinstance(value, PurePath) else value,
        is_text=True,
    )
)
NAME = Kind(str, "one name", _as_text, is_text=True)
TEXT = replace(NAME, literal=True)
TEXTS = replace(several(TEXT), expected="a name or a list of names")
MAPPING = Kind(
    dict[str, Any],
    "a mapping, as in \"{'correct': 1}\"",
    lambda value: {str(key): inner for key, inner in value.items()} if isinstance(value, dict) else value,
    literal=True,
)
TEXTS_OR_MAPPING = replace(
    TEXTS,
    annotation=list[str] | dict[str, Any],
    tidy=lambda value: (MAPPING if isinstance(value, dict) else TEXTS).tidy(value),
)
TEXT_OR_TEXTS = replace(
    TEXTS, annotation=str | list[str], tidy=lambda value: value if isinstance(value, str) else TEXTS.tidy(value or [])
)
FLAG = Kind(bool, "true or false", _as_flag)
COUNT, WHOLE, POSITIVE, WEIGHT = number(1, whole=True), number(0, whole=True), number(above=0), number(0)
