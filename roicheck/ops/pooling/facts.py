"""What may be special about a box, for a diagnosis that finds no cause."""

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case
from roicheck.ops.pooling.cuts import bins


def of_boxes(case: Case) -> dict[str, Array]:
    """Each fact, as a mask of the boxes for which it holds."""
    corners = case.inputs["rois"].astype(np.float64) * case.attrs["spatial_scale"]
    ends = corners.reshape(-1, 2, 2) - 0.5 * case.attrs.get("aligned", False)
    (start, end), size = ends.swapaxes(0, 1), np.array(case.inputs["x"].shape[:1:-1])
    low, high, sides = ends.min(1), ends.max(1), end - start
    steps, images = sides / bins(case)[::-1], case.inputs["batch_index"]
    halves = np.hstack([corners, case.inputs["rois"]]) % 1 == 0.5
    return {
        "a box reaches the map's border": ((low < 0.5) | (high > size - 1.5)).any(1),
        "a box crosses the top or left border": (low < 0).any(1),
        "a box reaches the last row or column": (high > size - 1.5).any(1),
        "a box crosses the bottom or right border": (high > size - 1).any(1),
        "a box is wholly outside the map": ((high < 0) | (low > size - 1)).any(1),
        "a box is inverted": (sides < 0).any(1),
        "a box has a side of 0": (sides == 0).any(1),
        "a box has a side shorter than a pixel": (sides < 1).any(1),
        "a box's bins are smaller than a pixel": (steps < 1).any(1),
        "a box's bins are larger than a pixel": (steps > 1).any(1),
        "a box's bins are not square": ~np.isclose(*steps.T),
        "a box is not square": ~np.isclose(*sides.T),
        "a box has a corner exactly on a half": halves.any(1),
        "a box is on an image other than the first": images > 0,
        "a box is on the same image as an earlier one": _repeats(images),
    }


def _repeats(values: Array) -> Array:
    _, firsts = np.unique(values, return_index=True)
    return ~np.isin(np.arange(len(values)), firsts)
