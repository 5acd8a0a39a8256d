"""Files that hold the timing of one class: FSL's of three columns or of one, and AFNI's."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.tables import as_matrix, as_number, parse_numbers, read_rows
from monai_fmri.words import counted

Timing = list[tuple[float, float]]
Rows = list[tuple[int, list[str]]]
AFNI_FILLER = -1


def read_timing(
    path: Path, frame_times: np.ndarray | None = None, row: tuple[int, int] = (0, 1), others: Iterable[Path] = ()
) -> Timing:
    """Onsets and durations. `row` says which of how many runs that share the file this one is.

    The run's `others`, its files of other classes, settle the format of a file that could have either.
    """
    rows = read_rows(path)
    widths = {len(cells) for _, cells in rows}
    if not rows:
        return []
    if (_tool(path, rows, row[1]) or _tool_of_others(path, widths, others, row[1])) == "AFNI":
        return _afni_row(path, rows, *row)
    if widths == {1}:
        return _one_column(path, as_matrix(path, rows, 1)[:, 0], frame_times)
    if widths == {2}:
        return [(onset, duration) for onset, duration in as_matrix(path, rows, 2).tolist()]
    # FSL writes an empty file as a row of weight zero.
    return [(onset, duration) for onset, duration, weight in as_matrix(path, rows, 3).tolist() if weight != 0]


def _tool(path: Path, rows: Rows, n_runs: int) -> str | None:
    """FSL or AFNI, or None if both fit. AFNI has a row for each run, which rises as onsets do."""
    if any("*" in cell or ":" in cell for _, cells in rows for cell in cells):
        return "AFNI"
    cells = [[as_number(cell.replace(",", ".")) for cell in own] for _, own in rows]
    numbers = [[value for value in own if value is not None and value != AFNI_FILLER] for own in cells]
    widths, is_named, has_a_row_each = set(map(len, cells)), path.suffix.lower() == ".1d", len(rows) == n_runs
    if any(None in own for own in cells) or all(own[2:3] in ([0], [1]) for own in cells):
        return "FSL"
    if widths == {1}:
        if has_a_row_each:
            return "AFNI" if is_named or n_runs == 1 else None
        # A rising column that several runs share holds AFNI's global times, which are refused.
        return "AFNI" if is_named and n_runs > 1 and numbers == sorted(numbers) else "FSL"
    if is_named:
        return "AFNI"
    if any(own != sorted(own) for own in numbers):
        return None if has_a_row_each and max(widths) > 3 else "FSL"
    has_one_duration = len({tuple(own[1:2]) for own in cells}) == 1
    if len(widths) > 1 or max(widths) > 3 or (widths == {3} and not has_one_duration):
        return "AFNI"
    return None if has_a_row_each else "FSL"


def _tool_of_others(path: Path, widths: set[int], others: Iterable[Path], n_runs: int) -> str:
    tools = set()
    for other in (other for other in others if other != path):
        with suppress(InputError):  # Reported when that file's turn comes.
            if any(len(cells) > 1 for _, cells in read_rows(other)):
                tools.add(_tool(other, read_rows(other), n_runs))
    if len(known := set(filter(None, tools))) == 1:
        return known.pop()
    if tools == {None} and widths == {3}:  # No study has a weight above the duration above the onset in every file.
        return "AFNI"
    raise InputError(
        f"{path}: its rows may be FSL's, one for each event, or AFNI's, one for each run. For AFNI, end its name in "
        ".1D; for FSL, give onset, duration and a weight of 1."
    )


def _afni_row(path: Path, rows: Rows, index: int, n_runs: int) -> Timing:
    """`onset`, `onset:duration` or `onset*amplitudes:duration`; a `*` alone marks a run with no event."""
    if len(rows) != n_runs and (n_runs > 1 or any(len(cells) > 1 for _, cells in rows)):
        raise InputError(
            f"{path}: an AFNI timing file with a row for each of {len(rows)} runs, but it is named by "
            f"{counted(n_runs, 'listed run')} of the "
            "subject. List every run, with onsets from the start of each, or give each its own file."
        )
    own = [
        (line, cell)
        for line, cells in (rows[index : index + 1] if n_runs > 1 else rows)
        for cell in cells
        if cell != "*" and as_number(cell) != AFNI_FILLER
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
