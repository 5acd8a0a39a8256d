"""Brain figures, drawn with nilearn over the cohort's own mean image."""

import warnings

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from nibabel import affines
from numpy.typing import ArrayLike

from monai_fmri.data.store import Store
from monai_fmri.explain.regions import BrainMap
from monai_fmri.images.grids import Grid
from monai_fmri.report.canvas import picture
from monai_fmri.report.page import Block, Table, Text
from monai_fmri.tables import Row

MOST_AVERAGED = 20
MOST_DRAWN = 12


class Backdrop:
    def __init__(self, store: Store) -> None:
        self.layout = layout = store.layout
        # Resampling an oblique grid to the world's axes would stripe it, so it is drawn along its own.
        sizes, middle = layout.grid.voxel_size, (np.array(layout.grid.shape) - 1) / 2
        corner = affines.apply_affine(layout.grid.affine, middle) - sizes * middle
        self.grid = Grid(layout.grid.shape, affines.from_matvec(np.diag(sizes), corner))
        step = -(-len(store.runs) // MOST_AVERAGED)
        self.mean = store.mean_image(range(0, len(store.runs), step))

    def image(self, volume: np.ndarray) -> nib.Nifti1Image:
        """From a volume of the whole grid or of the box. A margin keeps nilearn from cutting the brain's edge."""
        whole = np.zeros(self.layout.grid.shape, np.float32)
        whole[... if volume.shape == whole.shape else self.layout.box] = volume
        return nib.Nifti1Image(np.pad(whole, 1), self.grid.affine @ affines.from_matvec(np.eye(3), [-1] * 3))

    def view(self, voxel: ArrayLike, figure: Figure) -> dict[str, object]:
        """Cuts through a voxel of the box; a slab too thin for three views is shown face on."""
        figure.set_size_inches(6, 2.3)
        position = affines.apply_affine(self.grid.cropped(self.layout.box).affine, voxel).tolist()
        thinnest = int(np.argmin(self.layout.grid.shape))
        cuts = {"display_mode": "ortho", "cut_coords": position}
        if self.layout.grid.shape[thinnest] < 4:
            cuts = {"display_mode": "xyz"[thinnest], "cut_coords": [position[thinnest]]}
        return {**cuts, "figure": figure, "draw_cross": False, "black_bg": False}


@picture("png")
def mask_outline(figure: Figure, backdrop: Backdrop) -> str:
    from nilearn import plotting

    layout = backdrop.layout
    inside = np.argwhere(layout.box_mask)
    view = backdrop.view(inside[np.linalg.norm(inside - inside.mean(axis=0), axis=1).argmin()], figure)
    with warnings.catch_warnings(action="ignore"):
        mean = backdrop.image(backdrop.mean)
        plotting.plot_roi(backdrop.image(layout.mask), mean, alpha=0.35, cmap="autumn", colorbar=False, dim=0, **view)
    return f"The analysed voxels ({layout.n_voxels:,}), in colour, over the mean image. Grid: {layout.grid}."


@picture("png")
def statistical_map(figure: Figure, backdrop: Backdrop, brain_map: BrainMap, signed: bool) -> str:
    from nilearn import plotting

    height = np.abs(brain_map.volume) if signed else brain_map.volume
    view = backdrop.view(np.unravel_index(height.argmax(), height.shape), figure)
    with warnings.catch_warnings(action="ignore"):
        plotting.plot_stat_map(
            backdrop.image(brain_map.volume),
            backdrop.image(backdrop.mean),
            threshold=0.4 * float(np.abs(brain_map.volume).max()),
            cmap="RdBu_r",
            symmetric_cbar=True,
            cbar_tick_format="%.1g",
            resampling_interpolation="nearest",
            dim=0,
            **view,
        )
    return f"{', '.join(filter(None, [brain_map.name, brain_map.detail]))} ({brain_map.file})"


def map_blocks(
    backdrop: Backdrop,
    maps: list[BrainMap],
    introductions: dict[str, str],
    peaks: list[Row],
    signed: bool = False,
) -> list[Block]:
    blocks: list[Block] = []
    for kind, introduction in introductions.items():
        if drawn := [brain_map for brain_map in maps if brain_map.kind == kind and brain_map.volume.any()]:
            more = f" The first {MOST_DRAWN} are drawn; all are in maps/." if len(drawn) > MOST_DRAWN else ""
            blocks.append(Text(f"{introduction} Cuts pass through the peak; values under 40% of it are hidden.{more}"))
            blocks.append([statistical_map(backdrop, brain_map, signed) for brain_map in drawn[:MOST_DRAWN]])
    if peaks:
        columns = [column for column in peaks[0] if column != "file"]
        rows = [[f"{row[key]:.3g}" if key == "value" else row[key] for key in columns] for row in peaks]
        blocks.append(Table(columns, rows, "Peaks, in millimetres (peaks.tsv)", folded=len(rows) > 12))
    return blocks
