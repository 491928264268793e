"""deform_conv2d and its gradient, an image at a time, by sampling and matrix products.

The samples go into `columns`, with a row for each input channel and tap of the filter and a column
for each output pixel. The output is the product of the filters and that matrix.

The output never needs the whole matrix: a task samples a panel of its columns, and multiplies them
while they are in the cache. The gradient keeps all of them, and leaves its two products to BLAS.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.lanes import LANES, store
from roicheck.cpu.launch import read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.product import PANEL, multiply
from roicheck.cpu.taps import (
    ELEMENTS_PER_SAMPLE,
    Table,
    drop_weightless,
    interpolate,
    new_table,
    resample,
    resample_grad,
    to_maps,
)
from roicheck.cpu.tiles import new_tile, transpose, zero_tile
from roicheck.kernel_math.taps.bilinear import Map, bilinear_grads, bilinear_taps, place
from roicheck.kernel_math.taps.deformable import Axis, convolution_axes, deformed

# The most columns of a product that one call of BLAS computes.
BLAS_PANEL = 576
# For `run_tasks`: the multiply-adds that take as long as moving one element.
PRODUCTS_PER_ELEMENT = 16

_thread_pools = cache(ThreadpoolController)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@widens_16_bit_floats
def deform_conv2d(
    x: np.ndarray,
    offset: np.ndarray,
    weight: np.ndarray,
    mask: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    strides: tuple[int, int],
    paddings: tuple[int, int],
    dilations: tuple[int, int],
    into: np.ndarray,
) -> None:
    layer = _Layer(x, weight, mask, convolution_axes(weight, mask, strides, paddings, dilations))
    filters, panels = read_only(layer.by_group(weight)), -(-layer.outputs // PANEL)
    work = layer.outputs * (x.shape[1] * layer.taps + weight.size // PRODUCTS_PER_ELEMENT)
    for image in range(len(x)):
        layer.for_each_tap(_place, offset[image], mask[image], layer.table)
        drop_weightless(0, len(layer.table.pixels), layer.table)
        planes, out = layer.by_set(x[image]), layer.by_group(into[image])
        inputs = to_maps(read_only(planes)), planes.shape[1], layer.table, layer.taps, filters
        run_tasks(_convolve, *inputs, out, tasks=panels, elements=work)
    if bias is not None:
        with np.errstate(all="ignore"):
            into += bias[:, None, None]


@widens_16_bit_floats
@_one_blas_thread()
def deform_conv2d_grad(
    x: np.ndarray,
    offset: np.ndarray,
    weight: np.ndarray,
    mask: np.ndarray,
    grad_out: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    strides: tuple[int, int],
    paddings: tuple[int, int],
    dilations: tuple[int, int],
    into: tuple[np.ndarray, ...],
) -> None:
    grad_x, grad_offset, grad_weight, grad_mask = into[:4]
    if bias is not None:
        with np.errstate(all="ignore"):
            into[4][...] = grad_out.sum((0, 2, 3), np.float64)
    layer = _Layer(x, weight, mask, convolution_axes(weight, mask, strides, paddings, dilations))
    columns = layer.by_group(np.empty((x.shape[1] * layer.taps, layer.outputs), x.dtype))
    # A view of the columns in the shape that `resample` takes.
    samples = layer.by_set(columns.reshape(x.shape[1], layer.taps * layer.outputs))
    grad_weight.fill(0)
    from_image = np.empty_like(grad_weight)
    for image in range(len(x)):
        planes, grads = layer.by_set(x[image]), layer.by_group(grad_out[image])
        layer.for_each_tap(_place, offset[image], mask[image], layer.table)
        # The columns hold their gradient first, and then the samples.
        _matmul(layer.by_group(weight).mT, grads, columns)
        dots = resample_grad(planes, layer.table, 1, samples, layer.by_set(grad_x[image]))
        outputs = grad_offset[image], grad_mask[image]
        layer.for_each_tap(_store_grads, offset[image], mask[image], dots, *outputs)
        resample(planes, layer.table, 1, samples)
        _matmul(grads, columns.mT, layer.by_group(from_image))
        with np.errstate(all="ignore"):
            grad_weight += from_image


class _Layer:
    """The sizes of a convolution, and the table of its current image."""

    def __init__(
        self, x: np.ndarray, weight: np.ndarray, mask: np.ndarray, axes: tuple[Axis, Axis]
    ) -> None:
        channels, height, width = x.shape[1:]
        self.taps, self.outputs = math.prod(weight.shape[2:]), math.prod(mask.shape[2:])
        self.on, self.axes = Map(height, width), axes
        self.groups = channels // weight.shape[1] if channels else 1
        self.sets = mask.shape[1] // self.taps
        self.table = new_table(math.prod(mask.shape[1:]), height * width, x.dtype)

    def by_group(self, array: np.ndarray) -> np.ndarray:
        """View an array as a matrix for each group of filters, whose rows are the first axis."""
        return array.reshape(self.groups, len(array) // self.groups, math.prod(array.shape[1:]))

    def by_set(self, array: np.ndarray) -> np.ndarray:
        """View an array as a matrix for each set of channels that share their offsets."""
        return array.reshape(self.sets, len(array) // self.sets, math.prod(array.shape[1:]))

    def for_each_tap(
        self, kernel: Callable[..., None], offset: np.ndarray, mask: np.ndarray, *arguments: Any
    ) -> None:
        arguments = read_only(offset), read_only(mask), self.on, self.axes, *arguments
        run_tasks(kernel, *arguments, tasks=len(mask), elements=mask.size * ELEMENTS_PER_SAMPLE)


def _matmul(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """`numpy.matmul`, with the same bits for any number of threads.

    How BLAS rounds depends on how it divides a product, so it gets fixed panels and one thread.
    """
    width = product.shape[2]
    panels = -(-width // BLAS_PANEL)

    def multiply_panels(first: int, stop: int) -> None:
        for panel in range(first, stop):
            columns = slice(width * panel // panels, width * (panel + 1) // panels)
            with np.errstate(all="ignore"):
                np.matmul(left, right[..., columns], out=product[..., columns])

    work = product.size * left.shape[2] // PRODUCTS_PER_ELEMENT
    run_tasks(multiply_panels, tasks=panels, elements=work)


@kernel
def _convolve(
    first: int,
    stop: int,
    maps: np.ndarray,
    depth: int,
    table: Table,
    taps: int,
    filters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill panels of one image's output, from the maps of its sets of `depth` channels."""
    groups, per_group, terms = filters.shape
    outputs = out.shape[2]
    columns = new_tile(groups * terms, PANEL, out.dtype)
    product = new_tile(per_group, PANEL, out.dtype)
    for start in range(first * PANEL, stop * PANEL, PANEL):
        width = min(PANEL, outputs - start)
        for s in range(len(maps)):
            of_set = columns[s * depth * taps : (s + 1) * depth * taps]
            _sample(maps[s], table, taps, s * taps * outputs + start, outputs, width, of_set)
        for group in range(groups):
            multiply(filters[group], columns[group * terms : (group + 1) * terms], product)
            for row in range(per_group):
                for k in range(width):
                    out[group, row, np.uintp(start + k)] = product[row, k]


