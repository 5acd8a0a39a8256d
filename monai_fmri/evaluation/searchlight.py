"""A searchlight: the fixed discriminant in a sphere round every point, in batches of spheres."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from monai_fmri.cores import side_by_side
from monai_fmri.engines.hardware import Hardware
from monai_fmri.errors import InputError
from monai_fmri.estimators.fixed_discriminant import Contrasts
from monai_fmri.evaluation.permutations import Permutations
from monai_fmri.features.events import Events
from monai_fmri.targets.classes import case_weights

MOST_POINTS = 2000
MOST_PARTS = 8
CENTRES_AT_ONCE, PRODUCTS_AT_ONCE = 1024, 2**24
# In one batch's largest array: what a processor's cache holds, or enough to fill a GPU.
VALUES_AT_ONCE = {"cpu": 2**20, "cuda": 2**27}


@dataclass(frozen=True)
class SphereFold:
    """`left_out` cases are not trained on. `labels` and their `weights` in the score are `(test cases, sets)`."""

    train: torch.Tensor
    left_out: torch.Tensor
    test: torch.Tensor
    contrasts: Contrasts
    labels: torch.Tensor
    weights: torch.Tensor


def sphere_folds(
    splits: list[tuple[np.ndarray, np.ndarray]], label_sets: np.ndarray, n_classes: int, device: torch.device
) -> list[SphereFold]:
    """From each split's training and test rows, so that the folds' scores add up to the balanced accuracy."""
    tested, weights, folds = np.concatenate([test for _, test in splits]), np.zeros(label_sets.shape, np.float32), []
    weights[:, tested] = case_weights(label_sets[:, tested])
    for train, test in splits:
        left_out = np.setdiff1d(np.arange(label_sets.shape[1]), train)
        arrays = train, left_out, test, label_sets[:, test].T.astype(np.uint8), weights[:, test].T
        rows, others, own, labels, shares = (torch.from_numpy(one.copy()).to(device) for one in arrays)
        folds.append(
            SphereFold(rows, others, own, Contrasts.of(label_sets[:, train], n_classes, device), labels, shares)
        )
    return folds


def sphere_scores(values: torch.Tensor, spheres: torch.Tensor, folds: list[SphereFold]) -> torch.Tensor:
    """Balanced accuracy, `(spheres, sets)`, from `values` `(points, cases)`.

    `spheres` index the points, and are padded with their number. Each sphere's matrix `T` is factorised once a fold,
    for all label sets. Scaling its diagonal stands in for standardising the points.
    """
    values = torch.nn.functional.pad(values - values.mean(dim=1, keepdim=True), (0, 0, 0, 1))
    values = torch.nn.functional.normalize(values, dim=1)
    sizes, budget = (spheres < len(values) - 1).sum(dim=1, keepdim=True), VALUES_AT_ONCE[values.device.type]
    batches = spheres.split(max(1, budget // spheres.shape[1] // values.shape[1]))
    products = torch.cat([(own := values[batch]) @ own.mT for batch in batches])
    scores = values.new_zeros(len(spheres), folds[0].labels.shape[1])
    for fold in folds:
        n, training = len(fold.train), values[:, fold.train]
        mean = training.mean(dim=1, keepdim=True)
        means, tested = training @ fold.contrasts.weights, values[:, fold.test] - mean
        # Taking these off the products of all cases leaves those of the centred training cases.
        others = torch.hstack([values[:, fold.left_out], n**0.5 * mean])
        step = max(1, budget // max(spheres.shape[1], means.shape[1]) // max(spheres.shape[1], others.shape[1]))
        for batch, whole, size, own in zip(
            *(one.split(step) for one in (spheres, products, sizes, scores)), strict=True
        ):
            taken_off = others[batch]
            matrix = torch.baddbmm(whole, taken_off, taken_off.mT, alpha=-1)
            penalty = matrix.diagonal(dim1=1, dim2=2).clamp_min(0) * size / n + 1e-5
            matrix.diagonal(dim1=1, dim2=2).add_(penalty)
            own += _score(torch.linalg.cholesky(matrix), penalty, means[batch], tested[batch], fold)
    return scores


def _score(
    factor: torch.Tensor, penalty: torch.Tensor, means: torch.Tensor, tested: torch.Tensor, fold: SphereFold
) -> torch.Tensor:
    contrasts = fold.contrasts
    if means.shape[2] < means.shape[1] and contrasts.are_balanced:  # Then `df` moves all classes alike.
        halfway = torch.linalg.solve_triangular(factor, means, upper=False)  # Quicker than `cholesky_solve`.
        weights, df = torch.linalg.solve_triangular(factor.mT, halfway, upper=True), torch.zeros(())
    else:
        inverse = torch.cholesky_inverse(factor)
        weights, df = inverse @ means, (1 - penalty * inverse.diagonal(dim1=1, dim2=2)).sum(dim=1)[:, None, None]
    first, *others = contrasts.scores(tested.mT @ weights, (weights * means).sum(dim=1, keepdim=True), df).unbind(2)
    best, predicted = first, (others[0] > first).view(torch.uint8)
    for label, (previous, own) in enumerate(zip(others, others[1:], strict=False), 2):  # Quicker than argmax.
        best = torch.maximum(best, previous)
        predicted = torch.maximum(predicted, (own > best).view(torch.uint8) * label)
    return ((predicted == fold.labels) * fold.weights).sum(dim=1)


class Searchlight:
    """An `Analysis`, with `radius` in millimetres. Each part gives its centres' `scores`, and each label set's
    `maxima`."""

    name = "searchlight"

    def __init__(self, features: Events, radius: float, hardware: Hardware) -> None:
        self.features, self.radius, self.device, space = features.completed(), radius, hardware.device, features.space
        self.n_parts = min(MOST_PARTS, -(-space.n_voxels // CENTRES_AT_ONCE))
        self.size = space.neighbourhoods(np.arange(space.n_voxels)[:: 1 + space.n_voxels // 64], radius).shape[1]
        if self.size < 2:
            raise InputError(
                f"`searchlight` is a radius in millimetres, and {radius:g} does not reach from one {space.grid.point} "
                f"to the next ({space.grid}). Give a larger one."
            )
        if self.size > MOST_POINTS:
            raise InputError(
                f"`searchlight` {radius:g} gives spheres past the limit of {MOST_POINTS:,} {space.grid.points}."
            )
        self.features.summaries()

    @property
    def identity(self) -> object:
        return self.radius

    def part(self, number: int, permutations: Permutations) -> dict[str, torch.Tensor]:
        cases, space, summaries = permutations.cases, self.features.space, self.features.summaries()
        folds = sphere_folds(permutations.rows, permutations.label_sets, len(cases.classes), self.device)
        centres, is_cpu = np.array_split(np.arange(space.n_voxels), self.n_parts)[number], self.device.type == "cpu"
        at_once = min(CENTRES_AT_ONCE * (1 if is_cpu else 16), 1 + PRODUCTS_AT_ONCE // self.size**2)
        batches = np.array_split(centres, -(-len(centres) // at_once))

        def of_batch(at: int) -> tuple[torch.Tensor, torch.Tensor]:
            points, spheres = np.unique(space.neighbourhoods(batches[at], self.radius), return_inverse=True)
            values = torch.from_numpy(summaries[:, points[points < space.n_voxels]].T.copy()).to(self.device)
            found = sphere_scores(values, torch.from_numpy(spheres).to(self.device), folds).cpu()
            return found[:, 0].clone(), found.amax(dim=0)

        with (
            side_by_side(of_batch, range(len(batches)))
            if is_cpu
            else nullcontext(map(of_batch, range(len(batches)))) as each
        ):
            scores, maxima = zip(*each, strict=True)
        return {"scores": torch.cat(scores), "maxima": torch.stack(maxima).amax(dim=0)}
