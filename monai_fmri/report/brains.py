"""Maps in the report, whatever their space."""

from typing import Protocol

from monai_fmri.cohorts.records import Cohort
from monai_fmri.data.store import Store
from monai_fmri.explain.regions import BrainMap
from monai_fmri.report.page import Block, Picture, Table, Text
from monai_fmri.report.parcel_figures import ParcelBackdrop
from monai_fmri.report.surface_figures import SurfaceBackdrop
from monai_fmri.report.volume_figures import VolumeBackdrop
from monai_fmri.spaces.surface import Surface
from monai_fmri.spaces.volume import Volume
from monai_fmri.tables import Row

MOST_DRAWN = 12


class Backdrop(Protocol):
    """Draws a space's maps. `legend` tells how to read them."""

    legend: str

    def outline(self) -> list[Picture]:
        """What is analysed."""

    def pictures(self, brain_map: BrainMap, signed: bool) -> list[Picture]: ...


def backdrop_of(store: Store, cohort: Cohort) -> Backdrop:
    if isinstance(store.layout, Volume):
        return VolumeBackdrop(store.layout, store, cohort)
    return SurfaceBackdrop(store.layout) if isinstance(store.layout, Surface) else ParcelBackdrop(store.layout)


def map_blocks(
    backdrop: Backdrop,
    maps: list[BrainMap],
    introductions: dict[str, str],
    peaks: list[Row],
    file: str = "peaks.tsv",
    signed: bool = False,
) -> list[Block]:
    blocks: list[Block] = []
    for kind, introduction in introductions.items():
        if drawn := [brain_map for brain_map in maps if brain_map.kind == kind and brain_map.volume.any()]:
            more = f" The first {MOST_DRAWN} are shown; all are in maps/." if len(drawn) > MOST_DRAWN else ""
            blocks.append(Text(f"{introduction} {backdrop.legend}{more}"))
            blocks.append([one for brain_map in drawn[:MOST_DRAWN] for one in backdrop.pictures(brain_map, signed)])
    if peaks := [row for row in peaks if row["map"] in introductions]:
        unsaid = [key for key in ("map", "class") if len({row[key] for row in peaks}) == 1]
        columns = [column for column in peaks[0] if column not in ("file", *unsaid)]
        rows = [
            [f"{row[key]:.3g}" if key == "value" else "" if row[key] is None else row[key] for key in columns]
            for row in peaks
        ]
        blocks.append(
            Table(columns, rows, f"Peaks{', in millimetres' if 'x' in columns else ''} ({file})", folded=len(rows) > 12)
        )
    return blocks
