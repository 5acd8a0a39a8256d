"""Read prepared runs as packed frames."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.data.cache import PreparedRun
from monai_fmri.data.strategy import Strategy
from monai_fmri.images.cleaning import percent_gain
from monai_fmri.spaces.base import Space

REMEMBERED_BYTES = 2**27
FRAMES_AT_ONCE = 16
UNCOPIED_VALUES = 2**22
SMALL_RUN_VALUES = 2**18


def empty(*shape: int) -> torch.Tensor:
    """NumPy asks the system for huge pages, which fill several times faster than PyTorch's small ones."""
    return torch.from_numpy(np.empty(shape, np.float32))


class FrameSource(Protocol):
    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        """A new tensor with a row for each of `frames`."""


@dataclass(frozen=True)
class Columns:
    """How a run's stored voxels map to the layout's: `stored[kept]` fills `packed[present]`."""

    kept: np.ndarray
    present: np.ndarray
    gain: torch.Tensor | None
    offset: torch.Tensor | None

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.kept.all() and self.present.all())


@dataclass(frozen=True)
class Scan:
    """What identifies a run's content (see `PreparedRun.read`), its censored frames, and whether it lacks voxels."""

    checksum: int
    fingerprints: list[str]
    signature: str
    censored: np.ndarray
    lacks_voxels: bool


