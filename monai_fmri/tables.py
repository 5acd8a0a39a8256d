"""Text tables as people save them. Cells stay text until a reader asks for numbers."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.files import read_text, write_text

Row = Mapping[str, object]
NO_LABEL = ("", "n/a")
NO_VALUE = (*NO_LABEL, "na", "nan", "#n/a", "null")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\t;,]*', re.IGNORECASE)
# Not a spreadsheet's #N/A or #DIV/0!, which stand where a number was.
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")
MOST_TITLE_LINES = 20
ESCAPED = re.compile(r"'*[=+\-@].", re.DOTALL)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Table:
    """A spreadsheet may drop the empty cells that end a row. Those are None, and a fault only if they are read."""

    path: Path
    columns: list[str]
    rows: list[list[str | None]]
    lines: list[int]
    has_open_quote: bool = False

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
                f"{self.path}: no column {' or '.join(f'`{name}`' for name in missing)}; its header holds "
                f"{found[:200]}. {remedy or 'A line at the top must name the columns.'}"
            )

    def cells(self, name: str) -> list[str | None]:
        self.require(name)
        index = self.columns.index(self.find(name) or name)
        return [row[index] for row in self.rows]

    def text(self, name: str, needed: Collection[int] | None = None) -> list[str]:
        """A fault in a row that is not among the `needed` ones, if those are given, reads as no value."""
        cells = self.cells(name)
        for row in range(len(cells)) if needed is None else needed:
            if fault := self.fault(cells[row], row, name):
                raise InputError(fault)
        return [cell or "" for cell in cells]

    def fault(self, cell: str | None, row: int, column: str) -> str | None:
        """What keeps a cell from being read."""
        if cell is None:
            cause = f"the row ends before `{column}`. Give each row every cell, with n/a for an empty one."
        elif control := CONTROL_CHARACTER.search(cell):
            cause = f"`{column}` holds the control character {control[0]!r}. Remove it."
        elif self.has_open_quote and cell.startswith('"'):
            cause = f"`{column}` starts with a quotation mark, and one in this file is never closed. Check them."
        else:
            return None
        return f"{self.path}, line {self.lines[row]}: {cause}"

    def numbers(self, name: str, needed: Collection[int] | None = None) -> np.ndarray:
        """A column as floats, NaN where it has no value."""
        return parse_numbers(
            self.text(name, needed), lambda row: f"{self.path}, line {self.lines[row]}, `{name}`", needed
        )


def plain_name(column: str) -> str:
    return column.lower().replace(" ", "_")


def as_number(text: str) -> float | None:
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def parse_numbers(
    cells: Sequence[str], place: Callable[[int], str], needed: Collection[int] | None = None
) -> np.ndarray:
    used = cells if needed is None else [cells[index] for index in needed]
    # "1,234" alone could be either; other cells of the column settle it.
    decimal_commas = not any("." in cell for cell in used) and any(
        "," in cell and not THOUSANDS.fullmatch(cell) and as_number(cell.replace(",", ".")) is not None
        for cell in cells
    )
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        number = as_number((cell.replace(",", ".") if decimal_commas else cell).replace("\N{MINUS SIGN}", "-"))
        if number is not None:
            values[index] = number
        elif cell.lower() not in NO_VALUE and (needed is None or index in needed):
            raise InputError(
                f"{place(index)}: {cell[:40]!r} is not a plain number. Write it with a decimal point, and no unit "
                "or thousands separator."
            )
    return values


def _header(lines: list[str], known: Collection[str]) -> tuple[int, str]:
    """The line that names the columns, and the separator. A title or Excel's `sep=;` may stand above it."""
    candidates, stated = [], None
    for number, line in [(number, line) for number, line in enumerate(lines) if line.strip(" \t;,")][:MOST_TITLE_LINES]:
        if match := SEPARATOR_LINE.fullmatch(line.strip(" ")):
            stated = match[1]
            continue
        delimiter = stated or ("\t" if "\t" in line else max("\t;,", key=line.count))
        cells = {plain_name(cell.strip(' "')) for cell in line.split(delimiter)} - {""}
        n_known = len(cells & set(map(plain_name, known)))
        candidates.append((n_known, len(cells) if n_known else 0, -number, delimiter))
    *_, earliness, delimiter = max(candidates, default=(0, 0, 0, "\t"))
    return -earliness, delimiter


