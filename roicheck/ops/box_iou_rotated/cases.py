"""The cases of box_iou_rotated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array
from roicheck.core.factors import Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy

Sets = Callable[[Generator], tuple[Array, Array]]
Change = Callable[[Generator, Array], Array]
Range = tuple[float, float]

_ANY_ANGLE = (-math.pi, math.pi)


def pairs(sets: Sets, dtype: str = "float32", **attrs: Any) -> Strategy:
    def spec(rng: Generator) -> CaseSpec:
        a, b = sets(rng)
        return CaseSpec(attrs, {"boxes_a": a, "boxes_b": b}, dtype=dtype)

    return spec


def _boxes(rng: Generator, count: int, sides: Range, field: float, angles: Range) -> Array:
    low, high = np.transpose([(0, field), (0, field), sides, sides, angles])
    return low + (high - low) * rng.random((count, 5))


def scattered(
    rows: int, columns: int, sides: Range = (10, 60), field: float = 60, angles: Range = _ANY_ANGLE
) -> Sets:
    return lambda rng: (
        _boxes(rng, rows, sides, field, angles),
        _boxes(rng, columns, sides, field, angles),
    )


def _related(
    change: Change, objects: int = 4, each: int = 3, sides: Range = (10, 60), field: float = 60
) -> Sets:
    """Fill both sets with `each` variations of every object, so that many pairs are hard."""

    def draw(rng: Generator) -> tuple[Array, Array]:
        boxes = _boxes(rng, objects, sides, field, _ANY_ANGLE).repeat(each, 0)
        return change(rng, boxes), change(rng, boxes)

    return draw


def _signed(rng: Generator, *shape: int) -> Array:
    return 2 * rng.random(shape) - 1


def _nudged(size: float) -> Change:
    """Perturb every number of a box by a relative amount of up to `size`."""
    return lambda rng, boxes: boxes * (1 + size * _signed(rng, *boxes.shape))


def _turned(most: float) -> Change:
    return lambda rng, boxes: boxes + np.outer(_signed(rng, len(boxes)), [0, 0, 0, 0, most])


def _renamed(rng: Generator, boxes: Array) -> Array:
    """Describe the same rectangles with added quarter turns, swapping w and h as needed."""
    turns = np.floor(4 * rng.random(len(boxes)))
    swapped = np.where(turns[:, None] % 2, boxes[:, [0, 1, 3, 2, 4]], boxes)
    return swapped + np.outer(turns, [0, 0, 0, 0, math.pi / 2])


def _moved(boxes: Array, widths: Array) -> Array:
    """Move each box along its width axis, by the given multiple of its width."""
    steps = np.zeros_like(boxes)
    steps[:, 0], steps[:, 1] = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    return boxes + steps * (widths * boxes[:, 2])[:, None]


def _slid(rng: Generator, boxes: Array) -> Array:
    return _moved(boxes, _signed(rng, len(boxes)) / 2)


def _abutting(rng: Generator, boxes: Array) -> Array:
    return _moved(boxes, np.floor(3 * rng.random(len(boxes))))


def _nested(rng: Generator, boxes: Array) -> Array:
    scales = 4.0 ** -np.floor(4 * rng.random(len(boxes)))
    return _turned(0.3)(rng, boxes) * np.where([0, 0, 1, 1, 0], scales[:, None], 1)


def _altered(sets: Sets, scale: Sequence[float] = (1,), shift: Sequence[float] = (0,)) -> Sets:
    def draw(rng: Generator) -> tuple[Array, Array]:
        a, b = sets(rng)
        return a * scale + shift, b * scale + shift

    return draw


def _listed(*boxes: Sequence[float]) -> Sets:
    return lambda rng: (np.array(boxes), np.array(boxes)[::-1])


def _tiled(sets: Sets, rows: int, columns: int) -> Sets:
    def draw(rng: Generator) -> tuple[Array, Array]:
        a, b = sets(rng)
        return np.resize(a, (rows, 5)), np.resize(b, (columns, 5))

    return draw


def _many(change: Change, objects: int, each: int, field: float) -> Strategy:
    """Generate enough hard pairs to expose a fault that affects one pair in a hundred.

    In a large field the centres round too coarsely for moved edges to stay in line.
    """
    return pairs(_related(change, objects, each, (10, 40), field))


_EIGHTH = math.pi / 4
_UPRIGHT = _listed((4, 4, 8, 8, 0), (8, 4, 8, 8, 0), (12, 12, 8, 8, 0), (4, 2, 8, 4, 0))
# Corners on corners and on edges, and corners that meet far outside the boxes' inner circles.
_CORNERS = _listed(
    (0, 0, 4, 4, 0),
    (0, 0, math.sqrt(8), math.sqrt(8), _EIGHTH),
    (4, 0, math.sqrt(8), math.sqrt(8), -_EIGHTH),
    (2, 2, math.sqrt(32), math.sqrt(32), _EIGHTH),
    (-3.5, -3.5, 4, 4, 0),
)
_ZERO_AREA = _listed((5, 5, 0, 0, 0), (5, 5, 0, 6, 1), (5, 5, 7, 0, 0), (5, 5, 8, 6, 1))

STANDARD = {
    "simple": pairs(_listed((0, 0, 2, 2, 0), (0, 0, 2, 2, _EIGHTH), (1, 0.5, 4, 1, 0.5))),
    "awkward": pairs(scattered(7, 13)),
    "anticlockwise": pairs(scattered(9, 5), clockwise=False),
    "no_rows": pairs(scattered(0, 3)),
    "no_columns": pairs(scattered(3, 0)),
    "one_pair": pairs(scattered(1, 1, field=6)),
    "upright": pairs(_UPRIGHT),
    "nearly_upright": pairs(scattered(6, 7, field=30, angles=(-1e-3, 1e-3))),
    "corners": pairs(_CORNERS),
    "zero_area": pairs(_ZERO_AREA),
    "octagons": pairs(_related(_turned(1), sides=(30, 36))),
    "nested": pairs(_related(_nested, 3, 4)),
    "identical": pairs(_related(_nudged(0), 12, 1)),
    "nearly_identical": pairs(_related(_nudged(2e-7))),
    "nearly_parallel": pairs(_related(_turned(1e-3))),
    "quarter_turns": pairs(_related(_renamed)),
    "slid": pairs(_related(_slid)),
    "abutting": pairs(_related(_abutting)),
    "thin": pairs(_altered(scattered(8, 8, field=20), (1, 1, 4, 0.01, 1))),
    "normalised": pairs(scattered(9, 11, (0.005, 0.02), 0.02)),
    "tiny": pairs(scattered(5, 6, (1e-6, 4e-6), 3e-6)),
    "huge": pairs(scattered(5, 6, (1e5, 4e5), 3e5)),
    "far_from_origin": pairs(_altered(scattered(7, 6), shift=(20_000, -30_000, 0, 0, 0))),
    "many_turns": pairs(scattered(7, 6, angles=(-40, 40))),
    "many_nearly_identical": _many(_nudged(2e-7), 10, 6, field=60),
    "many_quarter_turns": _many(_renamed, 48, 3, field=1024),
    "many_slid": _many(_slid, 10, 6, field=60),
    "many_rows": pairs(_tiled(scattered(13, 5, field=100), 4099, 5)),
    "many_columns": pairs(_tiled(scattered(5, 13, field=100), 5, 4099)),
    "float64": pairs(scattered(6, 7), dtype="float64"),
    "float64_nearly_identical": pairs(_related(_nudged(1e-15)), dtype="float64"),
}
LARGE = {"dota_iou": pairs(scattered(500, 2000, (10, 200), 1024))}
HUGE = {"sparse": pairs(scattered(251, 257, field=600))}


def _designed(
    first: int, second: int, values: str, scale: tuple[float, ...], **attrs: Any
) -> Strategy:
    return pairs(_altered(scattered(first, second, field=30), scale), **attrs)


FACTORS = Factors(
    build=_designed,
    # `many_quarter_turns` has tiles on both axes, and the `many` variant lengthens each.
    axes={"first": Span(4), "second": Span(5)},
    tensors=("first second",),
    lone="first second",
    attributes={"clockwise": (True, False)},
    # The boxes are as they were drawn, so large that their areas near float32's end, or flat.
    extremes={"scale": ((1,), (1e16, 1e16, 1e16, 1e16, 1), (1, 1, 1, 0.01, 1))},
)


def drawn(choose: Chooser) -> Strategy:
    size = 10.0 ** -choose.integer(2, 8)
    change = choose.one_of([_nudged(size), _turned(size), _renamed, _slid, _abutting, _nested])
    angles = choose.one_of([_ANY_ANGLE, (0, 0), (-40, 40)])
    apart = scattered(choose.integer(0, 9), choose.integer(0, 40), angles=angles)
    sets = choose.one_of([apart, _related(change, choose.integer(1, 4), choose.integer(1, 4))])
    unit, height = choose.one_of([1, 1e-3, 100]), choose.one_of([1, 1, 1, 0.01, 0])
    origin = unit * choose.one_of([0, -30, 5000])
    return pairs(
        _altered(sets, (unit, unit, unit, unit * height, 1), (origin, origin, 0, 0, 0)),
        choose.one_of(["float32", "float64"]),
        clockwise=choose.one_of([True, True, False]),
    )
