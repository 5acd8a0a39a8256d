"""python -m benchmarks [NAME ...] --data FOLDER --json FILE"""

import argparse
import json
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

MODULES = {
    "encoder_step": "steps",
    "trial_step": "steps",
    "default_step": "steps",
    "prepare_run": "reading",
    "prepare_cifti": "reading",
    "window_read": "reading",
    "frozen_epoch": "embeddings",
    "sliding_inference": "embeddings",
    "permutations": "linear",
    "decoding_permutations": "linear",
    "files_to_scores": "linear",
    "connectomes_to_scores": "linear",
    "searchlight": "spheres",
    "band_against_release": "whole_jobs",
    "axcpt_against_release": "whole_jobs",
    "busy_machine": "whole_jobs",
}
ON_REAL_DATA = {"connectomes_to_scores", "searchlight", "band_against_release", "busy_machine"}


def _measure(name, side, scratch):
    result = getattr(import_module(f"benchmarks.{MODULES[name]}"), name)(side, scratch)
    return {"peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} | (result or {})


def measure(name, side, scratch):
    """Each side has a process of its own, so that peak memory is its own. The side `setup` makes the input."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, name, side, scratch).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODULES))
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="the real data sets; see docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODULES):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(MODULES)}")
    if not options.data and (lacking := ON_REAL_DATA & set(options.names)):
        parser.error(f"{', '.join(lacking)} needs --data")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        if options.data:
            Path(scratch, "real").symlink_to(options.data.resolve())
        for name in options.names or [name for name in MODULES if options.data or name not in ON_REAL_DATA]:
            if MODULES[name] != "steps":
                measure(name, "setup", Path(scratch))
            ours, peer = (measure(name, side, Path(scratch)) for side in ("ours", "peer"))
            results[name] = {"ratio": peer["seconds"] / ours["seconds"], "ours": ours, "peer": peer}
            results[name] |= {f"{key}_ratio": peer[key] / ours[key] for key in ("disk_mb", "errors") if ours.get(key)}
            print(f"{name}: {results[name]['ratio']:.3g}×  ours {ours}  peer {peer}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=2) + "\n")
