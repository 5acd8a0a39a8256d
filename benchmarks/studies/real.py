"""Default settings on real data, beside scikit-learn on the same folds and beside shuffled labels."""

import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.commands import wiring_of
from monai_fmri import api, parts

SEEDS = range(3)
# Each row's file or folder under FOLDER, and its settings beyond `--folds 5`.
DECODING = {
    "hcp_tasks": ("hcp_maps/maps.tsv", {"label_column": "task"}),
    "hcp_conditions": ("hcp_maps/maps.tsv", {}),
    "pain_maps": ("pain_maps/maps.tsv", {}),
    "multitask": ("multitask/runs.tsv", {}),
    "hcp_wm": ("hcp_wm", {}),
    "haxby": ("haxby_slice", {"folds": 4}),
    "haxby_attention": ("haxby_slice", {"folds": 4, "paths": "attention"}),
    "heat_rating": ("heat_pain", {"label_column": "felt"}),
}


def with_felt_column(source, dest):
    """A copy in which each heat trial is `painful` if it was rated above 100, the study's threshold of pain."""
    shutil.copytree(source, dest, copy_function=shutil.copyfile)
    for path in dest.rglob("*_events.tsv"):
        events = pd.read_csv(path, sep="\t")
        felt = pd.Series(np.where(events.rating > 100, "painful", "warm"))
        events.assign(felt=felt.where(events.rating.notna())).to_csv(path, sep="\t", index=False, na_rep="n/a")
    return dest


def shuffled_events(samples, seed):
    """In place of the config's `labels`."""
    labels = np.random.default_rng(seed).permutation([sample.label for sample in samples.items]).tolist()
    items = [replace(sample, label=label) for sample, label in zip(samples.items, labels, strict=True)]
    return parts.event_labels(replace(samples, items=items))


def event_features(cases):
    """Maps as they are. Of runs, the mean from 4 s after each onset and, in long windows, the correlations."""
    features = cases.features
    windows = [features.store.frames(one.run, one.frames).float().numpy() for one in features.items]
    first = min(round(4 / features.timing.frame_interval), len(windows[0]) - 1)
    yield np.array([window[first:].mean(axis=0) for window in windows])
    if features.has_connectivity:
        yield np.array([np.corrcoef(window.T)[np.triu_indices(window.shape[1], 1)] for window in windows])


def folds_of(study):
    folds = np.zeros(len(study.cases.y), int)
    for split in (split for split in study.splits if split.test):
        folds[study.cases.rows_of(split.test)] = split.fold
    return PredefinedSplit(folds)


def decoding_peers(study):
    """The accuracy of each classifier on each kind of feature."""
    y, folds = study.cases.y, folds_of(study)
    return [
        np.mean(cross_val_predict(make_pipeline(StandardScaler(), classifier), values, y, cv=folds) == y)
        for values in event_features(study.cases)
        for classifier in (SVC(kernel="linear"), LogisticRegression(max_iter=500))
    ]


def timed_run(bundle, scratch, **settings):
    start = time.perf_counter()
    metrics = api.run(bundle, output_dir=tempfile.mkdtemp(dir=scratch), **settings).metrics
    return metrics | {"seconds": time.perf_counter() - start}


def decoding_row(settings, scratch):
    runs = [timed_run("band", scratch, seed=seed, **settings) for seed in SEEDS]
    peers = [decoding_peers(wiring_of("band", seed=seed, **settings)["study"]) for seed in SEEDS]
    labels = {"_target_": f"{__name__}.shuffled_events", "samples": "@samples", "seed": 0}
    shuffled = timed_run("band", scratch, labels=labels, explain=0, **settings)
    shared = [name for name in runs[0]["baselines"] if all(name in run["baselines"] for run in runs)]
    return {
        "accuracy": np.mean([run["accuracy"] for run in runs]),
        "by seed": [run["accuracy"] for run in runs],
        "best of scikit-learn": np.mean(peers, axis=0).max(),
        **{name: np.mean([run["baselines"][name]["accuracy"] for run in runs]) for name in shared},
        "shuffled": shuffled["accuracy"],
        "shuffled p": shuffled.get("p_value"),
        **{name: runs[0][name] for name in ("chance", "n_test", "seconds", "summary")},
    }


def real(folder, *names):
    results = {}
    for name in names or DECODING:
        with tempfile.TemporaryDirectory() as scratch:
            source, settings = DECODING[name]
            path = Path(folder, source)
            path = with_felt_column(path, Path(scratch, "felt")) if name == "heat_rating" else path
            settings = {"dataset_dir" if path.is_dir() else "data_list": str(path), "folds": 5} | settings
            results[name] = decoding_row(settings | {"cache_dir": scratch}, scratch)
        print(name, results[name], file=sys.stderr, flush=True)
    return results
