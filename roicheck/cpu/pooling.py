"""The axes of the operators that pool whole pixels: psroi_pool and roi_pool."""

from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """How boxes are divided along the rows or the columns."""

    bins: int
    size: int
    scale: float


def pooling_axes(x: np.ndarray, bins: tuple[int, int], scale: float) -> tuple[Axis, Axis]:
    height, width = x.shape[2:]
    scale = x.dtype.type(scale)
    return Axis(int(bins[0]), height, scale), Axis(int(bins[1]), width, scale)
