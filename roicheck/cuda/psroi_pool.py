"""psroi_pool and its gradient: the mean of a window, in a plane of its own for each bin."""

from roicheck.cuda.bins import (
    Sizes,
    Window,
    box_ends,
    divide_lanes,
    fill,
    find_bin,
    load,
    plane_of,
    pool,
    sizes_of,
    store,
)
from roicheck.cuda.gathering import (
    BIN_TEAM,
    LANES,
    Pixel,
    add_shares,
    gather_pixels,
    launch_gathering,
    mark_box,
    store_in_table,
    table,
    table_index,
)
from roicheck.cuda.geometry import cells_covered, round_half_away, rounded_product
from roicheck.cuda.launch import (
    GROUP,
    MOST_SHARED_BYTES,
    THREADS,
    ceil_div,
    clamp,
    divide,
    divide_up,
    launch,
)
from roicheck.cuda.runtime import Array, cuda, device_function, int32, kernel, uint32, unsigned

# A block of PLANE_THREADS copies PLANES planes to shared memory, if they fit, and if there
# are at most PIXELS_PER_BOX pixels in them for each box.
PLANES, PLANE_THREADS = 2, 2 * THREADS
PIXELS_PER_BOX = 64


@device_function
def span(
    low: float, high: float, scale: float, index: int, bins: int, size: int
) -> tuple[int, int]:
    """The pixels [first, stop) of a bin along one axis.

    This is `psroi_pool_extent` and `bin_edge` with each product kept from being fused.
    """
    real = type(scale)
    start = rounded_product(round_half_away(low), scale)
    end = rounded_product(round_half_away(high) + real(1), scale)
    step = max(end - start, real(0.1)) / real(bins)
    low_edge = rounded_product(real(index), step) + start
    high_edge = rounded_product(real(index + 1), step) + start
    return cells_covered(low_edge, high_edge, size)


@device_function
def window_of(rois: Array, box: int, i: int, j: int, sizes: Sizes, scale: float) -> Window:
    x1, y1, x2, y2 = box_ends(rois, box)
    top, bottom = span(y1, y2, scale, i, sizes.pooled_height, sizes.height)
    left, right = span(x1, x2, scale, j, sizes.pooled_width, sizes.width)
    return Window(top, bottom, left, right)


@device_function
def area_of(window: Window) -> int:
    return (window.bottom - window.top) * (window.right - window.left)


@kernel
def average_windows(
    x: Array, out: Array, rois: Array, batch_index: Array, scale: float, tasks: int
) -> None:
    real, flat, sizes = type(scale), x.flat, sizes_of(x, out)
    bin = find_bin(tasks, sizes, batch_index, True, 1)
    if not bin.lanes:
        return
    window = window_of(rois, bin.box, bin.i, bin.j, sizes, scale)
    sums = cuda.local.array(GROUP, rois.dtype)
    fill(sums, 0)
    for row in range(window.top, window.bottom):
        for pixel in range(row * sizes.width + window.left, row * sizes.width + window.right):
            for lane in range(GROUP):
                sums[lane] += real(flat[plane_of(bin, lane) + pixel])
    divide_lanes(sums, real(area_of(window)))
    store(out, bin, sums)


@device_function
def copy_plane(plane: Array, planes: Array, lane: int) -> None:
    """The block copies a plane to every PLANES-th element of `planes`. Spare turns repeat."""
    source, target = plane.flat, planes.flat
    values = cuda.local.array(GROUP, plane.dtype)
    start, last = uint32(cuda.threadIdx.x), uint32(plane.size - 1)
    while start <= last:
        for ahead in range(GROUP):
            values[ahead] = source[min(uint32(start + ahead * PLANE_THREADS), last)]
        for ahead in range(GROUP):
            pixel = min(uint32(start + ahead * PLANE_THREADS), last)
            target[pixel * PLANES + lane] = values[ahead]
        start = uint32(start + GROUP * PLANE_THREADS)


@device_function
def sum_window(planes: Array, width: int, window: Window, sums: Array) -> None:
    """Sum a window in one flat loop, so that a warp takes only as long as its largest window."""
    fill(sums, 0)
    real, source = type(sums[0]), planes.flat
    pixel = int32(window.top * width + window.left)
    columns = int32(window.right - window.left)
    row_stop, stop = int32(pixel + columns), int32(window.bottom * width if columns > 0 else 0)
    while pixel < stop:
        for lane in range(PLANES):
            sums[lane] += real(source[uint32(pixel * PLANES) + lane])
        pixel = int32(pixel + 1)
        if pixel == row_stop:
            pixel, row_stop = int32(pixel + width - columns), int32(row_stop + width)


