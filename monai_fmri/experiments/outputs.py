"""The output folder: claimed by one experiment, resumed by the same one, never overwritten unasked."""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_fmri import __version__, process_group
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.samples import Samples
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.evaluation.cases import Cases
from monai_fmri.experiments.clearing import LOCK, clear, clear_fits, fit_files
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.features.base import Features
from monai_fmri.features.subjects import Subjects
from monai_fmri.files import UNFINISHED, read_json, write_json
from monai_fmri.images.stored_arrays import digest_of
from monai_fmri.written import claim_file, record

log = logging.getLogger("monai_fmri")
FORMAT_VERSION = 2
FINISHED = "metrics.json"
RUNNING = ".running-"
# Met at the start, so that no job trains only to find one of these in its way.
ALWAYS_WRITTEN = (FINISHED, "model.pt", "predictions.tsv", "report.html", "splits.json", "config.json")
# Where and how a job runs. A resumed job may differ in these, and the data are compared by content.
CIRCUMSTANCES = (
    "_meta_", "bundle_root", "dataset_dir", "data_list", "raw_dir", "model_dir", "output_dir", "cache_dir", "overwrite",
    "device", "distributed", "spread_fits", "array_index", "array_size", "trust", "jobs", "workers",
)  # fmt: skip
LIBRARIES = ("torch", "monai", "pytorch-ignite", "numpy", "scipy", "scikit-learn", "nibabel", "nilearn", "SimpleITK")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:16]


def samples_digest(samples: Samples) -> str:
    """Changes with anything but the scans that a score or a control rests on: events, timing and confounds."""
    runs = [
        digest(
            (run.name, run.subject, run.entry.session, run.entry.task, run.entry.space, run.entry.start_time),
            (run.repetition_time, run.events),
            run.entry.confounds and hashlib.sha256(run.entry.confounds.read_bytes()).hexdigest(),
        )
        for run in samples.cohort.runs
    ]
    return digest(runs, [(one.run, one.event, one.frames.tolist()) for one in samples.items])


def features_digest(features: Features) -> str:
    nuisance = features.nuisance.tolist() if isinstance(features, Subjects) else None
    return digest(samples_digest(features.samples), features.store.identity, nuisance)


def cases_digest(cases: Cases) -> str:
    labels, features = cases.target.labels, cases.features
    facts = [values.tolist() for values in (labels.y, labels.sites, cases.group_of, *labels.covariates.values())]
    controls = {name: digest_of(values) for name, values in cases.controls.values.items() if name == "motion"}
    return digest(features_digest(features), labels.names, list(labels.covariates), facts, controls)


def locked(folder: Path) -> FileLock:
    return FileLock(folder / LOCK)


@contextmanager
def claimed(wiring: Wiring, *data: Any) -> Iterator[Path]:
    """The output folder, which is this config's and `data`'s until the block ends."""
    with ExitStack() as held:
        yield process_group.by_lead(lambda: _claim(wiring, digest(*data), held))


def child_folder(folder: Path, name: str) -> Path:
    """For a result within this one, which is removed with it."""
    if process_group.is_lead():
        with locked(folder):
            claim_file(folder, f"{name}/config.json")
    return folder / name


def is_finished(folder: Path) -> bool:
    return process_group.by_lead((folder / FINISHED).exists)


def finish(
    folder: Path, metrics: dict[str, Any], summary: str, warnings: Sequence[str] = (), samples: Samples | None = None
) -> None:
    """Write metrics.json, which comes last and so marks the result as whole."""
    for pattern in ("", "maps/", "tables/", "figures/", "estimates/", "fits/*/"):
        for abandoned in folder.glob(f"{pattern}.*.{'[0-9a-f]' * 8}{UNFINISHED}"):
            abandoned.unlink()
    said = {"summary": summary, "warnings": list(warnings)}
    if samples is not None:
        metrics = metrics | {"ledger": Ledger.of(samples.cohort, samples).to_dict()}
    write_json(claim_file(folder, FINISHED), {"format_version": FORMAT_VERSION, **metrics, **said})


