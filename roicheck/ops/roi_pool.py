"""roi_pool: each bin is the maximum of a window."""

from dataclasses import replace

import numpy as np

from roicheck.core.model import Convention
from roicheck.ops.pooling import faults, scenes
from roicheck.ops.pooling.operator import BINS_AND_SCALE, Pooling
from roicheck.ops.pooling.windows import Windows
from roicheck.ops.roi_align import BOX_HEAD

_NAMES = [attribute.name for attribute in BINS_AND_SCALE]
_WINDOWS = Windows(scales_first=True, shortest=1)
_SCENES = scenes.WINDOWS | {
    "ties": replace(scenes.WINDOWS["exact"], values="few"),
    "closer_values": replace(scenes.WINDOWS["float64"], values="closer"),
    "huge_negative": replace(scenes.WINDOWS["negative"], values="huge_negative"),
}

ROI_POOL = Pooling(
    name="roi_pool",
    mode="max",
    attributes=BINS_AND_SCALE,
    conventions={
        "paddle": Convention(replace(_WINDOWS, edge_type=np.float32)),
        "torchvision": Convention(_WINDOWS),
        "onnxruntime": Convention(_WINDOWS),
        "openvino": Convention(_WINDOWS),
        "mnn": Convention(
            replace(_WINDOWS, summed=True, edge_type=np.float32),
            "each window edge is the one before plus the bin size",
        ),
    },
    cases=scenes.recipes(_SCENES, _NAMES),
    workloads=scenes.recipes({"fast_rcnn": BOX_HEAD}, _NAMES),
    faults=(*faults.WINDOWS, *faults.MAXIMUM),
)
