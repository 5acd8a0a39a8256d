"""Whole commands, as a user runs them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

BUNDLES = Path(__file__).parents[1] / "bundles"


def wiring_of(bundle, **settings):
    """The parts of a training config, to be built one by one."""
    from monai_fmri.experiments.wiring import Wiring
    from monai_fmri.files import read_json

    metadata = {"_meta_": read_json(BUNDLES / bundle / "metadata.json")}
    return Wiring(read_json(BUNDLES / bundle / "train.json") | metadata | settings, BUNDLES / bundle)


def bundle_command(bundle, configs="train", bundles=BUNDLES, **settings):
    files = [str(bundles / bundle / f"{name}.json") for name in configs.split()]
    flags = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
    return [sys.executable, "-m", "monai.bundle", "run", "--config_file", str(files), *flags]


def timed(command, **options):
    """Wall time, and the peak of memory that is not mapped from files, summed over the process and its children."""
    start, peak = time.perf_counter(), 0
    environment = os.environ | {"PYTHONWARNINGS": "ignore"}
    job = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment, **options)
    while job.poll() is None:
        peak = max(peak, _anonymous_kb(job.pid))
        with suppress(subprocess.TimeoutExpired):
            job.wait(0.5)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    return {"seconds": round(time.perf_counter() - start, 2), "peak_memory_mb": peak // 1024}


def cold_job(bundle, scratch, bundles=BUNDLES, **settings):
    """A whole process from an empty cache: its time, its memory and its folder of results."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = bundle_command(bundle, bundles=bundles, output_dir=folder / "out", cache_dir=folder / "cache", **settings)
    result = timed(command, cwd=bundles.parent)
    shutil.rmtree(folder / "cache")
    return result, folder / "out"


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def _anonymous_kb(pid):
    """Pages that forked processes share count once."""
    try:
        own = Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss_Anon:")[2].split()[:1]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return sum(map(int, own)) + sum(map(_anonymous_kb, children))
