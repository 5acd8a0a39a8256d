"""The manual's Slurm scripts under a real Slurm, with CPU processes, against a single process.

Run it as `benchmarks/local_slurm.sh python -m benchmarks.studies slurm [NAME ...]`.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import BUNDLES, bundle_command
from monai_fmri import api
from monai_fmri.cohorts.simulation.blocks import simulate_blocks

MANUAL = (BUNDLES.parent / "docs/clusters.md").read_text()
SCRIPTS = {name: script for script, name in re.findall(r"```sh\n(#!/bin/bash\n# (\w+)\.sh.*?)```", MANUAL, re.DOTALL)}
SCRIPTS["one_node"] = '#!/bin/bash\ntorchrun --standalone --nproc_per_node 2 -m monai.bundle run "$@"\n'
TWO_BY_TWO = {"torchrun": "--nodes=2 --cpus-per-task=2", "tasks": "--nodes=2 --ntasks-per-node=2 --cpus-per-task=1"}
FOLDS = {"folds": 5, "epochs": 2, "searchlight": 20, "permutations": 99}
# Ranks that train together draw other noise and dropout, and keep their own batch norm, so these have none.
TOGETHER = {"epochs": 2, "encoder_def::input_noise": 0, "encoder_def::embedding_noise": 0, "temporal_def::dropout": 0}
PATIENCE = 400


def _slurm(*command):
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def _wait_until(has_come):
    start = time.monotonic()
    while not has_come():
        if time.monotonic() - start > PATIENCE:
            raise TimeoutError(_slurm("squeue"))
        time.sleep(0.2)


class Trial:
    """One experiment, as a single process and under Slurm."""

    def __init__(self, root, name, settings):
        self.root, self.out = root, root / name
        self.settings = {"dataset_dir": root / "data", "cache_dir": root, "paths": "attention", "explain": 0} | settings

    def submit(self, script, options, *overlays):
        (path := self.root / f"{script}.sh").write_text(re.sub(r" --gpus-per-node=\d+", "", SCRIPTS[script]))
        command = bundle_command("band", "train multi_gpu_train", output_dir=self.out, **self.settings)[4:]
        command[1] = str([*json.loads(command[1].replace("'", '"')), *map(str, overlays)])
        log = f"--output={self.out}.log", "--open-mode=append", "--export=ALL,SLURM_GPUS_ON_NODE=2"
        return _slurm("sbatch", "--parsable", *log, *options.split(), path, *command)

    def finished_fits(self):
        return {path: path.stat().st_mtime_ns for path in self.out.glob("fits/*/result.pt")}

    def compared(self, job, kept=None):
        _wait_until(lambda: not _slurm("squeue", "--noheader"))
        if not (self.out / "metrics.json").exists():
            return {"failed": Path(f"{self.out}.log").read_text().splitlines()[-30:]}
        alone = self.root / f"alone-{self.settings.get('folds')}"
        results = api.Result(self.out), api.run("band", output_dir=alone, **self.settings)
        ours, expected = (one.predictions.filter(regex="^p_").to_numpy() for one in results)
        maps = [[path.read_bytes() for path in sorted(one.output_dir.glob("maps/*"))] for one in results]
        found = {
            "largest difference": float(np.abs(ours - expected).max()),
            "same p and maps": maps[0] == maps[1] and len({one.metrics["p_value"] for one in results}) == 1,
            "state": sorted(set(re.findall(r"(?:JobState|Restarts)=\w+", _slurm("scontrol", "show", "job", job)))),
        }
        if kept is not None:
            found |= {"fits kept": len(kept), "fits redone": len(kept.items() - self.finished_fits().items())}
        return found


def _unbroken(root, name, script, options, settings=FOLDS):
    trial = Trial(root, name, settings)
    return trial.compared(trial.submit(script, options))


def _interrupted(root, how, script):
    """A transform that only waits keeps the job going until it is interrupted, after its first fits."""
    trial, hold = Trial(root, how, FOLDS), root / f"{how}.hold"
    waiting = {"_target_": f"{__package__}.waiting.Waitd", "keys": "image", "folder": str(trial.out), "hold": str(hold)}
    (overlay := root / f"{how}.json").write_text(
        json.dumps({"train::preprocessing::transforms": [waiting], "dense": False})
    )
    hold.touch()
    options = TWO_BY_TWO[script] + " --time=3" * (how == "time_limit")
    job = trial.submit(script, options, overlay)
    _wait_until(lambda: len(trial.finished_fits()) >= 3 and any(trial.out.glob("tensorboard/everyone")))
    if how != "time_limit":
        _slurm(*(["scancel"] if how == "scancel" else ["scontrol", "requeue"]), job)
    _wait_until(lambda: _slurm("squeue", "--noheader", "--format=%T") in ("", "PENDING"))
    kept, checkpoints = trial.finished_fits(), len(list(trial.out.glob("fits/*/scratch/*.pt")))
    hold.unlink()
    job = trial.submit(script, options, overlay) if how == "scancel" else job
    return trial.compared(job, kept) | {"checkpoints": checkpoints}


RECIPES = {
    "torchrun": lambda *where: _unbroken(*where, "torchrun", TWO_BY_TWO["torchrun"]),
    "tasks": lambda *where: _unbroken(*where, "tasks", TWO_BY_TWO["tasks"]),
    "one_node": lambda *where: _unbroken(*where, "one_node", "--cpus-per-task=2"),
    "array": lambda *where: _unbroken(*where, "array", "--array=0-2 --cpus-per-task=1"),
    "together": lambda *where: _unbroken(*where, "torchrun", TWO_BY_TWO["torchrun"], TOGETHER),
    "scancel": lambda *where: _interrupted(*where, "torchrun"),
    "requeue": lambda *where: _interrupted(*where, "tasks"),
    "time_limit": lambda *where: _interrupted(*where, "torchrun"),
}


def slurm(*names):
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        simulate_blocks(f"{scratch}/data", subjects=10, runs=1, voxel_size=16)
        for name in names or RECIPES:
            results[name] = RECIPES[name](Path(scratch), name)
            print(name, results[name], file=sys.stderr, flush=True)
    return results
