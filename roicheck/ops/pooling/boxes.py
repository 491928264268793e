"""Families of boxes, in feature pixels, for a map of a given height and width."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array
from roicheck.ops.boxes import realistic_boxes

Boxes = Callable[[Generator, int, int], Array]


def scattered(count: int, margin: float = 1.5, grid: float = 0) -> Boxes:
    """Boxes with corners anywhere on the map or within a margin of it, on a grid if given."""

    def draw(rng: Generator, height: int, width: int) -> Array:
        corners = rng.random((count, 2, 2)) * (np.array([width, height]) + 2 * margin) - margin
        corners = np.round(corners / grid) * grid + 0.0 if grid else corners
        return np.sort(corners, axis=1).reshape(count, 4)

    return draw


def sized(
    count: int, sides: list[tuple[float, float]], grid: float = 0, margin: float = 0
) -> Boxes:
    """Boxes of the given widths and heights, in turn."""

    def draw(rng: Generator, height: int, width: int) -> Array:
        size = np.resize(sides, (count, 2))
        room = np.array([width - 1, height - 1]) - size + 2 * margin
        corner = rng.random((count, 2)) * room - margin
        corner = np.round(corner / grid) * grid + 0.0 if grid else corner
        return np.hstack([corner, corner + size])

    return draw


def fixed(*boxes: tuple[float, float, float, float]) -> Boxes:
    return lambda rng, height, width: np.array(boxes, float).reshape(-1, 4)


def joined(*families: Boxes) -> Boxes:
    return lambda rng, height, width: np.vstack([draw(rng, height, width) for draw in families])


def repeated(family: Boxes, times: int) -> Boxes:
    return lambda rng, height, width: np.tile(family(rng, height, width), (times, 1))


def realistic(count: int, sides: tuple[float, float]) -> Boxes:
    return lambda rng, height, width: realistic_boxes(rng, count, height, width, sides)


def at_borders(rng: Generator, height: int, width: int) -> Array:
    """Boxes on, across and beyond each border of the map."""
    boxes = []
    for axis, size in enumerate((width, height)):
        for low, high in ((0, 2.3), (-1.7, 1.4), (-0.9, -0.2), (-6.2, -2.4)):
            for ends in ((low, high), (size - high, size - low)):
                box = np.array([0.6, 0.6, 2.9, 2.9]) + rng.random(4)
                box[axis::2] = ends
                boxes.append(box)
    return np.array(boxes)


def whole_map(rng: Generator, height: int, width: int) -> Array:
    return np.array(
        [
            (0, 0, width, height),
            (0, 0, width - 1, height - 1),
            (-2.25, -3.5, width + 2.75, height + 1.5),
            (-width - 0.3, -height - 0.6, 2 * width + 0.4, 2 * height + 0.2),
        ]
    )


def on_thresholds(rng: Generator, height: int, width: int) -> Array:
    """Boxes two pixels long, centred on each half pixel around every border."""
    boxes = []
    for axis, size in enumerate((width, height)):
        for centre in np.add.outer([-1, size], [-1, -0.5, 0, 0.5, 1]).flat:
            box = np.array([1.0, 1.0, 3.0, 3.0])
            box[axis::2] = centre - 1, centre + 1
            boxes.append(box)
    return np.array(boxes)
