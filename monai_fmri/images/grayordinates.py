"""The points of a CIFTI file or a GIFTI pair: vertices of the cortex, and any voxels below it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from monai_fmri.files import Json
from monai_fmri.images.grids import Grid
from monai_fmri.images.stored_arrays import as_text, digest_of, from_text

# CIFTI's names, without their prefix.
HEMISPHERES = {"CORTEX_LEFT": "L", "CORTEX_RIGHT": "R"}


@dataclass(frozen=True, eq=False)
class Structure:
    """`indices` are vertices of a mesh that has `n_vertices`. If that is 0, they are flat indices of voxels."""

    name: str
    n_vertices: int
    indices: np.ndarray

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True, eq=False)
class Grayordinates:
    """The `structures` one after another. Their voxels lie on `volume`."""

    structures: tuple[Structure, ...]
    volume: Grid | None = None
    is_gifti: bool = False

    kind = "surface"

    @classmethod
    def of_hemispheres(cls, *counts: int) -> Self:
        pairs = zip(HEMISPHERES, counts, strict=True)
        return cls(tuple(Structure(name, count, np.arange(count)) for name, count in pairs), is_gifti=True)

    @property
    def size(self) -> int:
        return sum(len(structure.indices) for structure in self.structures)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def point(self) -> str:
        return "grayordinate" if self.volume else "vertex"

    @property
    def points(self) -> str:
        return "grayordinates" if self.volume else "vertices"

    @property
    def density(self) -> dict[str, int]:
        return {structure.name: structure.n_vertices for structure in self.structures if structure.n_vertices}

    @cached_property
    def key(self) -> tuple[object, ...]:
        each = [(one.name, one.n_vertices, digest_of(one.indices.astype("<i4"))) for one in self.structures]
        return (*each, self.volume and self.volume.key)

    def __str__(self) -> str:
        counts = " and ".join(dict.fromkeys(f"{count:,}" for count in self.density.values())) or "no"
        return f"a {'GIFTI' if self.is_gifti else 'CIFTI'} surface with {counts} vertices a hemisphere"

    def canonical(self) -> Self:
        return self

    def spans(self) -> Iterator[tuple[Structure, slice]]:
        """Each structure, and where its points are."""
        start = 0
        for structure in self.structures:
            yield structure, slice(start, start := start + len(structure.indices))

    def conflict(self, source: "Grayordinates") -> str | None:
        """Why the points of `source` cannot be matched with these."""
        for name, count in self.density.items():
            if name in HEMISPHERES and name not in source.density:
                return f"has no {'left' if HEMISPHERES[name] == 'L' else 'right'} hemisphere"
            if source.density.get(name, count) != count:
                return f"has another density, {source.density[name]:,} vertices a hemisphere in place of {count:,}"
        if self.volume and source.volume and self.volume.key != source.volume.key:
            return f"has its subcortical voxels on another grid, {source.volume} in place of {self.volume}"
        return None

    def columns_in(self, source: "Grayordinates") -> np.ndarray:
        """For each of these points, its position in `source`, or -1."""
        columns = np.full(self.size, -1)
        theirs = {(one.name, one.n_vertices): (one.indices, span.start) for one, span in source.spans()}
        for structure, span in self.spans():
            indices, start = theirs.get((structure.name, structure.n_vertices), (np.empty(0, int), 0))
            _, here, there = np.intersect1d(structure.indices, indices, return_indices=True)
            columns[span.start + here] = start + there
        return columns

    def to_dict(self) -> Json:
        structures = [[one.name, one.n_vertices, as_text(one.indices.astype("<i4"))] for one in self.structures]
        return {"structures": structures, "volume": self.volume and self.volume.to_dict(), "is_gifti": self.is_gifti}

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        structures = tuple(Structure(name, count, from_text(text, "<i4")) for name, count, text in stored["structures"])
        return cls(structures, Grid.from_dict(stored["volume"]) if stored["volume"] else None, stored["is_gifti"])
