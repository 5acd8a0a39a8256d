"""Tiny simulated studies, written without the package's own simulator or writers."""

import html
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nilearn.glm.first_level import compute_regressor

from monai_fmri.targets.results import Estimate, Evaluation

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("MONAI_FMRI_TEST_DATA", ROOT.parent / "shared" / "data"))
SHAPE = (8, 9, 7)
AFFINE = np.array([[4.0, 0, 0, -14], [0, 4, 0, -16], [0, 0, 4, -12], [0, 0, 0, 1]])
BRAIN = np.pad(np.ones((6, 7, 5), bool), 1)
COLUMNS = ["onset", "duration", "trial_type"]
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
needs_public_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the public test data are not beside the checkout")


def pattern(index):
    """A cube of eight voxels; even ones on the left, odd ones on the right."""
    volume = np.zeros(SHAPE)
    x, y, z = 1 + 4 * (index % 2), 1 + 4 * (index // 2 % 2), 1 + 3 * (index // 4 % 2)
    volume[x : x + 2, y : y + 2, z : z + 2] = 1
    return volume


def bold(events, classes, n_frames, repetition_time, seed, effect=1.0):
    """Whole numbers round 1000, with noise of 1% and a response of `effect` percent."""
    times = repetition_time * np.arange(n_frames)
    data = np.random.default_rng(seed).normal(size=(*SHAPE, n_frames))
    for index, name in enumerate(classes):
        if own := [(onset, duration, 1) for onset, duration, label in events if label == name]:
            data += (
                effect
                * pattern(index)[..., None]
                * compute_regressor(np.array(own).T, "spm", times, oversampling=10)[0][:, 0]
            )
    return np.round((1000 + 10 * data) * BRAIN[..., None]).astype(np.float32)


def save_image(path, data, affine=AFFINE, repetition_time=2.0, unit="sec", kind=nib.Nifti1Image):
    image = kind(data, affine)
    if data.ndim == 4:
        image.header["pixdim"][4] = repetition_time
        image.header.set_xyzt_units("mm", unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def load_image(path):
    return np.asarray(nib.load(path).dataobj).copy()


def save_table(path, columns, rows, separator="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in [columns, *rows]), encoding="utf-8")
    return path


def block_events(classes, seed, blocks=2, duration=8, spacing=20):
    labels = np.random.default_rng(seed).permutation(list(classes) * blocks).tolist()
    lengths = duration if isinstance(duration, dict) else dict.fromkeys(classes, duration)
    return [(4 + spacing * index, lengths[label], label) for index, label in enumerate(labels)]


def write_study(root, subjects=4, runs=1, classes=("face", "house"), effect=2.0, seed=0, repetition_time=2.0, **design):
    names = [f"{number + 1:02d}" for number in range(subjects)] if isinstance(subjects, int) else subjects
    for number, name in enumerate(names):
        for run in range(1, runs + 1):
            events = block_events(classes, [seed, number, run], **design)
            n_frames = int((events[-1][0] + 28) / repetition_time)
            stem = root / f"sub-{name}" / "func" / f"sub-{name}_task-x_run-{run}"
            data = bold(events, classes, n_frames, repetition_time, [seed, number, run], effect)
            save_image(Path(f"{stem}_bold.nii.gz"), data, repetition_time=repetition_time)
            save_table(Path(f"{stem}_events.tsv"), ["onset", "duration", "trial_type"], events)
    (root / "dataset_description.json").write_text(json.dumps({"Name": f"simulated study {seed}"}))
    return root


def write_patients(root, outcomes, extra=lambda subject: 0, seed=0, session=lambda subject: None, **columns):
    """Everyone responds alike in the first pattern, and by `extra(subject)`, a volume in percent, beside that."""
    names = [f"sub-{number + 1:02d}" for number in range(len(outcomes))]
    for number, name in enumerate(names):
        events = block_events(["AX", "AX", "BX"], [seed, number], blocks=3, duration=4, spacing=14)
        alike = [(onset, duration, "a") for onset, duration, _ in events]
        course = compute_regressor(np.array([(*event[:2], 1) for event in events]).T, "spm", 2.0 * np.arange(72))[0]
        data = bold(alike, "a", 72, 2.0, [seed, number], 3) + 10 * (extra(number) * BRAIN)[..., None] * course[:, 0]
        parts = [name, *([f"ses-{session(number)}"] if session(number) else [])]
        stem = root.joinpath(*parts, "func", "_".join([*parts, "task-x"]))
        save_image(Path(f"{stem}_bold.nii.gz"), data.astype(np.float32))
        save_table(Path(f"{stem}_events.tsv"), COLUMNS, events)
    rows = zip(names, outcomes, *columns.values(), strict=True)
    save_table(root / "participants.tsv", ["participant_id", "better", *columns], rows)
    (root / "dataset_description.json").write_text(json.dumps({"Name": f"simulated patients {seed}"}))
    return root


def add_mask(image, mask):
    save_image(image.with_name(image.name.replace("_bold", "_desc-brain_mask")), mask.astype(np.uint8))


def page_of(result):
    return html.unescape((result.output_dir / "report.html").read_text())


def splits_of(result):
    return json.loads((result.output_dir / "splits.json").read_text())["splits"]


def images(root):
    return sorted(root.rglob("sub-*_bold.nii*"))


def tables(root):
    return sorted(root.rglob("sub-*_events.tsv"))


def sidecar(root, **values):
    (root / "task-x_bold.json").write_text(json.dumps(values))


def head_motion(n_frames, seed=0):
    return np.cumsum(np.random.default_rng(seed).normal(0, 0.02, (n_frames, 6)), axis=0) * [1, 1, 1, 0.02, 0.02, 0.02]


def add_confounds(root, ending="desc-confounds_timeseries.tsv"):
    for seed, image in enumerate(images(root)):
        motion = head_motion(nib.load(image).shape[3], seed)
        save_table(image.with_name(image.name.split("_bold")[0].split("_space")[0] + f"_{ending}"), MOTION, motion)


def with_simulated_images(source, dest, repetition_time, subjects=None):
    """A copy of a public folder whose absent or empty images are replaced by noise that outlasts its events."""
    shutil.copytree(source, dest, copy_function=shutil.copyfile)
    for path in [dest, *dest.rglob("*")]:
        path.chmod(0o755)
    for extra in sorted(dest.glob("sub-*"))[subjects:] if subjects else ():
        shutil.rmtree(extra)
    events = sorted(dest.rglob("*_events.tsv"))
    onsets = [row.split("\t")[0] for table in events for row in table.read_text().splitlines()[1:]]
    n_frames = int((max((float(onset) for onset in onsets if onset != "n/a"), default=0) + 60) / repetition_time)
    targets = images(dest) or [Path(str(table).replace("events.tsv", "bold.nii.gz")) for table in events]
    for seed, path in enumerate(targets):
        save_image(path, bold([], [], n_frames, repetition_time, seed), repetition_time=repetition_time)
    for path in dest.rglob("*_mask.nii*"):
        save_image(path, BRAIN.astype(np.uint8))
    return dest


def bundle_command(bundle, configs, *launcher, **settings):
    files = [str(ROOT / "bundles" / bundle / f"{name}.json") for name in configs.split()]
    flags = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
    return [sys.executable, *launcher, "-m", "monai.bundle", "run", "--config_file", str(files), *flags]


def call(command, **options):
    environment = os.environ | options.pop("env", {})
    return subprocess.run(command, capture_output=True, text=True, timeout=280, env=environment, **options)


def chances(result):
    return result.predictions.filter(regex="^p_").to_numpy()


def evaluation_of(score, low=None, **fields):
    """With `score` on every measure, and an interval from `low`, or 0.2 to each side."""
    scores = dict.fromkeys(("accuracy", "balanced_accuracy", "auc"), Estimate(score, [low or score - 0.2, score + 0.2]))
    sizes = {"classes": ["a", "b"], "n_test": 50, "n_groups": 50, "group": "subject", "simulated": True}
    return Evaluation(**{"scores": scores, "guessing": dict.fromkeys(scores, 0.5), "baselines": {}} | sizes | fields)
