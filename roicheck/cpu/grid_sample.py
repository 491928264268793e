"""grid_sample and its gradient. Each point's taps are worked out once, for all the channels."""

import numpy as np

from roicheck.cpu.jit import kernel
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.taps import ELEMENTS_PER_SAMPLE, Table, new_table, resample, resample_grad
from roicheck.kernel_math.taps.bilinear import Map
from roicheck.kernel_math.taps.grid import Sampling, place_point, point_grads, sampling_for


@widens_16_bit_floats
def grid_sample(
    x: np.ndarray,
    grid: np.ndarray,
    *,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    into: np.ndarray,
) -> None:
    on, sampling = Map(*x.shape[2:]), sampling_for(mode, padding_mode, align_corners)
    resample(planes(x), _table(grid, on, sampling), sampling.samples, planes(into))


@widens_16_bit_floats
def grid_sample_grad(
    x: np.ndarray,
    grid: np.ndarray,
    grad_out: np.ndarray,
    *,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    into: tuple[np.ndarray, np.ndarray],
) -> None:
    grad_x, grad_grid = into
    on, sampling = Map(*x.shape[2:]), sampling_for(mode, padding_mode, align_corners)
    table = _table(grid, on, sampling)
    dots = resample_grad(planes(x), table, sampling.samples, planes(grad_out), planes(grad_x))
    arguments = grad_grid.ravel(), dots, read_only(grid.ravel()), on, sampling
    points = grid.size // 2
    work = points * sampling.samples * ELEMENTS_PER_SAMPLE
    run_tasks(_store_grads, *arguments, tasks=points, elements=work)


def _table(grid: np.ndarray, on: Map, sampling: Sampling) -> Table:
    points = grid.size // 2
    table = new_table(points * sampling.samples, on.height * on.width, grid.dtype)
    work = points * sampling.samples * ELEMENTS_PER_SAMPLE
    run_tasks(_place, table, read_only(grid.ravel()), on, sampling, tasks=points, elements=work)
    return table


@kernel
def _place(
    first: int, stop: int, table: Table, grid: np.ndarray, on: Map, sampling: Sampling
) -> None:
    for point in range(first, stop):
        gx, gy = grid[2 * point], grid[2 * point + 1]
        place_point(table.pixels, table.weights, point, on, gy, gx, sampling)


@kernel
def _store_grads(
    first: int,
    stop: int,
    grad_grid: np.ndarray,
    dots: np.ndarray,
    grid: np.ndarray,
    on: Map,
    sampling: Sampling,
) -> None:
    for point in range(first, stop):
        gx, gy = grid[2 * point], grid[2 * point + 1]
        grads = point_grads(dots, point, on, gy, gx, sampling)
        grad_grid[2 * point + 1], grad_grid[2 * point] = grads
