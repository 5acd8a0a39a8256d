"""Volumes, drawn with nilearn over the MNI template or the cohort's own mean image."""

import warnings
from functools import cache

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from nibabel import affines
from numpy.typing import ArrayLike

from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.spaces import is_mni
from monai_fmri.data.store import Store
from monai_fmri.explain.regions import BrainMap
from monai_fmri.images.grids import Grid
from monai_fmri.report.canvas import HIDDEN_BELOW, picture
from monai_fmri.report.page import Picture
from monai_fmri.spaces.volume import Volume

MOST_AVERAGED = 20


@cache
def _template() -> nib.Nifti1Image:
    from nilearn.datasets import MNI152_FILE_PATH

    whole = nib.Nifti1Image.from_filename(MNI152_FILE_PATH)
    return nib.Nifti1Image(np.asarray(whole.dataobj, np.float32)[::2, ::2, ::2], whole.affine @ np.diag([2, 2, 2, 1]))


class VolumeBackdrop:
    def __init__(self, layout: Volume, store: Store, cohort: Cohort) -> None:
        self.layout = layout
        # Resampling an oblique grid to the world's axes would stripe it, so it is drawn along its own.
        sizes, middle = layout.grid.voxel_size, (np.array(layout.grid.shape) - 1) / 2
        corner = affines.apply_affine(layout.grid.affine, middle) - sizes * middle
        self.grid = Grid(layout.grid.shape, affines.from_matvec(np.diag(sizes), corner))
        if is_mni(cohort):
            self.name, self.underlay = "the MNI152 template", _template()
        elif cohort.holds_maps:
            self.name, self.underlay = "their own outline", self.image(layout.mask)
        else:
            step = -(-len(store.runs) // MOST_AVERAGED)
            self.name, self.underlay = "the mean image", self.image(store.mean_image(range(0, len(store.runs), step)))
        self.legend = f"Drawn over {self.name}. Cuts pass through the peak; values under 40% of it are hidden."

    def image(self, volume: np.ndarray) -> nib.Nifti1Image:
        """From a volume of the whole grid or of the box. A margin keeps nilearn from cutting the brain's edge."""
        whole = np.zeros(self.layout.grid.shape, np.float32)
        whole[... if volume.shape == whole.shape else self.layout.box] = volume
        return nib.Nifti1Image(np.pad(whole, 1), self.grid.affine @ affines.from_matvec(np.eye(3), [-1] * 3))

    def view(self, voxel: ArrayLike, figure: Figure) -> dict[str, object]:
        """Cuts through a voxel of the box; a slab too thin for three views is shown face on."""
        figure.set_size_inches(6, 2.3)
        figure.set_layout_engine("none")
        position = affines.apply_affine(self.grid.cropped(self.layout.box).affine, voxel).tolist()
        thinnest = int(np.argmin(self.layout.grid.shape))
        cuts = {"display_mode": "ortho", "cut_coords": position}
        if self.layout.grid.shape[thinnest] < 4:
            cuts = {"display_mode": "xyz"[thinnest], "cut_coords": [position[thinnest]]}
        return {**cuts, "figure": figure, "draw_cross": False, "black_bg": False}

    def outline(self) -> list[Picture]:
        return [_mask_outline(self)]

    def pictures(self, brain_map: BrainMap, signed: bool) -> list[Picture]:
        return [_statistical_map(self, brain_map, signed)]


@picture
def _mask_outline(figure: Figure, backdrop: VolumeBackdrop) -> str:
    from nilearn import plotting

    layout = backdrop.layout
    inside = np.argwhere(layout.box_mask)
    view = backdrop.view(inside[np.linalg.norm(inside - inside.mean(axis=0), axis=1).argmin()], figure)
    with warnings.catch_warnings(action="ignore"):
        plotting.plot_roi(
            backdrop.image(layout.mask), backdrop.underlay, alpha=0.35, cmap="autumn", colorbar=False, dim=0, **view
        )
    return f"The analysed voxels ({layout.n_voxels:,}), in colour, over {backdrop.name}. Grid: {layout.grid}."


@picture
def _statistical_map(figure: Figure, backdrop: VolumeBackdrop, brain_map: BrainMap, signed: bool) -> str:
    from nilearn import plotting

    height, is_positive = brain_map.height(signed), brain_map.volume.min() >= 0
    view = backdrop.view(np.unravel_index(height.argmax(), height.shape), figure)
    with warnings.catch_warnings(action="ignore"):
        plotting.plot_stat_map(
            backdrop.image(brain_map.volume),
            backdrop.underlay,
            threshold=HIDDEN_BELOW * brain_map.peak,
            cmap="YlOrRd" if is_positive else "RdBu_r",
            symmetric_cbar=not is_positive,
            cbar_tick_format="%.2g",
            resampling_interpolation="nearest",
            dim=0,
            **view,
        )
    return brain_map.caption