@dataclass
class Store:
    """A cohort's prepared runs, in the order of its runs. What a run lacks reads as zero: see `features.missing`."""

    runs: list[PreparedRun]
    layout: Space
    strategy: Strategy
    scans: list[Scan]
    notes: list[str] = field(default_factory=list)
    mask_name: str = ""
    # Pairs of subjects who have the same scan.
    copies: list[tuple[str, str]] = field(default_factory=list)
    _columns: dict[int, Columns] = field(default_factory=dict, repr=False)
    _held: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def n_voxels(self) -> int:
        return self.layout.n_voxels

    @property
    def identity(self) -> list[object]:
        """Changes when the scans, the mask or the cleaning do."""
        return [[scan.checksum for scan in self.scans], self.layout.identity, vars(self.strategy)]

    @property
    def lacks_voxels(self) -> bool:
        return any(scan.lacks_voxels for scan in self.scans)

    def statistics(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        """Packed mean and deviation of the run's intensities."""
        return self._statistics(run, self.columns(run))

    def _statistics(self, run: int, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        packed = np.zeros((2, self.n_voxels), np.float32)
        for row, stored in zip(packed, self.runs[run].read("mean", "deviation"), strict=True):
            row[columns.present] = stored[columns.kept]
        return packed[0], packed[1]

    def columns(self, run: int) -> Columns:
        """Threads share what is remembered, so it enters only once it is complete."""
        if columns := self._columns.get(run):
            return columns
        if len(self._columns) * 10 * self.n_voxels > REMEMBERED_BYTES:
            self._columns.clear()
        own = self.runs[run].mask(self.layout.grid)
        columns = Columns(self.layout.mask[own], own[self.layout.mask], None, None)
        if self.strategy.scale != "zscore":
            mean, deviation = self._statistics(run, columns)
            is_raw = self.strategy.scale != "percent"
            gain = torch.from_numpy(deviation if is_raw else percent_gain(mean, deviation))
            columns = Columns(columns.kept, columns.present, gain, torch.from_numpy(mean) if is_raw else None)
        self._columns[run] = columns
        return columns

    def frames(self, run: int, frames: np.ndarray) -> torch.Tensor:
        """`(frames, voxels)`: half precision if z-scored, else single."""
        columns = self.columns(run)
        values = self._standardized(run, frames, columns)
        if columns.gain is not None:
            values = values.float().mul_(columns.gain)
        return values if columns.offset is None else values.add_(columns.offset)

    def series(self, run: int) -> torch.Tensor:
        """All frames in single precision, read in blocks so that no second copy of the run is held."""
        series, step = empty(self.runs[run].n_frames, self.n_voxels), 1 + UNCOPIED_VALUES // self.n_voxels
        for start in range(0, len(series), step):
            block = series[start : start + step]
            block.copy_(self.frames(run, start + np.arange(len(block))))
        return series

    def project(self, run: int, weights: torch.Tensor) -> torch.Tensor:
        """`series(run) @ weights.T`, by moving the few weights to the stored voxels instead of the reverse."""
        columns, stored = self.columns(run), torch.from_numpy(self._stored(run))
        moved = weights if columns.gain is None else weights * columns.gain
        if not columns.is_whole:
            sources = np.full(stored.shape[1], self.layout.n_voxels)
            sources[columns.kept] = np.flatnonzero(columns.present)
            moved = functional.pad(moved, (0, 1)).index_select(1, torch.from_numpy(sources))
        single = empty(FRAMES_AT_ONCE, stored.shape[1])
        scores = torch.cat([single[: len(block)].copy_(block) @ moved.T for block in stored.split(FRAMES_AT_ONCE)])
        return scores if columns.offset is None else scores + weights @ columns.offset

    def weighted_sums(self, run: int, weights: torch.Tensor) -> torch.Tensor:
        """`weights`, `(rows, frames)`, times the run's departures from its mean; zero for a voxel that it lacks."""
        columns, stored = self.columns(run), torch.from_numpy(self._stored(run))
        sums, single = torch.zeros(len(weights), stored.shape[1]), empty(FRAMES_AT_ONCE, stored.shape[1])
        for own, block in zip(weights.split(FRAMES_AT_ONCE, dim=1), stored.split(FRAMES_AT_ONCE), strict=True):
            sums.addmm_(own, single[: len(block)].copy_(block))
        packed = np.zeros((len(weights), self.n_voxels), np.float32)
        packed[:, columns.present] = sums.numpy()[:, columns.kept]
        return torch.from_numpy(packed) if columns.gain is None else torch.from_numpy(packed) * columns.gain

    def _stored(self, run: int) -> np.ndarray:
        """Small runs, such as of parcels, are held in memory: opening one takes longer than reading a window of it."""
        if run in self._held:
            return self._held[run]
        stored = self.runs[run].series()
        if stored.size <= SMALL_RUN_VALUES and stored.nbytes * len(self.runs) <= REMEMBERED_BYTES:
            self._held[run] = stored.copy()
        return stored

    def _standardized(self, run: int, frames: np.ndarray, columns: Columns) -> torch.Tensor:
        stored = self._stored(run)
        if columns.is_whole:
            # A large stretch is worth keeping its file open for. The mapping is private, so writes do not reach it.
            is_stretch = len(frames) * stored.shape[1] > UNCOPIED_VALUES and (np.diff(frames) == 1).all()
            return torch.from_numpy(stored[frames[0] : frames[-1] + 1] if is_stretch else stored[frames])
        packed = np.zeros((len(frames), self.layout.n_voxels), np.float16)
        for row, frame in zip(packed, frames, strict=True):
            row[columns.present] = stored[frame][columns.kept]
        return torch.from_numpy(packed)

    def mean_image(self, runs: range | list[int]) -> np.ndarray:
        """The mean intensity on the whole grid, outside the mask too."""
        total = np.zeros(self.layout.grid.shape, np.float32)
        for run in runs:
            total[self.runs[run].mask(self.layout.grid)] += self.runs[run].read("mean")[0]
        return total / len(runs)

    def intensity_scale(self, runs: list[int]) -> tuple[float, float]:
        """One mean and deviation over all voxels of the box, background included."""
        moments = np.zeros(2)
        for run in runs:
            mean, deviation = (values.astype(float) for values in self.statistics(run))
            moments += [mean.sum(), (mean**2 + deviation**2).sum()]
        first, second = moments / (len(runs) * np.prod(self.layout.shape))
        return float(first), float(np.sqrt(second - first**2))
