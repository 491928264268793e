"""roi_pool: each bin is the maximum of a window."""

from dataclasses import replace

import numpy as np

from roicheck.core.reference import Convention
from roicheck.ops.pooling import cases, faults
from roicheck.ops.pooling.operator import (
    BINS_AND_SCALE,
    PoolingReference,
    pooling_operator,
)
from roicheck.ops.pooling.windows import Windows
from roicheck.ops.roi_align import BOX_HEAD

_WINDOWS = Windows(scales_first=True, shortest=1)
_UNROUNDED = Windows(
    round=float,
    end_before_rounding=1,
    end_after_rounding=0,
    shortest=0,
    malformed=(0, 0),
    edge_type=np.float32,
)
_CASES = cases.WINDOWS | {
    "ties": replace(cases.WINDOWS["exact"], values="few"),
    "closer_values": replace(cases.WINDOWS["float64"], values="closer"),
    "huge_negative": replace(cases.WINDOWS["negative"], values="huge_negative"),
}


class _MaximumReference(PoolingReference):
    mode = "max"


ROI_POOL = pooling_operator(
    "roi_pool",
    BINS_AND_SCALE,
    _MaximumReference(
        {
            "paddle": Convention(replace(_WINDOWS, edge_type=np.float32)),
            "torchvision": Convention(_WINDOWS),
            "onnxruntime": Convention(_WINDOWS),
            "openvino": Convention(_WINDOWS),
            "mnn": Convention(
                replace(_WINDOWS, summed=True, edge_type=np.float32),
                "each window edge is the one before plus the bin size",
            ),
            "mmcv": Convention(
                _UNROUNDED,
                "corners are not rounded, and a box ends at (b + 1)·s",
                # The forward skips a malformed box, which leaves each maximum's offset at 0.
                gradient_rules=replace(_UNROUNDED, malformed=(0, 1)),
            ),
        }
    ),
    standard=_CASES,
    large={"fast_rcnn": BOX_HEAD},
    faults=(*faults.WINDOWS, *faults.MAXIMUM),
)
