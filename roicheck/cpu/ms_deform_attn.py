"""ms_deform_attn and its gradient.

A task is one head of one image, so that one thread owns its part of `grad_value`. It takes a block
of queries at a time, whose table stays in the cache, and copies what it needs of each array. In
place, a head's elements are so far apart that they would compete for a few sets of the cache.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roicheck.cpu.intrinsics import prefetch
from roicheck.cpu.jit import inline, kernel, subroutine
from roicheck.cpu.lanes import LANES, load, repeat, store
from roicheck.cpu.launch import read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.taps import (
    ELEMENTS_PER_SAMPLE,
    Table,
    add_dots,
    drop_weightless,
    interpolate,
    spread,
)
from roicheck.cpu.tiles import zero_tile
from roicheck.kernel_math.taps.bilinear import CORNERS, Map, require_int32
from roicheck.kernel_math.taps.deformable import level_map, location_grads, place_location

BLOCK = 16


class _Block(NamedTuple):
    """The samples of a block of queries, with a row for each query."""

    maps: np.ndarray  # (3, samples): the height, width and first pixel of each sample's level
    locations: np.ndarray
    weights: np.ndarray
    table: Table


@widens_16_bit_floats
def ms_deform_attn(
    value: np.ndarray,
    spatial_shapes: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    *,
    into: np.ndarray,
) -> None:
    out = into.reshape(*weights.shape[:3], value.shape[3])
    _run_heads(_forward, value, spatial_shapes, locations, weights, out)


@widens_16_bit_floats
def ms_deform_attn_grad(
    value: np.ndarray,
    spatial_shapes: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    grad_out: np.ndarray,
    *,
    into: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    grads = read_only(grad_out.reshape(*weights.shape[:3], value.shape[3]))
    _run_heads(_backward, value, spatial_shapes, locations, weights, grads, *map(_by_head, into))


def _by_head(array: np.ndarray) -> np.ndarray:
    """View (N, rows, heads, ...) with a single axis after the heads."""
    return array.reshape(*array.shape[:3], math.prod(array.shape[3:]))


def _run_heads(
    kernel: Callable[..., None],
    value: np.ndarray,
    spatial_shapes: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    *others: np.ndarray,
) -> None:
    images, pixels, heads, _ = value.shape
    require_int32(pixels, "pixels")
    levels, per_level = weights.shape[3:]
    maps = np.empty((3, BLOCK, levels, per_level), np.int32)
    for level in range(levels):
        maps[:, :, level].T[...] = level_map(spatial_shapes, level, pixels)[:3]
    inputs = (read_only(_by_head(array)) for array in (value, locations, weights))
    arguments = maps.reshape(3, BLOCK * levels * per_level), *inputs, *others
    work = weights.size * ELEMENTS_PER_SAMPLE + value.size
    run_tasks(kernel, *arguments, tasks=images * heads, elements=work)


@subroutine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy source[i, j] to target[i, j] wherever both exist. Each row must be contiguous."""
    rows, columns = min(len(source), len(target)), min(source.shape[1], target.shape[1])
    whole = columns // LANES * LANES
    for column in range(0, whole, LANES):
        source_lanes, target_lanes = source[:, column:], target[:, column:]
        for row in range(rows):
            prefetch(source_lanes, row + BLOCK, 0)
            prefetch(target_lanes, row + BLOCK, 0)
            store(target_lanes, row, load(source_lanes, row))
    for row in range(rows):
        for column in range(whole, columns):
            target[row, column] = source[row, column]


