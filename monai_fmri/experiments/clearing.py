"""Remove an earlier result from its folder, and nothing else that is there."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_fmri.estimators.network_classifier import EMBEDDINGS
from monai_fmri.files import UNFINISHED, read_json
from monai_fmri.tables import read_table
from monai_fmri.written import RECORD, record, written_in

FIT_NAME = re.compile(r"everyone|(permutation-\d+_)?repeat-\d+_fold-\d+|(test|regions|searchlight)_part-\d+")
LOCK = ".lock"


def clear(folder: Path) -> None:
    """Leaves `config.json`, which keeps the folder claimed. The caller holds the folder's lock."""
    if not (folder / RECORD).exists():
        record(folder, *_names_in_version_1(folder, read_json(folder / "config.json")))
    for name in written_in(folder):
        path = folder / name
        if path.name == "config.json" and path.parent != folder and path.exists():  # A subject's or a variant's result.
            clear(path.parent)
            (path.parent / LOCK).unlink(missing_ok=True)
            (path.parent / RECORD).unlink()
        _remove(path, folder)
    clear_fits(folder)
    (folder / RECORD).write_text("")


def fit_files(folder: Path) -> list[Path]:
    """What a job would carry on from."""
    paths = [fit / name for fit in _fit_folders(folder / "fits") for name in ("result.pt", "model.pt", "scratch")]
    return [path for path in (*paths, folder / EMBEDDINGS) if path.exists()]


def clear_fits(folder: Path) -> None:
    for fit in _fit_folders(folder / "fits"):
        shutil.rmtree(fit / "scratch", ignore_errors=True)
        for path in (*fit.glob(f".*{UNFINISHED}"), fit / "model.pt", fit / "result.pt", fit / LOCK):
            _remove(path, folder)
    for fit in _fit_folders(folder / "tensorboard"):
        for path in list(fit.glob("*/events.out.tfevents.*")):
            _remove(path, folder)
    shutil.rmtree(folder / EMBEDDINGS, ignore_errors=True)


def _fit_folders(parent: Path) -> list[Path]:
    return [path for path in parent.glob("*") if FIT_NAME.fullmatch(path.name) and path.is_dir()]


def _remove(path: Path, folder: Path) -> None:
    """The file, and the folders below `folder` that it leaves empty."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
    with suppress(OSError):
        for parent in path.relative_to(folder).parents[:-1]:
            (folder / parent).rmdir()


def _names_in_version_1(folder: Path, earlier: dict[str, Any]) -> Iterator[str]:
    """Those results kept no record, so what they wrote follows from their config."""
    config = earlier["config"]
    job = config["run"][0]["job"]["_target_"].rpartition(".")[2]
    yield from ("metrics.json", "report.html", "table.tsv" if job == "compare" else "predictions.tsv")
    if job == "compare" or config.get("within_subject"):
        for path in folder.glob("variants/*/config.json" if job == "compare" else "subjects/*/config.json"):
            if "data_digest" in path.read_text(errors="replace"):
                yield path.relative_to(folder).as_posix()
    if job == "train":
        yield "splits.json"
    if job == "train" and not config.get("within_subject"):
        yield "model.pt"
        yield from (f"tables/table{number}.tsv" for number in (3, 4, 5) if config.get("paper_tables"))
        if config.get("explain", True):
            yield from ("peaks.tsv", "importance_over_time.tsv")
            if (folder / "peaks.tsv").exists() and (peaks := read_table(folder / "peaks.tsv")).find("file"):
                yield from peaks.text("file")
