"""The linear models against nilearn and scikit-learn, on simulated cohorts."""

import json
import os
import sys

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.commands import BUNDLES, bundle_command, timed
from benchmarks.timing import seconds
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.engines.linear_prognosis import LinearPrognosis
from monai_fmri.evaluation.permutations import linear_aucs, permuted_labels
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import read_json


def whole_brain_study(scratch, effect=1.0, seed=0):
    """24 subjects at 3 mm, with a response weak enough to leave errors to compare."""
    return simulate_blocks(scratch / "whole_brain", subjects=24, voxel_size=3, effect=effect, seed=seed)


def files_to_scores(side, scratch):
    study, out = scratch / "whole_brain", scratch / side
    if side == "setup":
        whole_brain_study(scratch)
        return None
    out.mkdir()
    ours = bundle_command(
        "band", dataset_dir=study, output_dir=out, cache_dir=scratch / "empty", paths="voxel", folds=4
    )
    result = timed(
        ours if side == "ours" else [sys.executable, "-m", "benchmarks.nilearn_peer", study, out / "metrics.json"]
    )
    metrics = json.loads((out / "metrics.json").read_text())
    return result | {"errors": round((1 - metrics["accuracy"]) * metrics["n_test"]), "events": metrics["n_test"]}


def permutations(side, scratch):
    """1,000 permutations of 5 folds, from the same responses of 48 subjects. The peer fits one ridge, ours 78."""
    if side == "setup":
        simulate_axcpt(scratch / "patients", subjects=48)
        return None
    settings = {"dataset_dir": str(scratch / "patients"), "cache_dir": str(scratch), "target": "responder"}
    wiring = Wiring(read_json(BUNDLES / "axcpt/train.json") | settings, BUNDLES)
    responses, subjects = wiring["responses"], wiring["subjects"]
    labels = np.array([wiring["outcome_of"][subject] for subject in subjects])
    folds = [
        (responses.rows(split.train + split.validation), responses.rows(split.test)) for split in wiring["splits"][:5]
    ]

    def ours():
        models = [LinearPrognosis(responses, *fold) for fold in folds]
        linear_aucs(models, permuted_labels(labels, [0] * len(labels), subjects, 1000, 0))

    def peer():
        features, model = (
            np.array(responses.values[0]).reshape(len(labels), -1),
            make_pipeline(StandardScaler(), RidgeClassifier()),
        )
        permutation_test_score(model, features, labels, cv=folds, n_permutations=1000, n_jobs=os.cpu_count())

    taken = seconds(ours if side == "ours" else peer, 1, 0)
    get_reusable_executor().shutdown(kill_workers=True)  # Idle joblib workers would keep this process alive.
    return {"seconds": taken}
