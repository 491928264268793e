"""Known faults of distribute_fpn_proposals."""

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter, through
from roicheck.mutants.kernels import ANY_KERNEL
from roicheck.ops.distribute_fpn_proposals.reference import Rules

_COUNTS = "rois_num_per_level"


def _stable_within_blocks(levels: Array) -> Array:
    boxes = np.arange(len(levels))
    return np.lexsort((boxes, -(boxes // 1024), levels))


def _empty_images_dropped(case: Case) -> Case:
    _, renumbered = np.unique(case.inputs["batch_index"], return_inverse=True)
    return case.with_inputs(batch_index=renumbered)


def _lone_box_repeated(case: Case, counts: Array) -> Array:
    is_lone = len(case.inputs["rois"]) == 1
    return np.broadcast_to(counts.sum(1, keepdims=True), counts.shape) if is_lone else counts


def _nothing_if_infinite(width: Array, height: Array, offset: int) -> Array:
    side = Rules().side(width, height, offset)
    return np.where(np.isinf(side), 0, side)


# fmt: off
FAULTS = (
    Fault("unstable_sort", "sort", "boxes of one level lose their order",
          rules={"order": lambda levels: np.lexsort((-np.arange(len(levels)), levels))}),
    Fault("blocks_race", "sort", "blocks of 1,024 boxes claim their places in any order",
          rules={"order": _stable_within_blocks}),
    Fault("descending_sort", "sort", "levels are sorted from the highest",
          rules={"order": lambda levels: np.argsort(-levels, kind="stable")}),
    Fault("restore_not_inverted", "sort", "restore_index is the sorting order, not its inverse",
          rules={"restore": lambda order: order}),
    Fault("level_offset", "sort", "min_level is not taken off a level",
          before=lambda c: c.with_attrs(refer_level=c.attrs["refer_level"] + c.attrs["min_level"])),
    Fault("level_rounded", "rounding", "levels are rounded to the nearest",
          rules={"whole": np.rint}),
    Fault("boundary_goes_down", "rounding", "a box exactly on a boundary takes the lower level",
          rules={"epsilon": 0.0, "whole": lambda level: np.ceil(level) - 1}),
    Fault("epsilon_too_large", "rounding", "1e-3 is added inside the logarithm",
          rules={"epsilon": 1e-3}),
    Fault("inverted_has_area", "inverted box", "an inverted box has an area",
          rules={"side": lambda w, h, d: np.sqrt(np.abs((w + d) * (h + d)))}),
    Fault("flat_has_no_area", "minimum size", "a side of zero gives no area despite pixel_offset",
          rules={"side": lambda w, h, d: np.sqrt((w + d) * (h + d) * ((w > 0) & (h > 0)))}),
    Fault("longer_side", "height and width", "the longer side stands in for the root of the area",
          rules={"side": lambda w, h, d: np.maximum(np.maximum(w, h) + d, 0)}),
    Fault("boxes_in_half", "precision", "boxes pass through float16",
          before=alter("rois", through(np.float16))),
    Fault("batch_index_ignored", "batch index", "every box is counted for image 0",
          before=alter("batch_index", np.zeros_like)),
    Fault("empty_images_dropped", "empty input", "an image without boxes has no column of counts",
          before=_empty_images_dropped),
    Fault("counts_transposed", "layout", "counts are written image by image", output=_COUNTS,
          after=lambda case, counts: counts.T.reshape(counts.shape)),
    Fault("counts_are_offsets", "sort", "counts are running sums", output=_COUNTS,
          after=lambda case, counts: counts.cumsum(1)),
    Fault("counts_in_8_bits", "narrow index", "counts wrap at 256", output=_COUNTS,
          after=lambda case, counts: counts % 256),
    Fault("lone_box_repeated", "batch index", "a lone box is counted once for each image",
          output=_COUNTS, after=_lone_box_repeated),
    Fault("infinite_area", "narrow index", "a box whose area overflows goes to the lowest level",
          rules={"side": _nothing_if_infinite}),
    *ANY_KERNEL,
)

VARIATIONS = (
    Fault("", "", "the logarithm is the natural one", rules={"log": np.log}),
    Fault("", "", "the logarithm is truncated towards zero before refer_level is added",
          rules={"log": lambda ratio: np.trunc(np.log2(ratio))}),
    Fault("", "", "levels are rounded up", rules={"whole": np.ceil}),
    Fault("", "", "the area stands in for its root",
          rules={"side": lambda w, h, d: Rules().side(w, h, d) ** 2}),
    Fault("", "", "the mean of the sides stands in for the root of the area",
          rules={"side": lambda w, h, d: np.maximum((w + h) / 2 + d, 0)}),
    Fault("", "", "the shorter side stands in for the root of the area",
          rules={"side": lambda w, h, d: np.maximum(np.minimum(w, h) + d, 0)}),
    Fault("", "", "the area is computed in float16",
          rules={"side": lambda w, h, d: Rules().side(w.astype("f2"), h.astype("f2"), d)
                 .astype(w.dtype)}),
    Fault("", "", "restore_index lists the boxes in their new order",
          rules={"restore": lambda order: np.arange(len(order))}),
)
# fmt: on
