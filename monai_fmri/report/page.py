"""A report as data, and its rendering. All text is escaped."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from monai_fmri import __version__
from monai_fmri.files import write_bytes, write_text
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
    svg: bytes
    caption: str

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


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
    """`report.html`, which needs no other file, and each of its pictures in `figures/`, numbered in its order."""
    shown = [section for section in sections if section.blocks]
    blocks = [
        (section, one)
        for section in shown
        for block in section.blocks
        for one in (block if isinstance(block, list) else [block])
    ]
    for number, (section, picture) in enumerate(
        ((section, one) for section, one in blocks if isinstance(one, Picture)), 1
    ):
        name = "_".join(re.findall(r"[a-z0-9]+", section.title.lower())[:4])
        write_bytes(claim_file(folder, f"figures/{number:02d}_{name}.svg"), picture.svg)
    page = render("page.html.jinja", title=title, simulated=simulated, sections=shown, version=__version__, kind=_kind)
    write_text(claim_file(folder, "report.html"), page)


def _kind(block: Block) -> str:
    return type(block).__name__
