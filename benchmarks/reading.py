"""From a simulated run of HCP's size to windows."""

import shutil

import nibabel as nib
import numpy as np
import torch
from monai.data import PersistentDataset
from monai.transforms import Compose, Lambda, LoadImage
from nibabel import affines
from nilearn import signal

from benchmarks.steps import HCP_BOX, WINDOW
from benchmarks.timing import seconds
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.data.prepare import prepare
from monai_fmri.images.grids import Grid
from monai_fmri.images.nifti import write_image
from monai_fmri.tables import write_table
from monai_fmri.transforms import CropToMask

GRID = Grid((91, 109, 91), affines.from_matvec(np.diag([-2.0, 2, 2]), [90, -126, -72]))
N_FRAMES = 284
EVENTS = [{"onset": 10 + 30 * index, "duration": 14, "trial_type": "ab"[index % 2]} for index in range(6)]
IMAGE = "hcp_size/sub-01/func/sub-01_task-x_bold.nii.gz"


def brain():
    """An ellipsoid of about 228,000 voxels, as many as HCP's mask."""
    x, y, z = np.indices(GRID.shape)
    return ((x - 45) / 34) ** 2 + ((y - 54) / 44) ** 2 + ((z - 38) / 36.4) ** 2 < 1


def write_run(scratch):
    if not (scratch / IMAGE).exists():
        mask, data = brain(), np.zeros((*GRID.shape, N_FRAMES), np.float32, order="F")
        data[mask] = np.random.default_rng(0).normal(10_000, 150, (mask.sum(), N_FRAMES))
        write_image(scratch / IMAGE, data, GRID, repetition_time=0.72, simulated=True)
        write_table(scratch / IMAGE.replace("bold.nii.gz", "events.tsv"), EVENTS)


def prepared(scratch, cache="cache"):
    cohort = load_cohort(scratch / "hcp_size")
    return cohort, prepare(cohort, cache_dir=scratch / cache, crop=CropToMask(size=HCP_BOX))


def load_and_clean(path):
    data = LoadImage(image_only=True)(path).numpy()
    mask = data[..., 0] > 0
    return signal.clean(data[mask].T, detrend=True, standardize="zscore_sample"), mask


def as_cropped_volumes(path):
    series, mask = load_and_clean(path)
    volumes = np.zeros((N_FRAMES, *HCP_BOX), np.float32)
    volumes[:, mask[8:83, 8:101, :81]] = series
    return torch.from_numpy(volumes)


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def prepare_run(side, scratch):
    if side == "setup":
        return write_run(scratch)
    if side == "ours":

        def cold():
            shutil.rmtree(scratch / "cold", ignore_errors=True)
            prepared(scratch, "cold")

        return {"seconds": seconds(cold, 2, 0), "disk_mb": megabytes(scratch / "cold")}
    taken = seconds(lambda: load_and_clean(scratch / IMAGE), 2, 0)
    PersistentDataset(
        [str(scratch / IMAGE)], Compose([Lambda(as_cropped_volumes, track_meta=False)]), scratch / "whole_run"
    )[0]
    return {"seconds": taken, "disk_mb": megabytes(scratch / "whole_run")}


def prepare_cifti(side, scratch, n_runs=4):
    """Runs of 91,282 grayordinates by 405 frames. Each side parses a header for each, as in a cohort."""
    paths = [scratch / f"cifti/sub-{n}/func/sub-{n}_task-x_space-fsLR_bold.dtseries.nii" for n in range(n_runs)]
    if side == "setup":
        for seed, path in enumerate(paths):
            write_cifti_run(path, seed)
        return None

    def ours():
        shutil.rmtree(scratch / "cold", ignore_errors=True)
        prepare(load_cohort(scratch / "cifti"), cache_dir=scratch / "cold")

    def peer():
        for path in paths:
            signal.clean(nib.load(path).get_fdata(dtype=np.float32), detrend=True, standardize="zscore_sample")

    return {"seconds": seconds(ours if side == "ours" else peer, 2, 0) / n_runs}


def write_cifti_run(path, seed):
    models, below = nib.cifti2.BrainModelAxis, np.zeros(GRID.shape, bool)
    below.flat[np.flatnonzero(brain())[:31_870]] = True
    left, right = (
        models.from_surface(np.arange(count), 32_492, f"cortex_{side}")
        for side, count in (("left", 29_696), ("right", 29_716))
    )
    axes = nib.cifti2.SeriesAxis(0, 0.72, 405), left + right + models.from_mask(below, "brain_stem", GRID.affine)
    path.parent.mkdir(parents=True)
    values = np.random.default_rng(seed).normal(10_000, 150, (405, 91_282)).astype(np.float32)
    nib.Cifti2Image(values, axes).to_filename(path)
    write_table(path.with_name(path.name.replace("space-fsLR_bold.dtseries.nii", "events.tsv")), EVENTS)


def window_read(side, scratch):
    """The peer stores the window alone, cropped, which is its quickest form."""
    first_window = Lambda(lambda path: as_cropped_volumes(path)[:WINDOW].clone(), track_meta=False)
    windows = PersistentDataset([str(scratch / IMAGE)], Compose([first_window]), scratch / "window")
    if side == "setup":
        write_run(scratch)
        windows[0], prepared(scratch)
        return None
    if side == "peer":
        return {"seconds": seconds(lambda: windows[0], 20)}
    store = prepared(scratch)[1]
    return {"seconds": seconds(lambda: store.layout.unpack(store.frames(0, np.arange(WINDOW))), 20)}
