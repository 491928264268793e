"""Known faults of grid_sample."""

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter
from roicheck.ops.feature_maps import NCHW_KERNEL
from roicheck.ops.grid_sample.reference import mirror
from roicheck.ops.sampling.faults import (
    OF_BORDERS,
    OF_WEIGHTS,
    ZERO_PADDED,
    narrow_coordinates,
    variation,
)


def _mirror_once(v: Array, size: Array, corners: bool) -> tuple[Array, Array]:
    return mirror(np.clip(v, -size + corners, 2 * size - 1 - corners), size, corners)


def _mirror_of_distance(v: Array, size: Array, corners: bool) -> tuple[Array, Array]:
    """Reflect as most kernels do, which changes only the derivative's sign exactly on a mirror."""
    low = 0.0 if corners else -0.5
    mirrored, sign = mirror(low + np.abs(v - low), size, corners)
    return mirrored, np.where(v < low, -sign, sign)


def _unsigned_mirror(v: Array, size: Array, corners: bool) -> tuple[Array, Array]:
    return mirror(v, size, corners)[0], np.ones(v.shape)


def _mirror_in_int32(v: Array, size: Array, corners: bool) -> tuple[Array, Array]:
    return mirror(np.where(np.abs(v) < 2.0**31 * size, v, np.nan), size, corners)


def _per_pixel(case: Case, value: Array) -> Array:
    extent = np.array(case.inputs["x"].shape[:1:-1]) - case.attrs["align_corners"]
    return value * 2 / np.maximum(extent, 1)


def _overflows(case: Case) -> Array:
    """For each point, True if it is infinite in pixels, so that its fraction is inf − inf."""
    grid, size = case.inputs["grid"], np.array(case.inputs["x"].shape[:1:-1])
    is_infinite = np.abs(grid) > np.finfo(grid.dtype).max / size
    return is_infinite.any(-1) & (case.attrs["mode"] != "nearest")


# fmt: off
FAULTS = (
    Fault("grid_row_first", "height and width", "the grid is read as row, column",
          before=alter("grid", lambda grid: grid[..., ::-1])),
    Fault("first_images_grid", "batch index", "every image uses the first one's grid",
          before=alter("grid", lambda grid: np.broadcast_to(grid[:1], grid.shape))),
    Fault("half_pixel_missing", "half pixel", "points lie half a pixel too far",
          rules={"centre": lambda size: size / 2}),
    Fault("halves_round_up", "rounding", "nearest rounds halves up, not to even",
          rules={"round": lambda v: np.floor(v + 0.5)}),
    Fault("halves_round_away", "rounding", "nearest rounds halves away from zero, not to even",
          rules={"round": lambda v: np.trunc(v + np.copysign(0.5, v))}),
    Fault("mirrored_once", "reflection", "a point is mirrored at most once",
          rules={"mirror": _mirror_once}),
    Fault("mirror_of_other_alignment", "reflection", "the mirrors are half a pixel out of place",
          rules={"mirror": lambda v, size, corners: mirror(v, size, not corners)}),
    Fault("mirror_keeps_sign", "reflection", "mirroring does not flip the slope", "gradient",
          {"mirror": _unsigned_mirror}),
    Fault("mirrorings_in_int32", "narrow index", "the number of mirrorings overflows int32",
          rules={"mirror": _mirror_in_int32}),
    Fault("clamp_slope_at_ends", "kink", "the clamp has slope 1 on the first and the last pixel",
          "gradient", {"unclamped": lambda v, size: (v >= 0) & (v <= size - 1),
                       "mirror": _mirror_of_distance}),
    Fault("clamp_slope_beyond", "border", "the clamp has slope 1 beyond the map", "gradient",
          {"unclamped": lambda v, size: np.ones(v.shape, bool)}),
    Fault("catmull_rom", "interpolation", "the cubic's coefficient is −0.5, not −0.75",
          rules={"sharpness": -0.5}),
    Fault("cubic_point_padded", "border", "bicubic pads the point, not only its taps",
          rules={"pads_each_tap": False}),
    Fault("slope_per_pixel", "scale", "grad_grid is per pixel, not per unit of the grid",
          "gradient", after=_per_pixel, output="grad_grid"),
    Fault("grad_grid_row_first", "height and width", "grad_grid is written as row, column",
          "gradient", after=lambda case, value: value[..., ::-1], output="grad_grid"),
    Fault("overflow_gives_nan", "precision", "a point that overflows in pixels gives NaN, not 0",
          "forward", after=lambda case, out: np.where(_overflows(case)[:, None], np.nan, out),
          may_show_on=lambda case: bool(_overflows(case).any())),
    *narrow_coordinates("grid"),
    *ZERO_PADDED,
    *NCHW_KERNEL,
)

VARIATIONS = (
    Fault("", "", "the grid is clamped to between −1 and 1",
          before=alter("grid", lambda grid: grid.clip(-1, 1))),
    Fault("", "", "the grid is taken to span the map from 0 to 1",
          before=alter("grid", lambda grid: 2 * grid - 1)),
    variation("the grid is scaled by S − 1 in every mode", extent=lambda size, corners: size - 1),
    variation("nearest rounds down", round=np.floor),
    variation("nearest truncates", round=np.trunc),
    variation("nearest rounds halves down", round=lambda v: np.ceil(v - 0.5)),
    variation("nearest adds a half and truncates", round=lambda v: np.trunc(v + 0.5)),
    variation("reflection clamps, as border does", mirror=lambda v, size, corners: (v, 1 + 0 * v)),
    variation("the mirrors are on the outer pixels in every mode",
              mirror=lambda v, size, corners: mirror(v, size, True)),
    variation("the mirrors are on the map's edges in every mode",
              mirror=lambda v, size, corners: mirror(v, size, False)),
    variation("the cubic's coefficient is −1, not −0.75", sharpness=-1.0),
    *OF_WEIGHTS,
    *OF_BORDERS,
)
# fmt: on
