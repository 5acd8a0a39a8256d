"""For each kind of target: false claims on shuffled real outcomes, and the coverage of intervals in simulation."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import cold_job, metrics_in, wiring_of
from benchmarks.studies.error_rates import averaged, covers, in_parallel
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.splits import Split, strata_of
from monai_fmri.evaluation.cross_validation import cross_validate
from monai_fmri.parts import outcome_target
from monai_fmri.tables import write_table

# Each kind's column, and its headline measure.
KINDS = {"two": "auc", "several": "balanced_accuracy", "number": "r2"}
REAL = {"abide/runs.tsv": "age", "hcp_wm": "accuracy_2back"}


def _as_kind(labels, values, kind):
    """Classes are the number's halves or thirds."""
    if kind == "number":
        return replace(labels, y=values)
    names = list("ab" if kind == "two" else "abc")
    return replace(labels, names=names, y=values.argsort(kind="stable").argsort() * len(names) // len(values))


def _evaluation(wiring, splits, seed=0, permutations=0):
    test = {"linear": wiring["linear"], "linear_permutations": permutations}
    return cross_validate(lambda _: replace(wiring["linear"]), wiring["cases"], splits, seed=seed, **test).evaluation


def _claims(job, folder, count):
    """Controls can only withhold a claim, so they are left out."""
    (source, kind), rows = job, []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(folder, source)
        data = {"dataset_dir" if path.is_dir() else "data_list": str(path)}
        wiring = wiring_of("outcome", target=REAL[source], cache_dir=scratch, **data)
        cases, labels = wiring["cases"], wiring["labels"]
        cases.controls.values = {}
        for draw in range(count):
            shuffled = _as_kind(labels, np.random.default_rng([draw, 7]).permutation(labels.y), kind)
            cases.target, splits = (
                outcome_target(shuffled),
                replace(wiring["splitter"], seed=draw).split(cases.groups, shuffled),
            )
            found = _evaluation(wiring, splits[:5], draw, 99)
            rows.append(
                {
                    "claims": "better than chance" in cases.target.summary(found),
                    "p < 0.05": found.tests[0].p_value <= 0.05,
                }
            )
    return {"draws": count} | averaged(rows)


def shuffled_outcomes(folder, count=100):
    jobs = [(source, kind) for source in REAL for kind in KINDS]
    return dict(zip(map(str, jobs), in_parallel(partial(_claims, folder=folder, count=int(count)), jobs), strict=True))


def write_resting_cohort(folder, subjects, parcels=10, frames=100):
    """Simulated: the more two parcels fluctuate together, the higher the subject's score."""
    random, rows = np.random.default_rng(subjects), []
    for subject, trait in enumerate(random.normal(size=subjects)):
        series, r = random.normal(size=(frames, parcels)).astype(np.float32), np.tanh(0.4 * trait)
        series[:, 1] = r * series[:, 0] + np.sqrt(1 - r**2) * series[:, 1]
        np.save(Path(folder, f"{subject}.npy"), series)
        rows.append(
            {
                "subject": f"s{subject:05d}",
                "image": f"{subject}.npy",
                "repetition_time": 2,
                "score": trait + 0.5 * random.normal(),
            }
        )
    write_table(Path(folder, "runs.tsv"), rows, simulated=True)
    return str(Path(folder, "runs.tsv"))


def _coverage(kind, count, size=60):
    """Studies are drawn from 1,000 subjects. The truth is what a study's final model scores on all the others."""
    with tempfile.TemporaryDirectory() as scratch:
        wiring, rows = (
            wiring_of("outcome", data_list=write_resting_cohort(scratch, 1000), target="score", cache_dir=scratch),
            [],
        )
        cases, labels, measure = wiring["cases"], _as_kind(wiring["labels"], wiring["labels"].y, kind), KINDS[kind]
        cases.target, cases.controls.values = outcome_target(labels), {}
        strata = strata_of(cases.group_of, labels.strata)
        for draw in range(count):
            names = np.random.default_rng([draw, 8]).permutation(list(strata)).tolist()
            splits = replace(wiring["splitter"], seed=draw).of_strata(
                {name: strata[name] for name in names[:size]}, "subject"
            )
            found, truth = (
                _evaluation(wiring, splits[:5]),
                _evaluation(wiring, [Split(0, 0, names[:size], [], names[size:])]),
            )
            rows.append(
                {
                    measure: truth.scores[measure].value,
                    "covers": covers(found.scores[measure].interval, truth.scores[measure].value),
                }
            )
            if kind == "number":
                rows[-1]["prediction interval covers"] = truth.scores["interval_coverage"].value
    return {"draws": count} | averaged(rows)


def outcome_coverage(count=100):
    return dict(zip(KINDS, in_parallel(partial(_coverage, count=int(count)), KINDS), strict=True))


def many_subjects(*sizes):
    """Default `outcome` on resting runs of 100 parcels; with `axcpt` among `sizes`, that on 1,000 small subjects."""
    results = {}
    for size in sizes or (500, 5000, "axcpt"):
        with tempfile.TemporaryDirectory() as scratch:
            if size == "axcpt":
                data = simulate_axcpt(f"{scratch}/data", subjects=1000, trials=16, voxel_size=24)
                result, out = cold_job("axcpt", scratch, dataset_dir=data, target="responder")
            else:
                result, out = cold_job(
                    "outcome", scratch, data_list=write_resting_cohort(scratch, int(size), 100), target="score"
                )
            results[size] = result | {"summary": metrics_in(out)["summary"]}
    return results
