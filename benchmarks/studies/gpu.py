"""The first ten minutes on a GPU: the CUDA tests, which run every bundle and space, and the GPU benchmarks."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.commands import BUNDLES

# The most important first. Their limits in seconds add up to under ten minutes.
STEPS = {
    "tests": (270, "pytest -q -n 4 --tb=short tests/test_cuda.py tests/networks"),
    "training steps": (90, "benchmarks encoder_step trial_step default_step"),
    "embeddings": (120, "benchmarks frozen_epoch sliding_inference"),
    "feeding": (100, "benchmarks.studies feeding"),
}


def _step(limit, command, environment):
    with tempfile.TemporaryFile("w+") as log:
        start, options = time.perf_counter(), {"cwd": BUNDLES.parent, "env": environment, "start_new_session": True}
        job = subprocess.Popen([sys.executable, "-m", *command.split()], stdout=log, stderr=log, **options)
        try:
            status = job.wait(limit)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGKILL)
            status = "out of time"
        log.seek(0)
        return {
            "status": status,
            "seconds": round(time.perf_counter() - start),
            "output": log.read().splitlines()[-200:],
        }


def gpu(file, *names):
    """Writes `file` after each step. With no GPU it rehearses on the CPU, and says so."""
    has_gpu = torch.cuda.is_available()
    results = {"device": torch.cuda.get_device_name() if has_gpu else "no GPU: a rehearsal", "torch": torch.__version__}
    for name in names or STEPS:
        results[name] = _step(*STEPS[name], os.environ | {"MONAI_FMRI_TEST_DEVICE": "cuda" if has_gpu else "cpu"})
        Path(file).write_text(json.dumps(results, indent=2) + "\n")
    return {name: results[name]["status"] for name in names or STEPS}
