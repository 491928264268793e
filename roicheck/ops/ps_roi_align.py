"""ps_roi_align: aligned roi_align in which each bin reads a channel of its own."""

import math

from roicheck.core.reference import Convention
from roicheck.ops.pooling import cases, faults
from roicheck.ops.pooling.operator import (
    BINS_AND_SCALE,
    OUTPUT_CHANNELS,
    SAMPLING_RATIO,
    PoolingReference,
    pooling_operator,
)
from roicheck.ops.pooling.samples import Sampling
from roicheck.ops.psroi_pool import RFCN_COCO

_ATTRIBUTES = (*BINS_AND_SCALE, SAMPLING_RATIO, OUTPUT_CHANNELS)

PS_ROI_ALIGN = pooling_operator(
    "ps_roi_align",
    _ATTRIBUTES,
    PoolingReference({"torchvision": Convention(Sampling(quirk=(math.nan, math.nan)))}),
    standard=cases.SAMPLES,
    large={"rfcn_aligned": RFCN_COCO},
    faults=(*faults.SAMPLES, *faults.AVERAGE, *faults.POSITION_SENSITIVE),
)
