"""Check listed runs against their headers and tables, and against each other."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from monai_fmri.cohorts.confounds import read_confounds
from monai_fmri.cohorts.events import EventRules, read_events
from monai_fmri.cohorts.records import Entry, Event, LeftOut, Listing, Run
from monai_fmri.errors import InputError, Problems
from monai_fmri.images.headers import read_header, repetition_time_of


def check_runs(listing: Listing, rules: EventRules, repetition_time: float | None, problems: Problems) -> list[Run]:
    runs = []
    for entry in listing.entries:
        if entry.events is None and rules.labelled:
            listing.left_out.add("run", "no events file", entry.subject)
            continue
        known, events = len(problems.messages), []
        with problems.collect():
            events = read_events(entry, rules, listing)
        with problems.collect():
            header = read_header(entry.image)
            seconds = repetition_time_of(header, repetition_time or entry.repetition_time)
            if repetition_time and entry.repetition_time and abs(seconds / entry.repetition_time - 1) > 1e-3:
                raise InputError(
                    f"{entry.image[0]}: its sidecar or data list gives {entry.repetition_time:g} s, but "
                    f"`repetition_time` is {seconds:g}. Correct one; the setting is for runs that state none."
                )
            run = Run(entry, header, seconds, ())
            with problems.collect():
                run = _with_confounds(run)
            run = replace(run, events=_inside(run, events, listing.left_out))
        if len(problems.messages) > known:
            continue
        if rules.labelled and not any(event.wanted for event in run.events):
            listing.left_out.add("run", "no usable events", entry.subject)
        else:
            runs.append(run)
    _check_distinct(listing.entries, problems)
    _check_labels(runs, rules, problems)
    disputed = [
        run for run in runs if abs((run.header.repetition_time or run.repetition_time) - run.repetition_time) > 1e-3
    ]
    if disputed:
        listing.notes.append(
            f"In {len(disputed)} run(s) the header's repetition time ({disputed[0].header.repetition_time:g} s) "
            f"differs from the sidecar's or the setting's ({disputed[0].repetition_time:g} s), which is used."
        )
    return runs


def _with_confounds(run: Run) -> Run:
    if run.entry.confounds is None:
        return run
    confounds = read_confounds(run.entry.confounds, run.n_frames)
    displacement = confounds.displacement
    mean = None if displacement is None else float(displacement[1:].mean())
    return replace(run, confound_names=frozenset(confounds.series), mean_displacement=mean)


def _events_source(run: Run) -> Path:
    events = run.entry.events
    if isinstance(events, dict) and events:
        return next(iter(events.values()))
    return events if isinstance(events, Path) else run.entry.image[0]


def _inside(run: Run, events: list[Event], left_out: LeftOut) -> tuple[Event, ...]:
    length = run.n_frames * run.repetition_time
    first = min(run.entry.start_time, 0)
    outside = [not first <= event.onset < run.entry.start_time + length for event in events]
    if sum(outside) > len(events) / 2:
        raise InputError(
            f"{_events_source(run)}: {sum(outside)} of {len(events)} events lie outside the run, which lasts "
            f"{length:g} s ({run.n_frames} frames of {run.repetition_time:g} s); the last onset is "
            f"{events[-1].onset:g}. Check that onsets are in seconds and that the repetition time is right."
        )
    for event, is_outside in zip(events, outside, strict=True):
        if is_outside and event.wanted:
            left_out.add("event", "starts before or after the run", event.label)
    return tuple(replace(event, wanted=False) if out else event for event, out in zip(events, outside, strict=True))


def _check_distinct(entries: list[Entry], problems: Problems) -> None:
    seen: dict[Path | str, Entry] = {}
    for entry in entries:
        # git-annex links of equal content share a target, so links are compared once their content is read.
        for key in (entry.image[0].absolute(), entry.name):
            if (other := seen.setdefault(key, entry)) is not entry:
                problems.add(
                    f"{other.image[0]} (subject {other.subject}) and {entry.image[0]} (subject {entry.subject}) are "
                    "listed as the same scan or under one run name. Keep or rename one."
                )


def _check_labels(runs: list[Run], rules: EventRules, problems: Problems) -> None:
    spellings: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        for event in run.events:
            if event.label and (event.wanted or rules.class_of):
                spellings[event.label.casefold()].setdefault(event.label, run)
    chosen = {name.casefold() for name in rules.class_of.values()}
    for folded, found in spellings.items():
        if len(found) > 1 and rules.labelled and (not chosen or folded in chosen):
            both = " and ".join(f"{label!r} in {_events_source(run)}" for label, run in found.items())
            problems.add(f"classes differ only by case: {both}. Correct one, or merge them with `conditions`.")
