"""Known faults of roi_align_rotated."""

import numpy as np

from roicheck.core.hints import Fault
from roicheck.mutants.alterations import alter, zero_from
from roicheck.ops.feature_maps import NCHW_KERNEL
from roicheck.ops.roi_align_rotated.reference import rotate
from roicheck.ops.sampling.faults import INTERPOLATION, OF_WEIGHTS, narrow_coordinates, variation

# fmt: off
FAULTS = (
    Fault("turned_backwards", "rotation", "boxes turn the other way",
          rules={"rotate": lambda u, v, angle: rotate(u, v, -angle)}),
    Fault("angle_in_degrees", "rotation", "the angle is taken to be in degrees",
          rules={"rotate": lambda u, v, angle: rotate(u, v, np.radians(angle))}),
    Fault("angle_clamped", "rotation", "the angle is clamped to a quarter turn either way",
          rules={"rotate": lambda u, v, angle: rotate(u, v, angle.clip(-np.pi / 2, np.pi / 2))}),
    Fault("sheared", "rotation", "both sines of the rotation have the same sign",
          rules={"rotate": lambda u, v, angle: (rotate(u, v, -angle)[0], rotate(u, v, angle)[1])}),
    Fault("sides_swapped", "height and width", "a box's width and height are swapped",
          rules={"sides": lambda raw, aligned: raw[:, ::-1].clip(0 if aligned else 1)}),
    Fault("half_pixel_before_scale", "half pixel", "the half pixel is taken off before scaling",
          rules={"centre": lambda centre, scale, aligned: (centre - 0.5 * aligned) * scale}),
    Fault("samples_at_corners", "half pixel", "samples lie at the start of their share of a bin",
          rules={"phase": 0.0}),
    Fault("no_minimum_size", "minimum size", "boxes that are not aligned can be under a pixel long",
          rules={"sides": lambda raw, aligned: raw}),
    Fault("always_minimum_size", "minimum size", "aligned boxes are at least a pixel long too",
          rules={"sides": lambda raw, aligned: raw.clip(1)}),
    Fault("count_past_whole", "sample count", "a bin of a whole length has one sample too many",
          rules={"count": lambda step: np.floor(step) + 1}),
    Fault("count_capped", "capped loop", "a bin has at most 8 samples along an axis",
          rules={"count": lambda step: np.ceil(step).clip(0, 8)}),
    Fault("limits_excluded", "border", "a sample at exactly −1 or the size is outside",
          rules={"outside": lambda v, size: (v <= -1) | (v >= size)}),
    Fault("never_outside", "border", "samples far off the map are clamped, not 0",
          rules={"outside": lambda v, size: np.zeros(v.shape, bool)}),
    Fault("zero_padded", "border", "samples just off the map fade to 0, and are not clamped",
          rules={"clamp": lambda v, size: v}),
    Fault("first_image_only", "batch index", "every box is on the first image",
          before=alter("batch_index", np.zeros_like)),
    Fault("boxes_by_image", "batch index", "boxes are taken to be sorted by image",
          before=alter("batch_index", np.sort)),
    Fault("boxes_capped", "capped loop", "at most 1,024 boxes are computed", "forward",
          after=zero_from(0, lambda size: 1024)),
    *narrow_coordinates("rois"),
    *INTERPOLATION,
    *NCHW_KERNEL,
)

VARIATIONS = (
    variation("boxes are not turned", rotate=lambda u, v, angle: (u, v)),
    variation("the sine and the cosine are swapped",
              rotate=lambda u, v, angle: rotate(u, v, np.pi / 2 - angle)),
    variation("radians are converted to degrees",
              rotate=lambda u, v, angle: rotate(u, v, np.degrees(angle))),
    variation("the half pixel is added", centre=lambda c, scale, aligned: c * scale + aligned / 2),
    variation("the sample count is rounded down", count=lambda step: np.floor(step).clip(1)),
    variation("the sample count is rounded", count=lambda step: np.round(step).clip(1)),
    variation("a sample below 0 is outside", outside=lambda v, size: (v < 0) | (v > size)),
    variation("a sample past the last pixel is outside",
              outside=lambda v, size: (v < -1) | (v > size - 1)),
    variation("a sample off the map is outside", outside=lambda v, size: (v < 0) | (v > size - 1)),
    *OF_WEIGHTS,
)
# fmt: on
