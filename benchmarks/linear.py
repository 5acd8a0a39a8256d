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

from benchmarks.commands import bundle_command, timed, wiring_of
from benchmarks.timing import seconds
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.evaluation.permutations import Permutations
from monai_fmri.parts import KernelRidge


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
    wiring = wiring_of("axcpt", **settings)
    cases, splits = wiring["study"].cases, wiring["study"].splits[:5]
    widths = cases.features.space.smoothing_widths
    features, _, _ = (
        np.asarray(cases.features),
        cases.features.responses(widths[0]),
        cases.features.responses(widths[-1]),
    )

    def ours():
        Permutations(cases, splits, 1000, 0).refitting_test(KernelRidge())

    def peer():
        folds = [(cases.rows_of(split.train + split.validation), cases.rows_of(split.test)) for split in splits]
        model = make_pipeline(StandardScaler(), RidgeClassifier())
        permutation_test_score(model, features, cases.y, cv=folds, n_permutations=1000, n_jobs=os.cpu_count())

    taken = seconds(ours if side == "ours" else peer, 1, 0)
    get_reusable_executor().shutdown(kill_workers=True)  # Idle joblib workers would keep this process alive.
    return {"seconds": taken}
