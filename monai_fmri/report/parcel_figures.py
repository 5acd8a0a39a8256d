"""Parcels, drawn as bars."""

import numpy as np
from matplotlib.figure import Figure

from monai_fmri.explain.regions import BrainMap
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.report.canvas import BLUE, RED, picture, shortened
from monai_fmri.report.page import Picture
from monai_fmri.spaces.base import Space

MOST_BARS = 12


class ParcelBackdrop:
    def __init__(self, layout: Space) -> None:
        assert isinstance(layout.grid, ParcelNames)
        self.names = layout.grid.names
        self.legend = f"The {MOST_BARS} strongest parcels are shown." if layout.n_voxels > MOST_BARS else ""

    def outline(self) -> list[Picture]:
        return []

    def pictures(self, brain_map: BrainMap, signed: bool) -> list[Picture]:
        return [strongest_bars(list(self.names), brain_map.volume, brain_map.caption)]


@picture
def strongest_bars(figure: Figure, names: list[str], values: np.ndarray, caption: str) -> str:
    shown = np.argsort(-np.abs(values))[: min(MOST_BARS, np.count_nonzero(values))]
    shown = shown[np.argsort(values[shown])]
    figure.set_figheight(0.6 + 0.19 * len(shown))
    axes = figure.subplots()
    axes.barh(range(len(shown)), values[shown], color=[RED if value > 0 else BLUE for value in values[shown]])
    axes.set_yticks(range(len(shown)), [shortened(names[at]) for at in shown], fontsize=9)
    return caption
