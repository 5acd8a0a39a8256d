"""The linear models against nilearn and scikit-learn."""

import shutil
import sys

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.commands import cold_job, metrics_in, timed, wiring_of
from benchmarks.timing import seconds
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.evaluation.permutations import Permutations
from monai_fmri.parts import KernelRidge


def whole_brain_study(scratch, effect=1.0, **design):
    """24 subjects at 3 mm, with a response weak enough to leave errors to compare."""
    return simulate_blocks(scratch / "whole_brain", subjects=24, voxel_size=3, effect=effect, **design)


def files_to_scores(side, scratch):
    study, out = scratch / "whole_brain", scratch
    if side == "setup":
        whole_brain_study(scratch)
        return None
    if side == "ours":
        result, out = cold_job("band", scratch, dataset_dir=study, paths="voxel", folds=4, permutations=0)
    else:
        result = timed([sys.executable, "-m", "benchmarks.nilearn_peer", study, out / "metrics.json"])
    metrics = metrics_in(out)
    return result | {"errors": round((1 - metrics["accuracy"]) * metrics["n_test"]), "events": metrics["n_test"]}


def connectomes_to_scores(side, scratch):
    """ABIDE's diagnosis, as whole processes. The peer gets our folds."""
    runs, folds, out = scratch / "real/abide/runs.tsv", scratch / "folds.tsv", scratch
    if side == "setup":
        return None
    if side == "ours":
        result, out = cold_job("outcome", scratch, data_list=runs, target="diagnosis", permutations=0)
        shutil.copy(out / "predictions.tsv", folds)
    else:
        result = timed([sys.executable, "-m", "benchmarks.tangent_peer", runs, folds, out / "metrics.json"])
    return result | {"auc": round(metrics_in(out)["auc"], 3)}


def _against_scikit_learn(side, study, estimator, values, peer_permutations=1000):
    """Seconds for 1,000 permutations of the first five folds. The peer's are scaled from `peer_permutations`."""
    cases, splits = study.cases, study.splits[:5]
    if side == "ours":
        return {"seconds": seconds(lambda: Permutations(cases, splits, 1000, 0).refitting_test(estimator), 1, 0)}
    folds = [(cases.training_rows(split), cases.test_rows(split)) for split in splits]
    model, options = make_pipeline(StandardScaler(), RidgeClassifier()), {"cv": folds, "n_jobs": -1}
    permutation_test_score(model, values, cases.y, n_permutations=2, **options)  # Starts the workers.
    taken = seconds(
        lambda: permutation_test_score(model, values, cases.y, n_permutations=peer_permutations, **options), 1, 0
    )
    get_reusable_executor().shutdown(kill_workers=True)  # Idle joblib workers would keep this process alive.
    return {"seconds": taken * 1000 / peer_permutations}


def permutations(side, scratch):
    """From the same responses of 48 subjects. The peer fits one ridge, and ours 78."""
    if side == "setup":
        simulate_axcpt(scratch / "patients", subjects=48)
        return None
    study = wiring_of("axcpt", dataset_dir=str(scratch / "patients"), cache_dir=str(scratch), target="responder")[
        "study"
    ]
    KernelRidge().precompute(study.cases.features)
    return _against_scikit_learn(side, study, KernelRidge(), np.asarray(study.cases.features))


def decoding_permutations(side, scratch):
    """From the same smoothed responses to 480 events of 20 subjects."""
    if side == "setup":
        simulate_blocks(scratch / "blocks", subjects=20, voxel_size=6)
        return None
    study = wiring_of("band", dataset_dir=str(scratch / "blocks"), cache_dir=str(scratch), folds=5)["study"]
    [(values, _)] = study.linear.blocks(study.cases.features)
    return _against_scikit_learn(side, study, study.linear, np.array(values), 100)
