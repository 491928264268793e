"""How the sizes of deform_conv2d fit together, and cutting a case so that they still do."""

import math

import numpy as np

from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array, Shape
from roicheck.core.model import Case
from roicheck.core.tensors import Sizes

GEOMETRY = ("strides", "paddings", "dilations")

# The channel count is a multiple of both group counts, so it is cut in steps of their lcm.
_MULTIPLE = "channel multiple"
# The axes of each input, once its channels are split.
_SPLIT = {
    "x": ("image", "group", "group channel", "row", "column"),
    "offset": ("image", "offset group", "kernel row", "kernel column", "pair", "height", "width"),
    "weight": ("group", "group filter", "group channel", "kernel row", "kernel column"),
    "mask": ("image", "offset group", "kernel row", "kernel column", "height", "width"),
    "bias": ("group", "group filter"),
    "grad_out": ("image", "group", "group filter", "height", "width"),
}


def per_axis(attrs: Attrs) -> Attrs:
    """Repeat a single stride, padding or dilation for both axes."""
    return attrs | {name: attrs[name] * 2 for name in GEOMETRY if len(attrs[name]) == 1}


def output_size(size: Shape, kernel: Shape, attrs: Attrs) -> Shape:
    axes = zip(size, kernel, *(attrs[name] for name in GEOMETRY), strict=True)
    return tuple((s + 2 * pad - gap * (k - 1) - 1) // stride + 1 for s, k, stride, pad, gap in axes)


def _all_sizes(case: Case) -> Sizes:
    images, channels, rows, columns = case.inputs["x"].shape
    mask = case.inputs["mask"].shape
    filters, depth, *kernel = case.inputs["weight"].shape
    groups, offset_groups = channels // depth, mask[1] // (kernel[0] * kernel[1])
    return {
        **dict(zip(_SPLIT["x"], (images, groups, depth, rows, columns), strict=True)),
        **dict(zip(_SPLIT["mask"], (images, offset_groups, *kernel, *mask[2:]), strict=True)),
        "group filter": filters // groups,
        "pair": 2,
        _MULTIPLE: channels // math.lcm(groups, offset_groups),
    }


def _overhang(case: Case) -> Sizes:
    """The rows and columns that x needs beyond its first, for the kernel to fit."""
    kernel = case.inputs["weight"].shape[2:]
    pads, gaps = case.attrs["paddings"], case.attrs["dilations"]
    sides = zip(("row", "column"), kernel, pads, gaps, strict=True)
    return {side: max(gap * (taps - 1) - 2 * pad, 0) for side, taps, pad, gap in sides}


def sizes(case: Case) -> Sizes:
    """The sizes that can be cut independently; derived sizes are left out."""
    derived, overhang = ("pair", "group channel", "height", "width"), _overhang(case)
    found = {axis: size for axis, size in _all_sizes(case).items() if axis not in derived}
    return {axis: size - overhang.get(axis, 0) for axis, size in found.items()}


def keep(case: Case, dimension: str, part: range) -> Case:
    part = range(part.start, part.stop + _overhang(case).get(dimension, 0))
    old = _all_sizes(case)
    new, kept = old | {dimension: len(part)}, {dimension: np.array(part)}
    step = math.lcm(new["group"], new["offset group"]) // new["group"]
    first = part.start * step if dimension == _MULTIPLE else 0
    kept["group channel"] = (first + np.arange(new[_MULTIPLE] * step)) % old["group channel"]
    size, kernel = (new["row"], new["column"]), (new["kernel row"], new["kernel column"])
    lengths = output_size(size, kernel, case.attrs)
    for axis, (name, source) in enumerate((("height", "row"), ("width", "column"))):
        first = part.start // case.attrs["strides"][axis] if dimension == source else 0
        kept[name] = (first + np.arange(max(lengths[axis], 1))).clip(0, old[name] - 1)

    def cut(name: str, array: Array) -> Array:
        array = array.reshape([old[axis] for axis in _SPLIT[name]])
        for at, axis in enumerate(_SPLIT[name]):
            array = array.take(kept[axis], at) if axis in kept else array
        if name in ("weight", "bias"):
            return array.reshape(-1, *array.shape[2:])
        return array.reshape(len(array), np.prod(array.shape[1:-2]), *array.shape[-2:])

    return case.with_inputs(**{name: cut(name, array) for name, array in case.inputs.items()})
