"""A failure's worst plane as three heat maps: got, expected, and error over bound."""

import base64
import io
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from roicheck.core.dtypes import Array
from roicheck.core.results import Picture
from roicheck.report import text

MOST_BOXES = 12
_MOST_LABELLED = (12, 10)  # the rows and columns up to which a cell has room for its number
_INK = "#1f2430"
_VALUES = colormaps["RdBu_r"].with_extremes(bad="#e935d5", under="#02101f", over="#240008")
_ERRORS = ListedColormap(colormaps["YlOrRd"](np.linspace(0.2, 1))).with_extremes(under="#e6f3ea")
_STYLE = {
    "font.size": 8,
    "text.parse_math": False,
    "text.color": _INK,
    "axes.edgecolor": "#c5cad3",
    "xtick.color": "#667085",
    "ytick.color": "#667085",
    "axes.labelcolor": "#667085",
}

# Lengths are in inches. A fixed layout takes half the time of matplotlib's automatic ones.
_WIDTH, _PANEL, _LEFT, _PITCH, _BELOW, _ABOVE = 11.0, 3.1, 0.6, 3.55, 0.85, 0.3


class Drawing(NamedTuple):
    uri: Markup
    caption: str


def draw(picture: Picture) -> Drawing:
    worst = _worst(picture)
    boxes = _boxes_in_view(picture, worst)
    png = io.BytesIO()
    # The style applies on top of the defaults, whatever the user's matplotlibrc says.
    with matplotlib.style.context(_STYLE, after_reset=True), np.errstate(all="ignore"):
        _figure(picture, worst, boxes[:MOST_BOXES]).savefig(png, format="png", dpi=160)
    uri = Markup("data:image/png;base64," + base64.b64encode(png.getvalue()).decode())
    return Drawing(uri, _caption(picture, len(boxes)))


def _caption(picture: Picture, boxes: int) -> str:
    parts = [f"{picture.title}. The black frame is the worst element; green is within its bound."]
    if np.isnan(picture.got).any() or np.isnan(picture.expected).any():
        parts.append("Magenta is NaN.")
    if boxes > MOST_BOXES:
        parts.append(f"Dashed: of {boxes} boxes here, the {MOST_BOXES} nearest to that element.")
    elif boxes:
        parts.append("The boxes are dashed.")
    if any(picture.origin):
        parts.append("Only a part of the plane is shown.")
    return " ".join(parts)


def _figure(picture: Picture, worst: Array, boxes: Array) -> Figure:
    rows, columns = picture.got.shape
    # Cells are square, unless that would make the plane a sliver or a tower.
    height = _PANEL * float(np.clip(rows / columns, 0.15, 1))
    total = _BELOW + height + _ABOVE
    figure = Figure(figsize=(_WIDTH, total))

    def place(panel: int, bottom: float, tall: float, panels: int = 1) -> Axes:
        left, wide = _LEFT + panel * _PITCH, _PANEL + (panels - 1) * _PITCH
        return figure.add_axes((left / _WIDTH, bottom / total, wide / _WIDTH, tall / total))

    got, expected, error = panels = [place(panel, _BELOW, height) for panel in range(3)]
    # The expected values set the scale, so that one wild element does not wash out the rest.
    reach = _largest(picture.expected) or _largest(picture.got) or 1.0
    decades = max(np.ceil(np.log10(_largest(picture.error_over_bound) or 1)), 1)
    severity = np.minimum(np.log10(picture.error_over_bound) / decades, 1)
    severity[picture.error_over_bound <= 1] = -1
    _paint(got, picture, picture.got, 0.5 + picture.got / reach / 2, _VALUES)
    values = _paint(
        expected, picture, picture.expected, 0.5 + picture.expected / reach / 2, _VALUES
    )
    errors = _paint(error, picture, picture.error_over_bound, severity, _ERRORS)
    for axes, title in zip(panels, ("got", "expected", "error / bound"), strict=True):
        axes.set_title(title, loc="left", y=1, fontsize=10, fontweight="bold")
        axes.set_xlabel(text.visible(picture.axes[-1]), labelpad=1)
        _outline(axes, picture, worst, boxes)
    got.set_ylabel(text.visible(picture.axes[0]))

    key = figure.colorbar(values, place(0, 0.25, 0.1, 2), orientation="horizontal", extend="both")
    key.set_ticks([0, 0.5, 1], labels=[f"{-reach:.3g}", "0", f"{reach:.3g}"])
    key = figure.colorbar(errors, place(2, 0.25, 0.1), orientation="horizontal", extend="min")
    key.set_ticks([0, 1], labels=["1", f"≥ 1e{decades:.0f}"])
    return figure


