"""Whole commands, as a user runs them."""

import os
import subprocess
import sys
import time
from pathlib import Path

BUNDLES = Path(__file__).parents[1] / "bundles"


def wiring_of(bundle, **settings):
    """The parts of a training config, to be built one by one."""
    from monai_fmri.experiments.wiring import Wiring
    from monai_fmri.files import read_json

    metadata = {"_meta_": read_json(BUNDLES / bundle / "metadata.json")}
    return Wiring(read_json(BUNDLES / bundle / "train.json") | metadata | settings, BUNDLES / bundle)


def bundle_command(bundle, configs="train", **settings):
    files = [str(BUNDLES / bundle / f"{name}.json") for name in configs.split()]
    flags = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
    return [sys.executable, "-m", "monai.bundle", "run", "--config_file", str(files), *flags]


def timed(command):
    """Wall time, and the peak of memory that is not mapped from files, summed over the process and its children."""
    start, peak = time.perf_counter(), 0
    job = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONWARNINGS": "ignore"}
    )
    while job.poll() is None:
        peak = max(peak, _anonymous_kb(job.pid))
        time.sleep(0.02)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    return {"seconds": round(time.perf_counter() - start, 2), "peak_memory_mb": peak // 1024}


def _anonymous_kb(pid):
    try:
        own = Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[:1]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return sum(map(int, own)) + sum(map(_anonymous_kb, children))
