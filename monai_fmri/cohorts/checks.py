"""Check listed runs against their headers and tables, and against each other."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from monai_fmri.cohorts import xcpd
from monai_fmri.cohorts.confounds import MOTION, Confounds, read_confounds
from monai_fmri.cohorts.events import FILLER, EventRules, NoLabelColumn, RunEvents, class_key, read_events
from monai_fmri.cohorts.records import Entry, Event, Listing, Run
from monai_fmri.errors import InputError, Problems
from monai_fmri.images.headers import REPETITION_TIME_RANGE, Header, read_header, repetition_time_of
from monai_fmri.words import counted

HAS_PROBLEM = "has a problem"
FEWEST_FRAMES = 20
# What many converters write when they do not know the repetition time.
PLACEHOLDER_SECONDS = 1.0


@dataclass
class _Candidate:
    """A run while it is checked. It is left out once it has a `reason`."""

    entry: Entry
    found: RunEvents
    run: Run | None = None
    reason: str | None = None

    def outside(self) -> list[Event]:
        assert self.run is not None
        first, end = min(self.entry.start_time, 0), self.entry.start_time + self.run.n_frames * self.run.repetition_time
        return [event for event in self.found.events if event.wanted and not first <= event.onset < end]

    def is_mostly_outside(self) -> bool:
        return len(self.outside()) > sum(event.wanted for event in self.found.events) / 2

    def median_duration(self) -> float:
        return float(np.median([event.duration for event in self.found.events if event.wanted] or [0]))

    def unwant(self, events: list[Event], reason: str) -> None:
        for event in events:
            self.found.left_out.add("event", reason, event.label)
        dropped = set(events)
        self.found.events = [replace(one, wanted=False) if one in dropped else one for one in self.found.events]


def check_runs(
    listing: Listing, rules: EventRules, repetition_time: float | None, confounds: object, problems: Problems
) -> list[Run]:
    candidates = _with_events(listing.entries, rules, repetition_time, problems)
    _check_timing([one for one in candidates if not one.reason], repetition_time is not None, problems)
    _drop_lone_fillers(candidates)
    runs = []
    for one in candidates:
        if not one.reason:
            one.unwant(one.outside(), "starts before or after the run")
            if rules.needs_events and not any(event.wanted for event in one.found.events):
                one.reason = "no usable events"
        if not one.reason:
            assert one.run is not None
            one.reason = HAS_PROBLEM
            with problems.collect(one.entry.name):
                runs.append(_with_confounds(replace(one.run, events=tuple(one.found.events)), confounds, listing))
                one.reason = None
        if one.reason:
            one.unwant([event for event in one.found.events if event.wanted], f"its run is left out: {one.reason}")
            listing.left_out.add("run", one.reason, one.entry.subject)
        listing.left_out.update(one.found.left_out)
        listing.n_events += one.found.n_found
        listing.values_seen |= one.found.values
    _check_distinct([run.entry for run in runs], problems)
    listing.notes += _timing_notes(runs, repetition_time is not None)
    return with_one_spelling(runs, rules, problems)


def with_one_spelling(runs: list[Run], rules: EventRules, problems: Problems) -> list[Run]:
    runs = _spelled_alike(runs, rules)
    _check_labels(runs, rules, problems)
    return runs


def _with_events(
    entries: list[Entry], rules: EventRules, seconds: float | None, problems: Problems
) -> list[_Candidate]:
    candidates, unlabelled = [_Candidate(entry, RunEvents()) for entry in entries], {}
    for index, one in enumerate(candidates):
        entry, image_fault = one.entry, None
        if entry.events is None and rules.needs_events:
            one.reason = "no events file"
            continue
        try:
            header = xcpd.with_outliers_absent(read_header(entry.image))
            run = Run(entry, header, _repetition_time(entry, header, seconds), ())
            one.entry = entry = xcpd.after_dummy_scans(run)
            one.run = replace(run, entry=entry)
        except InputError as error:
            image_fault = str(error)
        try:
            one.found = read_events(entry, rules, one.run.frame_times if one.run else None)
        except NoLabelColumn as error:
            unlabelled[index] = [str(error), *filter(None, [image_fault])]
            continue
        except InputError as error:
            problems.add(str(error), entry.name)
            one.reason = HAS_PROBLEM
        if rules.needs_events and not one.reason and not any(event.wanted for event in one.found.events):
            one.reason = "no usable events"  # Its image is not needed, so that may be in any state.
        elif image_fault:
            problems.add(image_fault, entry.name)
            one.reason = HAS_PROBLEM
    # Another task's tables need not have the column. One table that lacks it, among its task's, is damaged.
    labelled_tasks = {one.entry.task for one in candidates if one.found.values}
    for index, messages in unlabelled.items():
        one = candidates[index]
        one.reason = f"its task has no `{rules.label_column}`"
        if not labelled_tasks or one.entry.task in labelled_tasks:
            one.reason = HAS_PROBLEM
            for message in messages:
                problems.add(message, one.entry.name)
    return candidates


def _repetition_time(entry: Entry, header: Header, setting: float | None) -> float:
    stated, (low, high) = entry.repetition_time, REPETITION_TIME_RANGE
    if setting and stated and low <= stated <= high and abs(setting / stated - 1) > 1e-3:
        raise InputError(
            f"{entry.image[0]}: its sidecar or data list gives {stated:g} s, but `repetition_time` is {setting:g}. "
            "Correct one; the setting is for runs that state none."
        )
    return repetition_time_of(header, setting or stated)


def _check_timing(candidates: list[_Candidate], is_set: bool, problems: Problems) -> None:
    """Events that outlast a run mean that it was stopped early if it is shorter than its task's other runs."""
    by_task = defaultdict(list)
    for one in candidates:
        by_task[one.entry.task].append((one, one.run))
    for own in by_task.values():
        sound = [run.n_frames * run.repetition_time for one, run in own if run and not one.is_mostly_outside()]
        frames = float(np.median([run.n_frames for one, run in own if run and not one.is_mostly_outside()] or [0]))
        by_header = [one for one, run in own if run and _has_placeholder(run, is_set)]
        # One run that its events outlast was stopped early; where most are, the frames are not 1 s apart.
        is_placeholder = sum(bool(one.outside()) for one in by_header) > len(by_header) / 2
        for one, run in own:
            assert run is not None
            outside, length = one.outside(), run.n_frames * run.repetition_time
            last = max((event.onset for event in one.found.events if event.wanted), default=0)
            is_short = run.n_frames < 0.8 * frames and 2 * len(sound) >= len(own) and last < 1.2 * max(sound)
            if is_short and (one.is_mostly_outside() or run.n_frames < min(FEWEST_FRAMES, frames / 2)):
                one.reason = "stopped early"
            elif outside and is_placeholder and _has_placeholder(run, is_set) and last < 30 * length:
                one.reason = HAS_PROBLEM
                problems.add(
                    f"{one.entry.image[0]}: its header's repetition time of 1 s seems a placeholder: at that rate "
                    f"the run ends at {length:g} s, but events go on to {last:g} s. Add RepetitionTime to a sidecar, "
                    "or set `repetition_time` in seconds.",
                    one.entry.name,
                )
            elif one.is_mostly_outside():
                one.reason, n_wanted = HAS_PROBLEM, sum(event.wanted for event in one.found.events)
                problems.add(
                    f"{_events_source(one.entry)}: {len(outside)} of {n_wanted} events lie outside the run, which "
                    f"lasts {length:g} s ({run.n_frames} frames of {run.repetition_time:g} s); the last onset is "
                    f"{last:g}. Check that onsets are in seconds and that the repetition time is right."
                    + _transposed_hint(run, last),
                    one.entry.name,
                )
            elif (typical := one.median_duration()) > 2 * max([length, *sound]):
                one.reason = HAS_PROBLEM
                problems.add(
                    f"{_events_source(one.entry)}: its events last {typical:g} s, but the run only {length:g} s. Give "
                    "durations in seconds.",
                    one.entry.name,
                )


