"""roi_align and its gradient, in both modes."""

from roicheck.cuda.bins import (
    Bin,
    Sizes,
    fill,
    input_index,
    launch_bins,
    locate_bin,
    output_index,
    sizes_of,
    store,
    store_means,
)
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.launch import GROUP, ceil_div, launch_blocks
from roicheck.cuda.runtime import Array, cuda, device_function, kernel, unsigned
from roicheck.cuda.sampling import (
    Axis,
    Sampling,
    bins_near,
    box_axes,
    corners_of,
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
    sizes: Sizes,
    tasks: int,
) -> None:
    real = type(sampling.scale)
    sums = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, position_sensitive)
        rows, columns = box_axes(rois, bin.box, sampling, sizes)
        fill(sums, real(0))
        for u in range(rows.samples):
            row = tap_of(rows, bin.i, u)
            for v in range(columns.samples if row.inside else 0):
                corners = corners_of(row, tap_of(columns, bin.j, v), sizes.width)
                for lane in range(GROUP):
                    if lane < bin.lanes:
                        sums[lane] += interpolate(x, bin, lane, corners)
        store_means(out, bin, sums, rows.samples * columns.samples)


@device_function
def gather_pixel(
    grads: Array, lanes: int, rows: Axis, columns: Axis, row: int, column: int, sums: Array
) -> None:
    """Sum what one pixel receives from a box's bins. `grads` starts at lane 0's first bin."""
    real = type(rows.step)
    fill(sums, real(0))
    first_i, stop_i = bins_near(rows, row)
    first_j, stop_j = bins_near(columns, column)
    for i in range(first_i, stop_i):
        row_weight = weight_in_bin(rows, i, row)
        for j in range(first_j, stop_j if row_weight != real(0) else 0):
            weight = row_weight * weight_in_bin(columns, j, column)
            element = i * columns.bins + j
            for lane in range(WIDE_GROUP):
                if lane < lanes:
                    sums[lane] += weight * real(grads[unsigned(element)])
                element += rows.bins * columns.bins


@kernel
def gather_into_pixels(
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    sampling: Sampling,
    grad_x: Array,
    sizes: Sizes,
    tasks: int,
) -> None:
    """The gradient of the average. A block takes a box in a group of channels, a thread a pixel.

    Summing over the bins first leaves one atomic add per touched pixel, and a warp's adds fall
    along rows. Scattering from the bins would take four per sample, all over the plane.
    """
    real = type(sampling.scale)
    bins, pixels = sizes.pooled_height * sizes.pooled_width, sizes.height * sizes.width
    sums = cuda.local.array(WIDE_GROUP, rois.dtype)
    for task in range(cuda.blockIdx.x, tasks, cuda.gridDim.x):
        group, box = divmod(task, sizes.boxes)
        channel = group * WIDE_GROUP
        lanes = min(WIDE_GROUP, sizes.channels - channel)
        grads = grad_out[(box * sizes.channels + channel) * bins :]
        plane = (batch_index[box] * sizes.channels + channel) * pixels
        rows, columns = box_axes(rois, box, sampling, sizes)
        top, height = footprint(rows)
        left, width = footprint(columns)
        for place in range(cuda.threadIdx.x, height * width, cuda.blockDim.x):
            row, column = top + place // width, left + place % width
            gather_pixel(grads, lanes, rows, columns, row, column, sums)
            # Stepping through the lanes compiles to far less than multiplying for each.
            element = plane + row * sizes.width + column
            for lane in range(WIDE_GROUP):
                if sums[lane] != real(0):  # which also skips the spare lanes
                    cuda.atomic.add(grad_x, element, sums[lane])
                element += pixels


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
            corners = corners_of(row, tap_at(columns, across), columns.size)
            is_first = u == 0 and v == 0
            for lane in range(GROUP):
                if lane < bin.lanes:
                    value = interpolate(x, bin, lane, corners)
                    if is_first or value > maxima[lane]:
                        maxima[lane], where[lane, 0], where[lane, 1] = value, down, across


@kernel
def take_maxima(
    x: Array,
    rois: Array,
    batch_index: Array,
    sampling: Sampling,
    out: Array,
    sizes: Sizes,
    tasks: int,
) -> None:
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array((GROUP, 2), rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, False)
        rows, columns = box_axes(rois, bin.box, sampling, sizes)
        find_maxima(x, bin, rows, columns, maxima, where)
        store(out, bin, maxima)


@kernel
def route_to_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    sampling: Sampling,
    grad_x: Array,
    sizes: Sizes,
    tasks: int,
) -> None:
    """The gradient of the maximum, which finds the largest samples again."""
    real = type(sampling.scale)
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array((GROUP, 2), rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, False)
        rows, columns = box_axes(rois, bin.box, sampling, sizes)
        find_maxima(x, bin, rows, columns, maxima, where)
        for lane in range(GROUP):
            row, column = tap_at(rows, where[lane, 0]), tap_at(columns, where[lane, 1])
            if row.inside and column.inside:
                grad = real(grad_out[output_index(bin, lane)])
                for pixel, weight in corners_of(row, column, sizes.width):
                    cuda.atomic.add(grad_x, input_index(bin, lane, pixel), weight * grad)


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
    sizes = sizes_of(x, into)
    if mode == "max":
        launch_bins(take_maxima, sizes, x.ravel(), rois, batch_index, sampling, into.ravel())
    else:
        launch_bins(
            average_samples, sizes, x.ravel(), rois, batch_index, sampling, False, into.ravel()
        )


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
    sizes = sizes_of(x, grad_out)
    with accumulator(into) as grad_x:
        arguments = grad_out.ravel(), rois, batch_index, sampling, grad_x
        if mode == "max":
            launch_bins(route_to_maxima, sizes, x.ravel(), *arguments)
        else:
            tasks = ceil_div(sizes.channels, WIDE_GROUP) * sizes.boxes
            launch_blocks(gather_into_pixels, tasks, *arguments, sizes, tasks)
