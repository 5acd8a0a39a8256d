"""Linear kernels between subjects, from their responses and their connectivity."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch

from monai_fmri.features.subjects import Subjects

VALUES_AT_ONCE = 2**22
# Past this many values in all kernels, about 900 subjects of four trial types, each kind of predictor gets only one.
MOST_KERNEL_VALUES = 2**25
# For a stretch of voxels or connections: `(blocks, subjects, values)`, the factors that scaled them, and the means.
Stretch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def contrasts_of(counts: np.ndarray) -> np.ndarray:
    """`(contrasts, types)`: each type, their mean, and each type against the rest, weighted by trial `counts`.

    Four types also get pair against pair, which in the AX-CPT are the contrasts of cue and of probe.
    """
    n_types = len(counts)
    identity, weights = np.eye(n_types), counts + 1e-9
    sides = list(identity) if n_types > 1 else []
    if n_types == 4:
        sides += [identity[list(pair)].sum(axis=0) for pair in combinations(range(4), 2) if 0 in pair]
    differences = [side * weights / (side @ weights) - (1 - side) * weights / ((1 - side) @ weights) for side in sides]
    return np.array([*identity, weights / weights.sum(), *differences], np.float32)


class LinearKernels:
    """A *block* is one contrast at one smoothing, or the connections. `mixing`, `(kernels, blocks)`, averages blocks.

    There is a kernel for each block, one for all types side by side at each smoothing, and one for those with the
    connections. Blocks are scaled over the subjects of `X`, so that a kernel's diagonal is 1 on average: responses
    voxel by voxel, and connections, which share a unit, all by one factor. What a subject lacks counts as the mean.
    """

    def __init__(self, X: Subjects, widths: Sequence[float]) -> None:
        self.X, self.n_types = X, len(X.samples.classes)
        self.widths = list(widths) if self.n_types else []
        self.contrasts = torch.from_numpy(contrasts_of(X.counts[X.rows].sum(axis=0)))
        self.mixing = torch.from_numpy(self._mixing()).float()

    def _mixing(self) -> np.ndarray:
        of_responses = len(self.widths) * len(self.contrasts)
        blocks = np.eye(of_responses + bool(self.X.regions))
        by_level = blocks[:of_responses].reshape(len(self.widths), len(self.contrasts), len(blocks))
        side_by_side = [level[: self.n_types].mean(axis=0) for level in by_level]
        kernels = [*blocks, *side_by_side]
        if of_responses and len(kernels) * len(self.X) ** 2 > MOST_KERNEL_VALUES:
            side_by_side = [blocks[:of_responses].mean(axis=0)]
            kernels = [*blocks[of_responses:], *side_by_side]
        return np.array(kernels + [(one + blocks[-1]) / 2 for one in side_by_side if self.X.regions])

    def matrices(self, others: Sequence[int] | np.ndarray = ()) -> np.ndarray:
        """`(kernels, subjects of X and then the rows `others`, subjects of X)`."""
        rows, n = np.array([*self.X.rows, *others]), len(self.X)
        kernels = torch.zeros(len(self.mixing), len(rows), n)
        for mixing, stretches in self._sources(rows):
            users = mixing.any(dim=1).nonzero()[:, 0].tolist()
            if len(users) > mixing.shape[1]:  # Each block's products are taken once, for all the kernels that use it.
                products = torch.zeros(mixing.shape[1], len(rows), n)
                for values, _, _ in stretches:
                    products.baddbmm_(values, values[:, :n].mT)
                kernels.flatten(1).addmm_(mixing, products.flatten(1))
                continue
            for values, _, _ in stretches:
                joined = values.transpose(0, 1).flatten(1)
                for user in users:
                    kernels[user].addmm_(joined, joined[:n].T, alpha=float(mixing[user, 0]))
        return kernels.numpy()

    def primal(self, duals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `(kernels, columns, subjects)`: weights `(columns, values)` and the means, laid out as `X.vector`."""
        space, found = self.X.space, []
        for mixing, stretches in self._sources(self.X.rows):
            by_block = torch.einsum("kb,kcs->bcs", mixing, torch.from_numpy(duals).float())
            found.append(torch.cat([by_block @ values * scale for values, scale, _ in stretches], dim=2))
        weights, means = [], []
        if self.widths:
            by_type = torch.zeros(duals.shape[1], self.n_types, space.n_voxels)
            for fwhm, of_contrasts in zip(self.widths, found, strict=False):
                own = torch.einsum("bt,bcv->ctv", self.contrasts, of_contrasts)
                by_type += space.smoother(fwhm).transposed(own.flatten(0, 1)).reshape(by_type.shape)
            weights.append(space.unpack(by_type).flatten(1))
            means.append(space.unpack(torch.cat([mean for _, _, mean in self._responses(0.0, self.X.rows)], dim=1)))
        if self.X.regions:
            weights.append(found[-1][0])
            means.append(self._connection_moments()[0])
        return torch.cat(weights, dim=1).numpy(), torch.cat([one.flatten() for one in means]).numpy()

    def _sources(self, rows: np.ndarray) -> Iterator[tuple[torch.Tensor, Iterator[Stretch]]]:
        """Each smoothing and then the connections, with their blocks' columns of `mixing`."""
        for fwhm, mixing in zip(self.widths, self.mixing.split(len(self.contrasts), dim=1), strict=False):
            yield mixing, self._responses(fwhm, rows)
        if self.X.regions:
            yield self.mixing[:, -1:], self._connections(rows)

    def _responses(self, fwhm: float, rows: np.ndarray) -> Iterator[Stretch]:
        responses, n = self.X.responses(fwhm), len(self.X)
        present = torch.from_numpy(self.X.counts[rows] > 0).float()[..., None]
        step = max(1, VALUES_AT_ONCE // (len(rows) * len(self.contrasts)))
        for start in range(0, responses.shape[2], step):
            part = torch.from_numpy(np.asarray(responses[rows, :, start : start + step]))
            means = (part * present)[:n].sum(dim=0) / present[:n].sum(dim=0).clamp_min(1)
            values = torch.einsum("ct,stv->csv", self.contrasts, (part - means) * present)
            spread = (values[:, :n].square().mean(dim=1, keepdim=True) * responses.shape[2]).sqrt()
            scale = torch.where(spread > 1e-9, 1 / spread, 0)
            yield values * scale, scale, means

    def _connection_moments(self) -> tuple[torch.Tensor, float]:
        """Each connection's mean, and the mean squared distance of a subject from those."""
        connectomes = self.X.connectomes()
        count, total, squares = np.zeros((3, connectomes.shape[1]))
        for row in self.X.rows:
            values = np.where(is_given := ~np.isnan(connectomes[row]), connectomes[row], 0)
            count, total, squares = count + is_given, total + values, squares + values**2
        means = total / count.clip(1)
        return torch.from_numpy(means).float(), float((squares - total * means).sum() / len(self.X))

    def _connections(self, rows: np.ndarray) -> Iterator[Stretch]:
        (means, variance), step = self._connection_moments(), max(1, VALUES_AT_ONCE // len(rows))
        scale = torch.tensor(max(variance, 1e-12) ** -0.5)
        for start, own in zip(range(0, len(means), step), means.split(step), strict=True):
            part = torch.from_numpy(np.asarray(self.X.connectomes()[rows, start : start + step]))
            yield part.sub_(own).nan_to_num_().mul_(scale)[None], scale, own
