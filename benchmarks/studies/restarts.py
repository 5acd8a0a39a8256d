"""Kill a job at random moments, restart it each time, and compare its end with an unbroken run's."""

import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.commands import bundle_command
from monai_fmri.cohorts.simulation.blocks import simulate_blocks

KILLS = 20
BEING_SAVED = "fits/*/scratch/*.unfinished"


def _phase(root, abandoned):
    out = root / "out"
    if not (out / "config.json").exists():
        return "preparing"
    if set(out.glob(BEING_SAVED)) - abandoned:
        return "saving"
    if (out / "fits/everyone/result.pt").exists():
        return "reporting"
    return "training" if any(out.glob("fits/*/scratch/*.pt")) else "between fits"


def restarts():
    random, phases, finished = np.random.default_rng(0), Counter(), {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        settings = {"dataset_dir": simulate_blocks(root / "data", subjects=8, voxel_size=10), "folds": 3, "epochs": 8}
        subprocess.run(
            bundle_command("band", output_dir=root / "unbroken", cache_dir=root, **settings),
            check=True,
            capture_output=True,
        )
        command = bundle_command("band", output_dir=root / "out", cache_dir=root / "cold", **settings)
        # Five kills wait for a brief phase; the rest come at random times after start-up.
        awaited = {0: "preparing", 1: "preparing", 5: "saving", KILLS - 2: "reporting", KILLS - 1: "reporting"}
        for kill in range(KILLS):
            abandoned = set((root / "out").glob(BEING_SAVED))
            entries = len(list(root.glob("cold/runs/*/*.f16")))
            job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            if awaited.get(kill) == "preparing":
                while len(list(root.glob("cold/runs/*/*.f16"))) == entries:
                    time.sleep(0.001)
            else:
                job.stdout.readline()
                while kill in awaited and job.poll() is None and _phase(root, abandoned) != awaited[kill]:
                    time.sleep(0.0005)
                time.sleep(0 if awaited.get(kill) == "saving" else random.uniform(0.2, 2.5))
            phases[_phase(root, abandoned) if job.poll() is None else "already finished"] += 1
            job.kill()
            job.wait()
            for result in root.glob("out/fits/*/result.pt"):
                finished.setdefault(result, result.stat().st_mtime_ns)
        subprocess.run(command, check=True, capture_output=True)
        return {
            "kills": phases,
            "identical predictions": (root / "out/predictions.tsv").read_bytes()
            == (root / "unbroken/predictions.tsv").read_bytes(),
            "fits redone": sum(result.stat().st_mtime_ns != stamp for result, stamp in finished.items()),
        }
