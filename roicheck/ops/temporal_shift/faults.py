"""Known faults of temporal_shift."""

import math
from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.kernels import TENSOR_KERNEL
from roicheck.mutants.sizes import AT_SIZE
from roicheck.ops.temporal_shift.reference import Rules, by_clip, doubled_bands


def _regrouped(case: Case, frames: Array, into_clips: bool) -> Array:
    groups = case.attrs["seg_num"], len(frames) // case.attrs["seg_num"]
    grouped = frames.reshape(*(groups if into_clips else groups[::-1]), *frames.shape[1:])
    return grouped.swapaxes(0, 1).reshape(frames.shape)


def _by_time_first(case: Case) -> Case:
    return case.with_inputs(**{n: _regrouped(case, a, True) for n, a in case.inputs.items()})


def _band_zeroed(band: int) -> Callable[[Case, Array], Array]:
    def after(case: Case, value: Array) -> Array:
        clips = by_clip(case, value := value.copy())
        ends = (0, *Rules().bands(clips.shape[1], case.attrs["shift_ratio"]))
        clips[:, ends[band] : ends[band + 1]] = 0
        return value

    return after


_IN_PLACE = "a band is all zero, as when frames are shifted in place and overwrite each other"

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
    *AT_SIZE,
)

VARIATIONS = (
    *(Fault("", "", _IN_PLACE, after=_band_zeroed(band)) for band in (0, 1)),
    Fault("", "", "both bands move a frame earlier", rules={"delays": (-1, -1)}),
    Fault("", "", "the bands are rounded to the nearest",
          rules={"bands": lambda c, r: (int(c * r + 0.5), int(2 * c * r + 0.5))}),
    Fault("", "", "each band is C // int(1/shift_ratio) wide",
          rules={"bands": lambda c, r: (c // int(1 / r), c // int(1 / r) * 2)}),
    Fault("", "", "the second band is not moved",
          rules={"bands": lambda c, r: doubled_bands(c, r)[:1] * 2}),
    Fault("", "", "the second band takes all the other channels",
          rules={"bands": lambda c, r: (doubled_bands(c, r)[0], c)}),
    Fault("", "", "each band has one channel too many",
          rules={"bands": lambda c, r: tuple(end + 1 for end in Rules().bands(c, r))}),
    Fault("", "", "seg_num counts the clips, not their frames",
          before=lambda c: c.with_attrs(seg_num=len(c.inputs["x"]) // c.attrs["seg_num"] or 1)),
    Fault("", "", "frames are ordered by time first, and then by clip",
          before=_by_time_first, after=lambda case, value: _regrouped(case, value, False)),
)
# fmt: on