def _transposed_hint(run: Run, last_onset: float) -> str:
    would_fit = run.header.grid.kind == "parcels" and run.header.grid.size * run.repetition_time > last_onset
    return f" If {run.entry.image[0].name} is saved as parcels by frames, transpose it." if would_fit else ""


def _has_placeholder(run: Run, is_set: bool) -> bool:
    return not is_set and run.entry.repetition_time is None and run.repetition_time == PLACEHOLDER_SECONDS


def _timing_notes(runs: list[Run], is_set: bool) -> list[str]:
    notes, disputed = (
        [],
        [run for run in runs if abs((run.header.repetition_time or run.repetition_time) - run.repetition_time) > 1e-3],
    )
    if disputed:
        notes.append(
            f"In {counted(len(disputed), 'run')} the header's repetition time "
            f"({disputed[0].header.repetition_time:g} s) "
            f"differs from the sidecar's or the setting's ({disputed[0].repetition_time:g} s), which is used."
        )
    if count := sum((run.entry.acquired_frames or 0) > run.n_frames for run in runs):
        notes.append(
            f"Dummy scans are taken to be gone from {counted(count, 'run')} with fewer frames than the raw scan."
        )
    if count := sum(_has_placeholder(run, is_set) for run in runs):
        notes.append(
            f"In {counted(count, 'run')} only the header gives the repetition time, as 1 s, which is also what "
            f"converters write "
            "when they do not know it. If that is wrong, set `repetition_time`."
        )
    return notes


