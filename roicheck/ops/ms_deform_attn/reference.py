"""The reference of ms_deform_attn, a head at a time to bound its memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer
from roicheck.core.model import Case
from roicheck.ops.sampling import taps
from roicheck.ops.sampling.bounded import stacked
from roicheck.ops.sampling.points import Coordinates, Points, is_exactly_representable, max_shift
from roicheck.ops.sampling.sampler import Sampler, Upstream
from roicheck.ops.sampling.taps import Interpolation


@dataclass(frozen=True)
class Rules(taps.Rules):
    in_pixels: Callable[[Array, Array], Array] = lambda location, size: location * size - 0.5
    scale: Callable[[Array], Array] = lambda size: size
    starts: Callable[[Array], Array] = lambda areas: areas.cumsum() - areas


def coordinates(case: Case, rules: Rules, head: int, axis: int) -> Coordinates:
    """The rows for axis 0 and the columns for 1, by image, query, level and point."""
    location = case.inputs["locations"][:, :, head, :, :, 1 - axis].astype(np.float64)
    size = case.inputs["spatial_shapes"][:, axis, None].astype(np.int64)
    v, magnitude = rules.in_pixels(location, size), (np.abs(location) + 0.5) * size + 1
    # At exactly −1 the kernels of mmcv disagree, so both one-sided derivatives are legal.
    exact = is_exactly_representable(location, magnitude, case.working) & (v != -1)
    shift = max_shift(magnitude, exact, case.working)
    return Coordinates.of(v, shift, size, rules.scale(size)).wrapped(rules.index_bits)


def _sampler(case: Case, rules: Rules, head: int, full: bool) -> Sampler:
    weights = case.inputs["weights"][:, :, head]
    images, pixels, _, _ = case.inputs["value"].shape
    levels = rules.starts(case.inputs["spatial_shapes"].astype(np.int64).prod(1))
    start = np.arange(images)[:, None, None, None] * pixels + levels[:, None]
    outputs = images * weights.shape[1]
    points = Points(
        coordinates(case, rules, head, 0),
        coordinates(case, rules, head, 1),
        np.broadcast_to(start, weights.shape).ravel(),
        weights.astype(np.float64).ravel(),
        np.arange(outputs).repeat(weights.shape[2] * weights.shape[3]),
    )
    shape = (outputs, images * pixels)
    return Sampler(points, Interpolation(rules.linear), shape, case.working, full)


def _of_head(array: Array, head: int, depth: int) -> Array:
    flat = array.reshape(array.shape[0] * array.shape[1], np.prod(array.shape[2:]))
    return flat[:, head * depth : (head + 1) * depth].astype(np.float64)


def forward(case: Case, rules: Rules, full: bool) -> Answer:
    value = case.inputs["value"]
    shape = case.signature.outputs(case)["out"].shape
    heads, depth = value.shape[2:]
    parts = [_sampler(case, rules, h, full).gather(_of_head(value, h, depth)) for h in range(heads)]
    split = (heads, shape[0] * shape[1], depth)
    return {"out": stacked(parts).arranged(split, (1, 0, 2)).expected(shape)}


def gradient(case: Case, rules: Rules, full: bool) -> Answer:
    images, pixels, heads, depth = case.inputs["value"].shape
    _, queries, _, levels, points = case.inputs["weights"].shape
    grad_value, grad_locations, grad_weights = [], [], []
    for head in range(heads):
        sampler = _sampler(case, rules, head, full)
        upstream = Upstream(_of_head(case.inputs["grad_out"], head, depth))
        grads = sampler.point_gradients(_of_head(case.inputs["value"], head, depth), upstream)
        grad_value.append(sampler.scatter(upstream, rules))
        grad_locations += [grads.column, grads.row]
        grad_weights.append(grads.factor)
    by_point = (images * queries, levels * points)
    found = {
        "value": stacked(grad_value).arranged((heads, images * pixels, depth), (1, 0, 2)),
        "locations": stacked(grad_locations).arranged((heads, 2, *by_point), (2, 0, 3, 1)),
        "weights": stacked(grad_weights).arranged((heads, *by_point), (1, 0, 2)),
    }
    return {f"grad_{name}": found[name].expected(case.inputs[name].shape) for name in found}
