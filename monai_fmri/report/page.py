"""A report as data, and its rendering. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from monai_fmri import __version__
from monai_fmri.files import write_text


@dataclass(frozen=True)
class Text:
    """`style` is `plain`, `lead` or `warning`."""

    text: str
    style: str = "plain"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str


Block = Text | Table | Picture | list[Picture]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


def interval(value: float, bounds: Sequence[float], sign: str = "") -> str:
    return f"{value:{sign}.2f} ({bounds[0]:{sign}.2f} to {bounds[1]:{sign}.2f})"


def write_report(folder: Path, title: str, simulated: bool, sections: Sequence[Section]) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("monai_fmri.report", "."), autoescape=True)
    environment.globals["kind"] = lambda block: type(block).__name__
    page = environment.get_template("page.html.jinja").render(
        title=title, simulated=simulated, sections=[section for section in sections if section.blocks], version=__version__
    )
    write_text(folder / "report.html", page)