@inline
def _zero_rows(rows: int, depth: int, dtype: np.dtype) -> np.ndarray:
    """Zeroed rows of whole vectors, after a spare row as in `cpu.taps`."""
    vectors = -(-depth // LANES)
    return zero_tile((rows + 1) * vectors, LANES, dtype).reshape(rows + 1, vectors * LANES)[1:]


@inline
def _new_block(maps: np.ndarray, dtype: np.dtype) -> _Block:
    samples = maps.shape[1]
    table = Table(np.empty(CORNERS * samples, np.int32), np.empty(CORNERS * samples, dtype))
    locations = np.zeros((BLOCK, 2 * samples // BLOCK), dtype)
    return _Block(maps, locations, np.zeros((BLOCK, samples // BLOCK), dtype), table)


@inline
def _sample_at(block: _Block, sample: int) -> tuple[Map, float, float, float]:
    """The map that a sample reads, its y and x, and its weight."""
    on = Map(block.maps[0, sample], block.maps[1, sample], block.maps[2, sample], 1)
    y, x = block.locations.flat[2 * sample + 1], block.locations.flat[2 * sample]
    return on, y, x, block.weights.flat[sample]


@subroutine
def _place(block: _Block, locations: np.ndarray, weights: np.ndarray) -> None:
    """Fill the block from the first rows of one head's `locations` and `weights`."""
    _copy(locations, block.locations)
    _copy(weights, block.weights)
    for sample in range(block.weights.size):
        on, y, x, weight = _sample_at(block, sample)
        place_location(block.table.pixels, block.table.weights, sample, on, y, x, weight)


@subroutine
def _replace_by_grads(block: _Block, dots: np.ndarray) -> None:
    """Overwrite a block's locations and weights with their gradients."""
    for sample in range(block.weights.size):
        on, y, x, weight = _sample_at(block, sample)
        grad_y, grad_x, block.weights.flat[sample] = location_grads(dots, sample, on, y, x, weight)
        block.locations.flat[2 * sample], block.locations.flat[2 * sample + 1] = grad_x, grad_y


@kernel
def _forward(
    first: int,
    stop: int,
    maps: np.ndarray,
    value: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    (_, pixels, heads, depth), (_, queries, _, samples) = value.shape, weights.shape
    block = _new_block(maps, value.dtype)
    values, sums = _zero_rows(pixels, depth, value.dtype), _zero_rows(BLOCK, depth, value.dtype)
    for task in range(first, stop):
        image, head = divmod(task, heads)
        _copy(value[image, :, head], values)
        for start in range(0, queries, BLOCK):
            _place(block, locations[image, start:, head], weights[image, start:, head])
            drop_weightless(0, len(block.table.pixels), block.table)
            for channel in range(0, depth, LANES):
                tile, sum_tile = values[:, channel:], sums[:, channel:]
                for query in range(min(BLOCK, queries - start)):
                    total = interpolate(tile, block.table, query * samples, (query + 1) * samples)
                    store(sum_tile, query, total)
            _copy(sums, out[image, start:, head])


@kernel
def _backward(
    first: int,
    stop: int,
    maps: np.ndarray,
    value: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    grad_out: np.ndarray,
    grad_value: np.ndarray,
    grad_locations: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    (_, pixels, heads, depth), (_, queries, _, samples) = value.shape, weights.shape
    block = _new_block(maps, value.dtype)
    values, grads = _zero_rows(pixels, depth, value.dtype), _zero_rows(BLOCK, depth, value.dtype)
    table, dots, every_lane = block.table, np.empty_like(block.table.weights), repeat(True)
    for task in range(first, stop):
        image, head = divmod(task, heads)
        _copy(value[image, :, head], values)
        sums = _zero_rows(pixels, depth, value.dtype)
        for start in range(0, queries, BLOCK):
            _place(block, locations[image, start:, head], weights[image, start:, head])
            _copy(grad_out[image, start:, head], grads)
            dots.fill(0)
            for channel in range(0, depth, LANES):
                tile, sum_tile, grad_tile = (
                    values[:, channel:],
                    sums[:, channel:],
                    grads[:, channel:],
                )
                for query in range(min(BLOCK, queries - start)):
                    sample, grad = query * samples, load(grad_tile, query)
                    add_dots(dots, tile, table, sample, sample + samples, grad, every_lane)
                    spread(sum_tile, table, sample, sample + samples, grad)
            _replace_by_grads(block, dots)
            _copy(block.locations, grad_locations[image, start:, head])
            _copy(block.weights, grad_weights[image, start:, head])
        _copy(sums, grad_value[image, :, head])
