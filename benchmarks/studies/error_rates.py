"""Over many simulated cohorts, how often the tests reject and the intervals cover."""

import logging
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.commands import wiring_of
from monai_fmri import api
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.evaluation.cross_validation import cross_validate
from monai_fmri.parts import KernelRidge, Splitter, TwoClasses


def covers(bounds, truth):
    return bounds[0] <= truth <= bounds[1]


def prognosis_null(seed, outcomes=25, permutations=199):
    """One cohort with strong fingerprints and no effect, under many random outcomes: the linear model and its test."""
    with tempfile.TemporaryDirectory() as scratch:
        data = simulate_axcpt(
            f"{scratch}/data", subjects=48, trials=24, effect=0, fingerprint=2, voxel_size=20, seed=seed
        )
        settings = {"dataset_dir": str(data), "cache_dir": scratch, "target": "responder"}
        cases, rows = wiring_of("axcpt", **settings)["cases"], []
        for draw in range(seed * outcomes, (seed + 1) * outcomes):
            labels = replace(cases.target.labels, y=np.random.default_rng([draw, 7]).permutation(len(cases.y)) % 2)
            cases.target, splits = TwoClasses(labels), Splitter(5, seed=draw).split(cases.groups, labels)[:5]
            cases.controls.values = {}
            test = {"linear": KernelRidge(), "linear_permutations": permutations}
            found = cross_validate(lambda _: KernelRidge(), cases, splits, seed=draw, **test).evaluation
            rows.append(
                {
                    "auc": found.scores["auc"].value,
                    "rejects at 5%": found.tests[0].p_value <= 0.05,
                    "auc interval covers": covers(found.scores["auc"].interval, 0.5),
                    "accuracy interval covers": covers(found.scores["accuracy"].interval, 0.5),
                }
            )
    return averaged(rows)


def averaged(rows):
    return {name: round(float(np.mean([row[name] for row in rows])), 3) for name in rows[0]}


def decoding_cohort(seed):
    """A real effect. The truth is what the same model scores on 40 further subjects."""
    design = {"runs": 1, "effect": 1.8, "voxel_size": 18}
    with tempfile.TemporaryDirectory() as scratch:
        data = simulate_blocks(f"{scratch}/data", subjects=15, seed=2 * seed, **design)
        new = simulate_blocks(f"{scratch}/new", subjects=40, seed=2 * seed + 1, **design)
        results, out = {}, Path(scratch, "out")
        for name, folds in (("70/10/20", None), ("5 folds", 5)):
            trained = api.run(
                "band", dataset_dir=data, output_dir=out, cache_dir=scratch, paths="voxel", folds=folds, explain=0
            )
            predictions = api.predict(out, new, output_dir=out / "new", cache_dir=scratch).predictions
            truth = (predictions.label == predictions.predicted).mean()
            results |= {f"{name}: truth": truth, f"{name}: covers": covers(trained.metrics["accuracy_ci"], truth)}
            shutil.rmtree(out)
    return results


def _quietly():
    torch.set_num_threads(1)
    threadpool_limits(1)
    logging.disable(logging.INFO)


def in_parallel(one, seeds):
    with ProcessPoolExecutor(torch.get_num_threads(), get_context("spawn"), _quietly) as pool:
        return list(pool.map(one, seeds))


def over_cohorts(one, count):
    return {"cohorts": count} | averaged(in_parallel(one, range(count)))
