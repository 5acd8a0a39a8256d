"""python -m benchmarks.tangent_peer RUNS FOLDS RESULT: nilearn's tangent space, fitted in each fold, and a ridge.

Folds run in parallel on all cores.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline


def main(runs, folds, result):
    table = pd.read_csv(runs, sep="\t").merge(pd.read_csv(folds, sep="\t"), on="subject")
    series = [np.load(Path(runs).parent / image).astype(float) for image in table.image]
    model = make_pipeline(ConnectivityMeasure(kind="tangent", vectorize=True), RidgeClassifierCV())
    options = {"cv": PredefinedSplit(table.fold), "method": "decision_function", "n_jobs": -1}
    scores = cross_val_predict(model, series, table.label, **options)
    Path(result).write_text(json.dumps({"auc": roc_auc_score(table.label, scores)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
