"""Runs listed by hand: a MONAI data-list JSON, or a TSV or CSV with a row for each run or map."""

import glob
import hashlib
import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monai_fmri import __version__
from monai_fmri.cohorts.bids_index import BidsFile, BidsIndex, entity
from monai_fmri.cohorts.checks import HAS_PROBLEM
from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.participants import ID_COLUMNS, Participants, subject_id
from monai_fmri.cohorts.records import Cohort, Entry, Listing
from monai_fmri.cohorts.selection import Selection
from monai_fmri.cohorts.sidecars import frame_timing, seconds
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import Json, JsonValue, check_format, read_json, write_json
from monai_fmri.images.headers import numeric_order, read_header
from monai_fmri.tables import NO_LABEL, as_number, plain_name, read_table

FORMAT_VERSION = 2
SECTIONS = ("training", "validation", "test")
TEXT_FIELDS = ("session", "task", "space")
TIME_FIELDS = ("repetition_time", "start_time")
FILE_FIELDS = ("image", "events", "other_events", "confounds", "brain_mask")
FIELDS = ("subject", "run", *FILE_FIELDS, *TEXT_FIELDS, *TIME_FIELDS, "run_name", "timing_row", "timed_by")
CLASS_COLUMN = "events_"


def read_data_list(path: Path, root: Path, selection: Selection, problems: Problems) -> Listing:
    listing = Listing([], Participants(path))
    if path.suffix.lower() == ".json":
        content = read_json(path)
        check_format(path, content, FORMAT_VERSION)
        listing.name = content.get("name")
        for table in as_texts(content.get("participants")):
            if (root / table).is_file():
                listing.participants.tables.append(root / table)
        items = [
            (f"{path}, {section} item {number}", item, section)
            for section in SECTIONS
            for number, item in enumerate(content.get(section) or [], 1)
        ]
        listing.participants.copies = content.get("copied") == _copied_digest([item for _, item, _ in items])
    else:
        items = _table_items(path)
    if not items:
        raise InputError(f'{path}: lists no runs. A JSON data list holds them under "training".')
    is_split = any(section == "test" for _, _, section in items)
    runs = [_identity(item, root) for _, item, _ in items]
    listing.holds_maps = _holds_maps([item for _, item, _ in items if isinstance(item, dict)], runs[0][4], selection)
    selection.check_present((run[2] for run in runs), (run[3] for run in runs))
    listing.n_files = listing.n_runs = len(items)
    indices: dict[Path, BidsIndex] = {}
    entities, known = selection.wanted_entities, set[str]()
    for (where, item, section), run, row in zip(items, runs, _timing_rows([item for _, item, _ in items]), strict=True):
        reason = None if _is_chosen(item, entities, known) else "not among the chosen entities"
        if reason := selection.reason_against(*run) or reason:
            listing.leave_out(run[0], reason, 1)
            continue
        with problems.collect(run[1] or None):
            entry = _entry(item, root, where, indices if listing.participants.copies else None)
            entry.split, entry.timing_row = section if is_split else None, row
            listing.entries.append(_as_map(entry, item, selection) if listing.holds_maps else entry)
            for column, value in item.items():
                for cell in (as_texts(value) or [""]) if column not in FIELDS else ():
                    listing.participants.add(entry.subject, column, cell)
            continue
        listing.leave_out(run[0], HAS_PROBLEM, 1)
    for key in sorted(set(entities) - known):
        raise InputError(f"{path}: no listed run has {key}-{entities[key]}. Check `space` and `select`.")
    return listing


def _holds_maps(items: list[Json], first_image: list[Path], selection: Selection) -> bool:
    """Rows that have a class or a `frame`, and no events. Where neither is needed, also images of a single frame."""
    columns = {plain_name(column) for item in items for column in item}
    if "events" in columns or selection.maps is not None:
        return "events" not in columns and bool(selection.maps)
    if not columns.isdisjoint([plain_name(selection.label_column), "trial_type", "frame"]):
        return True
    with suppress(InputError):  # Reported when that row's turn comes.
        return not selection.needs_events and read_header(first_image, is_run=False).n_frames == 1
    return False


def _as_map(entry: Entry, item: Json, selection: Selection) -> Entry:
    """Named by the run that it comes from, as far as the row or else the file's name tells."""
    named = BidsFile.of(entry.image[0], ()).entities
    session, run = entry.session or named.get("ses"), named.get("run") if item.get("run") is None else item["run"]
    task = None if run is None else entry.task or named.get("task")
    name = "_".join(filter(None, (f"sub-{entry.subject}", session, task, None if run is None else f"run-{run}")))
    frame = next(
        (item[key] for key in item if plain_name(key) == "frame" and str(item[key]).lower() not in NO_LABEL), None
    )
    row = {key: value for key, value in item.items() if plain_name(key) != "frame"} | {"frame": frame}
    if not selection.needs_events and plain_name(selection.label_column) not in map(plain_name, row):
        row[selection.label_column] = "map"
    return replace(entry, name=name, session=session, map_row=row)


