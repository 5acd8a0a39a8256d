"""python -m benchmarks [NAME ...] --json FILE"""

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
    "files_to_scores": "linear",
}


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
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODULES):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(MODULES)}")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or MODULES:
            if MODULES[name] != "steps":
                measure(name, "setup", Path(scratch))
            ours, peer = (measure(name, side, Path(scratch)) for side in ("ours", "peer"))
            results[name] = {"ratio": peer["seconds"] / ours["seconds"], "ours": ours, "peer": peer}
            results[name] |= {f"{key}_ratio": peer[key] / ours[key] for key in ("disk_mb", "errors") if ours.get(key)}
            print(f"{name}: {results[name]['ratio']:.3g}×  ours {ours}  peer {peer}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=2) + "\n")
