"""Maps as files, and their peaks with region names."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_fmri.images.atlases import Atlas
from monai_fmri.spaces.base import Space
from monai_fmri.tables import Row, write_table
from monai_fmri.written import claim_file

PEAKS_PER_MAP = 3


def as_file_name(name: str) -> str:
    """Letters, digits and marks of any script are safe; 150 bytes leave room for the rest of a name."""
    safe = "".join(sign if unicodedata.category(sign)[0] in "LNM" or sign == "-" else "_" for sign in name)
    return safe[:60].encode()[:150].decode(errors="ignore")


@dataclass(frozen=True)
class BrainMap:
    """`volume` lies on the layout's box."""

    kind: str
    name: str
    volume: np.ndarray
    file: str
    detail: str = ""
    unit: str = ""

    @property
    def caption(self) -> str:
        return f"{', '.join(filter(None, [self.name, self.detail])) or self.kind.capitalize()} ({self.file})" + (
            f"; {self.unit}" if self.unit else ""
        )

    @property
    def peak(self) -> float:
        return float(np.abs(self.volume).max())

    def height(self, signed: bool) -> np.ndarray:
        """For finding peaks. Accuracies often tie, and then the point with the higher surroundings wins."""
        height = (np.abs(self.volume) if signed else self.volume).astype(float) / (self.peak or 1)
        return height.round(4) + 1e-5 * ndimage.uniform_filter(height, 3)


class MapWriter:
    """Writes maps to `folder/maps`, in the space and orientation of the input."""

    def __init__(self, folder: Path, layout: Space, atlas: Atlas | None, simulated: bool) -> None:
        self.folder, self.layout, self.atlas, self.simulated = folder, layout, atlas, simulated
        self.maps: list[BrainMap] = []

    def add(
        self,
        kind: str,
        name: str,
        frames: np.ndarray,
        shown: int = 0,
        frame_interval: float | None = None,
        unit: str = "",
    ) -> None:
        """`frames` are unpacked; the one `shown` goes to the report and the table of peaks."""
        stem, is_series = "_".join(filter(None, [kind, as_file_name(name)])), len(frames) > 1
        taken = {other.file.casefold() for other in self.maps}
        stem = f"{stem}_{len(taken)}" if f"maps/{stem}{self.layout.endings[0]}".casefold() in taken else stem
        file = self.write(stem, frames, frame_interval if is_series else None)
        self.maps.append(BrainMap(kind, name, frames[shown], file, f"frame {shown + 1}" if is_series else "", unit))

    def write(self, stem: str, frames: np.ndarray, frame_interval: float | None = None, background: float = 0.0) -> str:
        """Returns the name of the first file."""
        names = [f"maps/{stem}{ending}" for ending in self.layout.endings]
        self.layout.write(
            [claim_file(self.folder, name) for name in names], frames, frame_interval, self.simulated, background
        )
        return names[0]

    def peaks(self, signed: bool = False, name: str = "peaks.tsv", most: int = PEAKS_PER_MAP) -> list[Row]:
        """Write and return the highest local maxima of each map; with `signed`, of its magnitude."""
        rows, layout, atlas = list[Row](), self.layout, self.atlas
        labels = atlas.on(layout.grid, "`atlas`")[layout.box] if atlas else None
        for brain_map in self.maps:
            height = brain_map.height(signed)
            tops = np.argwhere(layout.local_maxima(height) & (height > 0.5 * max(height.max(), 0)))
            for point in sorted(map(tuple, tops), key=lambda point: -height[point])[:most]:
                row = {"map": brain_map.kind, "class": brain_map.name, **layout.place_of(point)}
                row["value"] = float(brain_map.volume[point])
                if atlas and labels is not None:
                    row["region"] = ("outside the atlas", *atlas.names)[labels[point]]
                rows.append(row | {"file": brain_map.file})
        if rows:
            write_table(claim_file(self.folder, name), rows, self.simulated)
        return rows
