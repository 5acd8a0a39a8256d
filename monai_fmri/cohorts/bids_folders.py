"""Which folder holds the images to use, and which raw folder holds their events."""

import os
from pathlib import Path
from urllib.parse import unquote, urlparse

from monai_fmri.cohorts.bids_index import BidsFile, BidsIndex, subject_folders
from monai_fmri.cohorts.selection import RAW
from monai_fmri.errors import InputError, as_typed
from monai_fmri.files import read_json
from monai_fmri.images.nifti import frame_count, open_image

DEEPEST = 4
RAW_INSIDE = ("sourcedata/raw", "sourcedata/rawbids", "sourcedata/rawdata", "rawbids", "sourcedata")
PREPROCESSED = ("*desc-preproc*_bold.nii*", "*desc-preproc*_bold.hdr", "*_bold_*preproc.nii*", "*AROMA*_bold.nii*")


SURFACES = ("*_bold.dtseries.nii", "*_bold.func.gii")
PARCELS = ("*_seg-*_timeseries.tsv", "*_atlas-*_timeseries.tsv", "*.ptseries.nii")


def _has(folder: Path, *patterns: str) -> bool:
    places = (f"sub-*/{level}func/*sub-{pattern}" for pattern in patterns for level in ("", "ses-*/"))
    return any(any(folder.glob(place)) for place in places)


def _folders_within(folder: Path, depth: int = DEEPEST) -> list[Path]:
    """It and those below, down to the ones that hold subjects."""
    if not depth or (depth < DEEPEST and any(subject_folders(folder))):
        return [folder]
    inner = [
        path for path in sorted(folder.glob("[!.]*/")) if not path.name.startswith(("sub-", "sourcedata", "rawbids"))
    ]
    return [folder, *(found for path in inner for found in _folders_within(path, depth - 1))]


def _is_unfinished(folder: Path) -> bool:
    """Preprocessing was meant to leave volumes here."""
    is_named = folder.name.lower().startswith("fmriprep") and folder.is_dir() and not (folder / "fmriprep").is_dir()
    return is_named or _has(folder, "*_boldref.nii*", "*_xfm.*", "*desc-confounds*")


def image_folder(root: Path, wants_raw: bool) -> Path | None:
    """The preprocessed images if there are any. Raw ones are used only if nothing was derived, or if asked for."""
    if wants_raw or _has(root, *PREPROCESSED, *SURFACES, *PARCELS):
        return root
    candidates = [
        path for top in (root / "derivatives", *sorted(root.glob("fmriprep*/"))) for path in _folders_within(top)
    ]
    each = ([path for path in candidates if _has(path, *patterns)] for patterns in (PREPROCESSED, PARCELS, SURFACES))
    found = next(filter(None, each), [])
    if len(found) > 1:
        raise InputError(f"{root}: several preprocessed folders ({', '.join(map(str, found))}). Give one as the data.")
    others = [path for path in candidates if _has(path, "*_bold.nii*", "*_bold.hdr")]
    unusable = others or [path for path in candidates if _is_unfinished(path)]
    if unusable and not found and (any(subject_folders(root)) or any(subject_folders(unusable[0]))):
        cause = (
            "no image there is named as preprocessed (desc-preproc). To use them, list them in a `data_list` or, if "
            f"their names begin with sub-, give that folder as the data, with --raw_dir {root}"
        )
        if not others:
            cause = "holds no preprocessed volumes. Fetch them, or run fMRIPrep with --level full and a volume space"
        raise InputError(
            f"{unusable[0]}: {cause}. To use the raw scans instead, set {as_typed('select', {'desc': RAW})}"
        )
    return found[0] if found else root if any(subject_folders(root)) else None


def _recorded(folder: Path) -> dict[str, Path]:
    """The folders that a derivative names as sources, `raw` first; they may have been a container's, and be gone."""
    description = folder / "dataset_description.json"
    links = read_json(description).get("DatasetLinks") if description.is_file() else None
    links = links if isinstance(links, dict) else {}
    urls = {name: urlparse(str(links[name])) for name in sorted(links, key=lambda name: name != "raw")}
    local = {name: unquote(url.path) for name, url in urls.items() if url.scheme in ("", "file") and url.path}
    return {name: Path(os.path.normpath(folder / path)) for name, path in local.items()}


def raw_index(index: BidsIndex, images: list[BidsFile], given: Path | None, notes: list[str]) -> BidsIndex | None:
    """The raw folder of a derivative: given, recorded, inside or above it, or else a neighbour that has its runs."""
    if given:
        if not given.is_dir():
            raise InputError(f"{given}: no such folder. Check `raw_dir`.")
        return BidsIndex(given)
    root = index.root.absolute()
    if not any(image.is_derived for image in images):
        return None
    recorded = _recorded(root)
    studies = [above.parent for above in (root, *root.parents[:DEEPEST]) if above.name == "derivatives"][:1]
    for place in (*recorded.values(), *(home / name for home in (root, *studies) for name in RAW_INSIDE), *studies):
        if place.resolve() != root.resolve() and any(subject_folders(place)):
            raw = BidsIndex(place)
            if place == recorded.get("raw") or _has_events(raw, images):
                notes.append(f"Events and participants come from {place}.")
                return raw
    if all(index.events(image) for image in images):
        return None
    beside = [path for parent in dict.fromkeys((root.parent, *studies)) for path in sorted(parent.glob("*"))]
    for places, where in ((root.parents[:3], "above"), (beside, "beside")):
        near = [BidsIndex(path) for path in places if path != root and any(subject_folders(path))]
        found = [raw for raw in near if _has_events(raw, images)]
        if len(found) > 1:
            choices = ", ".join(str(raw.root) for raw in found)
            raise InputError(f"{root}: several folders have events for its runs ({choices}). Set `raw_dir` to one.")
        if found and (doubt := _doubt(found[0], images, recorded.get("raw") if where == "beside" else None)):
            raise InputError(
                f"{root}: has no events, and the folder {where} it may be another study's: {doubt}. If it is not, set "
                f"--raw_dir {found[0].root}"
            )
        if found:
            notes.append(
                f"Events and participants come from {found[0].root}, {where} the data. If not so, set `raw_dir`."
            )
            return found[0]
    return None


def _has_events(raw: BidsIndex, images: list[BidsFile]) -> bool:
    return any(raw.applying_to(image, ("events",), (".tsv",)) for image in images)


def _doubt(raw: BidsIndex, images: list[BidsFile], recorded: Path | None) -> str | None:
    """Studies share names such as sub-01_task-faces, so a neighbour must have every run, and of the same length."""
    theirs = {file.recording: file for file in raw.images()}
    named = set(theirs) or {file.recording for file in raw.files if file.suffix == "events" and "sub" in file.entities}
    if lacking := [image for image in images if theirs and image.recording not in theirs]:
        return f"{raw.root} has no {lacking[0].run_name}"
    if (
        not theirs
        and named
        and {dict(key)["sub"] for key in named}.isdisjoint(image.entities["sub"] for image in images)
    ):
        return f"{raw.root} has other subjects"
    compared = 0
    for image in images[:: 1 + len(images) // 8] if theirs else ():
        try:
            lengths = [frame_count(open_image(file.path)) for file in (image, theirs[image.recording])]
        except InputError:  # Raw images are often not fetched.
            continue
        compared += 1
        if lengths[0] != lengths[1]:
            return f"{image.run_name} has {lengths[0]} frames here and {lengths[1]} in {raw.root}"
    if recorded and recorded.name != raw.root.name and (not compared or recorded.parent.name):
        return f"dataset_description.json names {recorded}, which is not there"
    return None
