"""ps_roi_align: aligned roi_align in which each bin reads a channel of its own."""

import math

from roicheck.core.model import Convention
from roicheck.ops.pooling import cases, faults
from roicheck.ops.pooling.operator import (
    BINS_AND_SCALE,
    OUTPUT_CHANNELS,
    SAMPLING_RATIO,
    Pooling,
    pooling_operator,
)
from roicheck.ops.pooling.samples import Sampling
from roicheck.ops.psroi_pool import RFCN_COCO

_ATTRIBUTES = (*BINS_AND_SCALE, SAMPLING_RATIO, OUTPUT_CHANNELS)
_NAMES = [attribute.name for attribute in _ATTRIBUTES]

PS_ROI_ALIGN = pooling_operator(
    name="ps_roi_align",
    attributes=_ATTRIBUTES,
    conventions={"torchvision": Convention(Sampling(quirk=(math.nan, math.nan)))},
    cases=cases.recipes(cases.SAMPLES, _NAMES),
    large=cases.recipes({"rfcn_aligned": RFCN_COCO}, _NAMES),
    huge=cases.recipes(cases.HUGE, _NAMES),
    roles=cases.ROLES,
    faults=(*faults.SAMPLES, *faults.AVERAGE, *faults.POSITION_SENSITIVE),
)(Pooling)
