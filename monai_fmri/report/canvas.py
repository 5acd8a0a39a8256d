"""Matplotlib figures that end as pictures inside the page."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from monai_fmri.report.page import Picture

P = ParamSpec("P")
BLUE, GREY, ORANGE, RED = "#1f5f99", "#8795a1", "#c77700", "#b2382d"
# Of a map's peak. Weaker values are not coloured.
HIDDEN_BELOW = 0.4
STYLE = {
    "text.parse_math": False,  # A class may be called $x$.
    "svg.fonttype": "none",  # The browser draws the text, so any script works.
    "svg.hashsalt": "monai_fmri",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def colour(index: int) -> tuple[float, ...]:
    return mpl.colormaps["tab20"]((2 * index + index // 10) % 20)


def shortened(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:27]}…"


def legend(figure: Figure, handles: Sequence[Artist], names: list[str]) -> None:
    figure.legend(handles, list(map(shortened, names)), loc="outside right upper", ncols=1 + len(names) // 15)


def picture(draw: Callable[Concatenate[Figure, P], str]) -> Callable[P, Picture]:
    """Turn `draw(figure, ...) -> caption` into a function that returns a `Picture`."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Picture:
        with mpl.rc_context(mpl.RcParams(STYLE)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, buffer = Figure((5.4, 3.4), layout="constrained"), io.BytesIO()
            caption = draw(figure, *args, **kwargs)
            figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None})
        return Picture(buffer.getvalue(), caption)

    return render
