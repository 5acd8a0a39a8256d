"""Patterns of connectivity, as a table and as figures."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from monai_fmri.features.regions import Regions
from monai_fmri.report.brains import MOST_DRAWN
from monai_fmri.report.canvas import picture, shortened
from monai_fmri.report.page import Picture, Section, Table, Text
from monai_fmri.spaces.base import Space
from monai_fmri.tables import Row, write_table
from monai_fmri.written import claim_file

MOST_LISTED, MOST_SHOWN, MOST_NAMED = 200, 5, 20


def region_names(regions: Regions, space: Space) -> list[str]:
    """A parcel's name, or the place of a point in the middle of a patch."""
    points, names = np.argwhere(space.box_mask), []
    for region in range(regions.count):
        own = points[regions.of_point == region]
        middle = own[np.linalg.norm(own - own.mean(axis=0), axis=1).argmin()]
        place = [
            f"{value:g}" if isinstance(value, float) else value for value in space.place_of(tuple(middle)).values()
        ]
        names.append(", ".join(str(value) for value in place if value is not None))
    return names


def connections_section(
    folder: Path, patterns: dict[str, np.ndarray], introduction: str, regions: Regions, space: Space, simulated: bool
) -> Section:
    """Each of `patterns` is the upper triangle of a matrix between `regions`. Writes `connections.tsv`."""
    names, (first, second) = region_names(regions, space), np.triu_indices(regions.count)
    rows, shown, pictures = list[Row](), list[list[object]](), list[Picture]()
    for name, pattern in patterns.items():
        between = np.where(first < second, pattern, 0)
        for rank, at in enumerate(np.argsort(-np.abs(between))[: min(MOST_LISTED, np.count_nonzero(between))]):
            rows.append({"pattern": name, "from": names[first[at]], "to": names[second[at]], "value": between[at]})
            shown += [[name, names[first[at]], names[second[at]], f"{between[at]:+.3g}"]] if rank < MOST_SHOWN else []
        matrix = np.zeros((regions.count, regions.count))
        matrix[first, second] = matrix[second, first] = between
        pictures += [_matrix(matrix, names, name)] if len(pictures) < MOST_DRAWN and between.any() else []
    write_table(claim_file(folder, "connections.tsv"), rows, simulated)
    caption = f"The strongest connections; connections.tsv has up to {MOST_LISTED} of each pattern"
    return Section(
        "Connections",
        [Text(introduction), pictures, Table(["", "From", "To", "Value"], shown, caption, len(shown) > 12)],
    )


@picture
def _matrix(figure: Figure, matrix: np.ndarray, names: list[str], caption: str) -> str:
    figure.set_size_inches(5.0, 3.7)
    axes, limit = figure.subplots(), np.quantile(np.abs(matrix), 0.995) or np.abs(matrix).max()
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="none"), shrink=0.8)
    if len(names) <= MOST_NAMED:
        axes.set_xticks(range(len(names)), list(map(shortened, names)), rotation=90, fontsize=8)
        axes.set_yticks(range(len(names)), list(map(shortened, names)), fontsize=8)
    else:
        axes.set(xlabel="Region", ylabel="Region")
    return caption
