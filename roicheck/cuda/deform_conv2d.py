"""deform_conv2d and its gradient, by sampling and matrix products.

The samples go into `columns`, with a row for each input channel and tap of the filter and a column
for each output pixel. The output is the product of the filters and that matrix.
"""

import math

from roicheck.cuda.buffers import workspace
from roicheck.cuda.launch import divide, find_task, launch_tasks
from roicheck.cuda.matmul import Factor, Shape, multiply, multiply_and_sum, sum_rows
from roicheck.cuda.runtime import Array, device_function, kernel
from roicheck.cuda.tables import Table, new_table
from roicheck.cuda.taps import resample, resample_grad
from roicheck.kernel_math.taps.bilinear import Map, bilinear_grads, bilinear_taps, place
from roicheck.kernel_math.taps.deformable import Axis, convolution_axes, deformed


def deform_conv2d(
    x: Array,
    offset: Array,
    weight: Array,
    mask: Array,
    bias: Array | None = None,
    *,
    strides: tuple[int, int],
    paddings: tuple[int, int],
    dilations: tuple[int, int],
    into: Array,
) -> None:
    axes = convolution_axes(weight, mask, strides, paddings, dilations)
    _, columns = _sample(x, offset, mask, axes)
    filters = Factor(weight, per_image=False)
    multiply(filters, Factor(columns), _product_shape(x, weight, mask), offset.dtype, into, bias)


def deform_conv2d_grad(
    x: Array,
    offset: Array,
    weight: Array,
    mask: Array,
    grad_out: Array,
    bias: Array | None = None,
    *,
    strides: tuple[int, int],
    paddings: tuple[int, int],
    dilations: tuple[int, int],
    into: tuple[Array, ...],
    deterministic: bool = False,
) -> None:
    grad_x, grad_offset, grad_weight, grad_mask = into[:4]
    axes = convolution_axes(weight, mask, strides, paddings, dilations)
    table, columns = _sample(x, offset, mask, axes)
    forward, grads = _product_shape(x, weight, mask), Factor(grad_out)
    shape = forward._replace(depth=forward.columns, columns=forward.depth)
    multiply_and_sum(grads, Factor(columns, transposed=True), shape, offset.dtype, grad_weight)
    if bias is not None:
        sum_rows(grad_out, forward, offset.dtype, into[4])
    # Overwrite the columns with their gradient.
    shape = forward._replace(rows=forward.depth, depth=forward.rows)
    multiply(Factor(weight, transposed=True, per_image=False), grads, shape, offset.dtype, columns)
    channels = x.shape[1] // _sets(mask, axes)
    dots = resample_grad(
        x, table, channels, columns, grad_x, planar=True, deterministic=deterministic
    )
    given = offset, mask, *x.shape[2:], *axes
    launch_tasks(store_offset_grads, 1, mask.size, *given, dots, grad_offset, grad_mask)


def _sets(mask: Array, axes: tuple[Axis, Axis]) -> int:
    """How many sets of channels have offsets of their own."""
    return mask.shape[1] // (axes[0].taps * axes[1].taps)


def _product_shape(x: Array, weight: Array, mask: Array) -> Shape:
    groups = x.shape[1] // weight.shape[1] if x.shape[1] else 1
    depth, outputs = math.prod(weight.shape[1:]), math.prod(mask.shape[2:])
    return Shape(x.shape[0], groups, weight.shape[0] // groups, depth, outputs)


def _sample(x: Array, offset: Array, mask: Array, axes: tuple[Axis, Axis]) -> tuple[Table, Array]:
    """Build the table of taps, sample x into the columns, and return both."""
    images, channels, height, width = x.shape
    sets, points = _sets(mask, axes), math.prod(axis.taps * axis.outputs for axis in axes)
    table = new_table(images * sets, height * width, points, 1, offset.dtype)
    given = offset, mask, height, width, *axes
    launch_tasks(place_offsets, 1, mask.size, *given, table.pixels, table.weights)
    columns = workspace("columns", images * channels * points, offset.dtype)
    resample(x, table, channels // sets, columns, planar=True)
    return table, columns


@device_function
def _read_sample(
    sample: int, offset: Array, mask: Array, height: int, width: int, rows: Axis, columns: Axis
) -> tuple[Map, float, float, float]:
    """The map that an element of `mask` reads, its y and x, and that element."""
    tap, output = divide(sample, rows.outputs * columns.outputs)
    r, q = divide(output, columns.outputs)
    rest, j = divide(tap, columns.taps)
    which, i = divide(rest, rows.taps)
    down, across = _offset_elements(sample, rows, columns)
    y, x = deformed(rows, r, i, offset.flat[down]), deformed(columns, q, j, offset.flat[across])
    return Map(height, width, which * height * width, 1), y, x, type(y)(mask.flat[sample])


@device_function
def _offset_elements(sample: int, rows: Axis, columns: Axis) -> tuple[int, int]:
    outputs = rows.outputs * columns.outputs
    down = sample + divide(sample, outputs)[0] * outputs
    return down, down + outputs


@kernel
def place_offsets(
    offset: Array,
    mask: Array,
    height: int,
    width: int,
    rows: Axis,
    columns: Axis,
    pixels: Array,
    weights: Array,
    samples: int,
) -> None:
    _, sample = find_task(samples)
    if sample < samples:
        on, y, x, scale = _read_sample(sample, offset, mask, height, width, rows, columns)
        place(pixels, weights, sample, bilinear_taps(on, y, x, scale))


@kernel
def store_offset_grads(
    offset: Array,
    mask: Array,
    height: int,
    width: int,
    rows: Axis,
    columns: Axis,
    dots: Array,
    grad_offset: Array,
    grad_mask: Array,
    samples: int,
) -> None:
    _, sample = find_task(samples)
    if sample < samples:
        on, y, x, scale = _read_sample(sample, offset, mask, height, width, rows, columns)
        down, across = _offset_elements(sample, rows, columns)
        grads = bilinear_grads(dots, sample, on, y, x, scale)
        grad_offset.flat[down], grad_offset.flat[across], grad_mask.flat[sample] = grads
