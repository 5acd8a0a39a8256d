"""Tables of parcels' values: NumPy arrays, and text with or without a header."""

import csv
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.files import read_text
from monai_fmri.images.limits import MAX_FRAMES, MAX_PARCELS, check_not_empty
from monai_fmri.tables import COMMENT, NO_VALUE, SEPARATOR_LINE, as_number, parse_numbers, plain_name, unescaped

ENDINGS = (".npy", ".tsv", ".csv", ".1d", ".txt")
# What pandas, R, AFNI and people put before the parcels.
NOT_PARCELS = ("", "unnamed:_0", "index", "time", "frame", "volume", "tr", "file", "sub-brick", "simulated")
FEWEST_TO_TELL = 8


def is_table(path: Path) -> bool:
    return path.suffix.lower() in ENDINGS


@dataclass(frozen=True)
class ParcelTable:
    """`values` is `(rows, parcels)`, NaN where there are none. `names` is empty if the file gives none."""

    values: np.ndarray
    names: tuple[str, ...] = ()


def read_parcel_table(path: Path) -> ParcelTable:
    check_not_empty(path)
    table = ParcelTable(_read_array(path)) if path.suffix.lower() == ".npy" else _read_text_table(path)
    if not table.values.size:
        raise InputError(f"{path}: holds no numbers. A table needs a row for each frame and a column for each parcel.")
    if len(table.values) > MAX_FRAMES or table.values.shape[1] > MAX_PARCELS:
        raise InputError(
            f"{path}: has shape {table.values.shape}, past the limit of {MAX_FRAMES:,} frames by {MAX_PARCELS:,} "
            "parcels. Give vertices as CIFTI or GIFTI, and voxels as NIfTI."
        )
    return ParcelTable(np.array(table.values, np.float32), table.names)


def _read_array(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OSError) as error:
        raise InputError(f"{path}: not a readable array of numbers; it may be truncated ({error}).") from error
    if values.ndim not in (1, 2) or values.dtype.kind not in "iuf":
        raise InputError(
            f"{path}: has shape {values.shape} of {values.dtype}, but numbers, frames by parcels, are needed."
        )
    return np.atleast_2d(values)


def _split_lines(path: Path) -> list[tuple[int, list[str]]]:
    lines = [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip(" ")]
    lines = [(number, line) for number, line in lines if not SEPARATOR_LINE.fullmatch(line.strip(" "))]
    middle = lines[len(lines) // 2][1].strip() if lines else ""
    is_spaced = " " in middle and ", " not in middle and all(map(_is_value, middle.split()))
    delimiter = next((sign for sign in "\t;," if sign in middle and not (sign == "," and is_spaced)), None)
    if delimiter is None:
        return [(number, [cell.strip('"') for cell in line.split()]) for number, line in lines]
    try:
        return [
            (number, [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]) for number, line in lines
        ]
    except csv.Error as error:
        raise InputError(f"{path}: {error}. Check its quotation marks.") from error


def _is_value(cell: str) -> bool:
    return cell.lower() in NO_VALUE or as_number(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) is not None


def _holds_values(cells: list[str]) -> bool:
    """As against a title, a comment or a header. A row may begin with its name."""
    rest = cells[1:] or cells
    return not COMMENT.fullmatch(cells[0]) and 2 * sum(map(_is_value, rest)) > len(rest)


def _are_labels(cells: list[str], following: list[str]) -> bool:
    """Rising whole numbers above decimals, as pandas and atlases name columns."""
    labels = [cell for cell in cells if cell]
    is_rising = all(map(str.isdecimal, labels)) and list(map(int, labels)) == sorted(set(map(int, labels)))
    return len(labels) > 1 and is_rising and not all(cell.lstrip("-").isdecimal() for cell in following[1:])


def _read_text_table(path: Path) -> ParcelTable:
    rows = _split_lines(path)
    first = next((at for at, (_, cells) in enumerate(rows) if any(cells[1:] or cells) and _holds_values(cells)), None)
    if first is None:
        return ParcelTable(np.empty((0, 0)))
    first += first + 1 < len(rows) and _are_labels(rows[first][1], rows[first + 1][1])
    width = Counter(len(cells) for _, cells in rows[first:]).most_common(1)[0][0]
    above = next((at for at in reversed(range(first)) if any(rows[at][1])), None)
    lines = [[cell.lstrip("#").strip() for cell in cells if cell != "#"] for _, cells in rows[:first] if any(cells)]
    # A row of units below the names repeats itself.
    header = next((line for line in reversed(lines) if 2 * len(set(line)) > len(line)), lines[-1] if lines else [])
    header = ["", *header] if len(header) == width - 1 > 1 else header  # R names no column for its row names.
    if len(header) != width or 2 * header.count("") > width:
        header = []
    # A row of empty cells is a frame without values; one that ends the file is a spreadsheet's.
    rows = [
        row for row in rows[above + 1 if header and above is not None else first :] if not COMMENT.fullmatch(row[1][0])
    ]
    while not any(rows[-1][1]):
        rows.pop()
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(f"{path}, line {number}: {len(cells)} cells, but other rows have {width}. Copy it again.")

    kept = [at for at in range(width) if not header or plain_name(header[at]) not in NOT_PARCELS]
    labels = [cells[0] for _, cells in rows]
    if not any(map(_is_value, labels)) and len(set(labels)) > 1 and plain_name([*header, ""][0]) != "file":
        values = _numbers(path, rows, [at for at in kept if at])  # Rows that are named are parcels.
        return ParcelTable(values.T, tuple(map(unescaped, labels)))
    kept = kept[:-1] if not header and not any(cells[-1] for _, cells in rows) else kept
    names = tuple(unescaped(header[at]) for at in kept) if header else ()
    return ParcelTable(_numbers(path, rows, kept), names)


def _numbers(path: Path, rows: list[tuple[int, list[str]]], columns: list[int]) -> np.ndarray:
    cells = [row[at] for _, row in rows for at in columns]
    try:
        values = np.array([cell if cell not in NO_VALUE else "nan" for cell in cells], float)
    except ValueError:
        values = parse_numbers(cells, lambda index: f"{path}, line {rows[index // len(columns)][0]}")
    return values.reshape(len(rows), len(columns))


def check_frames_by_parcels(path: Path, table: ParcelTable) -> None:
    """Refuse an unnamed series whose rows behave as parcels do: each keeps its own mean, and changes slowly."""
    values = table.values[np.isfinite(table.values).any(axis=1)].astype(float)
    values = values[:, np.isfinite(values).all(axis=0)]
    if not all(name.isdecimal() for name in table.names) or min(values.shape) < FEWEST_TO_TELL:
        return
    centred = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
    variance = max(centred.var(), 1e-30)
    # Of means over rows and over columns: their variance in units of what independent values would give.
    of_rows, of_columns = (values.mean(axis=axis).var() * values.shape[axis] / variance for axis in (1, 0))
    along, down = np.mean(centred[:, 1:] * centred[:, :-1]) / variance, np.mean(centred[1:] * centred[:-1]) / variance
    has_baselines = of_rows > 30 * values.shape[1] * (1 + of_columns / len(values))
    is_demeaned = of_rows < 1e-3 < of_columns / 100 and along > down - 0.1
    is_slow = along > down + 0.3 and (along > 0.5 or of_rows < 0.1)
    if of_columns > 1e-2 and (has_baselines or is_demeaned or is_slow):
        raise InputError(
            f"{path}: seems to be saved as parcels by frames, for each of its {len(table.values)} rows behaves as a "
            "time series. Transpose it. If its columns are parcels, name them in a header."
        )
