"""Maps as files, and their peaks with region names."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel import affines
from scipy import ndimage

from monai_fmri.images.voxels import read_volume
from monai_fmri.spaces.volume import Volume
from monai_fmri.tables import Row, read_table, write_table
from monai_fmri.written import claim_file

PEAKS_PER_MAP = 3


class Atlas:
    """A label image. `labels` is a table with columns `index` and `name`; by default the `.tsv` beside the image."""

    def __init__(self, image: str, labels: str | None = None) -> None:
        self.volume, self.grid = read_volume(Path(image))
        beside = Path(re.sub(r"\.nii(\.gz)?$", ".tsv", image))
        self.names: dict[float, str] = {}
        if labels or (beside.suffix == ".tsv" and beside.exists()):
            table = read_table(Path(labels or beside), ["index", "name"])
            self.names = dict(zip(table.numbers("index").tolist(), table.text("name"), strict=True))

    @property
    def identity(self) -> list[object]:
        return [zlib.crc32(self.volume.tobytes()), self.grid.key, self.names]

    def region_at(self, millimetres: np.ndarray) -> str:
        voxel = np.round(affines.apply_affine(np.linalg.inv(self.grid.affine), millimetres)).astype(int)
        value = float(self.volume[tuple(voxel)]) if ((voxel >= 0) & (voxel < self.grid.shape)).all() else 0.0
        return self.names.get(value, f"region {value:g}" if value else "outside the atlas")


@dataclass(frozen=True)
class BrainMap:
    """`volume` lies on the layout's box."""

    kind: str
    name: str
    volume: np.ndarray
    file: str
    detail: str = ""


class MapWriter:
    """Writes maps to `folder/maps`, in the space and orientation of the input."""

    def __init__(self, folder: Path, layout: Volume, atlas: Atlas | None, simulated: bool) -> None:
        self.folder, self.layout, self.atlas, self.simulated = folder, layout, atlas, simulated
        self.maps: list[BrainMap] = []

    def add(
        self, kind: str, name: str, frames: np.ndarray, shown: int = 0, frame_interval: float | None = None
    ) -> None:
        """`frames` is `(frames, X, Y, Z)`; the one `shown` goes to the report and the table of peaks."""
        # Letters, digits and marks of any script are safe in a file's name; 150 bytes leave room for the rest.
        safe = "".join(sign if unicodedata.category(sign)[0] in "LNM" or sign == "-" else "_" for sign in name)
        stem = f"{kind}_{safe[:60].encode()[:150].decode(errors='ignore')}"
        taken = {other.file.casefold() for other in self.maps}
        file = f"maps/{stem}.nii.gz"
        file = f"maps/{stem}_{len(taken)}.nii.gz" if file.casefold() in taken else file
        is_series = len(frames) > 1
        self.layout.write(claim_file(self.folder, file), frames, frame_interval if is_series else None, self.simulated)
        self.maps.append(BrainMap(kind, name, frames[shown], file, f"frame {shown + 1}" if is_series else ""))

    def peaks(self, signed: bool = False) -> list[Row]:
        """Write and return the highest local maxima of each map; with `signed`, of its magnitude."""
        rows, to_millimetres = list[Row](), self.layout.grid.cropped(self.layout.box).affine
        for brain_map in self.maps:
            height = np.abs(brain_map.volume) if signed else brain_map.volume
            tops = np.argwhere((height == ndimage.maximum_filter(height, 3)) & (height > 0.5 * max(height.max(), 0)))
            for voxel in sorted(map(tuple, tops), key=lambda voxel: -height[voxel])[:PEAKS_PER_MAP]:
                position = affines.apply_affine(to_millimetres, voxel)
                row = {"map": brain_map.kind, "class": brain_map.name}
                row |= dict(zip("xyz", position.round(1).tolist(), strict=True))
                region = {"region": self.atlas.region_at(position)} if self.atlas else {}
                rows.append({**row, "value": float(brain_map.volume[voxel]), **region, "file": brain_map.file})
        if rows:
            write_table(claim_file(self.folder, "peaks.tsv"), rows, self.simulated)
        return rows