@kernel
def average_in_shared_planes(
    x: Array, out: Array, rois: Array, batch_index: Array, scale: float
) -> None:
    """A block takes one bin's planes in PLANES channels, and a thread a box.

    Windows are short pieces of rows all over a plane, which shared memory serves far better than
    the cache does, and `x` is read once, in order.
    """
    real, sizes = type(scale), sizes_of(x, out)
    bins = sizes.pooled_height * sizes.pooled_width
    rest, index = divide(cuda.blockIdx.x, bins)
    image, group = divide(rest, divide_up(sizes.channels, PLANES))
    i, j = divide(index, sizes.pooled_width)
    lanes = min(PLANES, sizes.channels - group * PLANES)

    planes = cuda.shared.array(0, x.dtype)
    for lane in range(PLANES):
        channel = group * PLANES + min(lane, lanes - 1)
        copy_plane(x[unsigned(image), unsigned(channel * bins + index)], planes, lane)
    cuda.syncthreads()

    target, images = out.flat, batch_index.flat
    sums = cuda.local.array(PLANES, rois.dtype)
    box = cuda.threadIdx.x
    while box < sizes.boxes:
        if clamp(images[box], sizes.images) == image:
            window = window_of(rois, box, i, j, sizes, scale)
            sum_window(planes, sizes.width, window, sums)
            divide_lanes(sums, real(area_of(window)))
            for lane in range(PLANES):
                if lane < lanes:
                    target[(box * sizes.channels + group * PLANES + lane) * bins + index] = sums[
                        lane
                    ]
        box += PLANE_THREADS


@kernel
def tabulate_shares(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    masks: Array,
    shares: Array,
    scale: float,
    tasks: int,
) -> None:
    """Tabulate the gradient that each pixel of a bin's window receives."""
    sizes = sizes_of(x, grad_out)
    bin = find_bin(tasks, sizes, batch_index, True, BIN_TEAM)
    if bin.lanes:
        values = cuda.local.array(GROUP, rois.dtype)
        load(grad_out, bin, values)
        window = window_of(rois, bin.box, bin.i, bin.j, sizes, scale)
        divide_lanes(values, type(scale)(area_of(window)))
        store_in_table(shares, sizes, bin, values)
        mark_box(masks, sizes, bin, window, True)


@device_function
def add_box(sums: Array, sizes: Sizes, pixel: Pixel, box: int, operands: tuple) -> None:
    """Add a box's share to a pixel, which the masks have already shown to be in the window."""
    shares, scale = operands
    add_shares(
        sums, shares, table_index(sizes, box, pixel.i, pixel.j, pixel.channel), type(scale)(1)
    )


@kernel
def gather_shares(
    grad_x: Array,
    grad_out: Array,
    rois: Array,
    masks: Array,
    shares: Array,
    scale: float,
    tasks: int,
) -> None:
    sums, sizes = cuda.local.array(LANES, rois.dtype), sizes_of(grad_x, grad_out)
    gather_pixels(add_box, (shares, scale), sums, grad_x, masks, sizes, True, tasks)


def psroi_pool(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
    into: Array,
) -> None:
    scale = rois.dtype.type(spatial_scale)
    images, _, height, width = x.shape
    boxes, channels, pixels = len(rois), into.shape[1], height * width
    shared_bytes = PLANES * pixels * x.dtype.itemsize
    # Copying whole planes pays if the boxes use a fair part of them, and every block must look
    # through all the boxes for those of its image.
    worth_copying = 0 < images * pixels <= PIXELS_PER_BOX * boxes and (
        images == 1 or boxes <= 4 * pixels
    )
    if worth_copying and shared_bytes <= MOST_SHARED_BYTES:
        blocks = images * ceil_div(channels, PLANES) * into.shape[2] * into.shape[3]
        arguments = x, into, rois, batch_index, scale
        launch(
            average_in_shared_planes, blocks, PLANE_THREADS, *arguments, shared_bytes=shared_bytes
        )
    else:
        pool(average_windows, x, into, rois, batch_index, scale)


def psroi_pool_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
    into: Array,
) -> None:
    arrays = x, grad_out, rois, batch_index, into, table("shares", grad_out, rois.dtype)
    launch_gathering(tabulate_shares, gather_shares, *arrays, rois.dtype.type(spatial_scale))
