"""Known faults of the operators that pool boxes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter, through, zero_from
from roicheck.ops.feature_maps import NCHW_KERNEL, misindexed
from roicheck.ops.pooling.axis import AxisSamples, Weights, hat
from roicheck.ops.pooling.cuts import bins
from roicheck.ops.pooling.rules import Changes


def _overwrite(gradient: Array, patch: Array, touched: Callable[[], Array]) -> None:
    np.copyto(gradient, patch, where=touched() != 0)


def _last_tap_only(axis: AxisSamples) -> Weights:
    """The weights that remain when each of a box's terms overwrites the one before."""
    span, weight, drift, _ = axis.means
    samples, offsets = axis.samples.weight, axis.offsets.reshape(axis.samples.weight.shape)
    kept, written = np.zeros((2, *weight.shape))
    for pixel in range(weight.shape[1]):
        writers = np.flatnonzero((offsets[:, pixel] > -1) & (offsets[:, pixel] <= 1))
        if writers.size:
            last, owner = writers[-1], writers[-1] // axis.present.shape[1]
            written[owner, pixel] = 1
            # On the last pixel, the upper tap is the same pixel again, with weight zero.
            if axis.positions.flat[last] < axis.size - 1:
                kept[owner, pixel] = samples[last, pixel] / axis.divisor[owner]
    return Weights(span, kept, drift, written)


def _weighted_pixels_only(axis: AxisSamples) -> Weights:
    return axis.means._replace(terms=axis.means.terms * (axis.means.weight != 0))


def _bin_counts_swapped(case: Case) -> Case:
    rois, (height, width) = case.inputs["rois"], bins(case)
    sides = (rois[:, 2:] - rois[:, :2]) * np.array([width / height, height / width], rois.dtype)
    return case.with_inputs(rois=np.hstack([rois[:, :2], rois[:, :2] + sides]))


def _first_samples(count: int) -> Callable[[AxisSamples], AxisSamples]:
    def cut(axis: AxisSamples) -> AxisSamples:
        early = np.arange(axis.present.shape[1]) < count
        return replace(axis, present=axis.present & early, inside=axis.inside & early)

    return cut


def _drop_boxes(first: Callable[[int], int]) -> Callable[[Case], Case]:
    return lambda case: case.with_inputs(
        grad_out=zero_from(0, first)(case, case.inputs["grad_out"])
    )


def _clip_boxes(case: Case) -> Case:
    height, width = case.inputs["x"].shape[2:]
    far = np.array([width, height] * 2) / case.attrs["spatial_scale"]
    return case.with_inputs(rois=np.clip(case.inputs["rois"], 0, far).astype(case.working))


def _box_number_as_image(case: Case) -> Case:
    images = np.arange(len(case.inputs["rois"])) % max(len(case.inputs["x"]), 1)
    return case.with_inputs(batch_index=images)


