"""The one input layer: any supported folder or list becomes a checked `Cohort`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.bids import list_bids
from monai_fmri.cohorts.checks import check_runs
from monai_fmri.cohorts.data_list import read_data_list
from monai_fmri.cohorts.events import EventRules, as_texts
from monai_fmri.cohorts.hcp import list_hcp
from monai_fmri.cohorts.participants import Participants
from monai_fmri.cohorts.records import Cohort, LeftOut, Listing
from monai_fmri.cohorts.selection import Selection
from monai_fmri.cohorts.spaces import check_common_space
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import located

Source = Callable[[Path, Selection, Problems], Listing | None]


def load_cohort(
    dataset_dir: str | Path | None,
    *,
    data_list: str | Path | None = None,
    events: EventRules | None = None,
    task: Any = None,
    session: Any = None,
    space: str | None = None,
    select: dict[str, Any] | None = None,
    raw_dir: str | Path | None = None,
    benchmark: str | None = None,
    phase_encoding: Any = None,
    participants: str | Path | None = None,
    repetition_time: float | None = None,
    within_subject: bool = False,
    preferred_space: str | None = None,
    sources: Sequence[Source] = (list_hcp, list_bids),
    problems: Problems | None = None,
) -> Cohort:
    """Discover and check runs; the arguments are the settings of the same names.

    Each of `sources` lists a folder, or returns None if it is not of its kind. Faults are raised together, unless
    `problems` is given to gather them. With no data given the cohort is empty, so that MONAI can inspect a config.
    """
    if dataset_dir is None and data_list is None:
        return Cohort(Path(), [], Participants(), None, None, [], LeftOut())
    root = Path(dataset_dir or Path(str(data_list)).parent).expanduser()
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Check `dataset_dir`.")
    rules, found = events or EventRules(), problems or Problems()
    entities = {str(key): str(value) for key, value in (select or {}).items()} | ({"space": space} if space else {})
    selection = Selection(
        tasks=as_texts(task),
        sessions=as_texts(session),
        entities=entities,
        raw_dir=Path(raw_dir) if raw_dir else None,
        benchmark=benchmark,
        phase_encodings=as_texts(phase_encoding),
        within_subject=within_subject,
        preferred_space=preferred_space,
        needs_events=rules.labelled,
    )
    if data_list:
        listing = read_data_list(located(data_list, root), root, selection, found)
    else:
        listing = _discover(root, selection, sources, found)
    if participants:
        listing.participants.add_table(located(participants, root), first=True)
    if (root / "participants.tsv").exists():
        listing.participants.add_table(root / "participants.tsv")
    runs = check_runs(listing, rules, repetition_time, found)
    if not within_subject:
        with found.collect():
            check_common_space(runs)
    if runs and rules.all_listed and (absent := sorted(set(rules.class_of) - listing.values_seen)):
        seen = ", ".join(sorted(listing.values_seen)[:30])
        found.add(
            f"{root}: no event has `{rules.label_column}` {', '.join(absent)}; there are {seen}. Check `conditions`."
        )
    if not runs and not found.messages:
        found.add(f"{root}: no run has usable events. {_why_none(listing, rules)}")
    if problems is None:
        found.raise_if_any()
    return Cohort(root, runs, listing.participants, listing.name, listing.benchmark, listing.notes, listing.left_out)


def _discover(root: Path, selection: Selection, sources: Sequence[Source], problems: Problems) -> Listing:
    for source in sources:
        if listing := source(root, selection, problems):
            return listing
    raise InputError(
        f"{root}: not a BIDS, fMRIPrep or HCP folder (no sub-*/func or */MNINonLinear inside). Point to the folder "
        "that holds the subjects, or list the runs in a table given as `data_list`."
    )


def _why_none(listing: Listing, rules: EventRules) -> str:
    reasons = f"Left out: {'; '.join(listing.left_out.lines())}."
    if labels := sorted({of for unit, _, of in listing.left_out if unit == "event" and of}):
        return f"{reasons} `{rules.label_column}` holds {', '.join(labels[:20])}; check the conditions and filter."
    return f"{reasons} Each run needs an events file with rows; for fMRIPrep output, set `raw_dir` to the raw folder."
