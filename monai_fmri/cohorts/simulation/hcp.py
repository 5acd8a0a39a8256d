"""A simulated HCP download, whose images follow given EV files or a made-up block order."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.design import responses
from monai_fmri.cohorts.hcp import run_folders
from monai_fmri.cohorts.simulation.brain import REGION_SIGMA, REGIONS, Brain, Subject, start_folder
from monai_fmri.cohorts.timing_files import read_timing
from monai_fmri.cores import each_of
from monai_fmri.errors import InputError
from monai_fmri.files import read_text, write_text

REPETITION_TIME = 0.72
# Frames in a run, seconds in a block, and the conditions that activate something.
TASKS = {
    "EMOTION": (176, 18, ["fear", "neut"]),
    "GAMBLING": (253, 28, ["loss", "win"]),
    "LANGUAGE": (316, 20, ["present_story", "math"]),
    "MOTOR": (284, 12, ["rh", "lh", "rf", "lf", "t"]),
    "RELATIONAL": (232, 16, ["relation", "match"]),
    "SOCIAL": (274, 23, ["mental", "rnd"]),
    "WM": (405, 27.5, ["2bk_places", "2bk_body", "2bk_faces", "2bk_tools"]),
}
CONDITIONS = [name for _, _, names in TASKS.values() for name in names]
Timings = tuple[str, str, str, dict[str, str]]


def _given(evs: Path, subjects: int | None) -> Iterator[Timings]:
    folders = [run for run in run_folders(evs) if run[1] in TASKS]
    if not folders:
        raise InputError(f"{evs}: no */MNINonLinear/Results/tfMRI_*/EVs folders.")
    kept = sorted({run[0] for run in folders})[:subjects]
    for subject, task, phase, folder in (run for run in folders if run[0] in kept):
        yield subject, task, phase, {path.stem: read_text(path) for path in sorted(folder.glob("EVs/[!.]*.txt"))}


def _made_up(subjects: int, seed: int) -> Iterator[Timings]:
    random = np.random.default_rng(seed)
    for number in range(subjects):
        for task, (n_frames, seconds, names) in TASKS.items():
            for phase in ("LR", "RL"):
                onsets = np.arange(8, n_frames * REPETITION_TIME - seconds, seconds + 8)
                order = np.resize(random.permutation(names), len(onsets))
                files = {name: "".join(f"{at:g}\t{seconds}\t1\n" for at in onsets[order == name]) for name in names}
                yield f"sim{number + 1:03d}", task, phase, files


def simulate_hcp(
    folder: str | Path,
    *,
    evs: str | Path | None = None,
    subjects: int | None = None,
    effect: float = 2.0,
    spread: float = REGION_SIGMA,
    voxel_size: float = 12.0,
    seed: int = 0,
) -> Path:
    """Each condition activates its own region, and half as strongly that of its task's first condition."""
    folder, brain = Path(folder), Brain(voxel_size, orientation="LAS")
    regions = dict(zip(CONDITIONS, REGIONS, strict=False))
    runs = list(_given(Path(evs), subjects) if evs else _made_up(subjects or 12, seed))
    start_folder(folder, {"design": "hcp", "seed": seed, "regions": regions})
    names = list(dict.fromkeys(run[0] for run in runs))

    def write_subject(number: int) -> None:
        name, subject = names[number], Subject(brain, np.random.default_rng([seed, number]))
        for _, task, phase, files in (run for run in runs if run[0] == name):
            run_folder = folder / name / "MNINonLinear" / "Results" / f"tfMRI_{task}_{phase}"
            for condition, text in files.items():
                write_text(run_folder / "EVs" / f"{condition}.txt", text)
            n_frames, _, conditions = TASKS[task]
            times, courses = REPETITION_TIME * np.arange(n_frames), np.zeros((n_frames, len(conditions)))
            for column, condition in enumerate(conditions):
                if condition in files and (blocks := read_timing(run_folder / "EVs" / f"{condition}.txt")):
                    courses[:, column] = responses(times, *zip(*blocks, strict=True)).sum(axis=1)
            patterns = effect * np.stack([subject.pattern(regions[condition], spread) for condition in conditions])
            patterns[1:] += patterns[0] / 2
            series, motion = subject.scan(courses, patterns)
            brain.write(run_folder / f"{run_folder.name}.nii.gz", series, REPETITION_TIME)
            motion[:, 3:] = np.rad2deg(motion[:, 3:])
            columns = np.hstack([motion, np.diff(motion, axis=0, prepend=motion[:1])])
            lines = (" ".join(f"{value:.6f}" for value in row) + "\n" for row in columns)
            write_text(run_folder / "Movement_Regressors.txt", "".join(lines))

    each_of(write_subject, range(len(names)))
    return folder
