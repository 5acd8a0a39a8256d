"""Facts about subjects: outcomes, families, sites and covariates."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.tables import NO_VALUE, as_number, parse_numbers, plain_name, read_table

ID_COLUMNS = ("participant_id", "subject", "subject_id", "participant")
# Without case or punctuation; the second is ABCD's.
FAMILY_COLUMNS = ("familyid", "relfamilyid")


def subject_id(text: str) -> str:
    """`sub-001` and `001` are one subject; `001` and `1` are two."""
    return text.strip().removeprefix("sub-")


@dataclass
class Participants:
    """Each column's values by subject. Tables are read, and a conflict raised, only when a column is needed.

    `values` starts with the columns of the data list at `source`. `tables` add theirs, the first taking precedence.
    If the list only holds `copies` from the tables, the tables are the truth; otherwise the two must agree.
    """

    source: Path | None = None
    values: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    tables: list[Path] = field(default_factory=list)
    copies: bool = False
    scanned: set[str] = field(default_factory=set)
    _origins: dict[str, Path] = field(default_factory=dict)
    _disputes: dict[str, str] = field(default_factory=dict)
    _listed: set[str] = field(default_factory=set)
    _n_read: int = 0

    def add(self, subject: str, column: str, value: str) -> None:
        self.values.setdefault(column, {}).setdefault(subject, []).append(value)

    def add_table(self, path: Path, first: bool = False) -> None:
        if path.resolve() not in [table.resolve() for table in self.tables]:
            self.tables.insert(0 if first else len(self.tables), path)
        if first or not (self.values or self.source in self.tables):
            self.source = path

    def read(self) -> None:
        for path in self.tables[self._n_read :]:
            for column, cells in self._columns_of(path).items():
                known = self._named(column)
                if known in self._origins:
                    continue
                if known and not self.copies and path != self.source:
                    self._compare(known, cells, path)
                    self.values[known] = cells | self.values[known]
                else:
                    self.values[known or column] = cells
                self._origins[known or column] = path
            self._n_read += 1

    def _compare(self, column: str, cells: dict[str, list[str]], path: Path) -> None:
        for subject, listed in self.values[column].items():
            if subject in cells and _given(listed) and _given(listed).keys() != _given(cells[subject]).keys():
                self._disputes[column] = (
                    f"{self.source} and {path} disagree: `{column}` of subject {subject} is {listed[0]!r} and "
                    f"{cells[subject][0]!r}. Correct one, or write the list again with `monai-fmri datalist`."
                )
        for subject in [subject for subject, listed in self.values[column].items() if not _given(listed)]:
            self.values[column][subject] = cells.get(subject, [""])

    def _named(self, name: str) -> str | None:
        return name if name in self.values else {plain_name(key): key for key in self.values}.get(plain_name(name))

    def find(self, name: str) -> str | None:
        self.read()
        return self._named(name)

    def family_column(self) -> str | None:
        """A table that cannot be read stops a job that only looks for families if it seems to name some."""
        try:
            self.read()
        except InputError:
            path = self.tables[self._n_read]
            if not path.is_file() or b"family" in path.read_bytes()[: 2**16].replace(b"\0", b"").lower():
                raise
        return next((name for name in self.values if re.sub("[^a-z]", "", name.lower()) in FAMILY_COLUMNS), None)

    def column(self, name: str) -> dict[str, str | None]:
        """Each listed subject's value, None where it is missing."""
        found = self._named(name) if name == self.family_column() else self.find(name)
        if found is None and self.source is None:
            raise InputError(f"no participants.tsv to read `{name}` from. Add one, or set `participants` to a table.")
        if found is None:
            close = get_close_matches(name, self.values, n=1)
            hint = f"Did you mean `{close[0]}`?" if close else f"It has: {', '.join(self.values) or 'only ids'}."
            raise InputError(f"{self.source}: no column `{name}`. {hint}")
        if found in self._disputes:
            raise InputError(self._disputes[found])
        column = {}
        for subject, cells in self.values[found].items():
            if len(given := _given(cells)) > 1 and (subject in self.scanned or not self.scanned):
                both, source = " and ".join(given.values()), self._origins.get(found, self.source)
                raise InputError(f"{source}: subject {subject} is listed with `{name}` {both}. Keep one.")
            column[subject] = next(iter(given.values()), None)
        return column

    def means(self, name: str, subjects: list[str]) -> np.ndarray:
        """Of a number that a list may give for each run; NaN for a subject who has none."""
        cells = self.values[self.find(name) or name]
        each = [parse_numbers(cells.get(one, []), lambda _: f"{self.source}, `{name}`") for one in subjects]
        return np.array([np.nanmean(own) if np.isfinite(own).any() else np.nan for own in each])

    def subjects(self) -> set[str]:
        """Everyone who is listed, as far as the tables can be read."""
        with suppress(InputError):
            self.read()
        return self._listed

    def families(self) -> dict[str, str]:
        """The family of each subject who has one."""
        column = self.family_column()
        values = self.column(column) if column else {}
        return {subject: canonical(value) for subject, value in values.items() if value is not None}

    def _columns_of(self, path: Path) -> dict[str, dict[str, list[str]]]:
        table = read_table(path, known=ID_COLUMNS)
        id_column = table.find(*ID_COLUMNS) or ID_COLUMNS[0]
        subjects = [self._as_scanned(text) for text in table.text(id_column)]
        if "" in subjects:
            raise InputError(f"{path}, line {table.lines[subjects.index('')]}: no `{id_column}`. Fill it in.")
        # A spreadsheet turns 007 into 7. They may be two people, so neither is taken for the other.
        unlisted = {_without_zeros(name): name for name in self.scanned - set(subjects)}
        shortened = [name for name in subjects if name not in self.scanned and _without_zeros(name) in unlisted]
        self._listed |= set(subjects)
        columns: dict[str, dict[str, list[str]]] = {}
        for index, column in enumerate(table.columns):
            if column in ("", id_column):
                continue
            fault = None
            if shortened:
                fault = (
                    f"{path}: lists {shortened[0]}, but the scans are of {unlisted[_without_zeros(shortened[0])]}. The "
                    "ids must match as text, leading zeros included; a spreadsheet keeps those in `sub-` ids."
                )
            elif table.columns.count(column) > 1:
                fault = f"{path}: two columns are named `{column}`. Remove or rename one."
            for at, (subject, row) in enumerate(zip(subjects, table.rows, strict=True)):
                columns.setdefault(column, {}).setdefault(subject, []).append(row[index] or "")
                if subject in self.scanned or not self.scanned:
                    fault = fault or table.fault(row[index], at, column)
            if fault and self._named(column) not in self._origins:
                self._disputes[self._named(column) or column] = fault
        return columns

    def _as_scanned(self, text: str) -> str:
        """Tables also write `sub_01` and `Sub-01`."""
        bare = re.sub("^sub[-_]?", "", text.strip(), flags=re.IGNORECASE)
        return bare if bare in self.scanned and subject_id(text) not in self.scanned else subject_id(text)


def _without_zeros(subject: str) -> str:
    return (subject.lstrip("0") or "0") if subject.isdecimal() else subject


def _given(cells: list[str]) -> dict[str, str]:
    return {canonical(cell): cell for cell in cells if cell.lower() not in NO_VALUE}


def canonical(cell: str) -> str:
    """One spelling for values that mean the same: `1` and `1.0`, `Yes` and `yes`."""
    number = as_number(cell)
    return cell.casefold() if number is None else f"{number:.15g}"
