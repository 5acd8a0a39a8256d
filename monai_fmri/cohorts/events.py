"""Event tables and three-column files become events."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from monai_fmri.cohorts.participants import canonical
from monai_fmri.cohorts.records import Entry, Event, LeftOut, Listing
from monai_fmri.cohorts.tables import NO_LABEL, NO_VALUE, Table, read_matrix, read_table
from monai_fmri.errors import InputError

TRUTH = {"true": "1", "false": "0"}


def as_texts(values: Any) -> list[str]:
    """A setting that takes one value or several."""
    if values is None:
        return []
    return [str(value) for value in values] if isinstance(values, list | tuple) else [str(values)]


@dataclass(frozen=True)
class EventRules:
    """Which events to use, and what to call them.

    `conditions` lists the values to use, or maps each class to the values it merges. `cue_and_probe` names the two
    values that mark the rows of a trial, in whichever column holds them. With `labelled` off, as in inference,
    events need no class and unlisted ones are kept. With `all_listed`, each listed value must occur.
    """

    label_column: str = "trial_type"
    conditions: list[str] | dict[str, Any] | None = None
    event_filter: dict[str, Any] | None = None
    cue_and_probe: list[str] | None = None
    labelled: bool = True
    all_listed: bool = False
    class_of: dict[str, str] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        listed = self.conditions
        merged = listed if isinstance(listed, dict) else {name: name for name in as_texts(listed)}
        for name, values in merged.items():
            for value in as_texts(values):
                if self.class_of.setdefault(value, str(name)) != str(name):
                    raise InputError(f"`conditions` puts {value!r} in two classes. Keep it in one.")


def read_events(entry: Entry, rules: EventRules, listing: Listing) -> list[Event]:
    """Every event of a run in time order, wanted or not."""
    left_out = listing.left_out
    table = _as_table(entry, rules, left_out)
    labels = _labels(table, entry, rules)
    listing.values_seen.update(filter(None, labels))
    onsets, durations = table.numbers("onset"), np.nan_to_num(table.numbers("duration"))
    if (durations < 0).any():
        raise InputError(f"{table.path}, line {table.lines[durations.argmin()]}: a negative duration. Correct it.")
    filters = [
        (table.text(str(name)), _comparable(as_texts(kept))) for name, kept in (rules.event_filter or {}).items()
    ]
    if missing := int(np.isnan(onsets).sum()):
        left_out.add("event", "no onset", count=missing)
    rows = sorted(np.flatnonzero(~np.isnan(onsets)).tolist(), key=lambda row: (onsets[row], labels[row] or ""))
    events, seen = [], set()
    for trial, fault in _trials(table, rows, labels, rules):
        first, last = trial[0], trial[-1]
        value = labels[first]
        label = rules.class_of.get(value, value) if value else None
        if (onsets[first], durations[first], value) in seen and not filters:
            left_out.add("event", "repeats another row", label)
            continue
        seen.add((onsets[first], durations[first], value))
        if rules.labelled and value is None:
            fault = f"no `{rules.label_column}`"
        elif rules.labelled and rules.class_of and value not in rules.class_of:
            fault = "not among the chosen conditions"
        elif not all(kept & _comparable([_last_given(cells, trial)]) for cells, kept in filters):
            fault = fault or "removed by `event_filter`"
        if fault:
            left_out.add("event", fault, label)
        probe = float(onsets[last]) if last != first else None
        duration = onsets[last] + durations[last] - onsets[first] if probe is not None else durations[first]
        events.append(Event(float(onsets[first]), float(duration), label, not fault, probe))
    for path in entry.other_events:
        events += [Event(onset, duration, None, wanted=False) for onset, duration in read_three_columns(path)]
    return sorted(events, key=lambda event: event.onset)


def read_three_columns(path: Path) -> list[tuple[float, float]]:
    """Onsets and durations of an FSL or HCP file. FSL writes an empty one as a row of weight zero."""
    return [(onset, duration) for onset, duration, weight in read_matrix(path, 3).tolist() if weight != 0]


def _as_table(entry: Entry, rules: EventRules, left_out: LeftOut) -> Table:
    if isinstance(entry.events, Path):
        return read_table(entry.events, ["onset", "duration"])
    records = entry.events or []
    if isinstance(records, dict):
        files, records = records, []
        for label, path in files.items():
            timings = read_three_columns(path)
            if not timings:
                left_out.add("event file", "empty", label)
            records += [{"onset": onset, "duration": length, rules.label_column: label} for onset, length in timings]
    columns = list(dict.fromkeys(["onset", "duration", *(key for record in records for key in record)]))
    rows = [["" if record.get(column) is None else str(record[column]) for column in columns] for record in records]
    return Table(Path(f"events of {entry.name}"), columns, rows, list(range(1, len(rows) + 1)))


def _labels(table: Table, entry: Entry, rules: EventRules) -> list[str | None]:
    if table.find(rules.label_column):
        return [None if cell.lower() in NO_LABEL else cell for cell in table.text(rules.label_column)]
    if rules.label_column == "task":
        return [entry.task] * len(table.rows)
    if rules.labelled and table.rows:
        table.require(rules.label_column, remedy="Set `label_column` to the column that holds the class.")
    return [None] * len(table.rows)


def _comparable(cells: list[str]) -> set[str]:
    return {TRUTH.get(canonical(cell), canonical(cell)) for cell in cells}


def _last_given(cells: list[str], trial: list[int]) -> str:
    """A trial's value: the probe row's if it has one, else the cue row's."""
    return next((cells[row] for row in reversed(trial) if cells[row].lower() not in NO_VALUE), cells[trial[0]])


def _trials(
    table: Table, rows: list[int], labels: list[str | None], rules: EventRules
) -> list[tuple[list[int], str | None]]:
    """The rows of each event, with the reason if they do not make a whole one."""
    cue, probe = [name.lower() for name in rules.cue_and_probe or ("", "")]
    columns = ([row[index].lower() for row in table.rows] for index in range(len(table.columns)))
    phases = next((cells for cells in columns if cue in cells and probe in cells), None) if cue else None
    if phases is None:
        return [([row], None) for row in rows]
    trials: list[tuple[list[int], str | None]] = [
        ([row], "neither a cue nor a probe") for row in rows if phases[row] not in (cue, probe)
    ]
    waiting: int | None = None
    for row in (row for row in rows if phases[row] in (cue, probe)):
        if waiting is not None and phases[row] == probe and labels[waiting] in (labels[row], None):
            labels[waiting] = labels[row]
            trials.append(([waiting, row], None))
        else:
            trials += [([waiting], "a cue without its probe")] if waiting is not None else []
            trials += [([row], "a probe without its cue")] if phases[row] == probe else []
        waiting = row if phases[row] == cue else None
    return trials + ([([waiting], "a cue without its probe")] if waiting is not None else [])
