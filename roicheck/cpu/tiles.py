"""Tiles: up to 16 channels of one image, transposed so that each pixel is one vector.

Every channel shares a box's geometry, so a kernel works it out once and applies it to 16 channels
at a time. A task is one tile, with all the boxes of its image.

A tile of fewer channels is stored that much narrower, so scratch memory never outgrows the input.
The spare lanes of its vectors then overlap the next pixels: ignore them, and add only 0 to them.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cpu.intrinsics import CACHE_LINE, fence, prefetch
from roicheck.cpu.jit import inline, subroutine
from roicheck.cpu.lanes import (
    LANES,
    Vector,
    copy_non_temporal,
    load,
    repeat,
    store,
    transpose_square,
)
from roicheck.cpu.launch import read_only

# Transposing a tile reads or writes 16 planes at once, which the processor is slow to predict.
PREFETCH_DISTANCE = 4 * LANES
# A block has few enough pixels that it and its transpose fit the first-level cache.
BLOCK_PIXELS = 8 * LANES


class Boxes(NamedTuple):
    """Boxes grouped by image: image n has order[image_starts[n] : image_starts[n + 1]].

    A box whose image does not exist is in no group, so kernels leave its output as it was.
    """

    rois: np.ndarray
    order: np.ndarray
    image_starts: np.ndarray
    successor: np.ndarray  # the box that follows each box in `order`, for prefetching


def group_boxes(rois: np.ndarray, batch_index: np.ndarray, images: int) -> Boxes:
    # Sort each image's boxes from top to bottom, so that most of a box's pixels are still cached.
    order = np.lexsort((rois[:, 1], batch_index))
    image_starts = batch_index[order].searchsorted(np.arange(images + 1))
    successor = order.copy()
    successor[order[:-1]] = order[1:]
    return Boxes(read_only(rois), order, image_starts, successor)


@inline
def boxes_of(boxes: Boxes, image: int) -> np.ndarray:
    return boxes.order[boxes.image_starts[image] : boxes.image_starts[image + 1]]


@inline
def positions_of(boxes: Boxes, image: int) -> range:
    """Where `boxes.order` lists the boxes of an image."""
    return range(boxes.image_starts[image], boxes.image_starts[image + 1])


def count_tiles(images: int, channels: int) -> int:
    return images * -(-channels // LANES)


@inline
def locate_tile(index: int, images: int) -> tuple[int, slice]:
    """The image and the channels of a tile."""
    first = index // images * LANES
    return index % images, slice(first, first + LANES)


@subroutine
def new_tile(pixels: int, channels: int, dtype: np.dtype) -> np.ndarray:
    """An uninitialised (pixels, channels) array, aligned, with room for a vector at each pixel."""
    size = pixels * channels
    buffer = np.empty(size + 2 * LANES, dtype)
    start = _first_aligned(buffer)
    return buffer[start : start + size].reshape(pixels, channels)


@inline
def _first_aligned(row: np.ndarray) -> int:
    """The index of the first element that begins a cache line."""
    return int(-np.intp(row.ctypes.data) % CACHE_LINE // row.itemsize)


@subroutine
def zero_tile(pixels: int, channels: int, dtype: np.dtype) -> np.ndarray:
    tile = new_tile(pixels, channels, dtype)
    clear(tile, pixels)
    return tile


@inline
def clear(tile: np.ndarray, pixels: int) -> None:
    for pixel in range(pixels):
        store(tile, pixel, filled(tile, 0))


@subroutine
def to_tile(planes: np.ndarray) -> np.ndarray:
    tile = new_tile(planes.shape[1], planes.shape[0], planes.dtype)
    transpose(planes, tile)
    return tile


@subroutine
def flush_tile(tile: np.ndarray, planes: np.ndarray) -> None:
    """Transpose a gradient's tile into its planes, and leave the tile zero for the next.

    Non-temporal stores take whole cache lines, and each plane's lines begin at other pixels. So a
    block is transposed first, with a vector to spare, and each plane takes its lines from that.
    The ends of a plane, and all of a narrow tile, are stored as usual.
    """
    stop = 0
    if tile.shape[1] == LANES and len(tile) >= 2 * LANES:
        block = np.empty((LANES, BLOCK_PIXELS + LANES), tile.dtype)
        stop = (len(tile) // LANES - 1) * LANES
        _copy_pixels(tile, planes, 0, LANES)
        for first in range(0, stop, BLOCK_PIXELS):
            rest, pixels = tile[first:], min(BLOCK_PIXELS, stop - first)
            for pixel in range(0, pixels + LANES, LANES):
                transpose_square(rest, block, pixel, 0)
                if pixel < pixels:
                    clear(rest[pixel:], LANES)
            for lane in range(len(planes)):
                start = _first_aligned(planes[lane])
                for pixel in range(start, start + pixels, LANES):
                    copy_non_temporal(block, planes, lane, pixel, first + pixel)
        fence()
    _copy_pixels(tile, planes, stop, len(tile))
    clear(tile[stop:], len(tile) - stop)


@inline
def _copy_pixels(tile: np.ndarray, planes: np.ndarray, first: int, stop: int) -> None:
    for lane in range(len(planes)):
        for pixel in range(first, stop):
            planes[lane, pixel] = tile[pixel, lane]


@subroutine
def transpose(source: np.ndarray, target: np.ndarray) -> None:
    """Copy source[i, j] to target[j, i] wherever both exist. Each row must be contiguous."""
    rows, columns = min(source.shape[0], target.shape[1]), min(source.shape[1], target.shape[0])
    if rows < LANES or columns < LANES:
        for row in range(rows):
            for column in range(columns):
                target[column, row] = source[row, column]
        return
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            if row + PREFETCH_DISTANCE < rows:
                for lane in range(LANES):
                    prefetch(target, column + lane, row + PREFETCH_DISTANCE)
            if column + PREFETCH_DISTANCE < columns:
                for lane in range(LANES):
                    prefetch(source, row + lane, column + PREFETCH_DISTANCE)
            # The last square steps back to fit, and repeats a few elements.
            transpose_square(source, target, min(row, rows - LANES), min(column, columns - LANES))


@inline
def filled(tile: np.ndarray, value: float) -> Vector:
    """A vector of the tile's type with `value` in every lane."""
    return repeat(tile.dtype.type(value))


@inline
def accumulate(tile: np.ndarray, pixel: int, values: Vector) -> None:
    store(tile, pixel, load(tile, pixel) + values)


@inline
def prefetch_share(pooled: np.ndarray, bin_index: int) -> None:
    """Fetch a bin's share of a (channels, bins) block, so the wait overlaps a box's arithmetic."""
    prefetch(pooled, 0, bin_index * LANES)
