"""The covering design of the operators that pool boxes, upright or rotated."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array, Shape
from roicheck.core.factors import PAST_12_BITS, PAST_16_BITS, Factors, Span
from roicheck.core.samples import Strategy
from roicheck.ops.pooling.boxes import Boxes
from roicheck.ops.pooling.cases import Setup

# The reference takes time for each distinct box, and room for the square of a side.
_DISTINCT, _LONGEST_SIDE = 13, 150
_FAR = (2.0**32, 4e37)  # past an int32, and near the largest valid coordinate


def _boxes(count: int, is_far: bool) -> Boxes:
    """A large and a small box that end at the map's far corner, then small ones anywhere."""

    def draw(rng: Generator, height: int, width: int) -> Array:
        size = np.array([width, height])
        sides = np.minimum(size, 4) * (0.5 + rng.random((_DISTINCT, 2)) / 2)
        ends = sides + (size - sides) * rng.random((_DISTINCT, 2))
        sides[0], ends[:2] = np.minimum(size, _LONGEST_SIDE) - 0.4, size - 0.3
        boxes = np.resize(np.hstack([ends - sides, ends]), (count, 4))
        away = np.kron(np.outer(_FAR, [1, -1]).reshape(-1, 1), np.tile(np.eye(2), 2))
        return np.vstack([boxes, boxes[0] + away]) if is_far else boxes

    return draw


def factors(build: Callable[..., Strategy], attributes: Collection[str], **changes: Any) -> Factors:
    """`build` takes the shape of x, the bins, upright boxes, and the other factors by name."""

    def with_boxes(box: int, bin_row: int, bin_column: int, far: bool, **levels: Any) -> Strategy:
        shape = tuple(levels.pop(axis) for axis in ("image", "channel", "row", "column"))
        return build(shape, (bin_row, bin_column), _boxes(box, far), **levels)

    own_planes = " bin_row bin_column" * ("output_channels" in attributes)
    choices: dict[str, tuple[Any, ...]] = {
        "sampling_ratio": (2, 0),
        "aligned": (False, True),
        "mode": ("avg", "max"),
        "clockwise": (False, True),
    }
    return Factors(
        build=with_boxes,
        axes={
            "box": Span(3),
            "channel": Span(3, PAST_16_BITS),
            "image": Span(3, PAST_12_BITS),
            # One convention never reads the last row and column.
            "row": Span(5, PAST_16_BITS, least=2),
            "column": Span(6, PAST_16_BITS, least=2),
            "bin_row": Span(2, PAST_12_BITS),
            "bin_column": Span(3, PAST_12_BITS),
        },
        tensors=(
            f"image channel row column{own_planes}",
            "box channel bin_row bin_column",
            "row bin_row",
            "column bin_column",
        ),
        lone="box image channel",
        tiles=("box channel", "channel column", "channel bin_column", "row column"),
        attributes={name: levels for name, levels in choices.items() if name in attributes},
        modes="mode" * ("mode" in attributes),
        extremes={"values": ("signed", "huge_negative", "tiny"), "far": (False, True)},
        # So far away, rounding may make a side long enough for any number of samples.
        avoids={"far": "sampling_ratio"},
        **changes,
    )


def upright(attributes: Collection[str], has_maximum: bool) -> Factors:
    plane = {"row": 67, "column": 71, "sampling_ratio": 0, "mode": "max"}
    return factors(partial(_upright, attributes), attributes, maximum=plane if has_maximum else {})


def _upright(
    attributes: Collection[str],
    shape: Shape,
    bins: tuple[int, int],
    boxes: Boxes,
    values: str,
    sampling_ratio: int = 2,
    **levels: Any,
) -> Strategy:
    setup = Setup(shape, bins, boxes, 0.5, sampling_ratio, values=values, grad_values=values)
    return replace(setup, **levels).strategy(attributes)
