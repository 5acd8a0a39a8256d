"""The report's charts."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monai_fmri.report.canvas import BLUE, GREY, ORANGE, colour, legend, picture, shortened

Series = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]


@picture
def scores(
    figure: Figure,
    rows: Mapping[str, tuple[float, Sequence[float]]],
    label: str,
    chance: float,
    caption: str,
    marked: Sequence[bool] = (True,),
) -> str:
    figure.set_size_inches(5.4, 1.1 + 0.36 * len(rows))
    axes = figure.subplots()
    for position, (value, (low, high)) in enumerate(rows.values()):
        shade = BLUE if position < len(marked) and marked[position] else GREY
        axes.plot([low, high], [position] * 2, color=shade, linewidth=2.5)
        axes.plot(value, position, "o", color=shade, markersize=7, clip_on=value < -1)
    axes.axvline(chance, color=ORANGE, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), list(map(shortened, rows)))
    lowest = min(0, max(-1, min(low for _, (low, _) in rows.values())))  # R² can be negative.
    axes.set(xlim=(lowest, 1), ylim=(len(rows) - 0.5, -0.5), xlabel=f"{label} (dashed: chance)")
    return caption


@picture
def confusion(figure: Figure, counts: np.ndarray, classes: list[str]) -> str:
    side = min(3 + 0.2 * len(classes), 9)
    figure.set_size_inches(side + 1, side)
    axes, names = figure.subplots(), list(map(shortened, classes))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="True")
    for (row, column), count in np.ndenumerate(counts if len(classes) <= 14 else counts[:0]):
        shade = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:g}", ha="center", va="center", color=shade, fontsize=9)
    return "Held-out predictions, counted over all repeats. Colour is the share of each true class."


@picture
def learning_curves(figure: Figure, histories: list[list[dict[str, float]]], title: str) -> str:
    axes = figure.subplots()
    for history in histories:
        epochs = [row["epoch"] for row in history]
        handles = [
            axes.plot(epochs, [row.get(key, np.nan) for row in history], ".-", color=shade, alpha=0.7, markersize=3)[0]
            for key, shade in (("train_loss", GREY), ("val_loss", BLUE))
        ]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
    axes.legend(handles, ["training (all terms)", "validation"])
    name = title[0].upper() + title[1:].replace("_", " ")
    return f"{name}: a line for each fit. The epoch of lowest validation loss is kept."


@picture
def lines(
    figure: Figure, series: Mapping[str, Series], x_label: str, y_label: str, caption: str, width: float = 5.4
) -> str:
    figure.set_figwidth(width)
    axes = figure.subplots()
    handles = [axes.plot(*points, color=colour(index))[0] for index, points in enumerate(series.values())]
    axes.set(xlabel=x_label, ylabel=y_label)
    if x_label == "Epoch":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(series) > 1:
        legend(figure, handles, list(series))
    return caption


@picture
def scatter(figure: Figure, points: np.ndarray, labels: np.ndarray, classes: list[str], caption: str) -> str:
    axes = figure.subplots()
    handles = [axes.plot(*points[labels == label].T, ".", color=colour(label))[0] for label in range(len(classes))]
    axes.set(xticks=[], yticks=[])
    legend(figure, handles, classes)
    return caption


@picture
def predicted_against_observed(figure: Figure, observed: np.ndarray, predicted: np.ndarray, name: str) -> str:
    figure.set_size_inches(4.2, 3.8)
    axes = figure.subplots()
    axes.plot(observed, predicted, ".", color=BLUE, alpha=0.6, rasterized=len(observed) > 2000)
    axes.axline((observed.mean(), observed.mean()), slope=1, linestyle="--", color=ORANGE, linewidth=1)
    axes.set(xlabel=f"Observed {shortened(name)}", ylabel="Predicted", ylim=axes.get_xlim(), aspect=1)
    axes.update_datalim([(observed.mean(), value) for value in (*axes.get_xlim(), predicted.min(), predicted.max())])
    axes.autoscale(axis="y")
    return "Predicted against observed, for held-out subjects."


@picture
def histogram(
    figure: Figure, values: Sequence[float] | np.ndarray, label: str, unit: str, caption: str, mark: float | None = None
) -> str:
    figure.set_figheight(2.6)
    axes = figure.subplots()
    axes.hist(np.round(np.asarray(values, float), 9), bins=20, color=GREY)  # A range of one last bit has no 20 bins.
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if mark is not None:
        axes.axvline(mark, color=BLUE, linewidth=2)
    axes.set(xlabel=label, ylabel=unit)
    return caption


@picture
def against_diagonal(figure: Figure, curves: list[Series], x_label: str, y_label: str, style: str, caption: str) -> str:
    figure.set_size_inches(3.8, 3.6)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color=ORANGE, linewidth=1)
    for points in curves:
        axes.plot(*points, style, color=BLUE, alpha=max(0.3, 1 / len(curves)), clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=x_label, ylabel=y_label, aspect=1)
    return caption
