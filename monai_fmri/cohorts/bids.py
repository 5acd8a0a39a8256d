"""List the task runs of a raw BIDS or fMRIPrep folder."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.bids_index import BidsFile, BidsIndex, subject_folders
from monai_fmri.cohorts.participants import Participants
from monai_fmri.cohorts.records import Entry, Listing
from monai_fmri.cohorts.selection import Selection
from monai_fmri.cohorts.sidecars import frame_timing
from monai_fmri.cohorts.spaces import is_template
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import read_json

# Files that agree on these are versions of one recording.
RECORDING = ("subject", "session", "task", "acq", "ce", "dir", "run")
VERSION_IN_NAME = re.compile(r"_(space|cohort|res|desc|echo|part|rec)-[^_]+|_bold\..*")
PREPROCESSED = "sub-*/**/func/sub-*_desc-preproc_bold.*"


def list_bids(root: Path, selection: Selection, problems: Problems) -> Listing | None:
    folder = _image_folder(root)
    if folder is None:
        return None
    index = BidsIndex(folder)
    listing = Listing([])
    images = index.images()
    if not images:
        n_events = sum(file.suffix == "events" and file.extension == ".tsv" for file in index.files)
        raise InputError(
            f"{folder}: {n_events} events files, but no images named sub-*/[ses-*/]func/*_bold.nii[.gz]. Download "
            "the images, or list them in a table given as `data_list`."
        )
    images = selection.chosen(images, lambda image: (image.entities.get("task"), image.entities.get("session")))
    if not selection.tasks and selection.needs_events:
        resting = [image for image in images if image.entities.get("task", "").lower().startswith("rest")]
        images = [image for image in images if not image.entities.get("task", "").lower().startswith("rest")]
        if not images:
            raise InputError(f"{folder}: only resting-state runs ({len(resting)}), and task runs are needed.")
    images = _one_version(images, selection, listing)
    raw = _raw_index(index, images, selection.raw_dir, listing)
    for image in images:
        with problems.collect():
            listing.entries.append(_entry(image, index, raw))
    for home in (folder, raw.root if raw else folder):
        if (home / "participants.tsv").exists() or (home / "participants.tsv").is_symlink():
            listing.participants = Participants.from_table(home / "participants.tsv")
        if (home / "dataset_description.json").exists():
            with problems.collect():
                description = read_json(home / "dataset_description.json")
                if description.get("DatasetType") != "derivative":
                    listing.name = str(description.get("Name") or "") or None
    return listing


def _entry(image: BidsFile, index: BidsIndex, raw: BidsIndex | None) -> Entry:
    metadata: dict[str, Any] = index.metadata(image)
    if raw and not {"RepetitionTime", "VolumeTiming"} & set(metadata):
        metadata = raw.metadata(image) | metadata
    repetition_time, start_time = frame_timing(image.path, metadata)
    return Entry(
        subject=image.entities["subject"],
        name=VERSION_IN_NAME.sub("", image.path.name),
        image=[image.path],
        events=index.events(image) or (raw.events(image) if raw else None),
        session=image.entities.get("session"),
        task=image.entities.get("task"),
        space=image.entities.get("space"),
        repetition_time=repetition_time,
        start_time=start_time,
        confounds=index.confounds(image),
        brain_mask=index.brain_mask(image),
    )


def _image_folder(root: Path) -> Path | None:
    """Preprocessed images if the folder has any, else the raw ones."""
    if any(root.glob(PREPROCESSED)):
        return root
    candidates = [
        path
        for pattern in ("derivatives", "derivatives/*", "derivatives/*/fmriprep", "fmriprep*")
        for path in sorted(root.glob(pattern))
    ]
    found = [path for path in candidates if any(path.glob(PREPROCESSED))]
    if len(found) > 1:
        raise InputError(f"{root}: several preprocessed folders ({', '.join(map(str, found))}). Use one as the data.")
    return found[0] if found else root if any(subject_folders(root)) else None


def _one_version(images: list[BidsFile], selection: Selection, listing: Listing) -> list[BidsFile]:
    recordings = {_recording(image): image for image in images}
    for key, value in selection.entities.items():
        choices = sorted({image.entities[key] for image in images if key in image.entities})
        images = [image for image in images if image.entities.get(key) == value]
        if not images:
            raise InputError(f"no image has {key}-{value}. Found: {', '.join(choices) or f'no {key} entity'}.")
    spaces = {image.entities.get("space") for image in images}
    templates = [space for space in spaces if is_template(space)]
    preferred = [
        ("desc", "preproc"),
        ("part", "mag"),
        ("echo", None),
        *([("space", selection.preferred_space)] if selection.preferred_space else []),
        *([("space", "T1w")] if selection.within_subject else []),
        ("space", "MNI152NLin2009cAsym"),
        *([("space", templates[0])] if len(templates) == 1 else []),
        ("res", "2"),
    ]
    for key, wanted in preferred:
        if len({_recording(image) for image in images}) < len(images):
            images = [image for image in images if image.entities.get(key) == wanted] or images
            if len(spaces) > 1 and key == "space" and images[0].entities.get(key) == wanted:
                listing.notes.append(f"Runs come in several spaces; {wanted} is used.")
                spaces = {wanted}
    versions = defaultdict(list)
    for image in images:
        versions[_recording(image)].append(image)
    for same in versions.values():
        if len(same) > 1:
            _refuse_versions(same)
    for recording, image in recordings.items():
        if recording not in versions:
            listing.left_out.add("run", "not there in the chosen version", image.entities["subject"])
    return images


def _recording(image: BidsFile) -> tuple[str | None, ...]:
    return tuple(image.entities.get(key) for key in RECORDING)


def _refuse_versions(same: list[BidsFile]) -> None:
    for key in sorted({key for image in same for key in image.entities}):
        if len(values := {image.entities.get(key) for image in same}) > 1:
            choices = sorted(filter(None, values))
            setting = f"--space {choices[0]}" if key == "space" else f"--select \"{{'{key}': '{choices[0]}'}}\""
            raise InputError(
                f"{same[0].path}: one of several versions of a run ({', '.join(f'{key}-{c}' for c in choices)}). "
                f"Choose one, as in {setting}."
            )
    raise InputError(f"{same[0].path} and {same[1].path} are the same run. Keep one.")


def _raw_index(index: BidsIndex, images: list[BidsFile], given: Path | None, listing: Listing) -> BidsIndex | None:
    """The raw folder that holds the events of a derivative: given, or above, inside or beside it."""
    if given:
        if not given.is_dir():
            raise InputError(f"{given}: no such folder. Check `raw_dir`.")
        return BidsIndex(given)
    if not any("desc" in image.entities or "space" in image.entities for image in images):
        return None
    root = index.root.absolute()
    related = [*root.parents[:3], root / "sourcedata", root / "sourcedata" / "raw"]
    beside = [root.parent, *([root.parent.parent] if root.parent.name == "derivatives" else [])]
    has_events = any(index.events(image) for image in images)
    for places in (related, [] if has_events else [path for parent in beside for path in sorted(parent.glob("*"))]):
        indices = [BidsIndex(path) for path in places if path != root and any(subject_folders(path))]
        found = [raw for raw in indices if any(raw.events(image) for image in images)]
        if len(found) > 1:
            choices = ", ".join(str(raw.root) for raw in found)
            raise InputError(f"{root}: several folders have events for its runs ({choices}). Set `raw_dir` to one.")
        if found:
            listing.notes.append(f"Events and participants come from {found[0].root}.")
            return found[0]
    return None