def _paint(
    axes: Axes, picture: Picture, numbers: Array, shades: Array, colours: Colormap
) -> AxesImage:
    """Draw one heat map. `shades` run from 0 to 1 over the colours."""
    left, top, right, bottom = _view(picture)
    shades = shades.clip(-1, 2)  # matplotlib would take an infinity for a NaN
    image = axes.imshow(
        shades,
        colours,
        vmin=0,
        vmax=1,
        extent=(left, right, bottom, top),
        aspect="auto",
        interpolation="nearest",
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if np.less_equal(numbers.shape, _MOST_LABELLED).all():
        for row, column in np.argwhere((picture.got != 0) | (picture.expected != 0)):
            shade = colours(shades[row, column])
            dark = np.dot(shade[:3], (0.3, 0.6, 0.1)) < 0.5
            axes.text(
                left + column + 0.5,
                top + row + 0.5,
                _label(numbers[row, column]),
                color="white" if dark else _INK,
                fontsize=6.5,
                ha="center",
                va="center",
                bbox={"facecolor": shade, "linewidth": 0, "pad": 0.5},  # hides a box's edge
            )
    return image


def _label(number: float) -> str:
    return f"{number:.2f}"[:5].rstrip(".") if 0.01 <= abs(number) < 1000 else text.error(number)


def _outline(axes: Axes, picture: Picture, worst: Array, boxes: Array) -> None:
    left, top, right, bottom = _view(picture)
    # In a large plane the mark is wider than its cell, or it could not be seen.
    half = np.maximum(0.5, np.array([right - left, bottom - top]) / 50)
    _rectangles(axes, boxes, edgecolor="#0b8f7a", linewidth=0.9, linestyle="--", alpha=0.8)
    frame = np.array([[*worst - half, *worst + half]])
    for colour, width in (("white", 3), ("black", 1.5)):
        _rectangles(axes, frame, edgecolor=colour, linewidth=width, clip_on=False, zorder=4)


def _rectangles(axes: Axes, boxes: Array, **style: Any) -> None:
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    axes.add_collection(PolyCollection(list(corners), facecolor="none", **style), autolim=False)


def _view(picture: Picture) -> tuple[float, float, float, float]:
    """The edges of what is shown, as a box. Pixels have their centres at integers."""
    (top, left), (rows, columns) = picture.origin, picture.got.shape
    return left - 0.5, top - 0.5, left + columns - 0.5, top + rows - 0.5


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _worst(picture: Picture) -> Array:
    """The worst element's x and y. Among equal or infinite ratios, the larger error is worse."""
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(picture.got - picture.expected), nan=np.inf, posinf=np.inf)
    ratio = picture.error_over_bound
    at = np.unravel_index(np.where(ratio == ratio.max(), error, -1).argmax(), ratio.shape)
    return np.add(at, picture.origin)[::-1]


def _boxes_in_view(picture: Picture, worst: Array) -> Array:
    """The boxes in view, clipped just outside it, with the nearest to the worst element first."""
    view = np.reshape(_view(picture), (2, 2))
    corners = np.sort(picture.outlines.reshape(-1, 2, 2), axis=1)
    seen = ((corners[:, 0] <= view[1]) & (corners[:, 1] >= view[0])).all(1)
    margin = view[1] - view[0]
    corners = corners[seen].clip(view[0] - margin, view[1] + margin)
    distance = np.abs(worst.clip(corners[:, 0], corners[:, 1]) - worst).sum(1)
    return corners[np.argsort(distance, kind="stable")].reshape(-1, 4)
