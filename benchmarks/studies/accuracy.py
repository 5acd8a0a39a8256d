"""Accuracy with default settings."""

import tempfile
from pathlib import Path

from benchmarks.linear import files_to_scores, whole_brain_study
from monai_fmri import api
from monai_fmri.cohorts.simulation.blocks import simulate_blocks

COHORTS = {
    "0.7%": {"effect": 0.7, "seed": 11},
    "2%": {"effect": 2.0, "seed": 13},
    "one run, five classes": {"effect": 1.4, "seed": 14, "runs": 1, "classes": list("abcde")},
}


def errors(*names):
    """`files_to_scores` on other simulated cohorts, from a weaker effect to the simulator's default."""
    results = {}
    for name in names or COHORTS:
        with tempfile.TemporaryDirectory() as scratch:
            whole_brain_study(Path(scratch), **COHORTS[name])
            results[name] = {side: files_to_scores(side, Path(scratch)) for side in ("ours", "peer")}
    return results


def transfer():
    """The attention path, trained on six simulated subjects whose classes use the source's regions, on 20 new ones."""
    with tempfile.TemporaryDirectory() as scratch:
        common = {"paths": "attention", "explain": 0, "cache_dir": scratch}
        source = api.run("band", output_dir=f"{scratch}/source", **common).output_dir
        design = {"classes": list("wxyz"), "repetition_time": 1.5, "voxel_size": 10, "effect": 1.5, "runs": 1}
        target = simulate_blocks(f"{scratch}/target", subjects=6, seed=21, **design)
        new = simulate_blocks(f"{scratch}/new", subjects=20, seed=22, **design)

        def accuracy(mode, seed):
            out = f"{scratch}/{mode}{seed}"
            api.run(
                "band_transfer", model_dir=source, dataset_dir=target, mode=mode, seed=seed, output_dir=out, **common
            )
            predictions = api.predict(out, new, output_dir=f"{out}/new", cache_dir=scratch).predictions
            return (predictions.label == predictions.predicted).mean()

        return {mode: [accuracy(mode, seed) for seed in range(3)] for mode in ("finetune", "frozen", "scratch")}
