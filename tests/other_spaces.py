"""The tiny studies as surfaces, parcels and ready-made maps, written with nibabel alone."""

import json

import nibabel as nib
import numpy as np
from nibabel import cifti2

from tests.studies import BRAIN, images, load_image, pattern, save_image, save_table

N_VERTICES = 105
# Cubes of the brain. The first two are where the first two classes respond.
LABELS = sum((index + 1) * pattern(index) for index in range(8)).astype(np.int16)
NAMES = [f"cube {index}" for index in range(8)]


def sheet(columns=15, rows=7, spacing=3.0):
    """A flat mesh: coordinates and triangles."""
    x, y = np.indices((columns, rows)).reshape(2, -1)
    corner = (x * rows + y)[(x < columns - 1) & (y < rows - 1)][:, None]
    faces = np.vstack([corner + [0, 1, rows], corner + [1, rows + 1, rows]])
    return spacing * np.column_stack([0 * x, x, y]).astype(np.float32), faces.astype(np.int32)


def save_meshes(folder, stem="tpl_hemi-{}_midthickness.surf.gii", **size):
    folder.mkdir(parents=True, exist_ok=True)
    for side, shift in zip("LR", (-20, 20), strict=True):
        points, faces = sheet(**size)
        arrays = [nib.gifti.GiftiDataArray(points + np.float32([shift, 0, 0]), "NIFTI_INTENT_POINTSET")]
        arrays.append(nib.gifti.GiftiDataArray(faces, "NIFTI_INTENT_TRIANGLE"))
        nib.GiftiImage(darrays=arrays).to_filename(folder / stem.format(side))
    return [str(folder / stem.format(side)) for side in "LR"]


def cortex(count=N_VERTICES, sides=("left", "right")):
    first, *others = (cifti2.BrainModelAxis.from_mask(np.ones(count), f"cortex_{side}") for side in sides)
    return sum(others, first)


def save_cifti(path, values, columns=None, rows=None):
    rows = cifti2.SeriesAxis(0, 2.0, len(values)) if rows is None else rows
    columns = cortex(values.shape[1] // 2) if columns is None else columns
    nib.Cifti2Image(values.astype(np.float32), (rows, columns)).to_filename(path)
    return path


def save_dlabel(path):
    table = {key: (name, (0, 0, 0, 1)) for key, name in enumerate(["???", *NAMES])}
    return str(save_cifti(path, LABELS[BRAIN][None], rows=cifti2.LabelAxis(["cubes"], [table])))


def save_gifti(left, values):
    for side, half in zip("LR", np.split(values.astype(np.float32), 2, axis=1), strict=True):
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(frame) for frame in half])
        image.to_filename(str(left).replace("hemi-L", f"hemi-{side}"))


def parcel_series(volumes):
    return np.column_stack([volumes[label == LABELS].astype(float).mean(axis=0) for label in range(1, 9)])


def converted(root, form):
    """Replace each run by the same values as `cifti` or `gifti`, or by their parcels' means as `tsv` or `ptseries`."""
    for image in images(root):
        volumes, stem = load_image(image), str(image).removesuffix("_bold.nii.gz")
        if form == "cifti":
            save_cifti(f"{stem}_space-fsLR_den-91k_bold.dtseries.nii", volumes[BRAIN].T)
        elif form == "gifti":
            save_gifti(f"{stem}_hemi-L_space-fsaverage_bold.func.gii", volumes[BRAIN].T)
        elif form == "tsv":
            table = image.with_name(f"{image.name[:-12]}_space-MNI152NLin6Asym_seg-cubes_stat-mean_timeseries.tsv")
            save_table(table, NAMES, parcel_series(volumes))
        else:
            members = [(name, cortex()[LABELS[BRAIN] == key]) for key, name in enumerate(NAMES, 1)]
            axis = cifti2.ParcelsAxis.from_brain_models(members)
            save_cifti(f"{stem}_space-fsLR_seg-cubes_timeseries.ptseries.nii", parcel_series(volumes), axis)
        image.unlink()
    (root / "task-x_bold.json").write_text(json.dumps({"RepetitionTime": 2.0}))
    return root


def write_maps(root, form="volume", subjects=8, runs=1, classes=("face", "house"), effect=2.0, seed=0, **columns):
    """A file for each subject and run that holds a map of each class, and their list."""
    root.mkdir(parents=True, exist_ok=True)
    rows = []
    for subject, run in np.ndindex(subjects, runs):
        noise = np.random.default_rng([seed, subject, run]).normal(size=(len(classes), *BRAIN.shape))
        maps = np.moveaxis((noise + [effect * pattern(index) for index in range(len(classes))]) * BRAIN, 0, -1)
        name = f"{subject}_{run}" + {"volume": ".nii.gz", "cifti": ".dscalar.nii", "npy": ".npy"}[form]
        if form == "volume":
            save_image(root / name, maps.astype(np.float32))
        elif form == "cifti":
            save_cifti(root / name, maps[BRAIN].T, rows=cifti2.ScalarAxis(classes))
        else:
            np.save(root / name, maps[BRAIN].T)
        facts = [values[subject] for values in columns.values()]
        rows += [(f"{subject + 1:02d}", run + 1, name, frame, label, *facts) for frame, label in enumerate(classes)]
    return save_table(root / "maps.tsv", ["subject", "run", "image", "frame", "trial_type", *columns], rows)


def write_coupled_study(root, subjects=6, seed=0):
    """Two classes of 64 s blocks that differ only in which parcels fluctuate together."""
    root.mkdir(parents=True, exist_ok=True)
    rows = []
    for subject in range(subjects):
        random = np.random.default_rng([seed, subject])
        labels, series = random.permutation(["face", "house"] * 2), random.normal(size=(4, 40, 8))
        for block, label in zip(series, labels, strict=True):
            first, second = (0, 1) if label == "face" else (2, 3)
            block[:, second] = 0.8 * block[:, first] + 0.6 * block[:, second]
        np.save(root / f"{subject}.npy", series.reshape(-1, 8))
        events = [(80 * index, 64, label) for index, label in enumerate(labels)]
        save_table(root / f"sub-{subject + 1:02d}_events.tsv", ["onset", "duration", "trial_type"], events)
        rows.append((f"{subject + 1:02d}", f"{subject}.npy", f"sub-{subject + 1:02d}_events.tsv", 2))
    return save_table(root / "runs.tsv", ["subject", "image", "events", "repetition_time"], rows)


def write_resting_study(root, coupling, seed=0, **columns):
    """A resting run for each subject, in which the first two parcels correlate by that subject's `coupling`."""
    root.mkdir(parents=True, exist_ok=True)
    for subject, r in enumerate(coupling):
        series = np.random.default_rng([seed, subject]).normal(size=(120, 6))
        series[:, 1] = r * series[:, 0] + np.sqrt(1 - r**2) * series[:, 1]
        np.save(root / f"{subject}.npy", series)
    rows = [(f"{seed}x{n}", f"{n}.npy", 2, *(own[n] for own in columns.values())) for n in range(len(coupling))]
    return save_table(root / "runs.tsv", ["subject", "image", "repetition_time", *columns], rows)