@inline
def _sample(
    maps: np.ndarray,
    table: Table,
    taps: int,
    first: int,
    step: int,
    width: int,
    columns: np.ndarray,
) -> None:
    """Fill one set's rows of a panel. Tap t has `width` samples, from `first + t * step` on."""
    block = zero_tile(PANEL, LANES, columns.dtype)
    for index in range(len(maps)):
        tile = maps[index, 1:]
        for tap in range(taps):
            for k in range(width):
                sample = first + tap * step + k
                store(block, k, interpolate(tile, table, sample, sample + 1))
            transpose(block, columns[index * LANES * taps + tap :: taps])


@kernel
def _place(
    first: int,
    stop: int,
    offset: np.ndarray,
    mask: np.ndarray,
    on: Map,
    axes: tuple[Axis, Axis],
    table: Table,
) -> None:
    rows, columns = axes
    for t in range(first, stop):
        i, j = t // columns.taps % rows.taps, t % columns.taps
        for r in range(rows.outputs):
            for q in range(columns.outputs):
                y = deformed(rows, r, i, offset[2 * t, r, q])
                x = deformed(columns, q, j, offset[2 * t + 1, r, q])
                sample = (t * rows.outputs + r) * columns.outputs + q
                place(table.pixels, table.weights, sample, bilinear_taps(on, y, x, mask[t, r, q]))


@kernel
def _store_grads(
    first: int,
    stop: int,
    offset: np.ndarray,
    mask: np.ndarray,
    on: Map,
    axes: tuple[Axis, Axis],
    dots: np.ndarray,
    grad_offset: np.ndarray,
    grad_mask: np.ndarray,
) -> None:
    rows, columns = axes
    for t in range(first, stop):
        i, j = t // columns.taps % rows.taps, t % columns.taps
        for r in range(rows.outputs):
            for q in range(columns.outputs):
                y = deformed(rows, r, i, offset[2 * t, r, q])
                x = deformed(columns, q, j, offset[2 * t + 1, r, q])
                sample = (t * rows.outputs + r) * columns.outputs + q
                grads = bilinear_grads(dots, sample, on, y, x, mask[t, r, q])
                grad_offset[2 * t, r, q], grad_offset[2 * t + 1, r, q], grad_mask[t, r, q] = grads
