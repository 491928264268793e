"""ms_deform_attn and its gradient.

`value` has its channels last already. It counts as a single map with a pixel for each image, place
and head, which a point for each image, query and head samples.
"""

import math

from roicheck.cuda.launch import divide, find_task, launch_tasks
from roicheck.cuda.runtime import Array, device_function, kernel
from roicheck.cuda.tables import Table, new_table
from roicheck.cuda.taps import resample, resample_grad
from roicheck.kernel_math.taps.bilinear import Map
from roicheck.kernel_math.taps.deformable import level_map, location_grads, place_location


def ms_deform_attn(
    value: Array, spatial_shapes: Array, locations: Array, weights: Array, *, into: Array
) -> None:
    table = _table(value, spatial_shapes, locations, weights)
    resample(value, table, value.shape[3], into, planar=False)


def ms_deform_attn_grad(
    value: Array,
    spatial_shapes: Array,
    locations: Array,
    weights: Array,
    grad_out: Array,
    *,
    into: tuple[Array, Array, Array],
    deterministic: bool = False,
) -> None:
    grad_value, grad_locations, grad_weights = into
    table = _table(value, spatial_shapes, locations, weights)
    dots = resample_grad(
        value,
        table,
        value.shape[3],
        grad_out,
        grad_value,
        planar=False,
        deterministic=deterministic,
    )
    given = spatial_shapes, locations, weights, value.shape[1]
    launch_tasks(store_location_grads, 1, weights.size, *given, dots, grad_locations, grad_weights)


def _table(value: Array, spatial_shapes: Array, locations: Array, weights: Array) -> Table:
    pixels, points = math.prod(value.shape[:3]), math.prod(weights.shape[:3])
    table = new_table(1, pixels, points, math.prod(weights.shape[3:]), locations.dtype)
    given = spatial_shapes, locations, weights, value.shape[1]
    launch_tasks(place_locations, 1, weights.size, *given, table.pixels, table.weights)
    return table


@device_function
def _read_sample(
    sample: int, spatial_shapes: Array, locations: Array, weights: Array, places: int
) -> tuple[Map, float, float, float]:
    """The map that a sample reads, its y and x, and its weight."""
    _, queries, heads, levels, per_level = weights.shape
    point, level = divide(divide(sample, per_level)[0], levels)
    query, head = divide(point, heads)
    height, width, first, _ = level_map(spatial_shapes, level, places)
    on = Map(height, width, (divide(query, queries)[0] * places + first) * heads + head, heads)
    x, y = locations.flat[2 * sample], locations.flat[2 * sample + 1]
    return on, y, x, type(x)(weights.flat[sample])


@kernel
def place_locations(
    spatial_shapes: Array,
    locations: Array,
    weights: Array,
    places: int,
    pixels: Array,
    tap_weights: Array,
    samples: int,
) -> None:
    _, sample = find_task(samples)
    if sample < samples:
        on, y, x, weight = _read_sample(sample, spatial_shapes, locations, weights, places)
        place_location(pixels, tap_weights, sample, on, y, x, weight)


@kernel
def store_location_grads(
    spatial_shapes: Array,
    locations: Array,
    weights: Array,
    places: int,
    dots: Array,
    grad_locations: Array,
    grad_weights: Array,
    samples: int,
) -> None:
    _, sample = find_task(samples)
    if sample < samples:
        on, y, x, weight = _read_sample(sample, spatial_shapes, locations, weights, places)
        grad_y, grad_x, grad_weights.flat[sample] = location_grads(dots, sample, on, y, x, weight)
        grad_locations.flat[2 * sample], grad_locations.flat[2 * sample + 1] = grad_x, grad_y
