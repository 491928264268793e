"""Known faults of ms_deform_attn."""

from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter
from roicheck.mutants.kernels import TENSOR_KERNEL
from roicheck.mutants.sizes import AT_SIZE
from roicheck.ops.sampling.faults import (
    OF_BORDERS,
    OF_WEIGHTS,
    ZERO_PADDED,
    narrow_coordinates,
    variation,
)


def _depth_cut(name: str, first: Callable[[int], int]) -> Callable[[Case], Case]:
    """Zero each head's channels from `first(depth)` on, as if a loop or reduction skipped them."""

    def before(case: Case) -> Case:
        array, depth = case.inputs[name].copy(), case.inputs["value"].shape[3]
        array.reshape(-1, depth)[:, first(depth) :] = 0
        return case.with_inputs(**{name: array})

    return before


def _heads_outermost(value: Array) -> Array:
    images, pixels, heads, depth = value.shape
    return value.reshape(images, heads, pixels, depth).swapaxes(1, 2)


def _points_outermost(weights: Array) -> Array:
    return weights.reshape(*weights.shape[:3], *weights.shape[:2:-1]).swapaxes(3, 4)


def _normalised(weights: Array) -> Array:
    return weights / weights.sum((3, 4), keepdims=True)


def _aspect(case: Case) -> Array:
    shapes = case.inputs["spatial_shapes"][:, None]
    return shapes / shapes[..., ::-1]


def _scaled_crosswise(case: Case) -> Case:
    locations = case.inputs["locations"]
    return case.with_inputs(locations=(locations * _aspect(case)).astype(locations.dtype))


def _written_as(*order: int) -> Callable[[Case, Array], Array]:
    """Write the output with its query, head and depth axes in another order."""

    def after(case: Case, out: Array) -> Array:
        split = out.reshape(*out.shape[:2], *case.inputs["value"].shape[2:])
        return split.transpose(0, *order).reshape(out.shape)

    return after


_CROSSWISE = "x is scaled by a level's height, and y by its width"

# fmt: off
FAULTS = (
    Fault("shapes_width_first", "height and width", "spatial_shapes is read as width, height",
          before=alter("spatial_shapes", lambda shapes: shapes[:, ::-1])),
    Fault("locations_y_first", "height and width", "locations are read as y, x",
          before=alter("locations", lambda locations: locations[..., ::-1])),
    Fault("grad_locations_y_first", "height and width", "grad_locations is written as y, x",
          "gradient", after=lambda case, value: value[..., ::-1], output="grad_locations"),
    Fault("half_pixel_missing", "half pixel", "the half pixel is not taken off",
          rules={"in_pixels": lambda location, size: location * size}),
    Fault("corners_aligned", "half pixel", "0 and 1 are the centres of the outer pixels",
          rules={"in_pixels": lambda at, size: at * (size - 1), "scale": lambda size: size - 1}),
    Fault("slope_per_pixel", "scale", "grad_locations is per pixel, not per unit of location",
          "gradient", {"scale": np.ones_like}),
    Fault("levels_overlap", "layout", "every level starts at the first pixel",
          rules={"starts": np.zeros_like}),
    Fault("starts_not_summed", "layout", "a level starts after the one before it alone",
          rules={"starts": lambda areas: np.append(0, areas[:-1])}),
    Fault("heads_outermost", "layout", "value is read as (N, heads, S, D)",
          before=alter("value", _heads_outermost)),
    Fault("points_outermost", "layout", "weights are read by point, then by level",
          before=alter("weights", _points_outermost)),
    Fault("first_images_value", "batch index", "every image reads the first one's value",
          before=alter("value", lambda value: np.broadcast_to(value[:1], value.shape))),
    Fault("locations_clamped", "border", "locations are clamped to between 0 and 1",
          before=alter("locations", lambda locations: locations.clip(0, 1))),
    Fault("weights_normalised", "scale", "weights are divided by their sum",
          before=alter("weights", _normalised)),
    Fault("depth_tail", "vector tail", "channels after a head's last full group of 4 are dropped",
          "forward", before=_depth_cut("value", lambda depth: depth // 4 * 4 or depth)),
    Fault("depth_capped", "launch", "at most 1,024 channels of a head are computed",
          "forward", before=_depth_cut("value", lambda depth: 1024)),
    Fault("reduction_by_halves", "launch", "a head's channels past a power of two are left out",
          "gradient", before=_depth_cut("grad_out", lambda depth: 1 << depth.bit_length() - 1)),
    Fault("reduction_in_one_warp", "launch", "a head's channels past 32 are left out",
          "gradient", before=_depth_cut("grad_out", lambda depth: 32)),
    *narrow_coordinates("locations"),
    *ZERO_PADDED,
    *TENSOR_KERNEL,
    *AT_SIZE,
)

VARIATIONS = (
    Fault("", "", _CROSSWISE, "forward", before=_scaled_crosswise),
    Fault("", "", _CROSSWISE, "gradient", before=_scaled_crosswise, output="grad_locations",
          after=lambda case, value: value * _aspect(case)),
    Fault("", "", "out is written as (N, heads, Q, D)", "forward", after=_written_as(2, 1, 3)),
    Fault("", "", "out is written as (N, Q, D, heads)", "forward", after=_written_as(1, 3, 2)),
    Fault("", "", "out is written as (N, heads, D, Q)", "forward", after=_written_as(2, 3, 1)),
    variation("the half pixel is added", in_pixels=lambda location, size: location * size + 0.5),
    variation("locations are taken to run from −1 to 1",
              in_pixels=lambda at, size: (at + 1) * size / 2 - 0.5, scale=lambda size: size / 2),
    *OF_WEIGHTS,
    *OF_BORDERS,
)
# fmt: on
