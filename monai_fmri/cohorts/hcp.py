"""List the task runs of a Human Connectome Project download."""

from collections.abc import Iterator
from pathlib import Path

from monai_fmri.cohorts.records import Entry, Listing
from monai_fmri.cohorts.selection import Selection
from monai_fmri.errors import InputError, Problems
from monai_fmri.files import check_format, read_json, resource

DEFAULT_BENCHMARK = "seven_task"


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


def run_folders(root: Path) -> Iterator[tuple[str, str, str, Path]]:
    """Subject, task, phase encoding and folder of each run."""
    for folder in sorted(root.glob("*/MNINonLinear/Results/tfMRI_*_[LR][LR]")):
        _, task, phase = folder.name.split("_", 2)
        yield folder.parents[2].name, task, phase, folder


def _present(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def list_hcp(root: Path, selection: Selection, problems: Problems) -> Listing | None:
    folders = list(run_folders(root))
    if not folders:
        return None
    benchmark = selection.benchmark or DEFAULT_BENCHMARK
    conditions = benchmark_conditions(benchmark)
    listing = Listing([], name="HCP", benchmark=benchmark)
    for subject, task, phase, folder in selection.chosen(folders, lambda run: (run[1], None)):
        if task not in conditions or phase not in (selection.phase_encodings or [phase]):
            continue
        image = _present(folder / f"{folder.name}.nii.gz", folder / f"{folder.name}.nii")
        if image is None:
            listing.left_out.add("run", "no image", subject)
            continue
        files = {path.stem: path for path in sorted(folder.glob("EVs/[!.]*.txt")) if path.stem != "Sync"}
        for name in conditions[task]:
            if files and name not in files:
                listing.left_out.add("event file", "missing", name)
        entry = Entry(
            subject=subject,
            name=f"{subject}_{folder.name}",
            image=[image],
            events={name: files[name] for name in conditions[task] if name in files} if files else None,
            other_events=[path for name, path in files.items() if name not in conditions[task]],
            task=task,
            space="MNI152NLin6Asym",
            confounds=_present(folder / "Movement_Regressors.txt"),
            brain_mask=_present(folder / "brainmask_fs.2.nii.gz"),
        )
        listing.entries.append(entry)
    if not listing.entries:
        raise InputError(
            f"{root}: an HCP folder, but with no image tfMRI_<TASK>_<LR|RL>.nii.gz for the tasks of `{benchmark}` "
            f"({', '.join(conditions)}). Download the preprocessed task data."
        )
    return listing
