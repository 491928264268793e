"""roi_align: each bin is the mean or the maximum of bilinear samples."""

import math
from dataclasses import replace

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Arrays
from roicheck.core.hints import Fault
from roicheck.core.reference import Convention
from roicheck.errors import InputError
from roicheck.ops.pooling import boxes, cases, faults
from roicheck.ops.pooling.axis import AxisSamples
from roicheck.ops.pooling.cases import Setup
from roicheck.ops.pooling.operator import (
    BINS_AND_SCALE,
    SAMPLING_RATIO,
    PoolingReference,
    PoolingSignature,
    pooling_operator,
)
from roicheck.ops.pooling.samples import ClippedBins, Sampling


class _Signature(PoolingSignature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        """Also reject an inverted box whose adaptive sample count would be negative."""
        attrs = super().complete(attrs, inputs)
        if attrs["aligned"] and attrs["sampling_ratio"] <= 0:
            corners = inputs["rois"] * attrs["spatial_scale"] - 0.5
            lengths = corners[:, 2:] - corners[:, :2]
            negative = (lengths <= (-attrs["pooled_width"], -attrs["pooled_height"])).any(1)
            if negative.any():
                raise InputError(
                    f"box {negative.argmax()} is inverted, so with aligned=True its adaptive "
                    "sample count is negative; fix the box or set sampling_ratio"
                )
        return attrs


_ATTRIBUTES = (
    *BINS_AND_SCALE,
    SAMPLING_RATIO,
    Attribute("aligned", bool, False, suspects=(False, True)),
    Attribute("mode", str, "avg", choices=("avg", "max"), suspects=("avg", "max")),
)

_IN_MAX_MODE = (
    *("simple", "awkward", "no_boxes", "border", "border_adaptive", "empty", "inverted"),
    *("identical", "channels_17", "large_bins", "negative", "constant", "relu", "exact", "float64"),
    *("one_row", "one_column", "halves", "bins_7x7", "long_bin", "deep_bin", "wide_plane"),
    *("close_values", "channels_256"),
)
_CASES = {
    **cases.SAMPLES,
    **{f"max_{name}": replace(cases.SAMPLES[name], mode="max") for name in _IN_MAX_MODE},
    "max_ties": replace(cases.SAMPLES["exact_adaptive"], mode="max", values="few"),
    "max_huge_negative": replace(cases.SAMPLES["negative"], mode="max", values="huge_negative"),
    "max_closer_values": replace(cases.SAMPLES["float64"], mode="max", values="closer"),
}

BOX_HEAD = Setup((2, 256, 200, 272), (7, 7), boxes.realistic(1000, (4, 40)), 0.25, 2, True)
_WORKLOADS = {
    "box_head": BOX_HEAD,
    "mask_head": replace(BOX_HEAD, bins=(14, 14), boxes=boxes.realistic(256, (4, 40))),
    "box_head_adaptive": replace(BOX_HEAD, ratio=0),
    "box_head_max": replace(BOX_HEAD, mode="max"),
    "box_head_exact": replace(
        BOX_HEAD,
        bins=(8, 8),
        # Sides that are multiples of 4 put the samples of 8 bins on a grid of 1/8.
        boxes=lambda rng, *size: _on_grid(BOX_HEAD.boxes(rng, *size)),
        values="integers",
        grad_values="large_integers",
    ),
}
_HUGE = cases.HUGE | {"max_sparse": replace(cases.HUGE["sparse"], mode="max")}


def _on_grid(rois: np.ndarray) -> np.ndarray:
    corner = np.floor(rois[:, :2] * 8) / 8
    return np.hstack([corner, corner + np.maximum((rois[:, 2:] - rois[:, :2]) // 4, 1) * 4])


ROI_ALIGN = pooling_operator(
    "roi_align",
    _ATTRIBUTES,
    PoolingReference(
        {
            "mnn": Convention(Sampling(quirk=(math.nan, float(np.finfo(np.float32).min)))),
            "torchvision": Convention(Sampling()),
            "paddle": Convention(
                Sampling(quirk=(math.nan, math.nan)),
                "the gradient makes aligned boxes at least a pixel long",
                gradient_rules=Sampling(length=lambda raw, aligned: max(raw, 1)),
            ),
            "onnxruntime": Convention(
                Sampling(contenders=AxisSamples.with_taps_apart), "largest weighted corner"
            ),
            "openvino": Convention(
                Sampling(quirk=(math.nan, 0.0), contenders=AxisSamples.with_zero_sample),
                "a maximum is at least 0",
            ),
            "ncnn": Convention(
                ClippedBins(), "each bin is clipped to the map before it is sampled"
            ),
        }
    ),
    standard=_CASES,
    large=_WORKLOADS,
    huge=_HUGE,
    faults=(
        Fault(
            "no_minimum_size",
            "minimum size",
            "boxes that are not aligned can be under a pixel long",
            rules={"length": lambda raw, aligned: raw},
        ),
        Fault(
            "maximum_of_corners",
            "maximum",
            "the maximum is over weighted corners, not samples",
            rules={"contenders": AxisSamples.with_taps_apart},
        ),
        Fault(
            "maximum_skips_outside",
            "maximum",
            "outside samples do not count as zeros in the maximum",
            rules={"contenders": lambda axis: replace(axis, present=axis.inside)},
        ),
        *faults.SAMPLES,
        *faults.AVERAGE,
        *faults.MAXIMUM,
    ),
    signature=_Signature,
)
