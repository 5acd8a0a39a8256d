"""Event tables and timing files become events."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.participants import canonical
from monai_fmri.cohorts.records import Entry, Event, LeftOut
from monai_fmri.cohorts.timing_files import read_timing
from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.tables import NO_LABEL, NO_VALUE, Table, read_table

Texts = str | int | Sequence[str | int] | None
TRUTH = {"true": "1", "false": "0"}
# Seconds. Logs put an event at the trigger a few milliseconds before it.
ROUNDING = 0.05
FILLER = "a filler row with onset 0"


class NoLabelColumn(InputError):
    pass


def class_key(label: str) -> str:
    """Equal for spellings of one class that tools change unasked: `1` and `1.0`, and how an accent is encoded."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", label))


def as_texts(values: object) -> list[str]:
    """A setting that takes one value or several."""
    if values is None:
        return []
    return [str(value) for value in values] if isinstance(values, list | tuple) else [str(values)]


@dataclass(frozen=True)
class EventRules:
    """Which events to use, and what to call them.

    `conditions` lists the values to use, or maps each class to the values it merges. `cue_and_probe` names the two
    values that mark the rows of a trial, in whichever column holds them. With `labelled` off, as in inference,
    events need no class and unlisted ones are kept. With `all_listed`, each listed value must occur. Classes are
    spelled as in `spellings` where they are among them. If events are `optional`, runs without any are kept too.
    `test_conditions` maps classes to the values on which they are tested, while `conditions` then only train.
    """

    label_column: str = "trial_type"
    conditions: list[str] | Json | None = None
    event_filter: Json | None = None
    cue_and_probe: list[str] | None = None
    labelled: bool = True
    all_listed: bool = False
    spellings: Sequence[str] = ()
    optional: bool = False
    test_conditions: Json | None = None
    side_of: dict[str, str] = field(init=False, default_factory=dict)
    class_of: dict[str, str] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        listed = self.conditions or list(self.test_conditions or [])
        merged = listed if isinstance(listed, dict) else {name: name for name in as_texts(listed)}
        if self.test_conditions and (unknown := set(self.test_conditions) - set(map(str, merged))):
            raise InputError(
                f"`test_conditions` has the class {min(unknown)!r}, which `conditions` does not train. Its keys must "
                f"be "
                f"among {', '.join(merged)}."
            )
        for side, classes in (("train", merged), ("test", self.test_conditions or {})):
            for name, key in ((str(one), class_key(value)) for one, own in classes.items() for value in as_texts(own)):
                if self.class_of.setdefault(key, name) != name:
                    raise InputError(f"`conditions` puts {key!r} in two classes. Keep it in one.")
                if self.test_conditions:
                    self.side_of[key] = side if self.side_of.get(key, side) == side else "both"

    @property
    def needs_events(self) -> bool:
        return self.labelled and not self.optional


@dataclass
class RunEvents:
    """Every event of a run in time order, wanted or not. `n_found` is the wanted ones plus those in `left_out`."""

    events: list[Event] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)
    n_found: int = 0
    values: set[str] = field(default_factory=set)


def read_events(entry: Entry, rules: EventRules, frame_times: np.ndarray | None = None) -> RunEvents:
    """Only rows of a chosen class that pass the filter can raise an error."""
    found = RunEvents()
    table = _as_table(entry, rules, frame_times, found.left_out)
    labels = _labels(table, entry, rules)
    found.values = {class_key(label) for label in labels if label}
    chosen = {row for row, label in enumerate(labels) if not _not_chosen(label, rules)}
    filters = [
        (table.text(str(name), chosen), _comparable(as_texts(kept)))
        for name, kept in (rules.event_filter or {}).items()
        if chosen
    ]
    needed = {row for row in chosen if rules.cue_and_probe or _passes(filters, [row])}
    onsets, durations = _times(table, needed)
    at_zero, timed = Counter(labels[row] for row in np.flatnonzero(onsets == 0)), []
    n_rows = Counter(labels)
    for row, label in enumerate(labels):
        if np.isnan(onsets[row]) or (label and at_zero[label] == n_rows[label] > 1):
            reason = (_not_chosen(label, rules) or "no onset") if np.isnan(onsets[row]) else FILLER
            found.left_out.add("event", reason, label)
            found.n_found += 1
        else:
            timed.append(row)
    seen = set()
    for trial, fault in _trials(table, sorted(timed, key=lambda row: (onsets[row], labels[row] or "")), labels, rules):
        first, last, value = trial[0], trial[-1], labels[trial[0]]
        label = rules.class_of.get(class_key(value), value) if value else None
        found.n_found += 1
        fault = _not_chosen(value, rules) or fault or (None if _passes(filters, trial) else "removed by `event_filter`")
        if (key := (onsets[first], durations[first], value, fault)) in seen:
            found.left_out.add("event", fault or "repeats another row", label)
            continue
        seen.add(key)
        if fault:
            found.left_out.add("event", fault, label)
        side = rules.side_of.get(class_key(value or ""), "both")
        probe = float(onsets[last]) if last != first else None
        duration = onsets[last] + durations[last] - onsets[first] if probe is not None else durations[first]
        found.events.append(Event(float(onsets[first]), float(duration), label, not fault, probe, side=side))
    _add_other_events(entry, found)
    found.events.sort(key=lambda event: event.onset)
    return found


