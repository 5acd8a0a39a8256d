"""A simulated brain in MNI space, and the scans of one subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel import affines
from numpy.typing import ArrayLike
from scipy import ndimage, signal

from monai_fmri.cohorts.confounds import MOTION
from monai_fmri.files import Json, require_empty, write_json
from monai_fmri.images.grids import Grid, reorient
from monai_fmri.images.nifti import write_image
from monai_fmri.images.resampling import resample
from monai_fmri.tables import write_table

FIELD_OF_VIEW = np.array([168.0, 192.0, 148.0])
CENTRE = np.array([0.0, -17.0, 8.0])
REGION_SIGMA = 11.0
# Approximate MNI coordinates of well-separated cortical regions.
REGIONS = [
    (-40, -22, 56), (40, -54, -18), (-54, -20, 4), (42, 32, 28), (-26, -88, 4), (40, -22, 56), (-44, 26, 16),
    (54, -20, 4), (26, -88, 4), (-40, -54, -18), (0, 48, 8), (0, -58, 40), (0, 12, 48), (-46, -62, 32), (46, -62, 32),
    (-24, 0, -20), (24, 0, -20), (0, -30, 64), (0, -30, 0), (0, -66, -30), (-30, 16, 52), (48, 12, 0), (0, 44, 42),
    (0, -90, 30),
]  # fmt: skip


class Brain:
    def __init__(self, voxel_size: float = 12.0, shape: Sequence[int] | None = None, orientation: str = "RAS") -> None:
        from nilearn.datasets import load_mni152_template

        sides = np.array(shape) if shape else np.round(FIELD_OF_VIEW / voxel_size).astype(int)
        sizes = FIELD_OF_VIEW / sides if shape else np.full(3, float(voxel_size))
        self.grid = Grid(tuple(sides.tolist()), affines.from_matvec(np.diag(sizes), CENTRE - sizes * (sides - 1) / 2))
        flip = affines.from_matvec(np.diag([-1, 1, 1]), [sides[0] - 1, 0, 0])
        self.stored_grid = Grid(self.grid.shape, self.grid.affine @ flip) if orientation == "LAS" else self.grid
        template = load_mni152_template(resolution=1)
        coarse = np.asarray(template.dataobj, np.float32)[::2, ::2, ::2]
        anatomy = resample(coarse, Grid(coarse.shape, template.affine @ np.diag([2, 2, 2, 1])), self.grid)
        self.mask = anatomy > 0.3 * anatomy.max()
        self.baseline = (700 + 500 * anatomy[self.mask] / anatomy.max()).astype(np.float32)
        self.coordinates = affines.apply_affine(self.grid.affine, np.argwhere(self.mask))

    def blob(self, centre: ArrayLike, spread: float) -> np.ndarray:
        return np.exp(-((self.coordinates - centre) ** 2).sum(axis=1) / (2 * spread**2)).astype(np.float32)

    def smooth_fields(self, count: int, sigma: float, random: np.random.Generator) -> np.ndarray:
        """`(count, voxels)` of unit variance, correlated over `sigma` millimetres."""
        white = random.standard_normal((count, *self.grid.shape), dtype=np.float32)
        fields = ndimage.gaussian_filter(white, [0, *(sigma / self.grid.voxel_size)], truncate=2.5)[:, self.mask]
        return fields / fields.std()

    def write(self, path: Path, series: np.ndarray, repetition_time: float) -> None:
        volumes = np.zeros((*self.grid.shape, len(series)), np.int16)
        volumes[self.mask] = np.round(10 * series.T)
        stored = reorient(volumes, self.grid, self.stored_grid)
        write_image(path, stored, self.stored_grid, repetition_time=repetition_time, simulated=True)


@dataclass
class Subject:
    """Noise, drift and motion are in percent of the baseline; `movement` scales head motion."""

    brain: Brain
    random: np.random.Generator
    noise: float = 1.0
    movement: float = 1.0

    def __post_init__(self) -> None:
        self.shift = self.random.normal(0, 3, 3)
        self.gain = float(self.random.lognormal(0, 0.15))
        self.networks = self.brain.smooth_fields(8, 16, self.random)

    def pattern(self, region: Sequence[float], spread: float = REGION_SIGMA) -> np.ndarray:
        """A Gaussian of `spread` millimetres round this subject's own version of the region."""
        return self.gain * self.brain.blob(self.shift + region, spread)

    def scan(self, courses: np.ndarray, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Series `(frames, voxels)` for `courses @ patterns` in percent, and motion `(frames, 6)`."""
        random, n_frames = self.random, len(courses)
        local = self.brain.smooth_fields(n_frames, 5, random)
        shared = random.standard_normal((n_frames, 6), dtype=np.float32) @ self.networks[:6]
        correlated = signal.lfilter(*np.array([[0.9, 0], [1, -0.4]], np.float32), 0.5 * local + 0.2 * shared, axis=0)
        noise = self.noise * (correlated + 0.7 * random.standard_normal(local.shape, dtype=np.float32))
        jerks = random.standard_normal((n_frames, 6)) * (0.02 + 0.25 * (random.random((n_frames, 1)) < 0.01))
        motion = self.movement * np.cumsum(jerks, axis=0) * [1, 1, 1, 0.02, 0.02, 0.02]
        drift = np.linspace(-1, 1, n_frames, dtype=np.float32)[:, None] * random.normal(0, 0.6) * self.networks[6]
        artefact = motion[:, 2:3].astype(np.float32) * self.networks[7]
        percent = courses.astype(np.float32) @ patterns + noise + drift + artefact
        return self.brain.baseline * (1 + percent / 100), motion


def start_folder(folder: Path, truth: Json) -> None:
    """Begin a data set, and record in `simulation.json` what is planted in it."""
    require_empty(folder)
    name = f"Simulated {truth['design']} cohort, seed {truth['seed']}"
    write_json(folder / "dataset_description.json", {"Name": name, "BIDSVersion": "1.9.0"})
    write_json(folder / "simulation.json", {"format_version": 1, "simulated": True, **truth})


def write_bids_run(
    stem: Path, brain: Brain, scan: tuple[np.ndarray, np.ndarray], repetition_time: float, events: list[Json]
) -> None:
    series, motion = scan
    brain.write(Path(f"{stem}_bold.nii.gz"), series, repetition_time)
    write_json(Path(f"{stem}_bold.json"), {"RepetitionTime": repetition_time, "TaskName": "simulated"})
    write_table(Path(f"{stem}_events.tsv"), events)
    write_table(Path(f"{stem}_desc-confounds_timeseries.tsv"), (dict(zip(MOTION, row, strict=True)) for row in motion))
