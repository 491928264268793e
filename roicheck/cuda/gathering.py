"""Gradients by gathering, which repeat bit for bit: each pixel sums its own terms, in order.

A first kernel runs over the bins. It copies what each bin hands out to a table with the channels
last, and marks the box in a bit mask of every row and column that the bin touches. In the second,
a pixel ANDs the masks of its row, its column and its image, visits those boxes in ascending order,
and is written once. So there is no floating-point atomic, and no need to clear the gradient.

The table takes as much scratch memory as `grad_out`, twice that for roi_pool, and three times that
for roi_align's max mode.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from roicheck.cuda.bins import Bin, Sizes, Window, fill, launch_bins
from roicheck.cuda.buffers import clear, workspace
from roicheck.cuda.launch import (
    GROUP,
    THREADS,
    ceil_div,
    divide,
    divide_up,
    find_task,
    launch_tasks,
    require_32_bits,
)
from roicheck.cuda.runtime import Array, Kernel, cuda, device_function, int64, uint32

# In the first kernel this many threads share a bin, and so write 32 bytes of a table together.
BIN_TEAM = 8

# In the second kernel this many threads share a pixel, each with LANES channels in registers. That
# leaves a warp 8 pixels of each channel, which again is 32 bytes.
PIXEL_TEAM, LANES = 4, 32

# A thread takes several pixels in turn, which share the work of finding their plane.
PIXELS_PER_THREAD = 2

# A mask word has a bit for each of 32 boxes. A pixel loads several words at a time.
WORD = 32
WORDS_PER_TURN = 4


class Pixel(NamedTuple):
    """A thread's pixel. Lane l has the pooled channel `channel` + l·PIXEL_TEAM."""

    row: int
    column: int
    channel: int
    i: int  # (i, j) is the bin that owns a position-sensitive plane
    j: int


class MaskLayout(NamedTuple):
    """Where the masks lie in their array, which starts with each image's range of words.

    Each word follows with one element per image, row and column. Position-sensitive operators have
    the rows once for each i, and the columns once for each j.
    """

    image: int
    first_row: int
    first_column: int
    word_step: int


# `add_box(sums, sizes, pixel, box, operands)` adds what a pixel receives from one box.
AddBox: TypeAlias = Callable[[Array, Sizes, Pixel, int, tuple], None]


def table(name: str, pooled: Array, dtype: DTypeLike) -> Array:
    """A workspace with an element for each of `pooled`, and room for spare lanes to read."""
    boxes, channels, height, width = pooled.shape
    padded = ceil_div(channels, BIN_TEAM) * BIN_TEAM
    return workspace(name, boxes * height * width * padded + PIXEL_TEAM * LANES, dtype)


def launch_gathering(
    tabulate: Kernel,
    gather: Kernel,
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    grad_x: Array,
    *arguments: object,
) -> None:
    """Run both kernels. `arguments` are the operator's tables and attributes."""
    if grad_out.size == 0 or x.size == 0:
        clear(grad_x)
        return
    images, map_channels, height, width = x.shape
    boxes, channels, pooled_height, pooled_width = grad_out.shape
    bins = map_channels // channels  # the bins that have planes of their own
    lines = height + width if bins == 1 else pooled_height * height + pooled_width * width
    size = 2 * images + (ceil_div(boxes, WORD) + WORDS_PER_TURN) * (images + lines)
    require_32_bits(size, "words of masks")
    masks = workspace("masks", size, np.uint32)
    clear(masks, size)
    launch_bins(tabulate, x, grad_out, rois, batch_index, masks, *arguments, team=BIN_TEAM)
    groups = images * ceil_div(channels, PIXEL_TEAM * LANES) * bins
    tasks = ceil_div(height * width * PIXEL_TEAM, PIXELS_PER_THREAD * THREADS) * THREADS
    launch_tasks(gather, groups, tasks, grad_x, grad_out, rois, masks, *arguments)


@device_function
def table_index(sizes: Sizes, box: int, i: int, j: int, channel: int) -> int:
    padded = divide_up(sizes.channels, BIN_TEAM) * BIN_TEAM
    bin = uint32((box * sizes.pooled_height + i) * sizes.pooled_width + j)
    return int64(bin) * padded + channel


@device_function
def store_in_table(table: Array, sizes: Sizes, bin: Bin, values: Array) -> None:
    flat, first = table.flat, table_index(sizes, bin.box, bin.i, bin.j, bin.channel)
    for lane in range(GROUP):
        if lane < bin.lanes:
            flat[first + lane * BIN_TEAM] = values[lane]


@device_function
def mask_layout(sizes: Sizes, image: int, i: int, j: int, position_sensitive: bool) -> MaskLayout:
    down, across = (sizes.pooled_height, sizes.pooled_width) if position_sensitive else (1, 1)
    rows = 3 * sizes.images
    columns = rows + down * sizes.height
    word_step = sizes.images + down * sizes.height + across * sizes.width
    if position_sensitive:
        rows, columns = rows + i * sizes.height, columns + j * sizes.width
    return MaskLayout(2 * sizes.images + image, rows, columns, word_step)


