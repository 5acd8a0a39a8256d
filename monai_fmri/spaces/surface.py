"""Vertices of the cortex, with any subcortical voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from monai_fmri.errors import InputError
from monai_fmri.images.cifti import write_cifti
from monai_fmri.images.gifti import Mesh, write_values
from monai_fmri.images.grayordinates import Grayordinates
from monai_fmri.images.stored_arrays import digest_of
from monai_fmri.spaces.base import SMOOTHING_WIDTHS, Smoother, Space
from monai_fmri.spaces.cortex import Graph, MeshSmoother
from monai_fmri.spaces.lattices import finest_cells
from monai_fmri.tables import Row


@dataclass(frozen=True, eq=False)
class Surface(Space):
    """`meshes` are left and right, or none. They may be one subject's anatomy, so they are never stored."""

    grid: Grayordinates
    input_grid: Grayordinates
    meshes: tuple[Mesh, ...] = ()

    @cached_property
    def graph(self) -> Graph | None:
        graph = Graph.of(self.grid, self.mask, self.meshes) if self.meshes else None
        return graph if graph and len(graph.edges) else None

    @cached_property
    def _smoothers(self) -> dict[float, Smoother]:
        return {}

    @property
    def smoothing_widths(self) -> list[float]:
        """The three narrowest that reach well beyond one edge."""
        edge = np.median(self.graph.lengths) if self.graph else np.inf
        return [width for width in SMOOTHING_WIDTHS if width > 1.5 * edge][:3]

    def _smoother(self, fwhm: float) -> Smoother:
        if fwhm not in self._smoothers:
            self._smoothers[fwhm] = MeshSmoother(self.graph, fwhm) if self.graph else super()._smoother(fwhm)
        return self._smoothers[fwhm]

    def smoothed(self, packed: torch.Tensor, fwhm: float) -> torch.Tensor:
        columns = packed.float().numpy().T
        if fwhm and self.graph:
            step, steps = self.graph.diffusion(fwhm)
            for _ in range(steps):
                columns = step @ columns
        return self.unpack(torch.from_numpy(columns.T.copy()))

    def _patches(self, most: int) -> np.ndarray:
        return finest_cells(self.graph.pieces, self.n_voxels, most) if self.graph else super()._patches(most)

    def neighbourhoods(self, centres: np.ndarray, radius: float) -> np.ndarray:
        if self.graph is None:
            raise InputError("`searchlight` on a surface needs a `mesh`, to measure distances along the cortex.")
        return self.graph.within(centres, radius)

    def local_maxima(self, frame: np.ndarray) -> np.ndarray:
        """Without a mesh, the highest point of each structure."""
        is_top = np.zeros(len(frame), bool)
        if self.graph is None:
            is_top[[span.start + frame[span].argmax() for _, span in self.grid.spans()]] = True
            return is_top
        values, (starts, ends) = frame[self.mask], self.graph.edges.T
        is_top[self.mask] = np.bincount(starts, values[ends] > values[starts], len(values)) == 0
        return is_top

    def place_of(self, point: tuple[int, ...]) -> Row:
        structure, span = next(pair for pair in self.grid.spans() if point[0] < pair[1].stop)
        vertex = int(structure.indices[point[0] - span.start]) if structure.n_vertices else None
        return {"structure": structure.title, "vertex": vertex}

    @property
    def endings(self) -> list[str]:
        return ["_hemi-L.func.gii", "_hemi-R.func.gii"] if self.grid.is_gifti else [".dscalar.nii"]

    def write(
        self,
        paths: Sequence[Path],
        frames: np.ndarray,
        frame_interval: float | None,
        simulated: bool,
        background: float = 0.0,
    ) -> None:
        if self.grid.is_gifti:
            write_values(paths, frames, self.grid, simulated)
        else:
            write_cifti(paths[0], frames, self.grid, simulated)

    @property
    def identity(self) -> object:
        return [self.to_dict(), [digest_of(mesh.coordinates) for mesh in self.meshes]]
