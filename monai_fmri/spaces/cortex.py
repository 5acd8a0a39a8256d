"""Neighbours along the cortex: a graph of the mesh's edges, and of adjoining voxels within a subcortical structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from nibabel import affines
from scipy import sparse, spatial
from scipy.sparse import csgraph

from monai_fmri.images.gifti import Mesh
from monai_fmri.images.grayordinates import HEMISPHERES, Grayordinates
from monai_fmri.spaces.base import SIGMA_PER_FWHM, within
from monai_fmri.spaces.lattices import lattice_cells

ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Graph:
    """`positions` in millimetres, `edges` `(edges, 2)` in both directions, and each point's 2 or 3 `dimensions`."""

    positions: np.ndarray
    edges: np.ndarray
    dimensions: np.ndarray

    @classmethod
    def of(cls, grid: Grayordinates, mask: np.ndarray, meshes: Sequence[Mesh]) -> "Graph":
        """Among the points of `mask`. A structure with no mesh has no edges."""
        positions, dimensions, pairs = np.zeros((grid.size, 3)), np.full(grid.size, 2), [np.empty((0, 2), int)]
        mesh_of = dict(zip(HEMISPHERES, meshes, strict=True))
        for structure, span in grid.spans():
            if mesh := mesh_of.get(structure.name):
                point_of = np.full(structure.n_vertices, -1)
                point_of[structure.indices], positions[span] = (
                    np.arange(grid.size)[span],
                    mesh.coordinates[structure.indices],
                )
                pairs.append(point_of[mesh.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)])
            elif grid.volume and not structure.n_vertices:
                voxels = np.column_stack(np.unravel_index(structure.indices, grid.volume.shape))
                positions[span], dimensions[span] = affines.apply_affine(grid.volume.affine, voxels), 3
                pairs.append(span.start + spatial.KDTree(voxels).query_pairs(1.01, output_type="ndarray"))
        packed = np.append(np.where(mask, mask.cumsum() - 1, -1), -1)
        edges = packed[np.vstack(pairs)]
        edges = edges[(edges >= 0).all(axis=1)]
        # Each edge of a mesh lies in two triangles.
        codes = np.unique(np.vstack([edges, edges[:, ::-1]]) @ [grid.size, 1])
        return cls(positions[mask], np.column_stack(np.divmod(codes, grid.size)), dimensions[mask])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.linalg.norm(self.positions[self.edges[:, 0]] - self.positions[self.edges[:, 1]], axis=1)

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """With a weight for each edge."""
        return sparse.csr_array((weights, tuple(self.edges.T)), (len(self.positions),) * 2)

    @cached_property
    def _search(self) -> tuple[spatial.KDTree, sparse.csr_array]:
        return spatial.KDTree(self.positions), self.matrix(self.lengths)

    def within(self, centres: np.ndarray, radius: float) -> np.ndarray:
        """`Space.neighbourhoods` by the shortest path along edges, which is never shorter than the straight line."""
        (tree, lengths), n = self._search, len(self.positions)
        near = np.unique(within(tree, centres, radius))
        near = near[near < n]
        distances = csgraph.dijkstra(
            lengths[near][:, near], indices=np.searchsorted(near, centres), limit=radius + 1e-4
        )
        rows, columns = np.nonzero(np.isfinite(distances))
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        found = np.full((len(centres), places.max() + 1), n)
        found[rows, places] = near[columns]
        return found

    def pieces(self, spacing: float) -> np.ndarray:
        """Lattice cells, each split into its connected parts, so that the two banks of a sulcus stay apart."""
        cells = lattice_cells(self.positions, spacing)
        within = self.matrix(cells[self.edges[:, 0]] == cells[self.edges[:, 1]])
        within.eliminate_zeros()
        return csgraph.connected_components(within, directed=False)[1]

    def middles(self, pieces: np.ndarray) -> np.ndarray:
        """The point nearest to each piece's centre."""
        centres = (
            np.column_stack([np.bincount(pieces, axis) for axis in self.positions.T]) / np.bincount(pieces)[:, None]
        )
        nearest_first = np.linalg.norm(self.positions - centres[pieces], axis=1).argsort(kind="stable")
        return nearest_first[np.unique(pieces[nearest_first], return_index=True)[1]]

    def diffusion(self, fwhm: float) -> tuple[sparse.csr_array, int]:
        """One step of a random walk, and how many make a Gaussian of this width (as in Hagler et al. 2006).

        A walker leaves a point with the probability that gives every step the same variance, however long the edges
        are there. The shortest tenth of edges fall a little short of that, so that few steps are needed.
        """
        starts, n = self.edges[:, 0], len(self.positions)
        degrees = np.bincount(starts, minlength=n)
        variances = np.bincount(starts, self.lengths**2, n) / degrees.clip(1) / self.dimensions
        wanted = (fwhm * SIGMA_PER_FWHM) ** 2
        # Staying with a probability of a fifth or more keeps a walk on a lattice from alternating.
        steps = int(np.ceil(wanted / (0.8 * np.quantile(variances[degrees > 0], 0.1))))
        leaving = np.minimum(wanted / steps / variances.clip(1e-12), 0.8) * (degrees > 0)
        return (self.matrix((leaving / degrees.clip(1))[starts]) + sparse.diags_array(1 - leaving)).tocsr(), steps


class MeshSmoother:
    """A `Smoother` along a graph. It keeps about one point for each `fwhm`, which loses little."""

    def __init__(self, graph: Graph, fwhm: float) -> None:
        kept, (step, steps) = graph.middles(graph.pieces(fwhm)), graph.diffusion(fwhm)
        self.fwhm, self.n_voxels, self.positions = fwhm, len(kept), graph.positions[kept]
        self.matrix = step[kept]
        for _ in range(steps - 1):
            self.matrix = self.matrix @ step
            self.matrix.data[self.matrix.data < 1e-5] = 0
            self.matrix.eliminate_zeros()
        self.matrix = self.matrix.astype(np.float32)

    def __call__(self, packed: torch.Tensor) -> torch.Tensor:
        blocks = packed.reshape(-1, packed.shape[-1]).split(ROWS_AT_ONCE)
        smoothed = np.vstack([(self.matrix @ block.T.contiguous().float().numpy()).T for block in blocks])
        return torch.from_numpy(np.ascontiguousarray(smoothed)).reshape(*packed.shape[:-1], -1)

    def transposed(self, weights: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(weights.numpy() @ self.matrix))
