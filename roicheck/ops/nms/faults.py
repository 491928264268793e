"""Known faults of nms."""

from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter, through
from roicheck.mutants.kernels import ANY_KERNEL
from roicheck.ops.nms.overlap import Measure, area, intersection, iou
from roicheck.ops.nms.reference import padded


def _from_areas(ratio: Callable[[Array, Array, Array], Array]) -> dict[str, Measure]:
    """Rules that compute the IoU by another formula of the shared area and the boxes' areas."""
    return {"measure": lambda a, b, d: ratio(area(intersection(a, b), d), area(a, d), area(b, d))}


def _from_shared(shared: Callable[[Array, int], Array]) -> dict[str, Measure]:
    """Rules that compute the area of the intersection by another formula."""

    def measure(a: Array, b: Array, offset: int) -> Array:
        both = shared(intersection(a, b), offset)
        return both / (area(a, offset) + area(b, offset) - both)

    return {"measure": measure}


def _overflowing(shared: Array, a: Array, b: Array) -> Array:
    shared, total = (np.where(v > np.finfo(np.float16).max, np.inf, v) for v in (shared, a + b))
    return shared / (total - shared)


def _by_bits(scores: Array) -> Array:
    return np.argsort(~scores.view(np.int64), kind="stable")


def _ties_by_later_run(scores: Array) -> Array:
    return np.lexsort((-(np.arange(len(scores)) // 2048), -scores))


def _shifted_by_group(case: Case) -> Case:
    boxes, groups = case.inputs["boxes"], case.inputs["groups"]
    shifts = groups.astype(boxes.dtype) * ((boxes.max() if boxes.size else 0) + 1)
    return case.with_inputs(boxes=boxes + shifts[:, None], groups=np.zeros_like(groups))


def _listing(change: Callable[[Array, Array, Array], Array]) -> Callable[[Case, Array], Array]:
    """Alter the kept indices, given every box's score and group."""

    def after(case: Case, keep: Array) -> Array:
        scores = case.inputs["scores"].astype(np.float64)
        return padded(change(keep[keep >= 0], scores, case.inputs["groups"]), len(keep))

    return after


def _ranks(kept: Array, scores: Array, groups: Array) -> Array:
    return np.argsort(np.argsort(-scores, kind="stable"))[kept]


def _within_group(kept: Array, scores: Array, groups: Array) -> Array:
    return np.array([np.count_nonzero(groups[:box] == groups[box]) for box in kept])


def _group_by_group(kept: Array, scores: Array, groups: Array) -> Array:
    return kept[np.argsort(groups[kept], kind="stable")]


# fmt: off
FAULTS = (
    Fault("at_or_above", "threshold", "an IoU equal to the threshold suppresses",
          rules={"exceeds": np.greater_equal}),
    Fault("threshold_in_half", "precision", "the threshold is rounded to float16",
          before=lambda c: c.with_attrs(iou_threshold=float(np.float16(c.attrs["iou_threshold"])))),
    Fault("later_tie_first", "sort", "of equal scores, the higher index is visited first",
          rules={"order": lambda scores: np.argsort(scores, kind="stable")[::-1]}),
    Fault("unstable_merge", "sort", "of equal scores, a later run of 2,048 boxes is visited first",
          rules={"order": _ties_by_later_run},
          may_show_on=lambda case: len(case.inputs["scores"]) > 2048),
    Fault("rising_scores", "sort", "boxes are visited from the lowest score",
          rules={"order": lambda scores: np.argsort(scores, kind="stable")}),
    Fault("not_sorted", "sort", "the boxes are taken to be sorted by score already",
          rules={"order": lambda scores: np.arange(len(scores))}),
    Fault("sorted_by_bits", "sort", "scores are compared as integers, which reverses negative ones",
          rules={"order": _by_bits}),
    Fault("negative_zero_lower", "sort", "a score of −0 is ranked below one of +0",
          rules={"order": lambda scores: np.lexsort((np.signbit(scores), -scores))}),
    Fault("scores_in_half", "precision", "scores pass through float16",
          before=alter("scores", through(np.float16))),
    Fault("low_scores_dropped", "threshold", "boxes without a positive score are dropped",
          after=_listing(lambda kept, scores, groups: kept[scores[kept] > 0])),
    Fault("suppressed_suppress", "greedy", "a suppressed box still suppresses others",
          rules={"only_kept_suppress": False}),
    Fault("within_blocks", "launch", "a box suppresses only within its block of 64",
          rules={"reaches": lambda rank, later: later // 64 == rank // 64}),
    Fault("mask_of_32_bits", "narrow index", "the upper half of each 64-bit mask is lost",
          rules={"reaches": lambda rank, later: later % 64 < 32}),
    Fault("kept_capped", "launch", "at most 1,024 boxes are kept",
          after=_listing(lambda kept, scores, groups: kept[:1024])),
    Fault("candidates_capped", "launch", "only the 4,096 highest scores are considered",
          after=_listing(lambda kept, scores, groups: kept[_ranks(kept, scores, groups) < 4096])),
    Fault("offset_ignored", "offset", "pixel_offset is ignored",
          before=lambda case: case.with_attrs(pixel_offset=False)),
    Fault("offset_always", "offset", "1 is always added to widths and heights",
          before=lambda case: case.with_attrs(pixel_offset=True)),
    Fault("offset_in_areas_only", "offset", "pixel_offset is missing from the intersection",
          rules=_from_shared(lambda box, d: area(box, 0))),
    Fault("offset_after_clamp", "offset", "pixel_offset is added after the clamp at 0",
          rules=_from_shared(lambda box, d: (np.maximum(box[2:] - box[:2], 0) + d).prod(0))),
    Fault("product_clamped", "inverted box", "two negative sides give a positive intersection",
          rules=_from_shared(lambda box, d: np.maximum((box[2:] - box[:2] + d).prod(0), 0))),
    Fault("union_is_sum", "formula", "the union counts the shared area twice",
          rules=_from_areas(lambda shared, a, b: shared / (a + b))),
    Fault("over_smaller_area", "formula", "the shared area is divided by the smaller box's",
          rules=_from_areas(lambda shared, a, b: shared / np.minimum(a, b))),
    Fault("epsilon_in_union", "formula", "1e-6 is added to the union",
          rules=_from_areas(lambda shared, a, b: shared / (a + b - shared + 1e-6))),
    Fault("nan_suppresses", "minimum size", "an IoU of 0/0 suppresses",
          rules={"measure": lambda a, b, d: np.nan_to_num(iou(a, b, d), nan=np.inf)}),
    Fault("area_overflows", "precision", "areas overflow in float16",
          rules=_from_areas(_overflowing)),
    Fault("boxes_in_half", "precision", "boxes pass through float16",
          before=alter("boxes", through(np.float16))),
    Fault("double_as_float", "precision", "float64 boxes pass through float32",
          before=alter("boxes", through(np.float32))),
    Fault("groups_ignored", "batch index", "boxes of different groups suppress each other",
          before=alter("groups", np.zeros_like)),
    Fault("shifted_by_group", "batch index",
          "groups are kept apart by shifting their boxes, which rounds them or lets them meet",
          before=_shifted_by_group),
    Fault("groups_in_16_bits", "narrow index", "groups wrap at 65,536",
          before=alter("groups", lambda groups: groups % 2**16)),
    Fault("index_within_group", "batch index", "indices count from the start of each group",
          after=_listing(_within_group)),
    Fault("ranks_for_indices", "sort", "indices refer to the sorted boxes", after=_listing(_ranks)),
    Fault("listed_by_index", "sort", "the kept boxes are listed by index, not by score",
          after=_listing(lambda kept, scores, groups: np.sort(kept))),
    Fault("listed_by_group", "sort", "the kept boxes are listed group by group",
          after=_listing(_group_by_group)),
    Fault("padded_with_zeros", "not cleared", "the list is filled up with 0, not −1",
          after=lambda case, keep: np.maximum(keep, 0)),
    # An out-of-bounds read with weight 0 leaves no trace in an index.
    *(fault for fault in ANY_KERNEL if fault.name != "read_past_end"),
)

VARIATIONS = (
    Fault("", "", "boxes with a negative score are dropped",
          after=_listing(lambda kept, scores, groups: kept[scores[kept] >= 0])),
    Fault("", "", "the last kept box is left out", after=_listing(lambda kept, *_: kept[:-1])),
    Fault("", "", "the list is in reverse", after=_listing(lambda kept, *_: kept[::-1])),
    Fault("", "", "indices count from 1", after=_listing(lambda kept, *_: kept + 1)),
)
# fmt: on