def log_data(samples: Samples, store: Store | None = None) -> None:
    notes = [*samples.cohort.notes, *samples.notes, *(store.notes if store else ())]
    log.info("%s", "\n".join([*Ledger.of(samples.cohort, samples).lines(), *notes]))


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


def _claim(wiring: Wiring, data: str, held: ExitStack) -> Path:
    folder = Path(wiring["output_dir"]).expanduser() if wiring["output_dir"] else _fresh_folder(wiring)
    for name in ("model_dir", "dataset_dir"):
        if (other := wiring.get(name)) and Path(other).expanduser().resolve() == folder.resolve():
            raise InputError(f"{folder}: `output_dir` is also `{name}`. Give the results a folder of their own.")
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads(
        json.dumps({key: value for key, value in wiring.config.items() if key not in CIRCUMSTANCES}, default=str)
    )
    with locked(folder):
        if _must_start(wiring, folder, config, data):
            versions = {"monai_fmri": __version__} | {name: version(name) for name in LIBRARIES}
            settings = json.loads(json.dumps(wiring.settings() | {"output_dir": folder}, default=str))
            facts = {"settings": settings, "hardware": str(wiring["hardware"]), "versions": versions}
            facts |= {"simulated": wiring["cohort"].simulated, "data_digest": data, "config": config}
            record(folder)
            write_json(folder / "config.json", {"format_version": FORMAT_VERSION, **facts})
        if not (folder / FINISHED).exists():
            mark = folder / f"{RUNNING}{uuid.uuid4().hex}"
            held.callback(mark.unlink, missing_ok=True)
            held.enter_context(FileLock(mark))
    return folder


def _must_start(wiring: Wiring, folder: Path, config: dict[str, Any], data: str) -> bool:
    """False if the folder holds this experiment. Another one is an error, or is cleared if `overwrite` is set."""
    present = [folder / name for name in ALWAYS_WRITTEN if os.path.lexists(folder / name)]
    if not present:
        if (left := fit_files(folder)) and not wiring["overwrite"]:
            raise InputError(
                f"{left[0]}: left by an experiment whose config.json is gone. Choose another `output_dir`, or set "
                "`overwrite` to true."
            )
        clear_fits(folder)
        return True
    earlier = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    if "data_digest" not in earlier:
        raise InputError(f"{present[0]}: not written by monai_fmri, and in the way. Choose another `output_dir`.")
    changed = sorted(key for key in config | earlier["config"] if config.get(key) != earlier["config"].get(key))
    if earlier["format_version"] != FORMAT_VERSION:
        changed = ["the release that made it"]
    elif not changed and earlier["data_digest"] != data:
        changed = ["the data or the model"]
    is_done, is_running = (folder / FINISHED).exists(), _has_running_job(folder)
    if not changed and (is_running or not (is_done and wiring["overwrite"])):
        log.info("%s: %s.", folder, "already finished, and left as it is" if is_done else "carrying on")
        return False
    if is_running:
        raise InputError(
            f"{folder}: another job is running there, which differs in {', '.join(changed[:6])}. Choose another "
            "`output_dir`, or stop that job first."
        )
    if not wiring["overwrite"]:
        raise InputError(
            f"{folder}: holds another experiment, which differs in {', '.join(changed[:6])}. Choose another "
            "`output_dir`, or set `overwrite` to true."
        )
    if (model := wiring.get("model_dir")) and Path(model).expanduser().resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder}: holds `model_dir`, which `overwrite` could remove. Choose another `output_dir`.")
    # Until the folder is clear, no restart may take what is left for its own.
    write_json(folder / "config.json", earlier | {"data_digest": "being overwritten"})
    clear(folder)
    return True


def _has_running_job(folder: Path) -> bool:
    """A job holds its mark locked, and the system frees that however the job ends."""
    for mark in folder.glob(f"{RUNNING}*"):
        try:
            with FileLock(mark, timeout=0):
                mark.unlink(missing_ok=True)
        except Timeout:
            return True
    return False
