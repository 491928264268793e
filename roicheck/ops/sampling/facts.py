"""What may be special about the points that a case samples, for a diagnosis without a cause."""

from collections.abc import Callable
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array, Shape


def of_points(
    points: Array, size: Array | Shape, by_output: Callable[[Array], Any]
) -> dict[str, Array]:
    """Each fact about the points, as a mask of the outputs for which it holds.

    `points` has a row and a column along its last axis, in pixels of a map of this size.
    `by_output` turns a mask of points into a mask of the outputs that those points go into.
    """
    last = np.asarray(size) - 1
    is_near = ((points > -1) & (points < last + 1)).all(-1, keepdims=True)
    holds = {
        "a point is off the map": (points < 0) | (points > last),
        "a point is above or left of the map": points < 0,
        "a point is below or right of the map": points > last,
        "a point is less than a pixel off the map": is_near & ((points < 0) | (points > last)),
        "a point is less than a pixel above or left of the map": (points >= -1) & (points < 0),
        "a point is less than a pixel below or right of the map": (
            (points > last) & (points <= last + 1)
        ),
        "a point is a pixel or more off the map": ~is_near,
        "a point is more than the map's size away": (points < -last - 1) | (points > 2 * last + 1),
        "a point is more than 2^31 pixels away": np.abs(points) > 2**31,
        "a point is exactly on the map's edge": (points == 0) | (points == last),
        "a point is exactly on a pixel": is_near & (points % 1 == 0),
        "a point is exactly between two pixels": is_near & (points % 1 == 0.5),
    }
    return {words: by_output(where.any(-1)) for words, where in holds.items()}
