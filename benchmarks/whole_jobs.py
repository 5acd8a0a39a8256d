"""Default commands as whole processes from an empty cache: against the first release, and on a busy machine."""

import subprocess
import sys

import joblib

from benchmarks.commands import BUNDLES, cold_job, metrics_in
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt

RELEASE = "bdfe5fa"


def _job(side, bundle, scratch, **settings):
    """A job imports the package of the checkout that holds its bundles."""
    if side == "setup":
        (scratch / "release").mkdir(exist_ok=True)
        files = subprocess.check_output(["git", "archive", RELEASE], cwd=BUNDLES.parent)
        subprocess.run(["tar", "-x"], input=files, cwd=scratch / "release", check=True)
        return None
    result, out = cold_job(bundle, scratch, BUNDLES if side == "ours" else scratch / "release/bundles", **settings)
    return result | {name: round(value, 3) for name, value in metrics_in(out).items() if name in ("accuracy", "auc")}


def band_against_release(side, scratch):
    return _job(side, "band", scratch, dataset_dir=scratch / "real/haxby_slice", folds=4)


def axcpt_against_release(side, scratch):
    if side == "setup":
        simulate_axcpt(scratch / "axcpt", subjects=48, seed=5)
    return _job(side, "axcpt", scratch, dataset_dir=scratch / "axcpt", target="responder")


def busy_machine(side, scratch):
    """The peer is the same job beside an endless loop on every core, so the ratio is how much slower that makes it."""
    if side == "setup":
        return None
    loops = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"])
        for _ in range(joblib.cpu_count() * (side == "peer"))
    ]
    try:
        return band_against_release("ours", scratch)
    finally:
        for loop in loops:
            loop.kill()
