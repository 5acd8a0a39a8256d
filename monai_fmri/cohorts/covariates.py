"""Columns of the participants table as numbers."""

from collections.abc import Sequence

import numpy as np

from monai_fmri.cohorts.participants import Participants, canonical
from monai_fmri.errors import InputError
from monai_fmri.tables import as_number, parse_numbers

# The values of a column of categories; None for a column of numbers.
Levels = list[str] | None


def is_number(cell: str) -> bool:
    return as_number(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) is not None


def levels_of(participants: Participants, name: str, subjects: Sequence[str], is_category: bool = False) -> Levels:
    column = participants.column(name)
    given = [cell for subject in subjects if (cell := column.get(subject))]
    if not given:
        raise InputError(f"{participants.source}: `{name}` has no value for any usable subject.")
    is_numeric = not is_category and np.mean(list(map(is_number, given))) > 0.5
    return None if is_numeric else sorted(set(map(canonical, given)))


def covariate(participants: Participants, name: str, subjects: Sequence[str], levels: Levels) -> np.ndarray:
    """`(subjects, columns)`: numbers as they are, and NaN where missing; or else an indicator for each level."""
    column = participants.column(name)
    cells = [column.get(subject) or "n/a" for subject in subjects]
    if levels is not None:
        return (np.array(list(map(canonical, cells)), str)[:, None] == levels).astype(float)
    return parse_numbers(cells, lambda row: f"{participants.source}, subject {subjects[row]}, `{name}`")[:, None]


def lacking_any(participants: Participants, names: Sequence[str], subjects: Sequence[str]) -> dict[str, str]:
    """The subjects who have no value in one of these columns, with that as a reason to leave them out."""
    columns = {name: participants.column(name) for name in names}
    return {one: f"no `{name}`" for name, column in columns.items() for one in subjects if column.get(one) is None}


def indicators(values: list[str]) -> np.ndarray:
    return (np.array(values)[:, None] == np.unique(values)).astype(float)
