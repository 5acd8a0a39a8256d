"""List the runs of a raw BIDS, fMRIPrep or XCP-D folder."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from monai_fmri.cohorts import xcpd
from monai_fmri.cohorts.bids_folders import image_folder, raw_index
from monai_fmri.cohorts.bids_index import VOLUMES, BidsFile, BidsIndex, subject_folders
from monai_fmri.cohorts.bids_versions import WAYS_TO_CHOOSE, Versions
from monai_fmri.cohorts.checks import HAS_PROBLEM
from monai_fmri.cohorts.records import Entry, Listing
from monai_fmri.cohorts.selection import RAW, Selection
from monai_fmri.cohorts.sidecars import frame_timing
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import read_json
from monai_fmri.images.nifti import frame_count, open_image


def list_bids(root: Path, selection: Selection, problems: Problems) -> Listing | None:
    folder = image_folder(root, selection.entities.get("desc") == RAW)
    if folder is None:
        return None
    index = BidsIndex(folder)
    if not index.images():
        raise InputError(_no_volumes(index))
    listing, versions = Listing([]), defaultdict(list)
    raw = raw_index(index, index.images(), selection.raw_dir, listing.notes)
    for image in index.images():
        versions[image.recording].append(image)
    imageless = _runs_without_images(index, raw, set(versions))
    firsts = [*(run[0] for run in versions.values()), *(file for file, _ in imageless)]
    selection.check_present(*([file.entities.get(key) for file in firsts] for key in ("task", "ses")))
    listing.n_files, listing.n_runs = sum(map(len, versions.values())), len(firsts)
    listing.subjects = {path.name.removeprefix("sub-") for path in subject_folders(folder)}
    for file, cause in imageless:
        listing.leave_out(file.entities["sub"], _reason_against(selection, [file]) or cause, 0)
    chosen, indices = [], [index, *([raw] if raw else [])]
    with_events = {
        key for key, run in versions.items() if any(one.applying_to(run[0], ("events",), (".tsv",)) for one in indices)
    }
    for recording, run in versions.items():
        if reason := _reason_against(selection, run):
            listing.leave_out(run[0].entities["sub"], reason, len(run))
        elif selection.needs_events and with_events and recording not in with_events:
            listing.leave_out(run[0].entities["sub"], "no events file", len(run))  # So its versions need no choice.
        else:
            chosen.append(run)
    if chosen:
        images = _one_image_each(listing, chosen, Versions(chosen, selection), problems)
        for image in images:
            with problems.collect(image.run_name):
                listing.entries.append(_entry(image, index, raw, selection.needs_events))
                continue
            listing.leave_out(image.entities["sub"], HAS_PROBLEM, 1)
    _describe(listing, index, raw, sorted({file.entities.get("task", "") for file in firsts}))
    return listing


def _reason_against(selection: Selection, run: list[BidsFile]) -> str | None:
    first, paths = run[0].entities, [file.path for file in run]
    return selection.reason_against(first["sub"], run[0].run_name, first.get("task"), first.get("ses"), paths)


def _no_volumes(index: BidsIndex) -> str:
    if any(file.suffix in ("boldref", "timeseries") for file in index.files):
        return f"{index.root}: holds no preprocessed volumes, surfaces or parcels. Run fMRIPrep with --level full."
    n_events = sum(file.suffix == "events" and file.extension == ".tsv" for file in index.files)
    return (
        f"{index.root}: {n_events} events files, but no images named sub-*/[ses-*/]func/*_bold.nii[.gz]. Download the "
        "images, or list them in a table given as `data_list`."
    )


def _runs_without_images(
    index: BidsIndex, raw: BidsIndex | None, known: set[tuple[tuple[str, str], ...]]
) -> list[tuple[BidsFile, str]]:
    """Runs that only the raw folder has, and events files that belong to no run."""
    found = {file.recording: (file, "not preprocessed") for file in (raw.images() if raw else ())}
    by_subject = defaultdict(list)
    for recording in (*known, *found):
        by_subject[dict(recording)["sub"]].append(set(recording))
    for file in (*index.files, *(raw.files if raw else ())):
        is_events = (file.suffix, file.extension) == ("events", ".tsv") and "sub" in file.entities
        if is_events and not any(set(file.recording) <= run for run in by_subject[file.entities["sub"]]):
            found[file.recording] = file, "has events but no image"
    return [own for recording, own in found.items() if recording not in known]


def _one_image_each(
    listing: Listing, runs: list[list[BidsFile]], versions: Versions, problems: Problems
) -> list[BidsFile]:
    if versions.has_choice:
        listing.notes.append(f"Runs come in several spaces; {versions.space} is used.")
    if len(versions.forms) > 1:
        others = " and ".join(WAYS_TO_CHOOSE[form] for form in versions.forms[1:])
        listing.notes.append(f"The runs also come as {others}, which are not used.")
    images, faults = [], dict[str, str]()
    for run in runs:
        try:
            image = versions.choose(run)
        except InputError as error:
            image = HAS_PROBLEM
            faults.setdefault(str(error).partition(": ")[2] or str(error), str(error))  # One choice settles them all.
        if isinstance(image, str):
            listing.leave_out(run[0].entities["sub"], image, len(run))
            continue
        images.append(image)
        if len(run) > 1:
            listing.left_out.add("image", "another version of its run is used", image.entities["sub"], len(run) - 1)
    for message in faults.values():
        problems.add(message)
    return images


def _entry(image: BidsFile, index: BidsIndex, raw: BidsIndex | None, needs_events: bool) -> Entry:
    events = index.events(image) or (raw.events(image) if raw else None)
    metadata = index.metadata(image) if events or not needs_events else {}
    if raw and (events or not needs_events) and not {"RepetitionTime", "VolumeTiming"} & set(metadata):
        metadata = raw.metadata(image) | metadata
    repetition_time, start_time = frame_timing(image.path, metadata)
    return Entry(
        subject=image.entities["sub"],
        name=image.run_name,
        image=[image.path],
        events=events,
        session=image.entities.get("ses"),
        task=image.entities.get("task"),
        space=image.space,
        repetition_time=repetition_time,
        start_time=start_time,
        confounds=index.confounds(image),
        brain_mask=index.brain_mask(image),
        acquired_frames=_acquired_frames(image, raw) if raw and xcpd.is_denoised(image.path) else None,
    )


def _acquired_frames(image: BidsFile, raw: BidsIndex) -> int | None:
    for scan in raw.applying_to(image, ("bold",), VOLUMES):
        with suppress(InputError):  # Raw images are often not fetched.
            return frame_count(open_image(scan.path))
    return None


def _describe(listing: Listing, index: BidsIndex, raw: BidsIndex | None, tasks: list[str]) -> None:
    for home in (index.root, *([raw.root] if raw else [])):
        if (home / "participants.tsv").exists() or (home / "participants.tsv").is_symlink():
            listing.participants.add_table(home / "participants.tsv", first=True)
        with suppress(InputError):  # With no name, equal ids count as the same people, which is the safe side.
            description = read_json(home / "dataset_description.json")
            if description.get("DatasetType") != "derivative":
                listing.name = str(description.get("Name") or "") or None
    is_derived = any(image.is_derived for image in index.images())
    if not is_derived and (index.root / "derivatives").is_dir():
        listing.notes.append("The raw scans are used, and nothing in derivatives/.")
    if all(task.lower() in ("rest", "resting", "restingstate") for task in tasks):
        listing.events_hint = "There are only resting-state runs, and task runs are needed."
    elif is_derived and raw is None:
        listing.events_hint = "No raw folder with their events was found: set `raw_dir` to it."
    else:
        listing.events_hint = (
            f"Each run needs an events.tsv with rows in {(raw or index).root}; the tasks are {', '.join(tasks)}."
        )
