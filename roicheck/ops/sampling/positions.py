"""Where the points of generated cases lie, in pixels: (points, 2), the row first."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array, Shape
from roicheck.core.samples import Chooser

# Maps a generator, the number of points, and the map's height and width to positions.
Positions = Callable[[Generator, int, Array], Array]


def bell(rng: Generator, shape: Shape) -> Array:
    """Nearly normal values with σ = 1, made from uniform draws alone."""
    return 2 * (rng.random(shape) + rng.random(shape) + rng.random(shape)) - 3


def scattered(margin: float = 1.5) -> Positions:
    """Points anywhere on the map, or up to a margin beyond its outer pixels."""
    return lambda rng, count, size: rng.random((count, 2)) * (size - 1 + 2 * margin) - margin


def on_steps(step: float, margin: float = 2) -> Positions:
    return lambda rng, count, size: np.round(scattered(margin)(rng, count, size) / step) * step


def repeating(positions: Positions, period: int = 61) -> Positions:
    """Repeat a few points, so that a large case takes little room in a file."""
    return lambda rng, count, size: np.resize(positions(rng, period, size), (count, 2))


def at_the_edges(rng: Generator, count: int, size: Array) -> Array:
    """Points on each whole and half pixel near an edge: on either axis in turn, then on both."""
    near = np.array([-1, 0, -0.5, 1, 0.5, -1.5])[:, None]
    marks = np.stack([near + 0 * size, size - 1 - near], 1).reshape(-1, 2)
    inside = np.floor(rng.random((len(marks), 2)) * np.maximum(size - 1, 1)) + 0.25
    one_axis = [np.where(axis, marks, inside) for axis in ([True, False], [False, True])]
    both = np.column_stack([marks[:, 0], rng.permutation(marks[:, 1])])
    return np.resize(np.stack([*one_axis, both], 1), (count, 2))


def piled_up(rng: Generator, count: int, size: Array) -> Array:
    """Points among the same four pixels, so that every addition to a gradient collides."""
    return (size - 1) // 2 + rng.random((count, 2)) * 0.9


def in_the_far_corner(rng: Generator, count: int, size: Array) -> Array:
    return size - 1 - rng.random((count, 2)) * np.minimum(size - 1, 9)


def far_away(*distances: float) -> Positions:
    """Points of which every other one has a coordinate too large for a narrow integer."""

    def positions(rng: Generator, count: int, size: Array) -> Array:
        found = on_steps(0.25, 0)(rng, count, size)
        far = [(sign * d, axis) for d in distances for sign in (1, -1) for axis in (0, 1)]
        for point, (distance, axis) in zip(range(1, count, 2), far, strict=False):
            found[point, axis] += distance
        return found

    return positions


def throughout(rng: Generator, count: int, size: Array) -> Array:
    """Points anywhere on the map. Of the last few, every other one is in its far corner."""
    is_in_corner = np.isin(np.arange(count)[::-1, None], range(0, 32, 2))
    reach = np.where(is_in_corner, np.minimum(size, 9), size)
    return size - 0.5 - rng.random((count, 2)) * reach


def overflowing(coordinates: Array) -> Array:
    """Make every fifth coordinate ±3e38, which is finite in float32, but not once it is scaled."""
    changed = np.array(coordinates, order="C")
    changed.reshape(-1)[3::5] = np.resize([3e38, 3e38, -3e38, -3e38], changed.size)[3::5]
    return changed


def drawn(choose: Chooser) -> Positions:
    return choose.one_of(
        [
            scattered(),
            at_the_edges,
            on_steps(1),
            on_steps(0.5),
            on_steps(0.125, 20),
            scattered(40),
            piled_up,
            far_away(2**16, 2**32),
        ]
    )


def drawn_values(choose: Chooser) -> dict[str, Any]:
    """The fields of a CaseSpec that say what fills its tensors."""
    return {
        "values": choose.one_of(["signed", "integers", "few", "negative", "constant", "relu"]),
        "grad_values": choose.one_of(["signed", "integers", "relu", "tiny"]),
        "dtype": choose.one_of(["float32", "float32", "float64"]),
    }
