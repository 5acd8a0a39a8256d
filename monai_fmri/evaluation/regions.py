"""Decode in each of several regions, with the fixed discriminant."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from monai_fmri.errors import InputError
from monai_fmri.estimators.fixed_discriminant import block_of, class_scores
from monai_fmri.evaluation.permutations import Permutations
from monai_fmri.features.events import Events
from monai_fmri.files import located
from monai_fmri.images.atlases import Atlas, parcel_sizes
from monai_fmri.images.geometry import Geometry, moved
from monai_fmri.images.masks import read_mask
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.images.stored_arrays import digest_of
from monai_fmri.spaces.base import Space
from monai_fmri.tables import NO_LABEL, read_table

MOST_PARTS = 8


def read_regions(paths: Sequence[Path], space: Space) -> dict[str, np.ndarray]:
    """Each region's analysed points. One file holds labels, or names parcels; several are each one region's mask."""
    grid = space.grid
    if isinstance(grid, ParcelNames) and paths[0].suffix.lower() in (".tsv", ".csv"):
        masks = _of_table(paths[0], grid)
    elif len(paths) == 1:
        atlas = Atlas.read(paths[0])
        labels, names = atlas.on(_dense(grid, paths[0]), paths[0]), _distinct(atlas.names)
        masks = ((name, _on_space(labels == key, grid)) for key, name in enumerate(names, 1))
    else:
        names, each = _distinct([path.name.partition(".")[0] for path in paths]), (_mask(path, grid) for path in paths)
        masks = zip(names, each, strict=True)
    regions = {name: np.flatnonzero(mask[space.mask]) for name, mask in masks}
    if not any(map(len, regions.values())):
        raise InputError(
            f"{paths[0]}: no region holds any analysed {grid.point}. Check that it is in the scans' space."
        )
    return regions


def _distinct(names: Sequence[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]


def _dense(grid: Geometry, path: Path) -> Geometry:
    """Where an image of regions lies."""
    if not isinstance(grid, ParcelNames):
        return grid
    if grid.atlas is None:
        raise InputError(f"{path}: parcels have no place in an image. Give `regions` a table of `parcel` and `region`.")
    return grid.atlas.grid


def _on_space(mask: np.ndarray, grid: Geometry) -> np.ndarray:
    """A parcel belongs to a region that holds most of it."""
    if not (isinstance(grid, ParcelNames) and grid.atlas):
        return mask
    return 2 * parcel_sizes(grid.atlas.labels[mask], grid.atlas) > parcel_sizes(grid.atlas.labels, grid.atlas)


def _mask(path: Path, grid: Geometry) -> np.ndarray:
    mask, source = read_mask(path, one_region=True)
    return _on_space(moved(mask.astype(np.float32), source, _dense(grid, path), path) >= 0.5, grid)


def _of_table(path: Path, grid: ParcelNames) -> Iterable[tuple[str, np.ndarray]]:
    table, members = read_table(path, ["parcel", "region"]), defaultdict(list)
    for line, parcel, region in zip(table.lines, table.text("parcel"), table.text("region"), strict=True):
        name = f"parcel {parcel}" if parcel.isdecimal() and not grid.given else parcel
        if name not in grid.names:
            raise InputError(f"{path}, line {line}: there is no parcel {parcel!r}. The first is {grid.names[0]!r}.")
        members[region].append(name)
    return ((region, np.isin(grid.names, own)) for region, own in members.items() if region.lower() not in NO_LABEL)


class RegionDecoding:
    """An `Analysis`. Each part gives its regions' `scores` for every label set, and what they `predicted` for the
    true."""

    name = "regions"

    def __init__(self, features: Events, regions: Sequence[str]) -> None:
        self.features, paths = features.completed(), [located(path, features.samples.cohort.root) for path in regions]
        self.regions = read_regions(paths, features.space)
        self.decoded = [name for name, points in self.regions.items() if len(points)]
        self.n_parts = min(len(self.decoded), MOST_PARTS)
        self.features.summaries()

    @property
    def identity(self) -> object:
        return {name: digest_of(points) for name, points in self.regions.items()}

    def part(self, number: int, permutations: Permutations) -> dict[str, torch.Tensor]:
        cases, label_sets, scores, predicted = permutations.cases, permutations.label_sets, [], []
        for at in np.array_split(np.arange(len(self.decoded)), self.n_parts)[number]:
            blocks = [block_of(self.features, self.regions[self.decoded[at]])]
            each = (
                class_scores(blocks, train, test, label_sets[:, train], len(cases.classes))
                for train, test in permutations.rows
            )
            decisions = [permutations.decisions(outputs) for outputs in each]
            scores.append(permutations.test(self.name, decisions).scores)
            predicted.append(np.concatenate([own[0] for own in decisions]))
        return {"scores": torch.tensor(np.array(scores)), "predicted": torch.tensor(np.array(predicted))}
