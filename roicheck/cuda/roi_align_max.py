"""The kernels of roi_align in the mode "max". The gradients find the largest samples again."""

from roicheck.cuda.bins import (
    Bin,
    Sizes,
    fill,
    find_bin,
    load,
    plane_of,
    sizes_of,
    store,
)
from roicheck.cuda.gathering import (
    BIN_TEAM,
    LANES,
    PIXEL_TEAM,
    Pixel,
    gather_pixels,
    mark_box,
    store_in_table,
    table_index,
)
from roicheck.cuda.launch import GROUP
from roicheck.cuda.runtime import Array, cuda, device_function, int32, kernel, unsigned
from roicheck.cuda.sampling import (
    Axis,
    bins_near,
    box_axes,
    interpolate,
    onto_the_map,
    position_of,
    samples_near_the_map,
    tap_at,
    weight_from,
    window_of,
)

# A position that is outside every map.
NOWHERE = -2


@device_function
def candidates(axis: Axis, index: int) -> tuple[int, int]:
    """The samples near the map, and one more at each end to stand for all the zeros beyond."""
    first, stop = samples_near_the_map(axis, index)
    return int32(max(first - 1, 0)), int32(min(stop + 1, axis.samples))


@device_function
def find_maxima(
    x: Array, bin: Bin, rows: Axis, columns: Axis, maxima: Array, downs: Array, acrosses: Array
) -> None:
    """Find each lane's first largest sample and its position, whose parts may be NOWHERE."""
    real, flat = type(rows.step), x.flat
    fill(maxima, 0)
    fill(downs, NOWHERE)
    fill(acrosses, NOWHERE)
    first_u, stop_u = candidates(rows, bin.i)
    first_v, stop_v = candidates(columns, bin.j)
    values = cuda.local.array(GROUP, maxima.dtype)
    for u in range(first_u, stop_u):
        position = position_of(rows, bin.i, u)
        row = tap_at(position, rows.size)
        down = onto_the_map(position, rows.size) if row.inside else real(NOWHERE)
        for v in range(first_v, stop_v):
            position = position_of(columns, bin.j, v)
            column = tap_at(position, columns.size)
            across = onto_the_map(position, columns.size) if column.inside else real(NOWHERE)
            fill(values, 0)
            if row.inside and column.inside:
                for lane in range(GROUP):
                    values[lane] = interpolate(flat, plane_of(bin, lane), columns.size, row, column)
            is_first = u == first_u and v == first_v
            for lane in range(GROUP):
                if is_first | (values[lane] > maxima[lane]):
                    maxima[lane], downs[lane], acrosses[lane] = values[lane], down, across


@kernel
def take_maxima(
    x: Array,
    out: Array,
    rois: Array,
    batch_index: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    tasks: int,
) -> None:
    sizes = sizes_of(x, out)
    bin = find_bin(tasks, sizes, batch_index, False, 1)
    if bin.lanes:
        maxima = cuda.local.array(GROUP, rois.dtype)
        unused = cuda.local.array(GROUP, rois.dtype)
        rows, columns = box_axes(rois, bin.box, sizes, scale, ratio, aligned)
        find_maxima(x, bin, rows, columns, maxima, unused, unused)
        store(out, bin, maxima)


@kernel
def add_to_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    grad_x: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    tasks: int,
) -> None:
    sizes = sizes_of(x, grad_out)
    bin = find_bin(tasks, sizes, batch_index, False, 1)
    if not bin.lanes:
        return
    values = cuda.local.array(GROUP, rois.dtype)
    downs = cuda.local.array(GROUP, rois.dtype)
    acrosses = cuda.local.array(GROUP, rois.dtype)
    rows, columns = box_axes(rois, bin.box, sizes, scale, ratio, aligned)
    find_maxima(x, bin, rows, columns, values, downs, acrosses)
    load(grad_out, bin, values)
    for lane in range(GROUP):
        row, column = tap_at(downs[lane], sizes.height), tap_at(acrosses[lane], sizes.width)
        if lane < bin.lanes and row.inside and column.inside:
            upper = plane_of(bin, lane) + row.low * sizes.width
            lower = plane_of(bin, lane) + row.high * sizes.width
            above, below = row.low_weight * values[lane], row.high_weight * values[lane]
            cuda.atomic.add(grad_x, unsigned(upper + column.low), column.low_weight * above)
            cuda.atomic.add(grad_x, unsigned(upper + column.high), column.high_weight * above)
            cuda.atomic.add(grad_x, unsigned(lower + column.low), column.low_weight * below)
            cuda.atomic.add(grad_x, unsigned(lower + column.high), column.high_weight * below)


@kernel
def tabulate_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    masks: Array,
    shares: Array,
    down_table: Array,
    across_table: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    tasks: int,
) -> None:
    sizes = sizes_of(x, grad_out)
    bin = find_bin(tasks, sizes, batch_index, False, BIN_TEAM)
    if not bin.lanes:
        return
    values = cuda.local.array(GROUP, rois.dtype)
    downs = cuda.local.array(GROUP, rois.dtype)
    acrosses = cuda.local.array(GROUP, rois.dtype)
    rows, columns = box_axes(rois, bin.box, sizes, scale, ratio, aligned)
    find_maxima(x, bin, rows, columns, values, downs, acrosses)
    load(grad_out, bin, values)
    store_in_table(shares, sizes, bin, values)
    store_in_table(down_table, sizes, bin, downs)
    store_in_table(across_table, sizes, bin, acrosses)
    mark_box(masks, sizes, bin, window_of(bin, rows, columns), False)


@device_function
def add_box(sums: Array, sizes: Sizes, pixel: Pixel, box: int, operands: tuple) -> None:
    rois, share_table, down_table, across_table, scale, ratio, aligned = operands
    real, shares, downs, acrosses = (
        type(scale),
        share_table.flat,
        down_table.flat,
        across_table.flat,
    )
    rows, columns = box_axes(rois, box, sizes, scale, ratio, aligned)
    first_i, stop_i = bins_near(rows, pixel.row)
    first_j, stop_j = bins_near(columns, pixel.column)
    for i in range(first_i, stop_i):
        for j in range(first_j, stop_j):
            first = table_index(sizes, box, i, j, pixel.channel)
            for lane in range(LANES):
                element = first + lane * PIXEL_TEAM
                down = max(weight_from(downs[element], pixel.row), real(0))
                weight = down * weight_from(acrosses[element], pixel.column)
                sums[lane] += cuda.selp(weight > real(0), weight * shares[element], real(0))


@kernel
def gather_maxima(
    grad_x: Array,
    grad_out: Array,
    rois: Array,
    masks: Array,
    shares: Array,
    down_table: Array,
    across_table: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    tasks: int,
) -> None:
    sums = cuda.local.array(LANES, rois.dtype)
    operands = rois, shares, down_table, across_table, scale, ratio, aligned
    gather_pixels(add_box, operands, sums, grad_x, masks, sizes_of(grad_x, grad_out), False, tasks)
