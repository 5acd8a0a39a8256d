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
from monai_fmri.data.signatures import noise_marks, signature_of
from monai_fmri.data.strategy import Strategy
from monai_fmri.errors import InputError
from monai_fmri.files import UNFINISHED, atomic_writer, naming
from monai_fmri.images.cleaning import standardize
from monai_fmri.images.grids import Grid, only_reorients, reorient, resample
from monai_fmri.images.masks import read_mask_on
from monai_fmri.images.voxels import as_volumes, read_chunks
from monai_fmri.spaces.volume import unpack_mask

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

        `checksum` covers every value read, `fingerprint` matches an exact copy, and `signature` an altered one.
        """
        with _PARSING, np.load(self.path.with_suffix(".npz")) as stored:
            return [stored[name] for name in names]

    def mask(self, grid: Grid) -> np.ndarray:
        """The voxels that are stored."""
        return unpack_mask(self.read("mask")[0], grid)

    def brain(self, grid: Grid) -> np.ndarray:
        return unpack_mask(self.read("brain")[0], grid)

    def series(self) -> np.ndarray:
        return mapped(self.path, np.float16).reshape(self.n_frames, -1)

    def is_whole(self) -> bool:
        try:
            return self.path.stat().st_size == 2 * self.n_frames * len(self.read("mean")[0])
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return False


def cache_entry(run: Run, grid: Grid, strategy: Strategy, folder: Path) -> PreparedRun:
    images = [*run.header.files, *(path.with_suffix(".img") for path in run.header.files if path.suffix == ".hdr")]
    # nilearn's strategies also read the sidecar of the confounds.
    others = (
        run.entry.confounds,
        run.entry.confounds and run.entry.confounds.with_suffix(".json"),
        run.entry.brain_mask,
    )
    sources = [path for path in (*images, *others) if path and path.exists()]
    # The change time also moves when a copy keeps a file's size and modification time.
    stamps = [(str(path.resolve()), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in sources]
    key = [FORMAT_VERSION, stamps, grid.key, run.repetition_time, strategy.scale == "none", strategy.confounds]
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    return PreparedRun(folder / "runs" / name[:2] / f"{name}.f16", run.n_frames)


def fill(entry: PreparedRun, run: Run, grid: Grid, strategy: Strategy) -> None:
    if entry.is_whole():
        return
    entry.path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.path.with_suffix(".lock")):
        if entry.is_whole():
            return
        for abandoned in entry.path.parent.glob(f".{entry.path.stem}.*{UNFINISHED}"):
            abandoned.unlink()
        regressors, steady = strategy.regressors(run)
        series, mask = _read_series(run, grid)
        first_values = series[:: max(1, len(series) // 4)].copy()
        checksum, marks = isal_zlib.crc32(series.ravel().data), noise_marks(series, mask)
        mean, deviation = standardize(series, regressors, steady)
        kept = in_brain = deviation > 0
        if run.entry.brain_mask is None and kept.any():
            # A voxel at the edge may be brain in most runs and just too dim in this one, which still has its values.
            in_brain, kept = (kept & _brighter(mean, deviation, share) for share in (BRAIN_SHARE, BRAIN_SHARE / 2))
        if not in_brain.any():
            raise InputError(
                f"{run.entry.image[0]}: no voxel in the analysed grid is finite and varies over time. Check the image, "
                "and that it is in the same space as the others."
            )
        brain = mask.copy()
        brain[mask] = in_brain
        mask[mask] = kept
        with atomic_writer(entry.path) as stream:
            for block in torch.from_numpy(series).split(32):
                frames = block.half().numpy()
                stream.writelines([frames] if kept.all() else (frame[kept] for frame in frames))
        fingerprint = hashlib.sha256(first_values.compress(in_brain, axis=1).tobytes()).hexdigest()[:16]
        with atomic_writer(entry.path.with_suffix(".npz")) as stream:
            statistics = {"mean": mean[kept], "deviation": deviation[kept], "censored": ~steady}
            facts = statistics | {
                "checksum": np.array(checksum),
                "fingerprint": np.array(fingerprint),
                "signature": np.array(signature_of(marks[in_brain], brain)),
            }
            np.savez(stream, mask=np.packbits(mask), brain=np.packbits(brain), allow_pickle=False, **facts)


def _read_series(run: Run, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """`(frames, voxels)` on `grid`, and the flat mask of those voxels: the ones that are finite and ever not zero."""
    source = run.header.grid
    is_same = only_reorients(source, grid)
    position = np.arange(grid.size)
    if is_same:
        position = reorient(as_volumes(position[None], source)[0], source, grid).ravel()
    allowed = read_mask_on(run.entry.brain_mask, grid).ravel() if run.entry.brain_mask else np.ones(grid.size, bool)
    # Flags are kept in the order of the chunks, and the columns to take are found again only when they change.
    usable, found = np.zeros((2, grid.size), bool)
    usable[position] = allowed
    parts, places, columns = [], np.empty(0, int), np.empty(0, int)
    for chunk in read_chunks(run.header):
        if not is_same:
            volumes = np.nan_to_num(as_volumes(chunk, source), posinf=0, neginf=0)
            chunk = np.stack([resample(volume, source, grid).ravel() for volume in volumes])
        low, high = chunk.min(axis=0), chunk.max(axis=0)
        usable &= np.isfinite(low) & np.isfinite(high)
        before, found = found, usable & (found | (low != 0) | (high != 0))
        if not np.array_equal(before, found):
            places = np.flatnonzero(found[position])
            columns = position[places]
        parts.append((places, chunk.take(columns, axis=1)))
    mask = found[position]
    series, start = np.zeros((run.n_frames, len(places)), np.float32), 0
    while parts:
        own, values = parts.pop(0)
        rows = series[start : start + len(values)]
        if own is places:
            rows[:] = values
        else:
            rows[:, np.searchsorted(places, own[mask[own]])] = values[:, mask[own]]
        start += len(values)
    return series, mask


def _brighter(mean: np.ndarray, deviation: np.ndarray, share: float) -> np.ndarray:
    """Air is dark. Data whose mean was already removed have no background to find."""
    dim, bright = np.percentile(mean[deviation > 0], [2, 98])
    has_baseline = bright > 3 * np.median(deviation[deviation > 0]) and dim > -BRAIN_SHARE * bright
    return mean > share * bright if has_baseline else np.ones(len(mean), bool)
