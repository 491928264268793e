"""Applying a table of taps, a tile of channels at a time. `kernel_math.taps` describes the table.

These tiles have a spare pixel at index OFF_MAP, so that no tap needs a branch. It holds zeros in a
map, and soaks up whatever is added to it in a gradient.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from roicheck.cpu.intrinsics import prefetch
from roicheck.cpu.jit import inline, intrinsic, kernel
from roicheck.cpu.lanes import LANES, Vector, load, store, where
from roicheck.cpu.launch import read_only, run_tasks
from roicheck.cpu.tiles import (
    accumulate,
    clear,
    count_tiles,
    filled,
    flush_tile,
    locate_tile,
    new_tile,
    transpose,
    zero_tile,
)
from roicheck.kernel_math.taps.bilinear import CORNERS, OFF_MAP, require_int32

# The number of points that are transposed at a time.
BLOCK = 2048
# How many points ahead a pixel is prefetched.
AHEAD = 16
# For `run_tasks`: working out a sample takes as long as moving this many elements.
ELEMENTS_PER_SAMPLE = 32


class Table(NamedTuple):
    pixels: np.ndarray
    weights: np.ndarray


def new_table(samples: int, pixels: int, dtype: np.dtype) -> Table:
    """Allocate a table for `samples` samples of a map of `pixels` pixels."""
    require_int32(pixels, "pixels")
    return Table(np.empty(CORNERS * samples, np.int32), np.empty(CORNERS * samples, dtype))


@kernel
def drop_weightless(first: int, stop: int, table: Table) -> None:
    """Move the taps of weight zero off the map, so that they pass on no inf or NaN.

    A coordinate's gradient may still depend on such a tap, so compute the dots first.
    """
    pixels, weights = table.pixels[first:stop], table.weights[first:stop]
    for tap in range(len(pixels)):
        pixels[tap] = pixels[tap] if weights[tap] != 0 else OFF_MAP


@inline
def zero_map(pixels: int, channels: int, dtype: np.dtype) -> np.ndarray:
    """A tile of zeros with a spare pixel."""
    return zero_tile(pixels + 1, channels, dtype)[1:]


@inline
def to_map(planes: np.ndarray) -> np.ndarray:
    """The tile of (channels, pixels) planes, with a spare pixel."""
    tile = new_tile(planes.shape[1] + 1, len(planes), planes.dtype)
    clear(tile, 1)
    transpose(planes, tile[1:])
    return tile[1:]


@kernel
def to_maps(x: np.ndarray) -> np.ndarray:
    """All the tiles of `x` (N, C, pixels), as (N, tiles, 1 + pixels, lanes), spare pixel first."""
    images, channels, pixels = x.shape
    tiles, lanes = -(-channels // LANES), min(channels, LANES)
    rows = new_tile(images * tiles * (1 + pixels), lanes, x.dtype)
    for index in range(images * tiles):
        image, first = index // tiles, index % tiles * LANES
        tile = rows[index * (1 + pixels) :]
        clear(tile, 1)
        transpose(x[image, first : first + LANES], tile[1:])
    return rows.reshape(images, tiles, 1 + pixels, lanes)


@inline
def _tap(table: Table, sample: int, corner: int) -> tuple[int, float]:
    index = np.uintp(CORNERS * sample + corner)
    return table.pixels[index], table.weights[index]


@inline
def interpolate(tile: np.ndarray, table: Table, first: int, stop: int) -> Vector:
    """The sum of the samples [first, stop)."""
    total = filled(tile, 0)
    for sample in range(first, stop):
        # A separate sum lets each sample start before the previous one has finished.
        value = filled(tile, 0)
        for corner in range(CORNERS):
            pixel, weight = _tap(table, sample, corner)
            value += weight * load(tile, pixel)
        total += value
    return total


@inline
def spread(grad_tile: np.ndarray, table: Table, first: int, stop: int, grad: Vector) -> None:
    """The transpose of `interpolate`. A tap of no weight passes on no inf or NaN."""
    for sample in range(first, stop):
        for corner in range(CORNERS):
            pixel, weight = _tap(table, sample, corner)
            accumulate(grad_tile, pixel if weight != 0 else OFF_MAP, weight * grad)


@intrinsic
def _add_sums(typing_context: Any, dots: Any, start: Any, vectors: Any) -> Any:
    """Add the sum of the lanes of each of four vectors to dots[start], dots[start + 1] and so on.

    Summing them together takes a third of the shuffles, and none leaves its group of four lanes.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def add(first: Any, second: Any, *selections: Any) -> Any:
            kind = ir.VectorType(cgutils.int32_t, len(selections[0]))
            masks = (ir.Constant(kind, list(lanes)) for lanes in selections)
            return builder.fadd(*(builder.shuffle_vector(first, second, mask) for mask in masks))

        def fold(vector: Any) -> Any:
            half = vector.type.count // 2
            return add(vector, vector, range(half), range(half, 2 * half))

        def add_pairs(first: Any, second: Any) -> Any:
            evens = [0, 2, 8, 10, 4, 6, 12, 14]
            return add(first, second, evens, [lane + 1 for lane in evens])

        a, b, c, d = map(fold, cgutils.unpack_tuple(builder, values[2]))
        sums = fold(add_pairs(add_pairs(a, b), add_pairs(c, d)))
        data = context.make_array(dots)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), sums.type.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=1), sums), pointer, align=1)

    return types.none(dots, types.intp, vectors), emit


