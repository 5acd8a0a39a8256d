"""The cache of prepared runs: in-brain voxels, z-scored, in half precision, one frame after another.

An entry depends on its source files, its grid and its regressors, but not on masks, windows or labels, so
experiments share it.
"""

import hashlib
import json
import mmap
import os
import tempfile
import threading
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from isal import isal_zlib

from monai_fmri.cohorts.records import Run
from monai_fmri.data.reading import map_values, read_series
from monai_fmri.data.signatures import noise_marks, signature_of
from monai_fmri.data.strategy import Strategy
from monai_fmri.errors import InputError
from monai_fmri.files import UNFINISHED, atomic_writer, naming
from monai_fmri.images.cleaning import standardize
from monai_fmri.images.geometry import Geometry
from monai_fmri.images.stored_arrays import digest_of
from monai_fmri.spaces.base import unpack_mask

FORMAT_VERSION = 2
BRAIN_SHARE = 0.15
# NumPy parses an array's header with `ast`, which in Python 3.11 can fail when two threads are in it.
_PARSING = threading.Lock()


def cache_folder(cache_dir: str | Path | None) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "monai_fmri"
    return Path(cache_dir or home).expanduser()


def mapped(path: Path, dtype: type) -> np.ndarray:
    """Map a file anew for each read, so that neither memory nor open files grow with the cohort."""
    with path.open("rb", buffering=0) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), dtype)


def spilled(parts: Iterable[np.ndarray], cache_dir: str | Path | None) -> np.ndarray:
    """`parts` joined along their first axis, in a nameless file in the cache, so that memory stays flat."""
    folder = cache_folder(cache_dir)
    with tempfile.TemporaryFile(dir=folder) as file:
        for part in parts:
            with naming(folder):
                file.write(np.ascontiguousarray(part).data)
                file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), 0), part.dtype).reshape(-1, *part.shape[1:])


@dataclass(frozen=True)
class PreparedRun:
    """`path` holds the frames, and the `.npz` beside it the rest."""

    path: Path
    n_frames: int

    def read(self, *names: str) -> list[np.ndarray]:
        """Some of `mask` and `brain` (as bits), `mean`, `deviation`, `censored`, and what identifies the scan.

        `checksum` covers every value read, `fingerprint` matches an exact copy (of each map), and `signature`
        an altered one.
        """
        with _PARSING, np.load(self.path.with_suffix(".npz")) as stored:
            return [stored[name] for name in names]

    def mask(self, grid: Geometry) -> np.ndarray:
        """The voxels that are stored."""
        return unpack_mask(self.read("mask")[0], grid)

    def brain(self, grid: Geometry) -> np.ndarray:
        return unpack_mask(self.read("brain")[0], grid)

    def series(self) -> np.ndarray:
        return mapped(self.path, np.float16).reshape(self.n_frames, -1)

    def is_whole(self) -> bool:
        try:
            return self.path.stat().st_size == 2 * self.n_frames * len(self.read("mean")[0])
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return False


def cache_entry(run: Run, grid: Geometry, strategy: Strategy, folder: Path) -> PreparedRun:
    files = list(dict.fromkeys(path for header in run.headers for path in header.files))
    images = dict.fromkeys([*files, *(path for header in run.headers for path in header.sources)])
    # nilearn's strategies also read the sidecar of the confounds.
    confounds = (run.entry.confounds, run.entry.confounds and run.entry.confounds.with_suffix(".json"))
    masks = (run.entry.brain_mask, *(one.entry.brain_mask for one in run.maps))
    sources = [path for path in (*images, *confounds, *masks) if path and path.exists()]
    # The change time also moves when a copy keeps a file's size and modification time.
    stamps = [(str(path.resolve()), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in sources]
    key = [FORMAT_VERSION, stamps, grid.key, run.repetition_time, strategy.scale == "none", strategy.confounds]
    key += [run.header.absent, [(files.index(one.header.files[0]), one.frame) for one in run.maps]]
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    return PreparedRun(folder / "runs" / name[:2] / f"{name}.f16", run.n_frames)


def fill(entry: PreparedRun, run: Run, grid: Geometry, strategy: Strategy) -> None:
    if entry.is_whole():
        return
    entry.path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.path.with_suffix(".lock")):
        if entry.is_whole():
            return
        for abandoned in entry.path.parent.glob(f".{entry.path.stem}.*{UNFINISHED}"):
            abandoned.unlink()
        series, kept, facts = _of_maps(run, grid) if run.maps else _cleaned(run, grid, strategy)
        with atomic_writer(entry.path) as stream:
            for block in torch.from_numpy(series).split(32):
                frames = block.half().numpy()
                stream.writelines([frames] if kept.all() else (frame[kept] for frame in frames))
        with atomic_writer(entry.path.with_suffix(".npz")) as stream:
            np.savez(stream, allow_pickle=False, **{name: np.array(value) for name, value in facts.items()})