def _sort_corners(rois: Array) -> Array:
    return np.sort(rois.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def _offsets_in_16_bits(x: Array) -> Array:
    return x.ravel()[np.arange(x.size) % 2**16].reshape(x.shape)


def _rows_strided_by_height(case: Case, offsets: Array) -> Array:
    height, width = offsets.shape[2:]
    return offsets + np.arange(height)[:, None] * (height - width)


def _channels_bin_major(case: Case, offsets: Array) -> Array:
    shape = len(offsets), math.prod(bins(case)), case.attrs["output_channels"], *offsets.shape[2:]
    return offsets.reshape(shape).swapaxes(1, 2).reshape(offsets.shape)


def _bins_column_major(case: Case, offsets: Array) -> Array:
    shape = len(offsets), case.attrs["output_channels"], *bins(case)[::-1], *offsets.shape[2:]
    return offsets.reshape(shape).swapaxes(2, 3).reshape(offsets.shape)


def _as_sizes(rois: Array) -> Array:
    return np.hstack([rois[:, :2], rois[:, :2] + rois[:, 2:]])


def along(axis: str, **rules: Any) -> dict[str, Changes]:
    """Rules that hold for the "rows" or for the "columns" alone."""
    return {f"for_{axis}": tuple(rules.items())}


# fmt: off
_BOXES = (
    Fault("batch_index_ignored", "batch index", "every box reads image 0",
          before=alter("batch_index", np.zeros_like)),
    Fault("batch_index_sorted", "batch index", "boxes are assumed to be sorted by image",
          before=alter("batch_index", np.sort)),
    Fault("box_number_as_image", "batch index", "box k reads image k", before=_box_number_as_image),
    Fault("x_and_y_swapped", "height and width", "boxes are read as y1, x1, y2, x2",
          before=alter("rois", lambda rois: rois[:, [1, 0, 3, 2]])),
    *misindexed("row_stride_is_height", "height and width", "a pixel's offset is row·H + column",
                _rows_strided_by_height),
    Fault("rows_stepped_by_width", "height and width", "rows are stepped by the bin width",
          rules=along("rows", borrowed=("step", "sample step"))),
    Fault("rows_limited_by_width", "height and width", "rows are limited by the map's width",
          rules=along("rows", borrowed=("size",))),
    Fault("boxes_as_sizes", "box format", "boxes are read as x, y, width, height",
          before=alter("rois", _as_sizes)),
    Fault("bins_transposed", "height and width", "bins are written column by column", "forward",
          after=lambda case, out: out.swapaxes(2, 3).reshape(out.shape)),
    Fault("boxes_in_half", "precision", "box coordinates are rounded to float16",
          before=alter("rois", lambda rois: through(np.float16)(np.clip(rois, -6e4, 6e4)))),
    Fault("boxes_truncated", "rounding", "box coordinates are truncated to whole numbers",
          before=alter("rois", np.trunc)),
    Fault("boxes_clipped", "border", "boxes are clipped to the image first", before=_clip_boxes),
    Fault("corners_sorted", "inverted box", "an inverted box has its corners swapped",
          before=alter("rois", _sort_corners)),
    Fault("offset_in_16_bits", "narrow index", "offsets into x wrap at 65,536", "forward",
          before=alter("x", _offsets_in_16_bits)),
    Fault("boxes_capped", "capped loop", "at most 1,024 boxes are pooled", "forward",
          after=zero_from(0, lambda count: 1024)),
    Fault("gradient_boxes_capped", "capped loop", "at most 1,024 boxes pass on a gradient",
          "gradient", before=_drop_boxes(lambda count: 1024)),
    Fault("last_box_unpooled", "launch", "the last box is not pooled", "forward",
          after=zero_from(0, lambda count: max(count - 1, 0))),
    Fault("last_box_dropped", "launch", "the last box passes on no gradient", "gradient",
          before=_drop_boxes(lambda count: max(count - 1, 0))),
    Fault("counted_twice", "launch", "every contribution is added twice", "gradient",
          after=lambda case, grad_x: 2 * grad_x),
    Fault("boxes_overwrite", "overwrite", "the gradient overwrites instead of accumulating",
          "gradient", {"deposit": _overwrite, "mean": _weighted_pixels_only}),
    Fault("small_gradients_skipped", "fast path", "grad_out below 1e-12 is taken for zero",
          "gradient", before=alter("grad_out", lambda g: g * (np.abs(g) > 1e-12))),
    Fault("negative_gradients_skipped", "fast path", "only positive grad_out is passed on",
          "gradient", before=alter("grad_out", lambda g: g * (g > 0))),
    Fault("slightly_off", "precision", "every value is 0.1% too large",
          after=lambda case, value: value * 1.001),
    *NCHW_KERNEL,
)

AVERAGE = (
    Fault("sum_in_half", "precision", "bins are summed in float16", "forward",
          {"round_sum": through(np.float16)}),
    Fault("sum_not_divided", "divisor", "bins are summed, not averaged",
          rules={"mean": lambda axis: replace(axis, divisor=np.ones_like(axis.divisor)).means}),
    Fault("samples_capped", "capped loop", "at most 32 samples or pixels are read along a bin",
          rules={"mean": lambda axis: _first_samples(32)(axis).means}),
    Fault("empty_bin_divides", "zero count", "a bin with nothing in it is 0/0", "forward",
          {"empty": math.nan}),
)

MAXIMUM = (
    Fault("maximum_from_zero", "maximum", "the maximum starts from 0",
          rules={"contenders": AxisSamples.with_zero_sample}),
    Fault("start_value_leaks", "maximum", "a bin with nothing in it keeps -FLT_MAX", "forward",
          {"empty": float(np.finfo(np.float32).min)}),
    Fault("search_capped", "capped loop", "at most 16 samples along a bin are searched",
          rules={"contenders": _first_samples(16)}),
    Fault("every_tie_wins", "maximum", "every tied maximum receives the whole gradient", "gradient",
          {"winners": lambda tied: tied}),
    Fault("no_tie_wins", "maximum", "tied maxima receive no gradient", "gradient",
          {"winners": lambda tied: tied & (tied.sum(-1, keepdims=True) == 1)}),
)

POSITION_SENSITIVE = (
    *misindexed("channels_bin_major", "channel order",
                "bin (i, j) uses channel (i·PW + j)·C_out + c", _channels_bin_major),
    *misindexed("channels_column_major", "channel order",
                "bin (i, j) uses channel (c·PW + j)·PH + i", _bins_column_major),
)

WINDOWS = (
    Fault("round_half_even", "rounding", "halves are rounded to even", rules={"round": np.rint}),
    Fault("round_half_up", "rounding", "corners are rounded as floor(v + 0.5)",
          rules={"round": lambda v: np.floor(v + 0.5)}),
    Fault("round_by_truncation", "rounding", "corners are truncated, not rounded",
          rules={"round": np.trunc}),
    Fault("corners_outwards", "rounding", "the first corner is floored, and the second ceiled",
          rules={"round": np.floor, "round_end": np.ceil}),
    Fault("end_exclusive", "rounding", "the box's last pixel is left out",
          rules={"end_after_rounding": 0}),
    Fault("integer_bin_size", "rounding", "the bin size comes from an integer division",
          rules={"step": lambda length, bins: length // bins}),
    Fault("window_end_floored", "rounding", "a window ends at floor(e), not ceil(e)",
          rules={"stop": np.floor}),
    Fault("window_end_plus_one", "rounding", "a window ends at floor(e) + 1, not ceil(e)",
          rules={"stop": lambda edge: np.floor(edge) + 1}),
    Fault("window_start_rounded", "rounding", "a window starts at the nearest pixel",
          rules={"first": np.rint}),
    Fault("last_pixel_clipped", "border", "windows are clipped to S − 1",
          rules={"limit": lambda size: size - 1}),
    Fault("no_minimum_size", "minimum size", "an empty or inverted box keeps its length",
          rules={"shortest": 0.0}),
    *_BOXES,
)

SAMPLES = (
    Fault("offset_before_scaling", "half-pixel offset", "the half pixel comes off before scaling",
          rules={"ends": lambda a, b, s, aligned: ((a - aligned / 2) * s, (b - aligned / 2) * s)}),
    Fault("offset_in_image_too", "half-pixel offset", "a corner is at (a + 0.5)·s − 0.5",
          rules={"ends": lambda a, b, s, aligned: (a * s + aligned * (s - 1) / 2,
                                                   b * s + aligned * (s - 1) / 2)}),
    Fault("end_plus_one", "rounding", "a box ends at (b + 1)·s",
          rules={"ends": lambda a, b, s, aligned: (a * s - aligned / 2,
                                                   (b + 1) * s - aligned / 2)}),
    Fault("offset_missing", "half-pixel offset", "aligned boxes are not moved by half a pixel",
          rules={"ends": lambda a, b, s, aligned: (a * s, b * s)}),
    Fault("offset_on_start_only", "half-pixel offset", "only the first corner is moved",
          rules={"ends": lambda a, b, s, aligned: (a * s - aligned / 2, b * s)}),
    Fault("bin_counts_swapped", "height and width", "a box's height is divided by pooled_width",
          before=_bin_counts_swapped),
    Fault("corners_rounded", "rounding", "the scaled corners are rounded, as in roi_pool",
          rules={"ends": lambda a, b, s, aligned: (np.rint(a * s), np.rint(b * s))}),
    Fault("minimum_when_aligned", "minimum size", "aligned boxes are made at least a pixel long",
          rules={"length": lambda raw, aligned: max(raw, 1)}),
    Fault("length_plus_one", "rounding", "a box's length includes its last pixel",
          rules={"length": lambda raw, aligned: max(raw + 1, 1)}),
    Fault("count_floored", "sample count", "the adaptive count is floor(step)",
          rules={"count": lambda step, ratio: ratio if ratio > 0 else max(math.floor(step), 1)}),
    Fault("count_plus_one", "sample count", "the adaptive count is floor(step) + 1",
          rules={"count": lambda step, ratio: ratio if ratio > 0 else math.floor(step) + 1}),
    Fault("count_at_least_one", "sample count", "a box of zero length still takes one sample",
          rules={"count": lambda step, ratio: ratio if ratio > 0 else max(math.ceil(step), 1)}),
    Fault("count_of_x_for_y", "sample count", "the sample count of x is used for y too",
          rules=along("rows", borrowed=("count",))),
    Fault("count_capped", "capped loop", "the sample count is capped at 8",
          rules={"count": lambda step, ratio: min(ratio if ratio > 0 else math.ceil(step), 8)}),
    Fault("negative_ratio_kept", "sample count", "only a sampling_ratio of 0 is adaptive",
          rules={"count": lambda step, ratio: ratio or math.ceil(step)}),
    Fault("samples_not_centred", "half-pixel offset", "samples sit at the start of their cells",
          rules={"phase": 0.0}),
    Fault("outside_below_zero", "border", "samples between −1 and 0 count as outside",
          rules={"outside": lambda v, size: (v < 0) | (v > size)}),
    Fault("outside_at_minus_one", "border", "a sample exactly at −1 counts as outside",
          rules={"outside": lambda v, size: (v <= -1) | (v > size)}),
    Fault("outside_at_size", "border", "a sample exactly at S counts as outside",
          rules={"outside": lambda v, size: (v < -1) | (v >= size)}),
    Fault("never_outside", "border", "far samples are clamped to the border, not zero",
          rules={"outside": lambda v, size: np.zeros(v.shape, bool)}),
    Fault("zero_padding", "border", "border samples fade to zero instead of being clamped",
          rules={"clamp": lambda v, size: v}),
    Fault("outside_not_counted", "divisor", "outside samples are left out of the divisor",
          rules={"divisor": lambda inside: inside.sum(1)}),
    Fault("nearest_pixel", "interpolation", "samples read the nearest pixel",
          rules={"tap": lambda offset: ((offset > -0.5) & (offset <= 0.5)) * 1.0}),
    Fault("weights_swapped", "interpolation", "the lower pixel gets f and the upper 1 − f",
          rules={"tap": lambda offset: (1 - hat(offset)) * ((offset > -1) & (offset <= 1))}),
    Fault("texture_weights", "precision", "weights have 8 fractional bits, as in a texture unit",
          rules={"tap": lambda offset: np.rint(hat(offset) * 256) / 256}),
    Fault("terms_overwrite", "overwrite",
          "the gradient overwrites instead of accumulating, even within a box", "gradient",
          {"deposit": _overwrite, "mean": _last_tap_only}),
    *_BOXES,
)
# fmt: on
