"""Known faults of temporal_shift."""

import math

import numpy as np

from roicheck.core.faults import TENSOR_KERNEL
from roicheck.core.model import Fault
from roicheck.ops.temporal_shift.reference import doubled_bands

# fmt: off
FAULTS = (
    Fault("directions_swapped", "shift", "each band moves the wrong way",
          rules={"delays": (-1, 1)}),
    Fault("same_direction", "shift", "both bands move the same way", rules={"delays": (1, 1)}),
    Fault("bands_equally_wide", "shift", "the second band ends at 2·c1",
          rules={"bands": doubled_bands}),
    Fault("bands_in_float64", "shift", "the bands are computed in float64",
          rules={"bands": lambda channels, r: (int(channels * r), int(2 * channels * r))}),
    Fault("bands_rounded_up", "rounding", "the bands are rounded up",
          rules={"bands": lambda c, r: (math.ceil(c * r), math.ceil(2 * c * r))}),
    Fault("clip_wraps_round", "shift", "the ends of a clip wrap round",
          rules={"beyond": lambda rolled, unmoved: rolled}),
    Fault("clip_ends_repeated", "shift", "the ends of a clip repeat their own frame",
          rules={"beyond": lambda rolled, unmoved: unmoved}),
    Fault("clip_ends_masked", "shift", "the ends are zeroed by a product, which keeps NaN",
          rules={"beyond": lambda rolled, unmoved: rolled * 0}),
    Fault("clips_mixed", "shift", "all frames are treated as one clip",
          before=lambda case: case.with_attrs(seg_num=len(case.inputs["x"]) or 1)),
    Fault("data_format_ignored", "layout", "NHWC tensors are shifted as NCHW",
          before=lambda case: case.with_attrs(data_format="NCHW")),
    Fault("subnormals_flushed", "precision", "subnormal values become zero",
          after=lambda case, value: np.where(np.abs(value) < 1e-38, 0, value)),
    *TENSOR_KERNEL,
)
# fmt: on
