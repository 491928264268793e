"""Faults that show only on tensors with several tiles, or with a very long axis."""

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.core.hints import Fault
from roicheck.core.model import Case

_TILE, _GRID_LIMIT = 64, 65_535


def _tiled_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > _TILE]


def _one_tile_number(case: Case, value: Array) -> Array:
    """Keep the tiles that are reached if block b takes tile (b % rows, b % columns)."""
    if len(axes := _tiled_axes(value.shape)) < 2:
        return value
    tiles = np.indices(value.shape, sparse=True)
    step = np.gcd(*(-(-value.shape[axis] // _TILE) for axis in axes[:2]))
    return np.where((tiles[axes[0]] // _TILE - tiles[axes[1]] // _TILE) % step, 0, value)


def _within_the_grid(case: Case, value: Array) -> Array:
    kept, part = np.zeros_like(value), (slice(None), *[slice(_GRID_LIMIT)] * (value.ndim - 1))
    kept[part] = value[part]
    return kept


AT_SIZE = (
    Fault(
        "one_tile_number",
        "launch",
        "two tile numbers are both taken as the block's remainder, so most tiles are missed",
        after=_one_tile_number,
        may_show_on=lambda case: any(len(_tiled_axes(shape)) > 1 for shape in case.shapes),
    ),
    Fault(
        "grid_limit",
        "launch",
        "an axis other than the first stops at 65,535, as a launch grid's second axis does",
        after=_within_the_grid,
        may_show_on=lambda case: any(n > _GRID_LIMIT for shape in case.shapes for n in shape[1:]),
    ),
)