def _drop_lone_fillers(candidates: list[_Candidate]) -> None:
    """A value that marks filler rows in some tables does so in a table that happens to have just one of them."""
    fillers = {label for one in candidates for _, reason, label in one.found.left_out if reason == FILLER}
    fillers -= {event.label for one in candidates for event in one.found.events if event.onset != 0}
    for one in candidates if fillers else ():
        one.unwant([event for event in one.found.events if event.wanted and event.label in fillers], FILLER)
        one.found.events = [event for event in one.found.events if event.label not in fillers]


def _with_confounds(run: Run, setting: object, listing: Listing) -> Run:
    """Motion is always wanted, for the control; but with no confounds to regress out, a faulty file is only counted."""
    if run.entry.confounds is None:
        return run
    try:
        confounds: Confounds = read_confounds(run.entry.confounds, run.n_frames)
        for name in (name for name in (*MOTION, "motion_flag") if name in confounds.faults and setting == "auto"):
            raise InputError(confounds.faults[name])
    except InputError:
        if setting not in ("none", [], None):
            raise
        listing.left_out.add("confounds file", "not regressed out, and unreadable", run.subject)
        return replace(run, entry=replace(run.entry, confounds=None))
    return replace(run, confounds=confounds)


def _events_source(entry: Entry) -> Path:
    if isinstance(entry.events, dict) and entry.events:
        return next(iter(entry.events.values()))
    return entry.events if isinstance(entry.events, Path) else entry.image[0]


def _check_distinct(entries: list[Entry], problems: Problems) -> None:
    seen: dict[Path | str, Entry] = {}
    for entry in entries:
        # git-annex links of equal content share a target, so links are compared once their content is read.
        for key in (entry.image[0].absolute(), entry.name):
            if (other := seen.setdefault(key, entry)) is not entry:
                problems.add(
                    f"{other.image[0]} (subject {other.subject}) and {entry.image[0]} (subject {entry.subject}) are "
                    "listed as the same scan or under one run name. Keep or rename one.",
                    entry.name if entry.name != other.name else None,
                )


def _spelled_alike(runs: list[Run], rules: EventRules) -> list[Run]:
    """One spelling for each class: a trained model's, or else the shortest."""
    labels = sorted({event.label for run in runs for event in run.events if event.label}, key=len, reverse=True)
    spelling = {class_key(label): label for label in (*labels, *rules.spellings)}
    changes = {label: spelling[class_key(label)] for label in labels if spelling[class_key(label)] != label}
    if not changes:
        return runs
    return [
        replace(
            run, events=tuple(replace(event, label=changes.get(event.label or "", event.label)) for event in run.events)
        )
        for run in runs
    ]


def _check_labels(runs: list[Run], rules: EventRules, problems: Problems) -> None:
    """Spellings that may or may not be one class: `Face` and `face`, or `0.5` and `0.50`."""

    def folded(label: str) -> str:
        is_decimal = label.replace(",", ".").count(".") == 1 and label.replace(",", "").replace(".", "").isdecimal()
        return label.replace(",", ".").rstrip("0") if is_decimal else label.casefold()

    spellings: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        for event in run.events:
            if event.label and (event.wanted or rules.class_of):
                spellings[folded(event.label)].setdefault(event.label, run)
    chosen = set(map(folded, rules.class_of.values()))
    for key, found in spellings.items():
        is_listed = all(class_key(label) in rules.class_of for label in found)
        if len(found) > 1 and rules.labelled and (not chosen or key in chosen) and not is_listed:
            both = " and ".join(f"{label!r} in {_events_source(run.entry)}" for label, run in found.items())
            problems.add(f"classes differ only by case or zeros: {both}. Correct one, or merge them with `conditions`.")
