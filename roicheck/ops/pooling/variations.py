"""Variations of the box pooling operators, which diagnosis tries after the known faults."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter
from roicheck.ops.feature_maps import misindexed
from roicheck.ops.pooling.axis import hat
from roicheck.ops.pooling.cuts import bins
from roicheck.ops.pooling.exactness import divides, is_power_of_two
from roicheck.ops.pooling.faults import along
from roicheck.ops.pooling.rules import Rules, round_half_away
from roicheck.ops.pooling.samples import Sampling

_AXES = {"rows": ("y", "x", "width"), "columns": ("x", "y", "height")}


def of(rules: Rules, attributes: Collection[str], faults: Sequence[Fault]) -> Iterator[Fault]:
    is_sampled = isinstance(rules, Sampling)
    own = _SAMPLES if is_sampled else _WINDOWS
    yield from _borrowed(is_sampled)
    yield from (*own, *_BOXES)
    if "output_channels" in attributes:
        yield from _POSITION_SENSITIVE
    yield from _on_one_axis([*faults, *own])
    yield _INEXACT_DIVISION


def _rules(summary: str, **rules: Any) -> Fault:
    return Fault("", "", summary, rules=rules)


def _borrowed(is_sampled: bool) -> Iterator[Fault]:
    """Variations in which one axis uses a quantity that belongs to the other."""
    steps = [("step",), ("sample step",), ("step", "sample step"), ("step", "sample step", "count")]
    for axis, (own, other, extent) in _AXES.items():
        slips = [(f"{axis} are stepped by the bin {extent}", step) for step in steps]
        slips = [
            *slips[: None if is_sampled else 1],
            (f"{axis} are limited by the map's {extent}", ("size",)),
        ]
        if is_sampled:
            slips += [(f"the sample count of {other} is used for {own} too", ("count",))]
            slips += [(f"{axis} start from the box's first {other}", ("start",))]
        for summary, borrowed in slips:
            yield _rules(summary, **along(axis, borrowed=borrowed))
    yield _rules("the map's height and width are swapped in the border tests", borrowed=("size",))
    yield _rules("the bin height and width are swapped", borrowed=("step", "sample step"))
    if is_sampled:
        yield _rules("the sample counts of x and y are swapped", borrowed=("count",))


def _on_one_axis(faults: list[Fault]) -> Iterator[Fault]:
    of_both = {field.name for field in fields(Rules)}
    for fault in faults:
        if fault.rules and not fault.rules.keys() & of_both:
            for axis, (name, _, _) in _AXES.items():
                summary = f"{fault.summary}, along {name} only"
                yield replace(fault, summary=summary, rules=along(axis, **fault.rules))


def _moved(summary: str, ends: Callable[[float, float, float], tuple[float, float]]) -> Fault:
    """A variation with other box ends. `ends` takes the scaled corners and the correct offset."""
    return _rules(summary, ends=lambda a, b, s, aligned: ends(a * s, b * s, aligned / 2))


def _adaptive(words: str, count: Callable[[float], int]) -> Fault:
    summary = f"the adaptive sample count is {words}"
    return _rules(summary, count=lambda step, ratio: ratio if ratio > 0 else count(step))


def _clipped(margin: int, case: Case) -> Case:
    height, width = case.inputs["x"].shape[2:]
    offset, scale = case.attrs.get("aligned", False) / 2, case.attrs["spatial_scale"]
    far = (np.array([width, height] * 2) - margin + offset) / scale
    rois = np.clip(case.inputs["rois"], offset / scale, far)
    return case.with_inputs(rois=rois.astype(case.working))


def _from_centres(rois: Array) -> Array:
    return np.hstack([rois[:, :2] - rois[:, 2:] / 2, rois[:, :2] + rois[:, 2:] / 2])


def _image_moved(step: int, wraps: bool, case: Case) -> Case:
    images, count = case.inputs["batch_index"] + step, max(len(case.inputs["x"]), 1)
    return case.with_inputs(batch_index=images % count if wraps else images.clip(0, count - 1))


def _image_scaled(case: Case) -> Case:
    images = case.inputs["batch_index"] * case.attrs["spatial_scale"]
    return case.with_inputs(batch_index=images.astype(int).clip(0, len(case.inputs["x"]) - 1))


def _evenly_shared(case: Case) -> Case:
    boxes, images = len(case.inputs["rois"]), len(case.inputs["x"])
    each = max(boxes // max(images, 1), 1)
    return case.with_inputs(batch_index=(np.arange(boxes) // each).clip(0, images - 1))


def _channel(formula: Callable[..., Array], case: Case, offsets: Array) -> Array:
    """Offsets into x at which output channel c and bin (i, j) read the channel from `formula`."""
    height, width = bins(case)
    c, i, j = np.indices((case.attrs["output_channels"], height, width)).reshape(3, -1)
    moved = formula(c=c, i=i, j=j, ph=height, pw=width) - np.arange(len(c))
    return offsets + moved[:, None, None] * math.prod(offsets.shape[2:])


def _image_stride_of_output(case: Case, offsets: Array) -> Array:
    lacking = offsets.shape[1] - case.attrs["output_channels"]
    images = np.arange(len(offsets))[:, None, None, None]
    return offsets - images * lacking * math.prod(offsets.shape[2:])


_INEXACT_DIVISION = Fault(
    "",
    "",
    "a division is inexact (as with Triton's / or --use_fast_math), which moves a sample or a "
    "window's edge that is exactly on a limit across it",
    rules={"divides": lambda a, parts, real: is_power_of_two(parts) and divides(a, parts, real)},
    by_freedom=True,
)

# fmt: off
_BOXES = (
    Fault("", "", "boxes are clipped to the map first", before=partial(_clipped, 0)),
    Fault("", "", "boxes are clipped to the map's last pixel first", before=partial(_clipped, 1)),
    Fault("", "", "boxes are read as centre, width and height",
          before=alter("rois", _from_centres)),
    *(Fault("", "", f"each box uses the {words} image", before=partial(_image_moved, step, wraps))
      for step, words in ((1, "next"), (-1, "previous")) for wraps in (False, True)),
    Fault("", "", "batch_index is multiplied by spatial_scale", before=_image_scaled),
    Fault("", "", "boxes are assumed to be shared evenly among the images", before=_evenly_shared),
    Fault("", "", "batch_index is cut to 8 bits", before=alter("batch_index", lambda i: i % 256)),
    Fault("", "", "bins are averaged", before=lambda case: case.with_attrs(mode="avg")),
    _rules("the bin size is rounded up", step=lambda length, bins: np.ceil(length / bins)),
    _rules("the bin size is rounded to the nearest", step=lambda length, n: np.rint(length / n)),
    _rules("a box is divided into one bin fewer", step=lambda length, n: length / max(n - 1, 1)),
)

_CHANNELS: dict[str, Callable[..., Array]] = {
    "c": lambda c, **_: c,
    "c·PH·PW": lambda c, ph, pw, **_: c * ph * pw,
    "i·PW + j": lambda i, j, pw, **_: i * pw + j,
    "(c·PH + i)·PH + j": lambda c, i, j, ph, **_: (c * ph + i) * ph + j,
    "(c·PW + i)·PW + j": lambda c, i, j, pw, **_: (c * pw + i) * pw + j,
    "(c·PW + i)·PH + j": lambda c, i, j, ph, pw: (c * pw + i) * ph + j,
    "(c·PH + j)·PW + i": lambda c, i, j, ph, pw: (c * ph + j) * pw + i,
    "c·PH·PW + i·PH + j": lambda c, i, j, ph, pw: c * ph * pw + i * ph + j,
}
_POSITION_SENSITIVE = (
    *(fault for words, formula in _CHANNELS.items()
      for fault in misindexed("", "", f"bin (i, j) uses channel {words}",
                              partial(_channel, formula))),
    *misindexed("", "", "images are spaced by the output's channels, not the input's",
                _image_stride_of_output),
)

_WINDOWS = (
    _rules("corners are rounded down", round=np.floor),
    _rules("corners are rounded up", round=np.ceil),
    _rules("corners are rounded as int(v + 0.5)", round=lambda v: np.trunc(v + 0.5)),
    _rules("corners are not rounded", round=float),
    _rules("corners are rounded before they are scaled", scales_first=False),
    _rules("corners are rounded after they are scaled", scales_first=True),
    _rules("the first corner is floored, and the second is ceiled and left out",
           round=np.floor, round_end=np.ceil, end_after_rounding=0),
    _rules("a window starts at ceil(e), not floor(e)", first=np.ceil),
    _rules("a window ends at the nearest pixel", stop=round_half_away),
    _rules("both ends of a window are rounded", first=round_half_away, stop=round_half_away),
    _rules("a window includes the pixel at its end", stop=lambda edge: np.ceil(edge) + 1),
    _rules("a window's last pixel is left out", stop=lambda edge: np.ceil(edge) - 1),
    _rules("a box without length gives 0", shortest=0.0, malformed=(0, 0)),
)

_SAMPLES = (
    _moved("the half pixel is added, not taken off", lambda a, b, o: (a + o, b + o)),
    _moved("the half pixel is taken off twice", lambda a, b, o: (a - 2 * o, b - 2 * o)),
    _moved("only the second corner is moved by half a pixel", lambda a, b, o: (a, b - o)),
    _moved("the half pixel is taken off even if not aligned", lambda a, b, o: (a - 0.5, b - 0.5)),
    _moved("samples lie half a pixel too far on", lambda a, b, o: (a - o + 0.5, b - o + 0.5)),
    _moved("samples lie half a pixel too early", lambda a, b, o: (a - o - 0.5, b - o - 0.5)),
    _moved("the scaled corners are truncated", lambda a, b, o: (np.trunc(a) - o, np.trunc(b) - o)),
    _moved("the scaled corners are floored", lambda a, b, o: (np.floor(a) - o, np.floor(b) - o)),
    _moved("the first corner is floored, and the second ceiled",
           lambda a, b, o: (np.floor(a) - o, np.ceil(b) - o)),
    _moved("the scaled corners are rounded",
           lambda a, b, o: (round_half_away(a) - o, round_half_away(b) - o)),
    _rules("the half pixel comes off before scaling, even if not aligned",
           ends=lambda a, b, s, aligned: ((a - 0.5) * s, (b - 0.5) * s)),
    _rules("only the first corner is scaled",
           ends=lambda a, b, s, aligned: (a * s - aligned / 2, (a * s + b - a) - aligned / 2)),
    _rules("an inverted box has a length of 0", length=lambda raw, aligned: max(raw, 1 - aligned)),
    _rules("a box's length is its absolute value",
           length=lambda raw, aligned: max(abs(raw), 1 - aligned)),
    _rules("boxes are made at least 0.1 long", length=lambda raw, aligned: max(raw, 0.1)),
    _rules("boxes are one pixel too long", length=lambda raw, aligned: raw + 1),
    _rules("the bin size comes from an integer division", step=lambda length, n: length // n),
    _adaptive("always 1", lambda step: 1),
    _adaptive("always 2", lambda step: 2),
    _adaptive("floor(step), even if that is 0", math.floor),
    _adaptive("rounded to the nearest", lambda step: max(int(step + 0.5), 1)),
    _adaptive("ceil(step) + 1", lambda step: math.ceil(step) + 1),
    *(_adaptive(f"capped at {cap}", partial(lambda cap, step: min(math.ceil(step), cap), cap))
      for cap in (2, 4, 8, 16, 32, 64)),
    *(_rules(f"the sample count is capped at {cap}",
             count=partial(lambda cap, step, n: min(n if n > 0 else math.ceil(step), cap), cap))
      for cap in (2, 4, 16, 32, 64)),
    _rules("a sampling_ratio of 0 or less takes no samples", count=lambda step, n: max(n, 0)),
    _rules("samples sit at the end of their cells", phase=1.0),
    _rules("samples sit at (u + 1)/(m + 1) of a bin", phase=1.0, gap=lambda s, m: s / (m + 1)),
    _rules("samples run from edge to edge of a bin", phase=0.0, gap=lambda s, m: s / max(m - 1, 1)),
    _rules("samples are a whole bin apart", gap=lambda step, count: step),
    _rules("samples past S − 1 count as outside", outside=lambda v, s: (v < -1) | (v > s - 1)),
    _rules("samples from S − 1 on count as outside", outside=lambda v, s: (v < -1) | (v >= s - 1)),
    _rules("samples below 0 or past S − 1 count as outside",
           outside=lambda v, size: (v < 0) | (v > size - 1)),
    _rules("samples below 0 or from S on count as outside",
           outside=lambda v, size: (v < 0) | (v >= size)),
    _rules("samples exactly at −1 or S count as outside",
           outside=lambda v, size: (v <= -1) | (v >= size)),
    _rules("samples past the far border are clamped, not zero", outside=lambda v, size: v < -1),
    _rules("samples before the near border are clamped, not zero", outside=lambda v, s: v > s),
    _rules("samples fade to zero past S − 1", clamp=lambda v, size: np.maximum(v, 0)),
    _rules("samples fade to zero below 0", clamp=lambda v, size: np.minimum(v, size - 1)),
    _rules("samples are clamped to S − 2", clamp=lambda v, size: np.clip(v, 0, max(size - 2, 0))),
    _rules("samples read the pixel before them, without interpolation",
           tap=lambda offset: ((offset > -1) & (offset <= 0)) * 1.0),
    _rules("a sample on a whole pixel is counted twice", tap=lambda d: hat(d) * (1 + (d == 0))),
    _rules("a sample on a whole pixel has no weight", tap=lambda d: hat(d) * (d != 0)),
    _rules("the upper pixel of a sample is left out", tap=lambda d: hat(d) * (d <= 0)),
    _rules("weights are rounded to float16", tap=lambda d: hat(d).astype(np.float16).astype(float)),
    _rules("the sum is not divided by the sample count", divisor=lambda m: np.ones(len(m), int)),
)
# fmt: on
