"""Known faults of box_iou_rotated."""

import math
from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import through, zero_from
from roicheck.mutants.kernels import TENSOR_KERNEL
from roicheck.ops.box_iou_rotated.reference import Rules, outline, shared_area

OfPairs = Callable[[Array, Array], Array]


def _both(change: Callable[[Array], Array]) -> Callable[[Case], Case]:
    return lambda case: case.with_inputs(
        **{name: change(boxes).astype(boxes.dtype) for name, boxes in case.inputs.items()}
    )


def _angles(change: Callable[[Array], Array]) -> Callable[[Case], Case]:
    return _both(lambda boxes: np.column_stack([boxes[:, :4], change(boxes[:, 4])]))


def _scaled(where: OfPairs, factor: float = 0) -> dict[str, OfPairs]:
    """Rules that multiply the shared area by `factor` for the pairs that `where` selects."""
    return {"shared": lambda a, b: shared_area(a, b) * np.where(where(a, b), factor, 1)}


def _upright_hulls(boxes: Array) -> Array:
    x, y = outline(boxes.T)
    return np.column_stack([boxes[:, :2], np.ptp(x, 0), np.ptp(y, 0), np.zeros(len(boxes))])


def _share_of_smaller(a: Array, b: Array) -> Array:
    return shared_area(a, b) / np.minimum(a[2] * a[3], b[2] * b[3])


def _coincide(a: Array, b: Array) -> Array:
    return shared_area(a, b) > (1 - 1e-4) * np.maximum(a[2] * a[3], b[2] * b[3])


def _are_nested(a: Array, b: Array) -> Array:
    return (_share_of_smaller(a, b) > 1 - 1e-9) & ~_coincide(a, b)


def _are_parallel(a: Array, b: Array) -> Array:
    return np.abs(np.sin(2 * (a[4] - b[4]))) < 1e-6


def _beyond_longer_sides(a: Array, b: Array) -> Array:
    return np.hypot(*(a[:2] - b[:2])) > (a[2:4].max(0) + b[2:4].max(0)) / 2


def _about_the_origin(a: Array, b: Array) -> Array:
    """The shared area, rounded as a float32 difference of two products of coordinates would be."""
    large = np.abs(a[0] * a[1]).astype(np.float32)
    return (large + shared_area(a, b)).astype(np.float32).astype(np.float64) - large


def _small_is_empty(shared: Array, a: Array, b: Array) -> Array:
    return np.where(np.minimum(a, b) < 1e-8, 0, Rules.ratio(shared, a, b))


# fmt: off
FAULTS = (
    Fault("angle_sign", "rotation", "boxes turn the other way", before=_angles(np.negative)),
    Fault("clockwise_ignored", "rotation", "clockwise is ignored",
          before=lambda case: case.with_attrs(clockwise=True)),
    Fault("angle_as_degrees", "rotation", "angles are read as degrees", before=_angles(np.radians)),
    Fault("degrees_as_radians", "rotation", "angles become degrees, and are then read as radians",
          before=_angles(np.degrees)),
    Fault("angle_ignored", "rotation", "angles are ignored", before=_angles(np.zeros_like)),
    Fault("small_angle_ignored", "rotation", "a box within 0.001 of upright is taken as upright",
          before=_angles(lambda angles: np.where(np.abs(angles) < 1e-3, 0, angles))),
    Fault("angle_clamped", "rotation", "angles are clamped to ±π",
          before=_angles(lambda angles: angles.clip(-math.pi, math.pi))),
    Fault("short_pi", "precision", "angles are converted to degrees with π = 3.14",
          before=_angles(lambda angles: angles * (math.pi / 3.14))),
    Fault("sides_swapped", "height and width", "w and h are swapped",
          before=_both(lambda boxes: boxes[:, [0, 1, 3, 2, 4]])),
    Fault("sides_as_halves", "formula", "w and h are taken as half sides",
          before=_both(lambda boxes: boxes * [1, 1, 2, 2, 1])),
    Fault("corner_for_centre", "offset", "cx and cy are taken as the top left corner",
          before=_both(lambda boxes: boxes + boxes[:, [2, 3, 0, 0, 0]] * [0.5, 0.5, 0, 0, 0])),
    Fault("upright_hulls", "rotation", "each box is replaced by the upright box round it",
          before=_both(_upright_hulls)),
    Fault("coincident_lost", "coincident edges", "boxes that coincide share nothing",
          rules=_scaled(_coincide)),
    Fault("coincident_halved", "coincident edges", "boxes that coincide lose a corner, and give ⅓",
          rules=_scaled(_coincide, 0.5)),
    Fault("parallel_lost", "coincident edges", "boxes with parallel edges share nothing",
          rules=_scaled(_are_parallel)),
    Fault("nested_lost", "formula", "a box inside another shares nothing, since no edges cross",
          rules=_scaled(_are_nested)),
    Fault("early_exit", "formula", "the test for distant boxes uses a side, not the diagonal",
          rules=_scaled(_beyond_longer_sides)),
    Fault("area_about_origin", "precision", "areas are summed about the origin, far from the boxes",
          rules={"shared": _about_the_origin}),
    Fault("union_is_sum", "formula", "the union counts the shared area twice",
          rules={"ratio": lambda shared, a, b: np.nan_to_num(shared / (a + b))}),
    Fault("over_first_area", "formula", "the shared area is divided by the first box's",
          rules={"ratio": lambda shared, a, b: np.where(a > 0, shared / a, 0)}),
    Fault("epsilon_in_union", "formula", "1e-6 is added to the union",
          rules={"ratio": lambda shared, a, b: shared / (a + b - shared + 1e-6)}),
    Fault("zero_over_zero", "minimum size", "two boxes without area give NaN",
          rules={"ratio": lambda shared, a, b: shared / (a + b - shared)}),
    Fault("small_is_empty", "minimum size", "an area below 1e-8 counts as none",
          rules={"ratio": _small_is_empty}),
    Fault("boxes_in_half", "precision", "boxes pass through float16",
          before=_both(through(np.float16))),
    Fault("transposed", "layout", "the output is written column by column",
          after=lambda case, out: out.T.reshape(out.shape)),
    Fault("column_tail", "launch", "the columns past the last whole 16 are left out",
          after=zero_from(1, lambda size: size // 16 * 16)),
    Fault("rows_capped", "launch", "only the first 1,024 rows are computed",
          after=zero_from(0, lambda size: 1024)),
    # x_in_half rounds the inputs other than coordinates, and this operator has none.
    *(fault for fault in TENSOR_KERNEL if fault.name != "x_in_half"),
)
# fmt: on
