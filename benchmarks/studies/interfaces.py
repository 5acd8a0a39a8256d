"""The estimator, the transforms and `api.predict`, on simulated data of three sizes, each beside its quickest peer."""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from monai.transforms import CropForeground, LoadImage, SpatialResample
from nilearn import connectome, image, maskers
from sklearn.calibration import CalibratedClassifierCV
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegressionCV, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import seconds
from monai_fmri import api, transforms
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.cohorts.simulation.brain import Brain
from monai_fmri.estimators import PatternClassifier
from monai_fmri.images.nifti import write_image
from monai_fmri.images.values import forget_maps
from monai_fmri.spaces.lattices import lattice_cells

# Samples by features.
ARRAYS = {
    "small": (100, 500),
    "usual": (600, 20_000),
    "ten times the samples": (6000, 20_000),
    "ten times the features": (600, 200_000),
    "many samples of parcels": (20_000, 400),
}
# Voxel size and frames.
RUNS = {"small": (8, 100), "usual": (3, 150), "ten times": (2, 450)}


def _compared(ours, *peers):
    times = [seconds(work, repeats=1, warm_up=0) for work in (ours, *peers)]
    if max(times) < 1.5:
        times = [seconds(work, warm_up=0) for work in (ours, *peers)]
    result = {"seconds": round(times[0], 4)}
    return (
        result | {"peer": round(min(times[1:]), 4), "ratio": round(min(times[1:]) / times[0], 1)} if peers else result
    )


def _estimator(n_samples, n_features, n_classes=4):
    """The peers also scale the features, and tune or calibrate on four inner folds."""
    random, y = np.random.default_rng(0), np.arange(n_samples) % n_classes
    X = random.standard_normal((n_samples, n_features), np.float32)
    X += random.standard_normal((n_samples, 20), np.float32) @ X[:20] / 4
    X[np.arange(n_samples)[:, None], 20 * y[:, None] + np.arange(20)] += 0.5
    peers = (CalibratedClassifierCV(RidgeClassifier(), cv=4, ensemble=False), LogisticRegressionCV(Cs=3, cv=4))
    models = [PatternClassifier(), *(make_pipeline(StandardScaler(), peer) for peer in peers)]
    return _compared(*(lambda model=model: model.fit(X, y).predict_proba(X) for model in models))


def write_atlas(path, brain, spacing):
    labels = np.zeros(brain.grid.shape, np.int16)
    labels[brain.mask] = 1 + lattice_cells(brain.coordinates, spacing)
    write_image(path, labels, brain.grid)
    return path


def _transforms(folder, voxel_size, n_frames):
    """Both sides are built beforehand, and all but the loaders get a run that is in memory."""
    brain, coarse = Brain(voxel_size), Brain(1.5 * voxel_size)
    path, mask, coarse_mask = (folder / f"{name}.nii.gz" for name in ("run", "mask", "coarse"))
    brain.write(path, brain.baseline + np.random.default_rng(0).normal(0, 10, (n_frames, len(brain.baseline))), 2.0)
    write_image(mask, brain.mask.astype(np.uint8), brain.grid)
    write_image(coarse_mask, coarse.mask.astype(np.uint8), coarse.grid)
    atlas, run = write_atlas(folder / "atlas.nii.gz", brain, 20), transforms.LoadBold()(path)
    theirs = nib.Nifti1Image(nib.load(path).get_fdata(dtype=np.float32), brain.grid.affine)
    parcels, ten = transforms.Parcellate(atlas)(run), range(0, n_frames, n_frames // 10)
    correlations = connectome.ConnectivityMeasure(EmpiricalCovariance(), kind="correlation")

    def ten_maps():
        forget_maps()
        return [transforms.LoadMap()(path, frame) for frame in ten]

    jobs = {
        "LoadBold": (partial(transforms.LoadBold(), path), partial(LoadImage(ensure_channel_first=True), path)),
        "LoadMap": (ten_maps, lambda: [nib.load(path).dataobj[..., frame] for frame in ten]),
        "StandardizeVoxels": (
            partial(transforms.StandardizeVoxels(), run),
            partial(image.clean_img, theirs, standardize="zscore_sample", mask_img=nib.load(mask)),
        ),
        "ResampleToMask": (
            partial(transforms.ResampleToMask(coarse_mask), run),
            partial(image.resample_to_img, theirs, nib.load(coarse_mask), interpolation="linear"),
            partial(SpatialResample(), run, torch.tensor(coarse.grid.affine), coarse.grid.shape),
        ),
        "ResampleToMask on its own grid": (
            partial(transforms.ResampleToMask(mask), run),
            partial(image.math_img, "run * mask[..., None]", run=theirs, mask=nib.load(mask)),
        ),
        "CropToMask": (partial(transforms.CropToMask(mask), run), partial(CropForeground(), run)),
        "Parcellate": (
            partial(transforms.Parcellate(atlas), run),
            partial(maskers.NiftiLabelsMasker(atlas, reports=False).fit().transform, theirs),
        ),
        "Connectivity": (
            partial(transforms.Connectivity("correlation"), parcels),
            partial(correlations.fit_transform, [parcels.numpy()]),
        ),
        "EventWindow": (
            partial(transforms.EventWindow(20, 2.0), run, 30),
            partial(image.index_img, theirs, slice(15, 35)),
        ),
        "SigmoidNormalize": (partial(transforms.SigmoidNormalize(mask), run),),
        "RandTemporalWindow": (partial(transforms.RandTemporalWindow(20), run),),
    }
    return {name: _compared(*sides) for name, sides in jobs.items()}


def _one_image(folder, voxel_size, n_frames):
    """A loaded model and one run, with its events and sliding."""
    size = {"runs": 1, "voxel_size": voxel_size, "blocks": n_frames // 44}
    study = simulate_blocks(folder / "study", subjects=6, **size)
    model = api.load_model(
        api.run("band", dataset_dir=study, output_dir=folder / "m", cache_dir=folder, epochs=1).output_dir
    )
    [path] = simulate_blocks(folder / "new", subjects=1, seed=1, **size).rglob("*.nii.gz")

    def predict(**settings):
        return _compared(lambda: api.predict(model, path, output_dir=tempfile.mkdtemp(dir=folder), **settings))

    return {"api.predict": predict(), "api.predict, sliding": predict(sliding=True)}


def interfaces(*kinds):
    results = {}
    warnings.simplefilter("ignore")
    for kind in kinds or ("estimator", "transforms", "predict"):
        for name, size in (ARRAYS if kind == "estimator" else RUNS).items():
            with tempfile.TemporaryDirectory() as scratch:
                measure = {"transforms": _transforms, "predict": _one_image}.get(kind)
                results[f"{kind}, {name}"] = found = measure(Path(scratch), *size) if measure else _estimator(*size)
            print(kind, name, found, file=sys.stderr, flush=True)
    return results
