"""What may be special about a pair of rotated boxes, for a diagnosis that finds no cause."""

import numpy as np

from roicheck.core.dtypes import Array


def of_pairs(first: Array, second: Array) -> dict[str, Array]:
    """Each fact, as a mask of the pairs for which it holds and that are near enough to meet."""
    a, b = first.astype(np.float64)[:, None], second.astype(np.float64)[None]
    apart = b[..., :2] - a[..., :2]
    radii = [np.hypot(box[..., 2], box[..., 3]) / 2 for box in (a, b)]
    distance, reach = np.hypot(*np.moveaxis(apart, -1, 0)), radii[0] + radii[1]
    sides = np.minimum(a[..., 2:4].min(-1), b[..., 2:4].min(-1))
    is_parallel = np.abs(np.sin(2 * (a[..., 4] - b[..., 4]))) < 1e-3
    angle = np.maximum(np.abs(a[..., 4]), np.abs(b[..., 4]))
    holds = {
        "two boxes that meet have parallel edges": is_parallel,
        "two boxes that meet have edges that are not parallel": ~is_parallel,
        "two boxes have nearly the same centre": distance < 1e-3 * reach,
        "a box is much smaller than one that it meets": distance < np.abs(radii[0] - radii[1]),
        "a box is turned": angle > 0,
        "a box is turned by more than a right angle": angle > np.pi / 2,
        "the boxes lie far from the origin for their size": np.abs(a[..., :2]).max(-1) > 8 * reach,
        "a box has a side of 0": sides == 0,
        "a box has a side shorter than 1": sides < 1,
        "a centre or a side is not a whole number": (a[..., :4] % 1 + b[..., :4] % 1).any(-1),
    }
    return {words: where & (distance <= reach) for words, where in holds.items()}
