"""roi_align and its gradient, in both modes."""

from roicheck.cuda.bins import (
    Bin,
    fill,
    input_index,
    launch_bins,
    locate_bin,
    output_index,
    store_means,
)
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.launch import GROUP, ceil_div, launch_blocks
from roicheck.cuda.runtime import Array, cuda, device_function, kernel
from roicheck.cuda.sampling import (
    Axis,
    Sampling,
    bins_near,
    box_axes,
    corners,
    footprint,
    interpolate,
    position_of,
    sampling_for,
    tap_at,
    tap_of,
    weight_in_bin,
)

# A pixel's weights cost several times a bin's taps, so more channels share them.
WIDE_GROUP = 32

# A position that is outside every map.
NOWHERE = -2


@kernel
def average_samples(
    x: Array,
    rois: Array,
    batch_index: Array,
    sampling: Sampling,
    position_sensitive: bool,
    out: Array,
    tasks: int,
) -> None:
    real = type(sampling.scale)
    pooled_shape, map_shape = out.shape, x.shape
    sums = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, position_sensitive)
        rows, columns = box_axes(rois, bin.box, sampling, pooled_shape, map_shape)
        fill(sums, real(0))
        for u in range(rows.samples):
            row = tap_of(rows, bin.i, u)
            for v in range(columns.samples if row.inside else 0):
                column = tap_of(columns, bin.j, v)
                for lane in range(GROUP):
                    if lane < bin.lanes:
                        sums[lane] += interpolate(x, bin, lane, row, column)
        store_means(out, bin, sums, rows.samples * columns.samples)


@device_function
def gather_pixel(
    grads: Array, rows: Axis, columns: Axis, row: int, column: int, lanes: int, sums: Array
) -> None:
    """Sum what one pixel receives from a box's bins; `grads` is (channel, i, j)."""
    real = type(rows.step)
    fill(sums, real(0))
    first_i, stop_i = bins_near(rows, row)
    first_j, stop_j = bins_near(columns, column)
    for i in range(first_i, stop_i):
        row_weight = weight_in_bin(rows, i, row)
        for j in range(first_j, stop_j if row_weight != real(0) else 0):
            weight = row_weight * weight_in_bin(columns, j, column)
            for lane in range(WIDE_GROUP):
                if lane < lanes:
                    sums[lane] += weight * real(grads[lane, i, j])


@kernel
def gather_into_pixels(
    grad_out: Array, rois: Array, batch_index: Array, sampling: Sampling, grad_x: Array, tasks: int
) -> None:
    """The gradient of the average. A block takes a box in a group of channels, a thread a pixel.

    Summing over the bins first leaves one atomic add per touched pixel, and a warp's adds fall
    along rows. Scattering from the bins would take four per sample, all over the plane.
    """
    real = type(sampling.scale)
    pooled_shape, map_shape = grad_out.shape, grad_x.shape
    sums = cuda.local.array(WIDE_GROUP, rois.dtype)
    for task in range(cuda.blockIdx.x, tasks, cuda.gridDim.x):
        group, box = divmod(task, pooled_shape[0])
        channel = group * WIDE_GROUP
        lanes = min(WIDE_GROUP, pooled_shape[1] - channel)
        grads, planes = grad_out[box][channel:], grad_x[batch_index[box]][channel:]
        rows, columns = box_axes(rois, box, sampling, pooled_shape, map_shape)
        top, height = footprint(rows)
        left, width = footprint(columns)
        for pixel in range(cuda.threadIdx.x, height * width, cuda.blockDim.x):
            row, column = top + pixel // width, left + pixel % width
            gather_pixel(grads, rows, columns, row, column, lanes, sums)
            for lane in range(WIDE_GROUP):
                if sums[lane] != real(0):  # which it is in spare lanes
                    cuda.atomic.add(planes, (lane, row, column), sums[lane])


@device_function
def find_maxima(x: Array, bin: Bin, rows: Axis, columns: Axis, maxima: Array, where: Array) -> None:
    """Each lane's first largest sample and its position; 0 and NOWHERE if there are no samples."""
    real = type(rows.step)
    for lane in range(GROUP):
        maxima[lane], where[lane, 0], where[lane, 1] = real(0), real(NOWHERE), real(NOWHERE)
    for u in range(rows.samples):
        down = position_of(rows, bin.i, u)
        row = tap_at(rows, down)
        for v in range(columns.samples):
            across = position_of(columns, bin.j, v)
            column = tap_at(columns, across)
            is_first = u == 0 and v == 0
            for lane in range(GROUP):
                if lane < bin.lanes:
                    value = interpolate(x, bin, lane, row, column)
                    if is_first or value > maxima[lane]:
                        maxima[lane], where[lane, 0], where[lane, 1] = value, down, across


@kernel
def take_maxima(
    x: Array, rois: Array, batch_index: Array, sampling: Sampling, out: Array, tasks: int
) -> None:
    pooled_shape, map_shape = out.shape, x.shape
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array((GROUP, 2), rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, False)
        rows, columns = box_axes(rois, bin.box, sampling, pooled_shape, map_shape)
        find_maxima(x, bin, rows, columns, maxima, where)
        for lane in range(GROUP):
            if lane < bin.lanes:
                out[output_index(bin, lane)] = maxima[lane]


@kernel
def route_to_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    sampling: Sampling,
    grad_x: Array,
    tasks: int,
) -> None:
    """The gradient of the maximum, which finds the largest samples again."""
    real = type(sampling.scale)
    pooled_shape, map_shape = grad_out.shape, x.shape
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array((GROUP, 2), rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, False)
        rows, columns = box_axes(rois, bin.box, sampling, pooled_shape, map_shape)
        find_maxima(x, bin, rows, columns, maxima, where)
        for lane in range(GROUP):
            row, column = tap_at(rows, where[lane, 0]), tap_at(columns, where[lane, 1])
            if row.inside and column.inside:
                grad = real(grad_out[output_index(bin, lane)])
                for r, q, weight in corners(row, column):
                    cuda.atomic.add(grad_x, input_index(bin, lane, r, q), weight * grad)


def roi_align(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
    into: Array,
) -> None:
    sampling = sampling_for(rois, spatial_scale, sampling_ratio, aligned)
    if mode == "max":
        launch_bins(take_maxima, into, x, rois, batch_index, sampling, into)
    else:
        launch_bins(average_samples, into, x, rois, batch_index, sampling, False, into)


def roi_align_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
    into: Array,
) -> None:
    sampling = sampling_for(rois, spatial_scale, sampling_ratio, aligned)
    with accumulator(into) as grad_x:
        if mode == "max":
            launch_bins(route_to_maxima, grad_out, x, grad_out, rois, batch_index, sampling, grad_x)
        else:
            tasks = ceil_div(grad_out.shape[1], WIDE_GROUP) * len(rois)
            launch_blocks(
                gather_into_pixels, tasks, grad_out, rois, batch_index, sampling, grad_x, tasks
            )