def _not_chosen(label: str | None, rules: EventRules) -> str | None:
    if rules.labelled and label is None:
        return f"no `{rules.label_column}`"
    if rules.labelled and rules.class_of and class_key(str(label)) not in rules.class_of:
        return "not among the chosen conditions"
    return None


def _passes(filters: list[tuple[list[str], set[str]]], trial: list[int]) -> bool:
    return all(kept & _comparable([_last_given(cells, trial)]) for cells, kept in filters)


def _times(table: Table, needed: set[int]) -> tuple[np.ndarray, np.ndarray]:
    onsets, durations = table.numbers("onset", needed), np.nan_to_num(table.numbers("duration", needed))
    for row in (row for row in sorted(needed) if durations[row] < -ROUNDING):
        raise InputError(f"{table.path}, line {table.lines[row]}: a negative duration. Correct it.")
    return np.where((onsets < 0) & (onsets >= -ROUNDING), 0, onsets), durations.clip(0)


def _add_other_events(entry: Entry, found: RunEvents) -> None:
    for path in entry.other_events:
        try:
            timing = [
                (onset, duration) for onset, duration in read_timing(path) if np.isfinite([onset, duration]).all()
            ]
        except InputError:
            found.left_out.add("event file", "not chosen, and unreadable", path.stem)
            continue
        found.events += [Event(onset, max(duration, 0), None, wanted=False) for onset, duration in timing]
        found.n_found += len(timing)
        if timing:
            found.left_out.add("event", "not among the chosen conditions", path.stem, len(timing))


def _as_table(entry: Entry, rules: EventRules, frame_times: np.ndarray | None, left_out: LeftOut) -> Table:
    if isinstance(entry.events, Path):
        return read_table(entry.events, ["onset", "duration"], [rules.label_column])
    records = entry.events or []
    if isinstance(records, dict):
        files, records = records, []
        for label, path in files.items():
            try:
                timing = read_timing(path, frame_times, entry.timing_row, files.values())
            except InputError:
                if not _not_chosen(label, rules):
                    raise
                left_out.add("event file", "not chosen, and unreadable", label)
                continue
            if not timing:
                left_out.add("event file", "empty", label)
            records += [{"onset": onset, "duration": length, rules.label_column: label} for onset, length in timing]
    columns = list(dict.fromkeys(["onset", "duration", *(key for record in records for key in record)]))
    rows: list[list[str | None]] = [
        ["" if one.get(name) is None else str(one[name]) for name in columns] for one in records
    ]
    return Table(Path(f"events of {entry.name}"), columns, rows, list(range(1, len(rows) + 1)))


def _labels(table: Table, entry: Entry, rules: EventRules) -> list[str | None]:
    if table.find(rules.label_column):
        # A row that ends before its class is a note below the table, unless it has an onset.
        timed = {row for row, onset in enumerate(table.numbers("onset", ())) if not np.isnan(onset)}
        return [None if cell.lower() in NO_LABEL else cell for cell in table.text(rules.label_column, timed)]
    if rules.label_column == "task":
        return [entry.task] * len(table.rows)
    if rules.labelled and table.rows:
        raise NoLabelColumn(
            f"{table.path}: no column `{rules.label_column}`; its header holds {', '.join(table.columns[:20])}. "
            "Set `label_column` to the column that holds the class."
        )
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
    columns = ([(row[index] or "").lower() for row in table.rows] for index in range(len(table.columns)))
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
