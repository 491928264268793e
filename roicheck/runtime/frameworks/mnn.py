"""MNN's operators. `MNN.tools` sends telemetry, so it is never imported."""

from collections.abc import Callable
from typing import Any

import MNN
import numpy as np
from MNN import expr

from roicheck.core.dtypes import Array
from roicheck.runtime.frameworks.common import (
    THREADS,
    Deferred,
    Groups,
    Run,
    require,
    require_type,
    with_images,
)

CONVENTION = "mnn"
VERSION = MNN.version()
ARRAYS = "host"
# The adapter converts every array, so the framework would see no view and no other index type.
ACCEPTS = "many, huge, no-all"

_MODES = {"avg": expr.Pooling_Mode.AVEPOOL, "max": expr.Pooling_Mode.MAXPOOL}

expr.set_thread_number(THREADS)
expr.lazy_eval(True)  # eager evaluation copies every output


def _constant(array: Array) -> expr.Var:
    require_type("MNN", array, "float32")
    return expr.const(array, array.shape, expr.NCHW, expr.float)


def _packed(array: Array) -> expr.Var:
    packed = expr.convert(_constant(array), expr.NC4HW4)
    packed.fix_as_const()  # converts now, and only once
    return packed


def _unpacked(packed: expr.Var) -> Array:
    plain = expr.convert(packed, expr.NCHW)
    return plain.read().copy()  # `read` gives a view that does not keep `plain` alive


def _pooling(
    kernel: Callable[..., expr.Var],
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    grad_out: Array | None = None,
    **same_names: Any,
) -> Run:
    require(len(rois) > 0, "MNN refuses an empty list of boxes")
    tensor, boxes = _packed(x), _constant(with_images(rois, batch_index))
    if grad_out is not None:
        same_names |= {"output_grad": True, "backward_diff": _packed(grad_out)}

    def run() -> Deferred:
        # An expression keeps its value, so each run needs a new one.
        out = kernel(tensor, boxes, pooled_height, pooled_width, **same_names)
        _ = out.ptr  # computes it
        return Deferred(lambda: _unpacked(out))

    return run


def prepare_roi_align(mode: str, **given: Any) -> Run:
    return _pooling(expr.roi_align, pooling_mode=_MODES[mode], **given)


def prepare_roi_pool(**given: Any) -> Run:
    return _pooling(expr.roi_pooling, **given)


prepare_roi_align_grad = prepare_roi_align
prepare_roi_pool_grad = prepare_roi_pool


def prepare_nms(boxes: Array, scores: Array, groups: Array, iou_threshold: float) -> Run:
    require(len(boxes) > 0, "MNN refuses an empty list of boxes")
    split = Groups.of(boxes, scores, groups)
    calls = [(_constant(boxes[own]), _constant(scores[own]), len(own)) for own in split.members]

    def run() -> Deferred:
        kept = [expr.nms(*given, iou_threshold, -np.inf).read_as_tuple() for given in calls]
        return Deferred(lambda: split.merged([np.array(own, int) for own in kept]))

    return run
