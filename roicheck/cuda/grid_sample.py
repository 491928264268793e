"""grid_sample and its gradient. Each point's taps are worked out once, for all the channels."""

from roicheck.cuda.launch import find_task, launch_tasks
from roicheck.cuda.runtime import Array, kernel
from roicheck.cuda.tables import Table, new_table
from roicheck.cuda.taps import resample, resample_grad
from roicheck.kernel_math.taps.bilinear import Map
from roicheck.kernel_math.taps.grid import Sampling, place_point, point_grads, sampling_for


def grid_sample(
    x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: bool, into: Array
) -> None:
    table = _table(x, grid, sampling_for(mode, padding_mode, align_corners))
    resample(x, table, x.shape[1], into, planar=True)


def grid_sample_grad(
    x: Array,
    grid: Array,
    grad_out: Array,
    *,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    into: tuple[Array, Array],
    deterministic: bool = False,
) -> None:
    grad_x, grad_grid = into
    sampling = sampling_for(mode, padding_mode, align_corners)
    table = _table(x, grid, sampling)
    dots = resample_grad(
        x, table, x.shape[1], grad_out, grad_x, planar=True, deterministic=deterministic
    )
    arguments = grid, dots, grad_grid, *x.shape[2:], *sampling
    launch_tasks(store_grid_grads, table.sets, table.points, *arguments)


def _table(x: Array, grid: Array, sampling: Sampling) -> Table:
    (images, _, height, width), points = x.shape, grid.shape[1] * grid.shape[2]
    table = new_table(images, height * width, points, sampling.samples, grid.dtype)
    arguments = grid, table.pixels, table.weights, height, width, *sampling
    launch_tasks(place_grid, images, points, *arguments)
    return table


@kernel
def place_grid(
    grid: Array,
    pixels: Array,
    weights: Array,
    height: int,
    width: int,
    mode: int,
    padding: int,
    align_corners: bool,
    samples: int,
    points: int,
) -> None:
    image, task = find_task(points)
    if task < points:
        point, on = image * points + task, Map(height, width, image * height * width, 1)
        gx, gy = grid.flat[2 * point], grid.flat[2 * point + 1]
        sampling = Sampling(mode, padding, align_corners, samples)
        place_point(pixels, weights, point, on, gy, gx, sampling)


@kernel
def store_grid_grads(
    grid: Array,
    dots: Array,
    grad_grid: Array,
    height: int,
    width: int,
    mode: int,
    padding: int,
    align_corners: bool,
    samples: int,
    points: int,
) -> None:
    image, task = find_task(points)
    if task < points:
        point, on = image * points + task, Map(height, width, 0, 1)
        gx, gy = grid.flat[2 * point], grid.flat[2 * point + 1]
        grads = point_grads(
            dots, point, on, gy, gx, Sampling(mode, padding, align_corners, samples)
        )
        grad_grid.flat[2 * point + 1], grad_grid.flat[2 * point] = grads