def _identity(item: JsonValue, root: Path) -> tuple[str, str, str | None, str | None, list[Path]]:
    """Subject, name, task, session and image, as far as the item tells them without any file being opened."""
    item = item if isinstance(item, dict) else {}
    subject, image = (
        subject_id(str(item.get("subject") or "")),
        "".join(as_texts(item.get("image"))[:1]).replace("\\", "/"),
    )
    task, session = (None if item.get(name) is None else str(item[name]) for name in ("task", "session"))
    name = str(item.get("run_name") or (image and os.path.relpath(root / image, root)))
    if item.get("run") is not None:
        name = "_".join(filter(None, (f"sub-{subject}", session, task, f"run-{item['run']}")))
    return subject, name, task, session, [root / image]


def _timing_rows(items: list[JsonValue]) -> list[tuple[int, int]]:
    """For each item, its place among those of its subject that name the same events, and their number."""
    rows, sharing = [(0, 1)] * len(items), defaultdict(list)
    for index, item in enumerate(items):
        if isinstance(item, dict) and isinstance(written := item.get("timing_row"), list):
            rows[index] = int(written[0]), int(written[1])
        elif isinstance(item, dict):
            sharing[str((item.get("subject"), item.get("events")))].append(index)
    for indices in sharing.values():
        runs = {index: as_number(str(items[index].get("run"))) for index in indices}
        if None not in runs.values():
            sessions = [items[index].get("session") for index in indices]
            indices.sort(key=lambda index: (sessions.index(items[index].get("session")), runs[index]))  # noqa: B023
        for place, index in enumerate(indices):
            rows[index] = place, len(indices)
    return rows


def _is_chosen(item: JsonValue, entities: dict[str, str], known: set[str]) -> bool:
    """By the item's `space` and `run`, or its image's name. `known` gathers the entities that some item matches."""
    if not isinstance(item, dict) or not entities:
        return True
    own = BidsFile.of(Path("".join(as_texts(item.get("image"))[:1])), ()).entities
    own |= dict(entity(key, str(item[key])) for key in ("space", "run") if item.get(key) is not None)
    known |= {key for key, value in entities.items() if own.get(key, "") == value or key == "space" and key not in own}
    return all(own.get(key, value) == value for key, value in entities.items())


def _stated_timing(image: Path, indices: dict[Path, BidsIndex] | None) -> tuple[float | None, float]:
    """From the sidecar beside the image or, given `indices` to keep, from all that it inherits in a BIDS folder."""
    subject = next((folder for folder in image.parents[:3] if folder.name.startswith("sub-")), None)
    if indices is not None and subject is not None:
        index = indices[subject.parent] = indices.get(subject.parent) or BidsIndex(subject.parent)
        return frame_timing(image, index.metadata(BidsFile.of(image, image.parent.relative_to(subject.parent).parts)))
    stem = re.sub(r"(\.(dtseries|ptseries|func))?\.\w+(\.gz)?$", "", image.name)
    sidecar = image.with_name(f"{stem}.json")
    return frame_timing(image, read_json(sidecar) if sidecar.is_file() else {})


def _copied_digest(items: list[JsonValue]) -> str:
    """Tells whether anyone has edited the facts that `write_data_list` copied from other files."""
    kept = [{key: item[key] for key in item if key not in FILE_FIELDS} for item in items if isinstance(item, dict)]
    return hashlib.sha256(json.dumps(sorted(json.dumps(item, sort_keys=True) for item in kept)).encode()).hexdigest()[
        :16
    ]


def _table_items(path: Path) -> list[tuple[str, JsonValue, str]]:
    table = read_table(path, ["image"], ID_COLUMNS)
    names = {"subject": table.find(*ID_COLUMNS) or "subject", "confounds": table.find("confounds", "motion")}
    fields = {names.get(name) or table.find(name): name for name in FIELDS}
    table.require(str(names["subject"]))
    times = {name: table.numbers(name) for name in TIME_FIELDS if table.find(name)}
    items = []
    for index, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        item: Json = {}
        for column, cell in zip(table.columns, row, strict=False):
            if (fault := table.fault(cell, index, column)) or cell is None:
                raise InputError(fault)
            given = cell.lower() not in NO_LABEL
            if plain_name(column).startswith(CLASS_COLUMN):
                if table.find("events"):
                    raise InputError(f"{path}: has both `events` and `{column}`. Use one kind of column.")
                if given:
                    item.setdefault("events", {})[column[len(CLASS_COLUMN) :]] = cell
            elif column not in fields:
                item[column] = cell
            elif given:
                item[fields[column]] = float(times[fields[column]][index]) if fields[column] in times else cell
        items.append((f"{path}, line {line}", item, "training"))
    return items


