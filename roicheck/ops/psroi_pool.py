"""psroi_pool: each bin is the mean of a window in a channel of its own."""

from roicheck.core.hints import Fault
from roicheck.core.reference import Convention
from roicheck.ops.pooling import boxes, cases, faults
from roicheck.ops.pooling.operator import (
    BINS_AND_SCALE,
    OUTPUT_CHANNELS,
    PoolingReference,
    pooling_operator,
)
from roicheck.ops.pooling.windows import Windows

_ATTRIBUTES = (*BINS_AND_SCALE, OUTPUT_CHANNELS)

RFCN_COCO = cases.Setup((2, 81, 50, 84), (7, 7), boxes.realistic(600, (2, 32)), 1 / 16, ratio=2)

PSROI_POOL = pooling_operator(
    "psroi_pool",
    _ATTRIBUTES,
    PoolingReference(
        {
            "paddle": Convention(Windows()),
            "openvino": Convention(
                Windows(end_before_rounding=1, end_after_rounding=0),
                "a box ends at R(b + 1), not R(b) + 1",
            ),
            "torchvision": Convention(
                Windows(scales_first=True, end_after_rounding=0, shortest=1, limit=lambda s: s - 1),
                "corners are rounded after scaling, and the forward omits the last row and column",
                gradient_rules=Windows(scales_first=True, end_after_rounding=0, shortest=1),
            ),
        }
    ),
    standard=cases.WINDOWS,
    large={"rfcn_coco": RFCN_COCO},
    faults=(
        Fault(
            "area_before_clipping",
            "divisor",
            "a window is divided by its area before clipping",
            rules={"divides_by_clipped": False},
        ),
        Fault(
            "minimum_of_one",
            "minimum size",
            "boxes are made at least one pixel long, not 0.1",
            rules={"shortest": 1.0},
        ),
        *faults.WINDOWS,
        *faults.AVERAGE,
        *faults.POSITION_SENSITIVE,
    ),
)