def _cleaned(run: Run, grid: Geometry, strategy: Strategy) -> tuple[np.ndarray, np.ndarray, dict[str, object]]:
    """The series, which of its columns to store, and what `PreparedRun.read` gives."""
    regressors, steady = strategy.regressors(run)
    series, mask = read_series(run, grid)
    first_values = series[:: max(1, len(series) // 4)].copy()
    checksum, marks = isal_zlib.crc32(series.ravel().data), noise_marks(series, mask, grid.kind == "parcels")
    mean, deviation = standardize(series, regressors, steady)
    kept = in_brain = deviation > 0
    if grid.kind == "volume" and run.entry.brain_mask is None and kept.any():
        # A voxel at the edge may be brain in most runs and just too dim in this one, which still has its values.
        in_brain, kept = (kept & _brighter(mean, deviation, share) for share in (BRAIN_SHARE, BRAIN_SHARE / 2))
    if not in_brain.any():
        raise InputError(
            f"{run.entry.image[0]}: no {'parcel' if grid.kind == 'parcels' else 'voxel'} in the analysed grid is "
            f"finite "
            "and varies over time. Check the image, and that it is in the same space as the others."
        )
    brain = mask.copy()
    brain[mask] = in_brain
    mask[mask] = kept
    facts = {"mask": np.packbits(mask), "brain": np.packbits(brain), "mean": mean[kept], "deviation": deviation[kept]}
    fingerprint = digest_of(first_values.compress(in_brain, axis=1))
    signature = signature_of(marks[:, in_brain].ravel(), np.tile(brain, len(marks)))
    return (
        series,
        kept,
        facts | {"censored": ~steady, "checksum": checksum, "fingerprint": fingerprint, "signature": signature},
    )


def _of_maps(run: Run, grid: Geometry) -> tuple[np.ndarray, np.ndarray, dict[str, object]]:
    """As `_cleaned`. A point that one map lacks is dropped from all of the run's, so a gap cannot tell their class."""
    mask, parts = np.ones(grid.size, bool), []
    for one in run.maps:
        values = map_values(one, grid)
        mask &= (present := np.isfinite(values))
        parts.append((np.packbits(present), values[present]))
    if not mask.any():
        raise InputError(f"{run.entry.image[0]}: the maps of {run.name} have no analysed point in common.")
    maps = np.stack([values[mask[unpack_mask(bits, grid).ravel()]] for bits, values in parts])
    # Half precision has a narrow range. Scaling by a power of two brings values into it, and rounds none.
    scale = np.float32(2.0 ** np.ceil(np.log2(max(np.abs(maps).max(), 1e-30)) - 12))
    facts: dict[str, object] = {
        "mask": np.packbits(mask),
        "brain": np.packbits(mask),
        "mean": np.zeros(maps.shape[1], np.float32),
        "deviation": np.full(maps.shape[1], scale),
        "censored": np.zeros(len(maps), bool),
        "checksum": isal_zlib.crc32(maps.ravel().data),
        "fingerprint": " ".join(digest_of(values) for _, values in parts),
        "signature": "",
    }
    return maps / scale, np.ones(maps.shape[1], bool), facts


def _brighter(mean: np.ndarray, deviation: np.ndarray, share: float) -> np.ndarray:
    """Air is dark. Data whose mean was already removed have no background to find."""
    dim, bright = np.percentile(mean[deviation > 0], [2, 98])
    has_baseline = bright > 3 * np.median(deviation[deviation > 0]) and dim > -BRAIN_SHARE * bright
    return mean > share * bright if has_baseline else np.ones(len(mean), bool)
