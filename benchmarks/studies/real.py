"""Default settings on real data, beside scikit-learn on the same folds and beside shuffled labels."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.commands import cold_job, metrics_in, wiring_of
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
OUTCOMES = {
    "abide_diagnosis": ("abide/runs.tsv", {"target": "diagnosis"}),
    "abide_age": ("abide/runs.tsv", {"target": "age"}),
    "wm_accuracy": ("hcp_wm", {"target": "accuracy_2back"}),
    "wm_reaction_time": ("hcp_wm", {"target": "rt_2back"}),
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


def outcome_peer(study):
    """A ridge's AUC or r, from the mean responses if there are events, and else from the correlations."""
    features, y, folds = study.cases.features, study.cases.y, folds_of(study)
    if features.samples.classes:
        values = features.responses().reshape(len(y), -1)
    else:
        series = (features.store.series(own[0].run) for own in features.members)
        values = np.nan_to_num([one.T.corrcoef().numpy()[np.triu_indices(one.shape[1], 1)] for one in series])
    ridge = (RidgeClassifierCV if study.cases.classes else RidgeCV)(np.logspace(0, 6, 7))
    method = "decision_function" if study.cases.classes else "predict"
    scores = cross_val_predict(make_pipeline(StandardScaler(), ridge), values, y, cv=folds, method=method)
    return roc_auc_score(y, scores) if study.cases.classes else np.corrcoef(y, scores)[0, 1]


def metrics_of(bundle, scratch, **settings):
    return api.run(bundle, output_dir=tempfile.mkdtemp(dir=scratch), cache_dir=scratch, **settings).metrics


def over_seeds(bundle, settings, scratch):
    """The first seed is timed as a whole process from an empty cache, beside its linear paths alone."""
    first, out = cold_job(bundle, scratch, seed=SEEDS[0], **settings)
    times = {"seconds": first["seconds"]}
    if "paths" not in settings and metrics_in(out)["paths"] != "linear":
        times["linear seconds"] = cold_job(bundle, scratch, paths="linear", **settings)[0]["seconds"]
    return [metrics_in(out), *(metrics_of(bundle, scratch, seed=seed, **settings) for seed in SEEDS[1:])], times


def outcome_row(settings, scratch):
    runs, times = over_seeds("outcome", settings, scratch)
    peers = [outcome_peer(wiring_of("outcome", seed=seed, cache_dir=scratch, **settings)["study"]) for seed in SEEDS]
    return {
        **{name: np.mean([run[name] for run in runs]) for name in ("auc", "r", "r2") if name in runs[0]},
        "scikit-learn": np.mean(peers),
        **{name: [run[name] for run in runs] for name in ("p_value", "summary")},
        "n_test": runs[0]["n_test"],
        **times,
    }


def decoding_row(settings, scratch):
    runs, times = over_seeds("band", settings, scratch)
    peers = [decoding_peers(wiring_of("band", seed=seed, cache_dir=scratch, **settings)["study"]) for seed in SEEDS]
    labels = {"_target_": f"{__name__}.shuffled_events", "samples": "@samples", "seed": 0}
    shuffled = metrics_of("band", scratch, labels=labels, explain=0, **settings)
    shared = [name for name in runs[0]["baselines"] if all(name in run["baselines"] for run in runs)]
    return {
        "accuracy": np.mean([run["accuracy"] for run in runs]),
        "by seed": [run["accuracy"] for run in runs],
        "best of scikit-learn": np.mean(peers, axis=0).max(),
        **{name: np.mean([run["baselines"][name]["accuracy"] for run in runs]) for name in shared},
        "shuffled": shuffled["accuracy"],
        "shuffled p": shuffled.get("p_value"),
        **{name: runs[0][name] for name in ("chance", "n_test", "summary")},
        **times,
    }


def real(folder, *names):
    results = {}
    for name in names or DECODING | OUTCOMES:
        with tempfile.TemporaryDirectory() as scratch:
            source, settings = (DECODING | OUTCOMES)[name]
            path = Path(folder, source).resolve()
            path = with_felt_column(path, Path(scratch, "felt")) if name == "heat_rating" else path
            settings = {"dataset_dir" if path.is_dir() else "data_list": str(path), "folds": 5} | settings
            results[name] = (decoding_row if name in DECODING else outcome_row)(settings, scratch)
        print(name, results[name], file=sys.stderr, flush=True)
    return results