@device_function
def mark_box(
    masks: Array, sizes: Sizes, bin: Bin, window: Window, position_sensitive: bool
) -> None:
    """Mark the box in the masks of the window's rows and columns. One thread sets each bit."""
    if bin.channel != 0:
        return
    layout = mask_layout(sizes, bin.image, bin.i, bin.j, position_sensitive)
    word, place = divide(bin.box, WORD)
    start, bit = word * layout.word_step, uint32(1 << place)
    if bin.j == 0:
        for row in range(window.top, window.bottom):
            cuda.atomic.or_(masks, start + layout.first_row + row, bit)
    if bin.i == 0:
        for column in range(window.left, window.right):
            cuda.atomic.or_(masks, start + layout.first_column + column, bit)
    if bin.i == 0 and bin.j == 0:
        cuda.atomic.or_(masks, start + layout.image, bit)
        # The first word is counted from the end, so that a cleared range is an empty one.
        cuda.atomic.max(masks, 2 * bin.image, uint32(divide_up(sizes.boxes, WORD) - word))
        cuda.atomic.max(masks, 2 * bin.image + 1, uint32(word + 1))


@device_function
def boxes_in_word(masks: Array, layout: MaskLayout, pixel: Pixel, word: int) -> int:
    start = word * layout.word_step
    in_row = masks[uint32(start + layout.first_row + pixel.row)]
    in_column = masks[uint32(start + layout.first_column + pixel.column)]
    return uint32(in_row & in_column & masks[uint32(start + layout.image)])


@device_function
def words_with_boxes(masks: Array, layout: MaskLayout, pixel: Pixel, first: int, stop: int) -> int:
    """A bit for each of up to 32 words from `first`, set if it has a box for this pixel.

    The last turn may read past `stop`, where the image has no boxes.
    """
    found = place = uint32(0)
    count = uint32(min(stop - first, WORD))
    while place < count:
        for _ in range(WORDS_PER_TURN):
            has_boxes = boxes_in_word(masks, layout, pixel, first + place) != 0
            found = uint32(found | uint32(has_boxes) << place)
            place = uint32(place + 1)
    return found


@device_function
def pop_lowest(bits: int) -> tuple[int, int]:
    """The place of the lowest set bit, and the other bits."""
    return int64(cuda.ffs(bits)) - 1, uint32(bits & uint32(bits - 1))


@device_function
def sum_boxes(
    add_box: AddBox,
    operands: tuple,
    sums: Array,
    masks: Array,
    layout: MaskLayout,
    word_range: tuple[int, int],
    sizes: Sizes,
    pixel: Pixel,
) -> None:
    fill(sums, 0)
    first, stop = word_range
    while first < stop:
        words = words_with_boxes(masks, layout, pixel, first, stop)
        word, boxes = 0, uint32(0)
        # One loop for words and boxes: a warp then takes as many turns as its busiest pixel has
        # boxes. With a loop in a loop it would take a turn for every box of any of its pixels.
        while words | boxes:
            if not boxes:
                word, words = pop_lowest(words)
                boxes = boxes_in_word(masks, layout, pixel, first + word)
            bit, boxes = pop_lowest(boxes)
            add_box(sums, sizes, pixel, (first + word) * WORD + bit, operands)
        first += WORD


@device_function
def gather_pixels(
    add_box: AddBox,
    operands: tuple,
    sums: Array,
    grad_x: Array,
    masks: Array,
    sizes: Sizes,
    position_sensitive: bool,
    tasks: int,
) -> None:
    """The body of a gathering kernel: sum each pixel's terms with `add_box`, and store them."""
    group, task = find_task(tasks)
    bins = sizes.pooled_height * sizes.pooled_width if position_sensitive else 1
    rest, index = divide(group, bins)
    image, channel_group = divide(rest, divide_up(sizes.channels, PIXEL_TEAM * LANES))
    i, j = divide(index, sizes.pooled_width)
    place, member = divide(task, PIXEL_TEAM)
    channel = channel_group * PIXEL_TEAM * LANES + member
    lanes = uint32(divide_up(sizes.channels - channel, PIXEL_TEAM))
    layout = mask_layout(sizes, image, i, j, position_sensitive)
    first_word = divide_up(sizes.boxes, WORD) - int64(masks[uint32(2 * image)])
    word_range = first_word, int64(masks[uint32(2 * image + 1)])

    flat, pixels = grad_x.flat, sizes.height * sizes.width
    plane = ((image * sizes.channels + channel) * bins + index) * pixels
    while place < pixels:
        row, column = divide(place, sizes.width)
        pixel = Pixel(row, column, channel, i, j)
        sum_boxes(add_box, operands, sums, masks, layout, word_range, sizes, pixel)
        element = plane + place
        for lane in range(LANES):
            if lane < lanes:
                flat[element] = sums[lane]
            element += PIXEL_TEAM * bins * pixels
        place += tasks // PIXEL_TEAM


@device_function
def add_shares(sums: Array, shares: Array, first: int, weight: float) -> None:
    """Add a bin's row of a table, from element `first`."""
    flat = shares.flat
    for lane in range(LANES):
        sums[lane] += weight * flat[first + lane * PIXEL_TEAM]
