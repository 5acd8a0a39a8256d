"""A report as data, and its rendering. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from monai_fmri import __version__
from monai_fmri.files import write_text
from monai_fmri.written import claim_file


@dataclass(frozen=True)
class Text:
    """`style` is `plain`, `lead` or `warning`."""

    text: str
    style: str = "plain"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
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


def render(template: str, **values: object) -> str:
    loader, escape = jinja2.PackageLoader("monai_fmri.report", "."), jinja2.select_autoescape(["html.jinja"])
    return (
        jinja2.Environment(loader=loader, autoescape=escape, keep_trailing_newline=True)
        .get_template(template)
        .render(values)
    )


def write_report(folder: Path, title: str, simulated: bool, sections: Sequence[Section]) -> None:
    shown = [section for section in sections if section.blocks]
    page = render("page.html.jinja", title=title, simulated=simulated, sections=shown, version=__version__, kind=_kind)
    write_text(claim_file(folder, "report.html"), page)


def _kind(block: Block) -> str:
    return type(block).__name__
