"""List the task runs of a Human Connectome Project download."""

from collections.abc import Iterator
from pathlib import Path

from monai_fmri.cohorts.records import Entry, Listing
from monai_fmri.cohorts.selection import Selection
from monai_fmri.errors import InputError, Problems, as_typed
from monai_fmri.files import check_format, read_json, resource

DEFAULT_BENCHMARK = "seven_task"
# What follows the run's name: minimally preprocessed, or cleaned as in the 2025 release.
CLEANED = "_hp0_clean_rclean_tclean"
VOLUME_SPACE, SURFACE_SPACE = "MNI152NLin6Asym", "fsLR"
ENDINGS = {
    VOLUME_SPACE: {"preproc": "", "clean": CLEANED},
    SURFACE_SPACE: {"MSMAll": "_Atlas_MSMAll", "preproc": "_Atlas", "clean": f"_Atlas_MSMAll{CLEANED}"},
}


def benchmark_conditions(benchmark: str) -> dict[str, list[str]]:
    """The EV files of each task that a benchmark uses. `benchmark` is a shipped name or a file like those."""
    folder = resource("data_lists") / "hcp"
    path = Path(benchmark) if benchmark.endswith(".json") else folder / f"{benchmark}.json"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in folder.glob("*.json")))
        raise InputError(f"no benchmark {benchmark!r}. Choose from {names}, or give a JSON file.")
    definition = read_json(path)
    check_format(path, definition, 1)
    conditions = definition.get("conditions")
    if not isinstance(conditions, dict) or not all(isinstance(names, list) for names in conditions.values()):
        raise InputError(f'{path}: expected "conditions": {{"MOTOR": ["rh", "lh"], ...}}.')
    return conditions


def _results(root: Path, pattern: str) -> list[Path]:
    """Under subjects' folders, or one level down, as the 2025 packages unzip: `ID_Task3TRecommended/ID/`."""
    found = (path for depth in ("*", "*/*") for path in root.glob(f"{depth}/MNINonLinear/Results/{pattern}"))
    return sorted((path for path in found if path.is_dir()), key=lambda path: (path.parents[2].name, path.name, path))


def run_folders(root: Path) -> Iterator[tuple[str, str, str, Path]]:
    """Subject, task, phase encoding and folder of each task run."""
    for folder in _results(root, "tfMRI_*_[LR][LR]"):
        task, _, phase = folder.name.removeprefix("tfMRI_").rpartition("_")
        yield folder.parents[2].name, task, phase, folder


def _first(folders: list[Path], *names: str) -> Path | None:
    paths = (folder / name for folder in folders for name in names)
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def _images(folders: list[Path], space: str) -> dict[str, Path]:
    """By version. A run's files may lie in several packages."""
    stems = {version: folders[0].name + ending for version, ending in ENDINGS[space].items()}
    extensions = (".nii.gz", ".nii") if space == VOLUME_SPACE else (".dtseries.nii",)
    found = {version: _first(folders, *(stem + end for end in extensions)) for version, stem in stems.items()}
    return {version: path for version, path in found.items() if path}


def list_hcp(root: Path, selection: Selection, problems: Problems) -> Listing | None:
    runs: dict[tuple[str, str], list[Path]] = {}
    for folder in _results(root, "[tr]fMRI_*_[LRAP][LRAP]"):
        runs.setdefault((folder.parents[2].name, folder.name), []).append(folder)
    if not runs:
        return None
    there = [space for space in ENDINGS if any(_images(folders, space) for folders in runs.values())] or [VOLUME_SPACE]
    space = next(one for one in (selection.entities.get("space"), selection.preferred_space, *there) if one in there)
    for key, value in selection.entities.items():
        if value not in {"desc": list(ENDINGS[space]), "space": there}.get(key, []):
            raise InputError(
                f"{root}: no image has {key}-{value}. This HCP folder has space-{' and '.join(there)}, and "
                f"desc-{' or -'.join(ENDINGS[space])}."
            )
    benchmark = selection.benchmark or DEFAULT_BENCHMARK
    conditions, images = (
        benchmark_conditions(benchmark),
        {key: _images(folders, space) for key, folders in runs.items()},
    )
    selection.check_present((name[6:-3] for _, name in runs), [])
    listing = Listing([], name="HCP", benchmark=benchmark, n_files=sum(map(len, images.values())), n_runs=len(runs))
    listing.events_hint = "Each run needs its EVs folder."
    chosen = {}
    for (subject, name), own in images.items():
        reason = selection.reason_against(subject, f"{subject}_{name}", name[6:-3], None, list(own.values()))
        if name[6:-3] not in conditions or name[-2:] not in (selection.phase_encodings or [name[-2:]]):
            reason = reason or "not among the chosen tasks and phase encodings"
        if reason or not own:
            listing.leave_out(subject, reason or "no image", len(own))
        else:
            chosen[subject, name] = own
    # Cleaned and uncleaned runs are never pooled.
    version = selection.entities.get("desc") or max(
        ENDINGS[space], key=lambda one: sum(one in own for own in chosen.values())
    )
    for (subject, name), own in chosen.items():
        if version not in own:
            listing.leave_out(subject, "not there in the version that is used", len(own))
            continue
        if len(own) > 1:
            listing.left_out.add("image", "another version of its run is used", subject, len(own) - 1)
        listing.entries.append(
            _entry(subject, runs[subject, name], own[version], space, conditions[name[6:-3]], listing)
        )
    if version == "clean":
        listing.notes.append(f"The images are HCP's cleaned ones, *{CLEANED}.")
    elif any("clean" in own for own in chosen.values()):
        listing.notes.append(
            f"The uncleaned images are used. For the others, set {as_typed('select', {'desc': 'clean'})}"
        )
    if not any(images.values()):
        raise InputError(
            f"{root}: an HCP folder, but with no image tfMRI_<TASK>_<LR|RL>[{CLEANED}].nii.gz or "
            f"*_Atlas*.dtseries.nii. "
            "Download the preprocessed task data."
        )
    return listing


def _entry(subject: str, folders: list[Path], image: Path, space: str, classes: list[str], listing: Listing) -> Entry:
    files = {
        path.stem: path for folder in folders for path in sorted(folder.glob("EVs/[!.]*.txt")) if path.stem != "Sync"
    }
    for name in classes:
        if files and name not in files:
            listing.left_out.add("event file", "missing", name)
    return Entry(
        subject=subject,
        name=f"{subject}_{folders[0].name}",
        image=[image],
        events={name: files[name] for name in classes if name in files} if files else None,
        other_events=[path for name, path in files.items() if name not in classes],
        task=folders[0].name[6:-3],
        space=space,
        confounds=_first(folders, "Movement_Regressors.txt"),
        brain_mask=_first(folders, "brainmask_fs.2.nii.gz") if space == VOLUME_SPACE else None,
    )
