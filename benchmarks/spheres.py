"""A searchlight of 8 mm on the pain maps, heat against warmth, on the same folds and with no permutations."""

import time

import nibabel as nib
import numpy as np
import torch
from joblib.externals.loky import get_reusable_executor
from nilearn import decoding, masking
from sklearn.naive_bayes import GaussianNB

from benchmarks.commands import wiring_of
from monai_fmri.evaluation.permutations import Permutations
from monai_fmri.parts import Searchlight

RADIUS = 8


def _ours(study, splits, hardware):
    analysis, null = Searchlight(study.cases.features, RADIUS, hardware), Permutations(study.cases, splits, 0, 0)
    return torch.cat([analysis.part(number, null)["scores"] for number in range(analysis.n_parts)]).numpy()


def _nilearn(study, splits, mask, maps):
    """Naive Bayes is the quickest of its classifiers."""
    folds = [(study.cases.training_rows(split), study.cases.test_rows(split)) for split in splits]
    peer = decoding.SearchLight(mask, radius=RADIUS, estimator=GaussianNB(), cv=folds, n_jobs=-1)
    return peer.fit(maps, study.cases.y).scores_[study.cases.features.space.mask]


def searchlight(side, scratch):
    if side == "setup":
        return None
    settings = {"data_list": str(scratch / "real/pain_maps/maps.tsv"), "conditions": ["heat", "warmth"], "folds": 5}
    wiring = wiring_of("band", cache_dir=str(scratch), **settings)
    study, features = wiring["study"], wiring["features"].completed()
    mask = nib.Nifti1Image(features.space.mask.astype(np.uint8), features.space.grid.affine)
    maps, splits, start = masking.unmask(np.array(features.summaries()), mask), study.splits[:5], time.perf_counter()
    scores = _ours(study, splits, wiring["hardware"]) if side == "ours" else _nilearn(study, splits, mask, maps)
    taken = time.perf_counter() - start
    get_reusable_executor().shutdown(kill_workers=True)
    best = np.argwhere(features.space.mask)[np.argsort(-scores, kind="stable")[:5]]
    peaks = nib.affines.apply_affine(mask.affine, best).round().astype(int).tolist()
    return {"seconds": taken, "spheres": len(scores), "mean_accuracy": round(float(scores.mean()), 4), "best_mm": peaks}
