"""Surfaces, drawn with nilearn on their mesh."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from monai_fmri.explain.regions import BrainMap
from monai_fmri.images.gifti import Mesh
from monai_fmri.images.grayordinates import HEMISPHERES, Grayordinates
from monai_fmri.report.canvas import HIDDEN_BELOW, picture
from monai_fmri.report.page import Picture
from monai_fmri.spaces.cortex import Graph
from monai_fmri.spaces.lattices import finest_cells
from monai_fmri.spaces.surface import Surface

# Of a hemisphere. Matplotlib draws triangles one by one, and a small figure shows no more.
MOST_VERTICES = 3000
VIEWS = ((0, "lateral"), (0, "medial"), (1, "medial"), (1, "lateral"))


@dataclass(frozen=True)
class Coarse:
    """A mesh with neighbouring vertices merged: `merged_into` gives each one's new number."""

    coordinates: np.ndarray
    faces: np.ndarray
    merged_into: np.ndarray

    @classmethod
    def of(cls, mesh: Mesh) -> "Coarse":
        count = len(mesh.coordinates)
        graph = Graph.of(Grayordinates.of_hemispheres(count, count), np.arange(2 * count) < count, [mesh, mesh])
        merged = finest_cells(graph.pieces, count, MOST_VERTICES)
        faces = merged[mesh.faces]
        return cls(
            mesh.coordinates[graph.middles(merged)], faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)], merged
        )

    def strongest(self, values: np.ndarray) -> np.ndarray:
        """For each new vertex, its value furthest from zero, so that no peak is averaged away."""
        weakest_first, merged = np.abs(values).argsort(), np.zeros(len(self.coordinates))
        merged[self.merged_into[weakest_first]] = values[weakest_first]
        return merged


class SurfaceBackdrop:
    def __init__(self, layout: Surface) -> None:
        self.layout = layout
        self.legend = "There is no mesh to draw them on; they are in maps/."
        if layout.meshes:
            self.legend = "The left hemisphere is on the left; values under 40% of the peak are hidden."
            self.legend += " Subcortical voxels are only in the files." if layout.grid.volume else ""

    @cached_property
    def meshes(self) -> list[Coarse]:
        return [Coarse.of(mesh) for mesh in self.layout.meshes]

    def hemispheres(self, frame: np.ndarray) -> list[np.ndarray]:
        whole = {name: np.zeros(len(mesh.merged_into)) for name, mesh in zip(HEMISPHERES, self.meshes, strict=True)}
        for structure, span in self.layout.grid.spans():
            if structure.name in whole:
                whole[structure.name][structure.indices] = frame[span]
        return [mesh.strongest(values) for mesh, values in zip(self.meshes, whole.values(), strict=True)]

    def outline(self) -> list[Picture]:
        caption = f"In colour, the cortex among the analysed {self.layout}."
        return [_four_views(self, 0.6 * self.layout.mask, 1.0, caption, False)] if self.meshes else []

    def pictures(self, brain_map: BrainMap, signed: bool) -> list[Picture]:
        return [_four_views(self, brain_map.volume, brain_map.peak, brain_map.caption, True)] if self.meshes else []


@picture
def _four_views(
    figure: Figure, backdrop: SurfaceBackdrop, frame: np.ndarray, peak: float, caption: str, has_scale: bool
) -> str:
    from nilearn import plotting

    figure.set_size_inches(6, 1.5)
    figure.set_layout_engine("none")
    hemispheres = backdrop.hemispheres(frame)
    for place, (side, view) in enumerate(VIEWS):
        axes, mesh = figure.add_axes((0.22 * place, 0, 0.22, 1), projection="3d"), backdrop.meshes[side]
        plotting.plot_surf(
            (mesh.coordinates, mesh.faces),
            hemispheres[side],
            _shading(mesh),
            hemi=("left", "right")[side],
            view=view,
            cmap="RdBu_r",
            threshold=HIDDEN_BELOW * peak,
            vmin=-peak,
            vmax=peak,
            colorbar=False,
            axes=axes,
            figure=figure,
        )
        axes.set_rasterized(True)
    if has_scale:
        figure.colorbar(ScalarMappable(Normalize(-peak, peak), "RdBu_r"), figure.add_axes((0.89, 0.15, 0.015, 0.7)))
    return caption


def _shading(mesh: Coarse) -> np.ndarray:
    """Darker where the cortex turns away from a viewer on the x axis, which shows its folds."""
    first, second, third = mesh.coordinates[mesh.faces.T]
    normals = np.zeros_like(mesh.coordinates)
    np.add.at(normals, mesh.faces, np.cross(second - first, third - first)[:, None])
    return 0.65 - 0.5 * np.abs(normals[:, 0]) / np.linalg.norm(normals, axis=1).clip(1e-12)