def _entry(item: JsonValue, root: Path, where: str, indices: dict[Path, BidsIndex] | None) -> Entry:
    """`indices` is given if the list only copied its timing from sidecars and headers, which then are the truth."""
    if not isinstance(item, dict) or not item.get("image") or item.get("subject") in (None, ""):
        raise InputError(f"{where}: each run needs an `image` and a `subject`, so that splits keep subjects apart.")

    def paths(texts: JsonValue) -> list[Path]:
        found = []
        for text in texts if isinstance(texts, list) else [texts]:
            if not isinstance(text, str):
                raise InputError(f"{where}: {str(text)[:40]} is not a path.")
            path = root / text.replace("\\", "/")
            if path.exists() or not any(sign in text for sign in "*?"):
                found.append(path)
            elif matches := glob.glob(text.replace("\\", "/"), root_dir=root):  # noqa: PTH207 (it may be absolute)
                found += numeric_order([root / match for match in matches])
            else:
                raise InputError(f"{where}: no file matches {path}.")
        return found

    def one(text: JsonValue) -> Path:
        if len(found := paths(text)) != 1:
            raise InputError(f"{where}: {text} matches {len(found)} files, but one is needed.")
        return found[0]

    image, events = paths(item["image"]), item.get("events")
    if len(image) == 1 and image[0].is_dir():
        image = [path for pattern in ("*.nii", "*.nii.gz", "*.hdr") for path in image[0].glob(pattern)] or image
    # Either half of an Analyze pair names the same frame.
    image = list({path.with_suffix(".hdr") if path.suffix == ".img" else path: None for path in image})
    image = numeric_order([path for path in image if not path.name.startswith("._")] or image)
    if isinstance(events, dict):
        events = {label: one(text) for label, text in events.items()}
    elif events and not (isinstance(events, list) and all(isinstance(event, dict) for event in events)):
        files = paths(events)
        is_table = len(files) == 1 and files[0].suffix.lower() in (".tsv", ".csv")
        events = files[0] if is_table else {path.stem: path for path in files}
    timing = _stated_timing(image[0], indices)
    repetition_time, start_time = (
        seconds(item[name], f"{where}: `{name}`") if item.get(name) is not None else default
        for name, default in zip(TIME_FIELDS, timing, strict=True)
    )
    if indices is not None and item.get("timed_by") != "setting" and (timing[0] or item.get("timed_by") == "header"):
        repetition_time, start_time = timing
    subject, name, task, session, _ = _identity(item, root)
    space = None if item.get("space") is None else str(item["space"])
    return Entry(
        subject=subject,
        name=name,
        image=image,
        events=events,
        other_events=paths(item.get("other_events") or []),
        session=session,
        task=task,
        space=space,
        repetition_time=repetition_time,
        start_time=start_time or 0.0,
        confounds=one(item["confounds"]) if item.get("confounds") else None,
        brain_mask=one(item["brain_mask"]) if item.get("brain_mask") else None,
    )


def write_data_list(path: Path, cohort: Cohort) -> None:
    def stored(value: JsonValue) -> JsonValue:
        if isinstance(value, Path):
            return Path(os.path.relpath(value, cohort.root)).as_posix()
        if isinstance(value, dict):
            return {key: stored(inner) for key, inner in value.items()}
        return [stored(inner) for inner in value] if isinstance(value, list) else value

    if path.exists() and path.stat().st_size and (path.suffix != ".json" or "written_by" not in read_json(path)):
        raise InputError(
            f"{path}: already there, and not a list that `monai-fmri datalist` wrote. Choose another name."
        )
    cohort.participants.subjects()  # Reads the tables that can be read.
    columns = {name: values for name, values in cohort.participants.values.items() if name not in FIELDS}
    content: Json = {"format_version": FORMAT_VERSION, "written_by": f"monai_fmri {__version__}"}
    content |= {"name": cohort.name, "simulated": cohort.simulated}
    for one in (one for run in cohort.runs for one in run.maps):
        row = {key: value for key, value in (one.entry.map_row or {}).items() if value is not None}
        files = {"image": stored(list(one.header.files)), "brain_mask": stored(one.entry.brain_mask)}
        content.setdefault(one.entry.split or "training", []).append(row | files)
    for run in [] if cohort.holds_maps else cohort.runs:
        item = vars(run.entry) | {"run_name": run.name, "repetition_time": run.repetition_time}
        item["timing_row"] = list(run.entry.timing_row) if run.entry.timing_row[1] > 1 else None
        if run.repetition_time != run.entry.repetition_time:
            item["timed_by"] = "header" if run.repetition_time == run.header.repetition_time else "setting"
        if (run.entry.acquired_frames or 0) > run.n_frames:  # No sidecar tells of its later start.
            item["timed_by"] = "setting"
        item["image"] = run.entry.image if len(run.entry.image) > 1 else run.entry.image[0]
        fields = {name: stored(item[name]) for name in FIELDS if item.get(name)}
        cells = {
            name: list(dict.fromkeys(values[run.subject])) for name, values in columns.items() if run.subject in values
        }
        facts = {name: own[0] if len(own) == 1 else own for name, own in cells.items()}
        content.setdefault(run.entry.split or "training", []).append(fields | facts)
    content["participants"] = stored(cohort.participants.tables)
    # Columns of a list made by hand have no other source.
    has_sources = cohort.participants.copies or cohort.participants.source in (None, *cohort.participants.tables)
    if has_sources and not cohort.holds_maps:
        content["copied"] = _copied_digest([item for section in SECTIONS for item in content.get(section, [])])
    write_json(path, content)
