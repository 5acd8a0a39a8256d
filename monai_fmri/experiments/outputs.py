"""The output folder: claimed by one experiment, resumed by the same one, never overwritten unasked."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Sequence
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from monai_fmri import __version__
from monai_fmri.cohorts.records import LeftOut
from monai_fmri.cohorts.samples import Samples
from monai_fmri.data import team
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import UNFINISHED, read_json, write_json

log = logging.getLogger("monai_fmri")
FORMAT_VERSION = 1
FINISHED = "metrics.json"
OURS = (
    FINISHED, "model.pt", "predictions.tsv", "report.html", "splits.json", "peaks.tsv", "importance_over_time.tsv",
    "table.tsv", "tables", "maps", "fits", "tensorboard", "subjects", "variants", "config.json",
)  # fmt: skip
# Where and how a job runs. A resumed job may differ in these, and the data are compared by content.
CIRCUMSTANCES = (
    "_meta_", "bundle_root", "dataset_dir", "data_list", "raw_dir", "model_dir", "output_dir", "cache_dir", "overwrite",
    "device", "distributed", "spread_fits", "array_index", "array_size",
)  # fmt: skip
LIBRARIES = ("torch", "monai", "pytorch-ignite", "numpy", "scipy", "scikit-learn", "nibabel", "nilearn", "SimpleITK")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:16]


def samples_digest(samples: Samples) -> str:
    return digest(
        [run.name for run in samples.cohort.runs], [(one.run, one.event, one.frames.tolist()) for one in samples.items]
    )


def locked(folder: Path) -> FileLock:
    return FileLock(folder / ".lock")


def claim_output(wiring: Wiring, *data: Any) -> tuple[Wiring, Path]:
    """The folder for this config and `data`, and the wiring with `output_dir` set to it."""
    folder = team.by_lead(lambda: _claim(wiring, digest(*data)))
    return wiring.derive(output_dir=folder), folder


def is_finished(folder: Path) -> bool:
    return team.by_lead((folder / FINISHED).exists)


def finish(folder: Path, metrics: dict[str, Any], summary: str, warnings: Sequence[str] = ()) -> None:
    """Write metrics.json, which comes last and so marks the result as whole."""
    for abandoned in folder.rglob(f".*{UNFINISHED}"):
        abandoned.unlink()
    write_json(
        folder / FINISHED, {"format_version": FORMAT_VERSION, **metrics, "summary": summary, "warnings": list(warnings)}
    )


def log_data(samples: Samples, store: Store, unit: str, *ledgers: LeftOut) -> None:
    cohort = samples.cohort
    log.info("%d subject(s), %d run(s), %d %ss.", len(cohort.subjects), len(cohort.runs), len(samples.items), unit)
    left_out = [
        f"Left out {line}." for ledger in (cohort.left_out, samples.left_out, *ledgers) for line in ledger.lines()
    ]
    for line in (*cohort.notes, *store.notes, *left_out):
        log.info("%s", line)


def announce(folder: Path) -> Path:
    if (folder / FINISHED).exists():
        metrics = read_json(folder / FINISHED)
        lines = ["Simulated data. " * metrics["simulated"] + metrics["summary"], *metrics["warnings"]]
        log.info("%s\nReport: %s", "\n".join(lines), folder / "report.html")
    else:
        log.info("This task's fits are done. The last task to finish writes %s.", folder / "report.html")
    return folder


def _fresh_folder(wiring: Wiring) -> Path:
    if wiring.config.get("array_size", 1) != 1:
        raise InputError("the tasks of an array need one `output_dir` to share. Set it.")
    if wiring["dataset_dir"] and Path.cwd().is_relative_to(Path(wiring["dataset_dir"]).resolve()):
        raise InputError(f"{wiring['dataset_dir']}: results would go inside the data folder. Set `output_dir`.")
    stem = f"{wiring.folder.resolve().name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in count(1):
        folder = Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def _claim(wiring: Wiring, data: str) -> Path:
    folder = Path(wiring["output_dir"]).expanduser() if wiring["output_dir"] else _fresh_folder(wiring)
    for name in ("model_dir", "dataset_dir"):
        if (other := wiring.config.get(name) and wiring[name]) and Path(other).resolve() == folder.resolve():
            raise InputError(f"{folder}: `output_dir` is also `{name}`. Give the results a folder of their own.")
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads(
        json.dumps({key: value for key, value in wiring.config.items() if key not in CIRCUMSTANCES}, default=str)
    )
    with locked(folder):
        if present := [folder / name for name in OURS if (folder / name).exists()]:
            earlier = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
            if "data_digest" not in earlier:
                raise InputError(
                    f"{present[0]}: not written by monai_fmri, and in the way. Choose another `output_dir`."
                )
            changed = sorted(key for key in config | earlier["config"] if config.get(key) != earlier["config"].get(key))
            changed = changed or ["the data or the model"] * (earlier["data_digest"] != data)
            is_done = (folder / FINISHED).exists()
            if not changed and not (is_done and wiring["overwrite"]):
                log.info("%s: %s.", folder, "already finished, and left as it is" if is_done else "carrying on")
                return folder
            if not wiring["overwrite"]:
                raise InputError(
                    f"{folder}: holds another experiment, which differs in {', '.join(changed[:6])}. Choose another "
                    "`output_dir`, or set `overwrite` to true."
                )
            # Until the folder is clear, no restart may take what is left for its own.
            write_json(folder / "config.json", earlier | {"data_digest": "being overwritten"})
            for path in present[:-1]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        versions = {"monai_fmri": __version__} | {name: version(name) for name in LIBRARIES}
        settings = json.loads(json.dumps(wiring.settings() | {"output_dir": folder}, default=str))
        record = {"settings": settings, "hardware": str(wiring["hardware"]), "versions": versions}
        record["simulated"] = wiring["cohort"].simulated
        write_json(
            folder / "config.json", {"format_version": FORMAT_VERSION, **record, "data_digest": data, "config": config}
        )
    return folder
