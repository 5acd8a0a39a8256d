"""Ready-made maps: each row of a list is one case. Those of a subject and run are kept together, as if its frames."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from monai_fmri.cohorts.checks import HAS_PROBLEM, with_one_spelling
from monai_fmri.cohorts.events import EventRules, read_events
from monai_fmri.cohorts.records import Event, Listing, Map, Run
from monai_fmri.errors import Problems
from monai_fmri.images.headers import Header, read_header
from monai_fmri.images.values import map_number


def check_maps(listing: Listing, rules: EventRules, problems: Problems) -> list[Run]:
    """Only the files of chosen rows are opened. In the ledger, `listing`'s runs are rows."""

    @cache
    def header_of(files: tuple[Path, ...]) -> Header:
        return read_header(files, is_run=False)

    found: dict[tuple[str, str], list[tuple[Map, Event]]] = defaultdict(list)
    for entry in listing.entries:
        row, reason = entry.map_row or {}, HAS_PROBLEM
        with problems.collect():
            as_event = read_events(replace(entry, events=[row | {"onset": 0, "duration": 0}]), rules)
            listing.values_seen |= as_event.values
            if as_event.left_out:
                [(_, reason, _)] = as_event.left_out
            else:
                header = header_of(tuple(entry.image))
                one = Map(entry, header, map_number(header, row.get("frame"), entry.image[0]))
                found[entry.subject, entry.name].append((one, as_event.events[0]))
                continue
        listing.left_out.add("run", reason, entry.subject)
    listing.n_events = listing.n_runs or 0
    return with_one_spelling([_as_run(own, problems) for own in found.values()], rules, problems)


def _as_run(labelled: list[tuple[Map, Event]], problems: Problems) -> Run:
    maps = tuple(one for one, _ in labelled)
    entries = [one.entry for one in maps]
    if len({entry.split for entry in entries}) > 1:
        problems.add(f"{entries[0].image[0]}: {entries[0].name} is in two sections of the data list. Keep it in one.")
    task = entries[0].task if len({entry.task for entry in entries}) == 1 else None
    events = tuple(replace(event, onset=float(frame)) for frame, (_, event) in enumerate(labelled))
    header = replace(maps[0].header, n_frames=len(maps), simulated=any(one.header.simulated for one in maps))
    return Run(replace(entries[0], task=task, confounds=None, start_time=0.0), header, 1.0, events, maps=maps)
