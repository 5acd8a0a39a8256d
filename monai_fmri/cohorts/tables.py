"""Text tables as people save them. Cells stay text until a reader asks for numbers."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.files import read_text, write_text

NO_LABEL = ("", "n/a")
NO_VALUE = (*NO_LABEL, "na", "nan", "#n/a", "null")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column, whatever its case."""
        for name in names:
            if matches := [column for column in self.columns if column == name] or [
                column for column in self.columns if plain_name(column) == plain_name(name)
            ]:
                if len(matches) > 1:
                    raise InputError(f"{self.path}: two columns are named `{name}`. Remove or rename one.")
                return matches[0]
        return None

    def require(self, *names: str, remedy: str = "") -> None:
        if missing := [name for name in names if not self.find(name)]:
            found = ", ".join(self.columns[:12]) or "nothing"
            raise InputError(
                f"{self.path}: no column {' or '.join(f'`{name}`' for name in missing)}; the first line holds "
                f"{found[:200]}. {remedy or 'The first line must name the columns, with no title above it.'}"
            )

    def text(self, name: str) -> list[str]:
        self.require(name)
        index = self.columns.index(self.find(name) or name)
        return [row[index] for row in self.rows]

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, NaN where it has no value."""
        return parse_numbers(self.text(name), [f"{self.path}, line {line}, `{name}`" for line in self.lines])


def plain_name(column: str) -> str:
    return column.lower().replace(" ", "_")


def as_number(text: str) -> float | None:
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def parse_numbers(cells: Sequence[str], places: Sequence[str]) -> np.ndarray:
    # "1,234" alone could be either; other cells of the column settle it.
    decimal_commas = not any("." in cell for cell in cells) and any(
        "," in cell and not THOUSANDS.fullmatch(cell) for cell in cells
    )
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if cell.lower() in NO_VALUE:
            continue
        number = as_number((cell.replace(",", ".") if decimal_commas else cell).replace("\N{MINUS SIGN}", "-"))
        if number is None:
            raise InputError(
                f"{places[index]}: {cell[:40]!r} is not a plain number. Write it with a decimal point, and no unit "
                "or thousands separator."
            )
        values[index] = number
    return values


def read_table(path: Path, expected: Sequence[str] = ()) -> Table:
    """Read a table separated by tabs, semicolons or commas that has the `expected` columns."""
    text = read_text(path)
    if control := CONTROL_CHARACTER.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{path}, line {line}: holds the control character {control[0]!r}. Save it as plain UTF-8.")
    first_line = text.lstrip("\n ").partition("\n")[0]
    delimiter = "\t" if "\t" in first_line else max("\t;,", key=first_line.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotation marks.") from error
    kept = []
    for line, row in numbered:
        if any("\n" in cell and delimiter in cell for cell in row):
            raise InputError(f"{path}, line {line}: a quoted cell runs over several rows. Check its quotation marks.")
        if any(cells := [cell.strip() for cell in row]):
            kept.append((line, cells))
    columns = kept[0][1] if kept else []
    while columns and not columns[-1]:
        columns.pop()
    table = Table(path, columns, [], [])
    table.require(*expected)
    for line, cells in kept[1:]:
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the first line names {len(columns)} columns. Give "
                "each row every cell (n/a if empty), and remove titles, notes and decimal commas."
            )
        if cells[: len(columns)] != columns:  # Joined files repeat their header.
            table.rows.append(cells)
            table.lines.append(line)
    return table


def read_matrix(path: Path, columns: int) -> np.ndarray:
    """The first `columns` of a headerless file of numbers separated by white space, as FSL and SPM write."""
    rows = [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    for number, cells in rows:
        if len(cells) < columns or len(cells) != len(rows[0][1]):
            raise InputError(f"{path}, line {number}: expected {columns} numbers separated by spaces or tabs.")
    cells = [cell for _, row in rows for cell in row[:columns]]
    places = [f"{path}, line {number}" for number, _ in rows for _ in range(columns)]
    return parse_numbers(cells, places).reshape(-1, columns)


def _cell(value: Any) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, float | np.floating):
        return f"{value:.9g}"
    text = str(value)
    is_formula = len(text) > 1 and text[0] in "=+-@" and as_number(text) is None
    return f"'{text}" if is_formula else text


def write_table(path: Path, rows: Iterable[dict[str, Any]], simulated: bool = False) -> None:
    """Write TSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = [row | {"simulated": True} if simulated else row for row in rows]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_text(path, buffer.getvalue())


def join_tables(path: Path, parts: Sequence[Path]) -> None:
    """Join tables that `write_table` made with the same columns."""
    texts = [part.read_text(encoding="utf-8") for part in parts]
    write_text(path, texts[0] + "".join(text.partition("\n")[2] for text in texts[1:]))
