"""The one input layer: any supported folder or list becomes a checked `Cohort`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from monai_fmri.cohorts.bids import list_bids
from monai_fmri.cohorts.checks import check_runs
from monai_fmri.cohorts.data_list import read_data_list
from monai_fmri.cohorts.events import EventRules, Texts, as_texts
from monai_fmri.cohorts.hcp import list_hcp
from monai_fmri.cohorts.maps import check_maps
from monai_fmri.cohorts.participants import Participants
from monai_fmri.cohorts.records import Cohort, Found, LeftOut, Listing
from monai_fmri.cohorts.selection import Selection
from monai_fmri.cohorts.spaces import check_common_space
from monai_fmri.errors import InputError, Problems, as_typed
from monai_fmri.files import located

Source = Callable[[Path, Selection, Problems], Listing | None]


def load_cohort(
    dataset_dir: str | Path | None,
    *,
    data_list: str | Path | None = None,
    events: EventRules | None = None,
    task: Texts = None,
    session: Texts = None,
    space: str | None = None,
    select: Mapping[str, object] | None = None,
    raw_dir: str | Path | None = None,
    benchmark: str | None = None,
    phase_encoding: Texts = None,
    participants: str | Path | None = None,
    repetition_time: float | None = None,
    exclude: Texts = None,
    confounds: Texts = "auto",
    within_subject: bool = False,
    preferred_space: str | None = None,
    preferred_kind: str | None = None,
    maps: bool | None = None,
    sources: Sequence[Source] = (list_hcp, list_bids),
    problems: Problems | None = None,
) -> Cohort:
    """Discover and check runs; the arguments are the settings of the same names.

    Each of `sources` lists a folder, or returns None if it is not of its kind. Faults are raised together, unless
    `problems` is given to gather them. With no data given the cohort is empty, so that MONAI can inspect a config.
    A trained model sets the `preferred_space` and `preferred_kind` of image, and whether a list holds `maps`.
    """
    if dataset_dir is None and data_list is None:
        return Cohort(Path(), [], Participants(), None, None, [], LeftOut())
    root = Path(dataset_dir or Path(str(data_list)).parent).expanduser()
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Check `dataset_dir`.")
    rules, found = events or EventRules(), problems or Problems()
    # The command line leaves 01,02 as one text.
    found.excluded = as_texts(exclude)
    if len(found.excluded) == 1:
        found.excluded = [name.strip() for name in found.excluded[0].split(",")]
    entities = {str(key): str(value) for key, value in (select or {}).items()} | ({"space": space} if space else {})
    selection = Selection(
        tasks=as_texts(task),
        sessions=as_texts(session),
        entities=entities,
        raw_dir=Path(raw_dir) if raw_dir else None,
        benchmark=benchmark,
        phase_encodings=[phase.upper() for phase in as_texts(phase_encoding)],
        within_subject=within_subject,
        preferred_space=preferred_space,
        preferred_kind=preferred_kind,
        needs_events=rules.needs_events,
        label_column=rules.label_column,
        maps=maps,
        confounds=confounds,
        exclude=found.excluded,
    )
    if data_list:
        listing = read_data_list(located(data_list, root), root, selection, found)
    else:
        listing = _discover(root, selection, sources, found)
    if participants:
        listing.participants.add_table(located(participants, root), first=True)
    if (root / "participants.tsv").exists():
        listing.participants.add_table(root / "participants.tsv")
    scanned = {entry.subject for entry in listing.entries} | {of for unit, _, of in listing.left_out if unit == "run"}
    listing.participants.scanned = scanned
    subjects = frozenset(scanned | listing.subjects | listing.participants.subjects())
    selection.check_exclusions(subjects, listing.entries[0].name if listing.entries else "sub-01_task-x_run-1")
    if listing.holds_maps:
        runs = check_maps(listing, rules, found)
    else:
        runs = check_runs(listing, rules, repetition_time, confounds, found)
    if not within_subject:
        with found.collect():
            check_common_space(runs)
    if runs and rules.all_listed and (absent := sorted(set(rules.class_of) - listing.values_seen)):
        seen = ", ".join(sorted(listing.values_seen)[:30])
        setting = "test_conditions" if rules.side_of.get(absent[0]) == "test" else "conditions"
        found.add(
            f"{root}: no event has `{rules.label_column}` {', '.join(absent)}; there are {seen}. Check `{setting}`."
        )
    if not runs and not found.messages:
        reasons = "; ".join(LeftOut({key: n for key, n in listing.left_out.items() if key[0] != "image"}).lines())
        found.add(f"{root}: no run has usable events. Left out: {reasons}. {_remedy(listing, rules)}")
    if problems is None:
        found.raise_if_any(n_runs=len(runs) + len(set(found.runs)))
    totals = Found(listing.n_files or 0, listing.n_runs or 0, len(listing.entries), listing.n_events, subjects)
    facts = (listing.participants, listing.name, listing.benchmark, listing.notes, listing.left_out)
    return Cohort(root, runs, *facts, totals, tuple(found.excluded))


def _discover(root: Path, selection: Selection, sources: Sequence[Source], problems: Problems) -> Listing:
    for source in sources:
        if listing := source(root, selection, problems):
            return listing if listing.n_runs is not None else _selected(listing, selection)
    raise InputError(
        f"{root}: not a BIDS, fMRIPrep, XCP-D or HCP folder (no sub-*/func or */MNINonLinear inside). Point to the "
        f"folder "
        "that holds the subjects, or list the runs in a table given as `data_list`."
    )


def _selected(listing: Listing, selection: Selection) -> Listing:
    """For a source that only lists what it finds."""
    entries, listing.entries = listing.entries, []
    listing.n_files = len(entries)
    listing.n_runs = len(entries) + sum(count for key, count in listing.left_out.items() if key[0] == "run")
    for entry in entries:
        if reason := selection.reason_against(entry.subject, entry.name, entry.task, entry.session, entry.image):
            listing.leave_out(entry.subject, reason, 1)
        else:
            listing.entries.append(entry)
    return listing


def _remedy(listing: Listing, rules: EventRules) -> str:
    reasons, values = {reason for _, reason, _ in listing.left_out}, sorted(listing.values_seen)
    if "removed by `event_filter`" in reasons:
        return "No chosen event passes `event_filter`."
    if values and rules.class_of and rules.class_of.keys().isdisjoint(values):
        # Only prognosis pairs cues with probes, and it names its conditions `trial_types`.
        is_merged = isinstance(rules.conditions, dict)
        setting = "trial_types" if rules.cue_and_probe and not is_merged else "conditions"
        example = as_typed(setting, values[:4])
        return f"`{rules.label_column}` holds {', '.join(values[:20])}. Name those to use, as in {example}"
    if listing.events_hint and not values and reasons & {"no events file", "no usable events"} and not listing.n_events:
        return listing.events_hint
    if f"no `{rules.label_column}`" in reasons:
        return "Set `label_column` to the column that holds the class."
    if not listing.entries:
        return "Change the settings that leave them out, or give the folder that has the runs."
    return "Each run needs an events file with rows, and settings that leave it in."
