"""Accuracy with default settings."""

import tempfile
from pathlib import Path

from benchmarks.linear import files_to_scores, whole_brain_study
from monai_fmri import api
from monai_fmri.cohorts.simulation.blocks import simulate_blocks


def errors():
    """`files_to_scores` on other simulated cohorts, from a weaker effect to the simulator's default."""
    results = {}
    for seed, effect in enumerate((0.7, 1.4, 2.0), 11):
        with tempfile.TemporaryDirectory() as scratch:
            whole_brain_study(Path(scratch), effect, seed)
            results[effect] = {side: files_to_scores(side, Path(scratch)) for side in ("ours", "peer")}
    return results


def transfer():
    """The attention path on six simulated subjects whose classes use the source's regions, over three seeds."""
    with tempfile.TemporaryDirectory() as scratch:
        common = {"paths": "attention", "explain": 0, "cache_dir": scratch}
        source = api.run("band", output_dir=f"{scratch}/source", **common).output_dir
        design = {"classes": list("wxyz"), "repetition_time": 1.5, "voxel_size": 10, "effect": 1.5}
        target = simulate_blocks(f"{scratch}/target", subjects=6, runs=1, seed=21, **design)
        return {
            mode: [
                api.run(
                    "band_transfer",
                    model_dir=source,
                    dataset_dir=target,
                    mode=mode,
                    seed=seed,
                    output_dir=f"{scratch}/{mode}{seed}",
                    **common,
                ).metrics["accuracy"]
                for seed in range(3)
            ]
            for mode in ("finetune", "frozen", "scratch")
        }
