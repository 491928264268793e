"""ps_roi_align and its gradient, one row of bins of a tile of output channels at a time."""

import numpy as np

from roicheck.cpu.jit import kernel
from roicheck.cpu.lanes import load, store
from roicheck.cpu.launch import read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.position_sensitive import (
    count_tasks,
    gather_row,
    locate_task,
    new_bin_tile,
    new_row,
    planes_by_bin,
    scatter_row,
)
from roicheck.cpu.sampling import sampling_axes
from roicheck.cpu.separable import Weights, mean_weights, terms_of
from roicheck.cpu.tiles import (
    Boxes,
    accumulate,
    boxes_of,
    filled,
    flush_tile,
    group_boxes,
    positions_of,
    transpose,
)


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
    x = read_only(planes_by_bin(x, into))
    arguments = x, boxes, mean_weights(boxes, axes), into
    run_tasks(_forward, *arguments, tasks=count_tasks(x), elements=x.size + into.size)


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
    grad_x = planes_by_bin(into, grad_out)
    arguments = boxes, read_only(grad_out), mean_weights(boxes, axes), grad_x
    run_tasks(_backward, *arguments, tasks=count_tasks(grad_x), elements=x.size + grad_out.size)


@kernel
def _forward(
    first: int,
    stop: int,
    x: np.ndarray,
    boxes: Boxes,
    weights: tuple[Weights, Weights],
    out: np.ndarray,
) -> None:
    rows, columns = weights
    tile = new_bin_tile(x)
    for task in range(first, stop):
        image, channels, i = locate_task(task, x)
        members = boxes_of(boxes, image)
        means = new_row(out, len(members))
        for j in range(len(means)):
            transpose(x[image, channels, i, j], tile)
            for k, position in enumerate(positions_of(boxes, image)):
                total, xs = filled(tile, 0), terms_of(columns, position, j)
                for u in terms_of(rows, position, i):
                    start, weight = rows.pixel[u] * columns.size, rows.weight[u]
                    for v in xs:
                        total += weight * columns.weight[v] * load(tile, start + columns.pixel[v])
                store(means[j], k, total)
        scatter_row(means, members, out[:, channels, i])


@kernel
def _backward(
    first: int,
    stop: int,
    boxes: Boxes,
    grad_out: np.ndarray,
    weights: tuple[Weights, Weights],
    grad_x: np.ndarray,
) -> None:
    rows, columns = weights
    grad_tile = new_bin_tile(grad_x)
    for task in range(first, stop):
        image, channels, i = locate_task(task, grad_x)
        members = boxes_of(boxes, image)
        grads = new_row(grad_out, len(members))
        gather_row(grads, members, grad_out[:, channels, i])
        for j in range(len(grads)):
            for k, position in enumerate(positions_of(boxes, image)):
                grad, xs = load(grads[j], k), terms_of(columns, position, j)
                for u in terms_of(rows, position, i):
                    start, row_grad = rows.pixel[u] * columns.size, rows.weight[u] * grad
                    for v in xs:
                        accumulate(
                            grad_tile, start + columns.pixel[v], columns.weight[v] * row_grad
                        )
            flush_tile(grad_tile, grad_x[image, channels, i, j])
