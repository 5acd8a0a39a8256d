"""The regions between which connectivity is measured: the parcels, or patches of voxels that no values shape."""

from dataclasses import dataclass

import numpy as np
import torch

from monai_fmri.data.store import Store
from monai_fmri.images.connectivity import log_correlation, region_means, upper_triangle

# Parcels are kept as they are up to the first number. The second is a usual parcellation's, and cheap to decompose.
MOST_PARCELS, PATCHES = 512, 128


@dataclass(frozen=True)
class Regions:
    """For each analysed point, its region; `count` for a point that is in none."""

    of_point: np.ndarray
    count: int

    @classmethod
    def of(cls, store: Store) -> "Regions":
        """Only points that every run has: a filled one would correlate in a way that shows it was filled."""
        space, everywhere = store.layout, np.ones(store.n_voxels, bool)
        for run in (run for run, scan in enumerate(store.scans) if scan.lacks_voxels):
            everywhere &= store.columns(run).present
        patches = space.patches(MOST_PARCELS if space.grid.kind == "parcels" else PATCHES)
        used, numbers = np.unique(patches[everywhere], return_inverse=True)
        of_point = np.full(store.n_voxels, len(used))
        of_point[everywhere] = numbers
        return cls(of_point, len(used))

    @property
    def n_connections(self) -> int:
        """With the diagonal, which the logarithm makes informative."""
        return self.count * (self.count + 1) // 2

    def series(self, frames: torch.Tensor) -> torch.Tensor:
        return region_means(frames.float(), torch.from_numpy(self.of_point), self.count)

    def connectivity(self, frames: torch.Tensor, shrinkage: float) -> np.ndarray:
        """`(1, connections)` from packed `(frames, points)`."""
        return upper_triangle(log_correlation(self.series(frames), shrinkage))[None].numpy()
