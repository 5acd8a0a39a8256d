"""Files that hold the timing of one class: FSL's of three columns or of one, and AFNI's."""

import re
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.tables import as_matrix, as_number, parse_numbers, read_rows
from monai_fmri.errors import InputError

Timing = list[tuple[float, float]]
Rows = list[tuple[int, list[str]]]


def read_timing(path: Path, frame_times: np.ndarray | None = None, row: tuple[int, int] = (0, 1)) -> Timing:
    """Onsets and durations. `row` says which of how many runs that share the file this one is."""
    rows = read_rows(path)
    widths = {len(cells) for _, cells in rows}
    if not rows:
        return []
    if _is_afni(path, rows, row[1]):
        return _afni_row(path, rows, *row)
    if widths == {1}:
        return _one_column(path, as_matrix(path, rows, 1)[:, 0], frame_times)
    if widths == {2} and len(rows) > 1:
        return [(onset, duration) for onset, duration in as_matrix(path, rows, 2).tolist()]
    # FSL writes an empty file as a row of weight zero.
    return [(onset, duration) for onset, duration, weight in as_matrix(path, rows, 3).tolist() if weight != 0]


def _is_afni(path: Path, rows: Rows, n_runs: int) -> bool:
    """A row of AFNI's rises, as onsets do. One of FSL's falls to its duration or to a weight of 1."""
    if any("*" in cell or ":" in cell for _, cells in rows for cell in cells):
        return True
    widths, is_named = {len(cells) for _, cells in rows}, path.suffix.lower() == ".1d"
    if widths == {1}:
        return is_named and len(rows) == n_runs
    numbers = [[as_number(cell.replace(",", ".")) for cell in cells] for _, cells in rows]
    if not all(None not in own and own == sorted(set(own)) for own in numbers):  # type: ignore[type-var]
        return False
    has_weights = all(len(own) >= 3 and own[2] == 1 for own in numbers)
    return is_named and not has_weights or len(rows) == n_runs and min(widths) != 2 and not has_weights


def _afni_row(path: Path, rows: Rows, index: int, n_runs: int) -> Timing:
    """`onset`, `onset:duration` or `onset*amplitudes:duration`; a `*` alone marks a run with no event."""
    if len(rows) != n_runs and (n_runs > 1 or any(len(cells) > 1 for _, cells in rows)):
        raise InputError(
            f"{path}: an AFNI timing file with a row for each of {len(rows)} runs, but {n_runs} listed run(s) of the "
            "subject name it. List every run in order, or give each its own file."
        )
    own = [
        (line, cell)
        for line, cells in (rows[index : index + 1] if n_runs > 1 else rows)
        for cell in cells
        if cell != "*"
    ]
    onsets = parse_numbers([re.split("[*:]", cell)[0] for _, cell in own], lambda at: f"{path}, line {own[at][0]}")
    durations = parse_numbers(
        [cell.partition(":")[2] or "0" for _, cell in own], lambda at: f"{path}, line {own[at][0]}"
    )
    return list(zip(onsets.tolist(), durations.tolist(), strict=True))


def _one_column(path: Path, values: np.ndarray, frame_times: np.ndarray | None) -> Timing:
    """FSL's value for each frame, or else a list of onsets."""
    if len(values) == 1 or (np.diff(values) > 0).all():
        return [(onset, 0.0) for onset in values.tolist()]
    if frame_times is None or len(values) != len(frame_times):
        frames = "" if frame_times is None else f" (the run has {len(frame_times)})"
        raise InputError(
            f"{path}: one column of {len(values)} numbers, which are neither rising onsets nor a value for each "
            f"frame{frames}. Give onset, duration and weight in three columns."
        )
    if len(set(values.tolist()) - {0}) > 1 and (values.all() or (values != values.round()).any()):
        raise InputError(
            f"{path}: a graded regressor, which marks no events. Give 0 or 1 for each frame, or three columns."
        )
    starts, ends = np.flatnonzero(np.diff(values != 0, prepend=False, append=False)).reshape(-1, 2).T
    step = frame_times[1] - frame_times[0]
    return list(zip(frame_times[starts].tolist(), (step * (ends - starts)).tolist(), strict=True))
