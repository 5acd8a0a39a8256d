"""Facts about subjects: outcomes, families, sites and covariates."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from monai_fmri.cohorts.tables import NO_VALUE, as_number, plain_name, read_table
from monai_fmri.errors import InputError

ID_COLUMNS = ("participant_id", "subject", "subject_id", "participant")


def subject_id(text: str) -> str:
    """`sub-001` and `001` are one subject; `001` and `1` are two."""
    return text.strip().removeprefix("sub-")


@dataclass
class Participants:
    """Each column's values by subject. A table is read, and a conflict raised, only when a column is needed."""

    source: Path | None = None
    values: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    unread: Path | None = None

    @classmethod
    def from_table(cls, path: Path) -> "Participants":
        return cls(source=path, unread=path)

    def add(self, subject: str, column: str, value: str) -> None:
        self.values.setdefault(column, {}).setdefault(subject, []).append(value)

    def read(self) -> None:
        if self.unread is None:
            return
        table = read_table(self.unread)
        id_column = table.find(*ID_COLUMNS) or ID_COLUMNS[0]
        subjects = [subject_id(text) for text in table.text(id_column)]
        if "" in subjects:
            raise InputError(f"{self.unread}, line {table.lines[subjects.index('')]}: no `{id_column}`. Fill it in.")
        taken = {"", id_column, *self.values}
        for index, column in enumerate(table.columns):
            for subject, row in zip(subjects, table.rows, strict=True):
                if column not in taken:
                    self.add(subject, column, row[index])
        self.unread = None

    def find(self, name: str) -> str | None:
        self.read()
        return name if name in self.values else {plain_name(key): key for key in self.values}.get(plain_name(name))

    def column(self, name: str) -> dict[str, str | None]:
        """Each listed subject's value, None where it is missing."""
        found = self.find(name)
        if found is None and self.source is None:
            raise InputError(f"no participants.tsv to read `{name}` from. Add one, or set `participants` to a table.")
        if found is None:
            close = get_close_matches(name, self.values, n=1)
            hint = f"Did you mean `{close[0]}`?" if close else f"It has: {', '.join(self.values) or 'only ids'}."
            raise InputError(f"{self.source}: no column `{name}`. {hint}")
        column = {}
        for subject, cells in self.values[found].items():
            given = {canonical(cell): cell for cell in cells if cell.lower() not in NO_VALUE}
            if len(given) > 1:
                both = " and ".join(given.values())
                raise InputError(f"{self.source}: subject {subject} is listed with `{name}` {both}. Keep one.")
            column[subject] = next(iter(given.values()), None)
        return column


def canonical(cell: str) -> str:
    """One spelling for values that mean the same: `1` and `1.0`, `Yes` and `yes`."""
    number = as_number(cell)
    return cell.casefold() if number is None else f"{number:.15g}"
