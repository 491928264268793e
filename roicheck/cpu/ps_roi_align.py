"""ps_roi_align and its gradient, one bin of a tile of output channels at a time."""

import numpy as np

from roicheck.cpu.jit import kernel
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.position_sensitive import count_tasks, gather, locate_task, planes_by_bin, scatter
from roicheck.cpu.sampling import Axis, average, average_grad, new_taps, place_taps, sampling_axes
from roicheck.cpu.tiles import Boxes, boxes_of, group_boxes, to_tile, transpose, zero_tile


@widens_16_bit_floats
def ps_roi_align(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    output_channels: int,
    into: np.ndarray,
) -> None:
    axes = sampling_axes(x, (pooled_height, pooled_width), spatial_scale, sampling_ratio, True)
    boxes = group_boxes(rois, batch_index, len(x))
    x = read_only(planes_by_bin(x, output_channels))
    run_tasks(
        _forward, x, boxes, axes, planes(into), tasks=count_tasks(x), elements=x.size + into.size
    )


@widens_16_bit_floats
def ps_roi_align_grad(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    grad_out: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    output_channels: int,
    into: np.ndarray,
) -> None:
    axes = sampling_axes(x, (pooled_height, pooled_width), spatial_scale, sampling_ratio, True)
    boxes = group_boxes(rois, batch_index, len(x))
    grad_x = planes_by_bin(into, output_channels)
    arguments = boxes, read_only(planes(grad_out)), axes, grad_x
    run_tasks(_backward, *arguments, tasks=count_tasks(grad_x), elements=x.size + grad_out.size)


@kernel
def _forward(
    first: int, stop: int, x: np.ndarray, boxes: Boxes, axes: tuple[Axis, Axis], out: np.ndarray
) -> None:
    rows, columns = axes
    row_taps, column_taps = new_taps(rows, 1), new_taps(columns, 1)
    for task in range(first, stop):
        image, channels, bin_index = locate_task(task, x)
        i, j = divmod(bin_index, columns.bins)
        tile = to_tile(x[image, channels, bin_index])
        for box in boxes_of(boxes, image):
            my = place_taps(row_taps, rows, boxes.rois[box, 1], boxes.rois[box, 3], i)
            mx = place_taps(column_taps, columns, boxes.rois[box, 0], boxes.rois[box, 2], j)
            value = average(tile, row_taps[0, :my], column_taps[0, :mx], my * mx)
            scatter(value, out[box, channels], bin_index)


@kernel
def _backward(
    first: int,
    stop: int,
    boxes: Boxes,
    grad_out: np.ndarray,
    axes: tuple[Axis, Axis],
    grad_x: np.ndarray,
) -> None:
    rows, columns = axes
    row_taps, column_taps = new_taps(rows, 1), new_taps(columns, 1)
    for task in range(first, stop):
        image, channels, bin_index = locate_task(task, grad_x)
        i, j = divmod(bin_index, columns.bins)
        grad_planes = grad_x[image, channels, bin_index]
        grad_tile = zero_tile(grad_planes.shape[1], len(grad_planes), grad_x.dtype)
        for box in boxes_of(boxes, image):
            my = place_taps(row_taps, rows, boxes.rois[box, 1], boxes.rois[box, 3], i)
            mx = place_taps(column_taps, columns, boxes.rois[box, 0], boxes.rois[box, 2], j)
            grad = gather(grad_out[box, channels], bin_index)
            average_grad(grad_tile, row_taps[0, :my], column_taps[0, :mx], my * mx, grad)
        transpose(grad_tile, grad_planes)