@inline
def add_dots(
    dots: np.ndarray,
    tile: np.ndarray,
    table: Table,
    first: int,
    stop: int,
    grad: Vector,
    in_use: Vector,
) -> None:
    """Add the products of the lanes that are `in_use` to the dots of the samples [first, stop)."""
    for sample in range(first, stop):
        products = (
            where(in_use, grad * load(tile, _tap(table, sample, 0)[0]), 0),
            where(in_use, grad * load(tile, _tap(table, sample, 1)[0]), 0),
            where(in_use, grad * load(tile, _tap(table, sample, 2)[0]), 0),
            where(in_use, grad * load(tile, _tap(table, sample, 3)[0]), 0),
        )
        _add_sums(dots, CORNERS * sample, products)


@inline
def _first_lanes(count: int, dtype: np.dtype) -> Vector:
    flags = zero_tile(1, LANES, dtype)
    for lane in range(count):
        flags[0, lane] = 1
    return load(flags, 0) > 0


@inline
def _prefetch_ahead(tile: np.ndarray, table: Table, sample: int) -> None:
    """Prefetch a later sample's last pixel, the newest one when points sweep the map by rows."""
    tap = min(CORNERS * (sample + AHEAD), len(table.pixels)) - 1
    prefetch(tile, table.pixels[np.uintp(tap)], 0)


def resample(x: np.ndarray, table: Table, samples: int, out: np.ndarray) -> None:
    """Fill `out` (N, C, points) from `x` (N, C, pixels), with `samples` samples for each point.

    This drops the taps of weight zero, after which the table is unfit for `resample_grad`.
    """
    run_tasks(drop_weightless, table, tasks=len(table.pixels), elements=len(table.pixels))
    tasks, elements = count_tiles(*x.shape[:2]), x.size + out.size
    run_tasks(_resample, read_only(x), table, samples, out, tasks=tasks, elements=elements)


def resample_grad(
    x: np.ndarray, table: Table, samples: int, grad_out: np.ndarray, grad_x: np.ndarray
) -> np.ndarray:
    """Fill `grad_x`, and return the table's dots."""
    # Each tile sums its own part of every dot, and the parts are then added in order.
    parts = np.zeros((max(count_tiles(1, x.shape[1]), 1), len(table.pixels)), x.dtype)
    arguments = read_only(x), table, samples, read_only(grad_out), grad_x, parts
    tasks, elements = count_tiles(*x.shape[:2]), x.size + grad_out.size
    run_tasks(_resample_grad, *arguments, tasks=tasks, elements=elements)
    run_tasks(_add_to_first, parts, tasks=parts.shape[1], elements=parts.size)
    return parts[0]


@kernel
def _resample(
    first: int, stop: int, x: np.ndarray, table: Table, samples: int, out: np.ndarray
) -> None:
    points = out.shape[2]
    block = zero_tile(min(BLOCK, points), LANES, x.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_map(x[image, channels])
        for start in range(0, points, BLOCK):
            for point in range(min(BLOCK, points - start)):
                sample = (image * points + start + point) * samples
                _prefetch_ahead(tile, table, sample)
                store(block, point, interpolate(tile, table, sample, sample + samples))
            transpose(block, out[image, channels, start:])


@kernel
def _resample_grad(
    first: int,
    stop: int,
    x: np.ndarray,
    table: Table,
    samples: int,
    grad_out: np.ndarray,
    grad_x: np.ndarray,
    parts: np.ndarray,
) -> None:
    points = grad_out.shape[2]
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_map(x[image, channels])
        grad_tile = zero_map(len(tile), tile.shape[1], x.dtype)
        block = zero_tile(min(BLOCK, points), LANES, x.dtype)
        dots, in_use = parts[channels.start // LANES], _first_lanes(tile.shape[1], x.dtype)
        for start in range(0, points, BLOCK):
            transpose(grad_out[image, channels, start:], block)
            for point in range(min(BLOCK, points - start)):
                sample, grad = (image * points + start + point) * samples, load(block, point)
                _prefetch_ahead(tile, table, sample)
                _prefetch_ahead(grad_tile, table, sample)
                add_dots(dots, tile, table, sample, sample + samples, grad, in_use)
                spread(grad_tile, table, sample, sample + samples, grad)
        flush_tile(grad_tile, grad_x[image, channels])


def _add_to_first(first: int, stop: int, parts: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        for part in parts[1:]:
            parts[0, first:stop] += part[first:stop]
