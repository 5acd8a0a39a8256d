"""The columns of parcel data."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from monai_fmri.files import Json
from monai_fmri.images.atlases import Atlas


@dataclass(frozen=True)
class ParcelNames:
    """`given` is empty if the file names none of its `size` parcels. An `atlas` makes them from denser data."""

    size: int
    given: tuple[str, ...] = ()
    atlas: Atlas | None = None

    kind = "parcels"
    point, points = "parcel", "parcels"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def names(self) -> tuple[str, ...]:
        return self.given or tuple(f"parcel {number + 1}" for number in range(self.size))

    @property
    def key(self) -> tuple[object, ...]:
        return self.size, self.given, self.atlas and self.atlas.key

    def __str__(self) -> str:
        return (
            f"{self.size} parcels averaged from a {self.atlas.grid.kind}"
            if self.atlas
            else f"a table of {self.size} parcels"
        )

    def canonical(self) -> Self:
        return self

    def _by_name(self, source: "ParcelNames") -> bool:
        return bool(self.given and source.given)

    def conflict(self, source: "ParcelNames") -> str | None:
        """Why the columns of `source` cannot be matched with these."""
        if not self._by_name(source):
            return (
                None
                if source.size == self.size
                else (
                    f"has {source.size} parcels in place of {self.size}, and no names to match them by. If its rows "
                    f"are "
                    "the parcels, transpose it"
                )
            )
        if 2 * (self.columns_in(source) >= 0).sum() < self.size:
            lacking = next((name for name in self.given if name not in source.given), self.given[0])
            return f"has other parcels, such as {source.given[0]!r}, and no {lacking!r}"
        return None

    def columns_in(self, source: "ParcelNames") -> np.ndarray:
        """For each of these parcels, its position in `source`, or -1. Those that share a name keep their order."""
        if not self._by_name(source):
            return np.arange(self.size)
        position = {key: column for column, key in enumerate(_unique_keys(source.given))}
        return np.array([position.get(key, -1) for key in _unique_keys(self.given)])

    def to_dict(self) -> Json:
        return {"size": self.size, "names": list(self.given), "atlas": self.atlas and self.atlas.to_dict()}

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        return cls(
            stored["size"], tuple(stored["names"]), Atlas.from_dict(stored["atlas"]) if stored["atlas"] else None
        )


def _unique_keys(names: tuple[str, ...]) -> list[tuple[str, int, int]]:
    """Each name, which of its kind it is, and of how many: if one of two is gone, nothing tells which."""
    totals, passed, keys = Counter(names), Counter[str](), []
    for name in names:
        keys.append((name, passed[name], totals[name]))
        passed[name] += 1
    return keys