def _split(path: Path, lines: list[str], first: int, delimiter: str, quote: str | None) -> list[tuple[int, list[str]]]:
    text = io.StringIO("\n".join(lines[first:]))
    reader = csv.reader(text, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    try:
        return [(first + reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {first + reader.line_num}: {error}. Check its quotation marks.") from error


def read_table(path: Path, expected: Sequence[str] = (), known: Collection[str] = ()) -> Table:
    """Read a table separated by tabs, semicolons or commas. It has the `expected` columns, and may have the `known`."""
    text = read_text(path)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: holds the control character NUL. Save it as plain UTF-8.")
    lines = text.split("\n")
    first, delimiter = _header(lines[: 5 * MOST_TITLE_LINES], [*expected, *known])
    numbered = _split(path, lines, first, delimiter, '"')
    swallowing = [line for line, row in numbered if any("\n" in cell and delimiter in cell for cell in row)]
    if swallowing and delimiter != "\t":
        raise InputError(
            f"{path}, line {swallowing[0]}: a quoted cell runs over several rows. Check its quotation marks."
        )
    if swallowing:  # Stimulus programs write text into a TSV as it is, opening mark and all.
        numbered = _split(path, lines, first, delimiter, None)
    kept = [(line, cells) for line, row in numbered if any(cells := [cell.strip() for cell in row])]
    columns = kept[0][1] if kept else []
    while columns and not columns[-1]:
        columns.pop()
    table = Table(path, columns, [], [], bool(swallowing))
    table.require(*expected)
    for line, cells in kept[1:]:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the header names {len(columns)} columns. Remove the "
                "extra cells, or decimal commas if commas separate the columns."
            )
        if cells[: len(columns)] != columns:  # Joined files repeat their header.
            table.rows.append([*cells[: len(columns)], *[None] * (len(columns) - len(cells))])
            table.lines.append(line)
    return table


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """The numbered lines of a headerless file of numbers, as FSL, SPM, AFNI or a spreadsheet writes."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        cells = re.sub('[;"]', " ", COMMENT.sub("", line)).split()
        if len(cells) == 1 and re.fullmatch(r"[+-]?\d+,\d+", cells[0]):
            raise InputError(
                f"{path}, line {number}: {cells[0]!r} may be one number or two. Use decimal points and tabs."
            )
        if cells:
            rows.append(
                (number, cells[0].strip(",").split(",") if len(cells) == 1 else [cell.rstrip(",") for cell in cells])
            )
    return rows


def as_matrix(path: Path, rows: list[tuple[int, list[str]]], columns: int) -> np.ndarray:
    """The first `columns` of the rows, as numbers."""
    for number, cells in rows:
        if len(cells) < columns or len(cells) != len(rows[0][1]):
            raise InputError(f"{path}, line {number}: expected {columns} numbers separated by spaces or tabs.")
    cells = [cell for _, row in rows for cell in row[:columns]]
    return parse_numbers(cells, lambda index: f"{path}, line {rows[index // columns][0]}").reshape(-1, columns)


def _cell(value: object) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, float | np.floating):
        return f"{value:.9g}"
    text = str(value)
    return f"'{text}" if ESCAPED.match(text) and as_number(text) is None else text


def unescaped(cell: str) -> str:
    """The text that `write_table` was given."""
    return cell[1:] if cell.startswith("'") and ESCAPED.match(cell) else cell


def write_table(path: Path, rows: Iterable[Row], simulated: bool = False) -> None:
    """Write TSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = [{**row, "simulated": True} if simulated else row for row in rows]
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
