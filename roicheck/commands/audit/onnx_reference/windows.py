"""ONNX's operators that slide a window: convolutions and pools, for any number of spatial axes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from roicheck.core.dtypes import Array

_PATCHES = 2**21  # elements of patches at a time


@dataclass(frozen=True)
class _Axis:
    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # of windows

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding, as it may with ceil_mode."""
        end = (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return max(end - self.before - self.size - self.after, 0)


def _axes(
    shape: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **_: Any,
) -> list[_Axis]:
    rank, axes = len(shape), []
    for at, (size, taps) in enumerate(zip(shape, kernel_shape, strict=True)):
        stride, dilation = (each[at] if each else 1 for each in (strides, dilations))
        before, after = pads[at::rank] if pads and auto_pad == "NOTSET" else (0, 0)
        span = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            before, after = _shared(
                max((-(-size // stride) - 1) * stride + span - size, 0), auto_pad
            )
        rounded = math.ceil if ceil_mode else math.floor
        count = rounded((size + before + after - span) / stride) + 1
        count -= bool(ceil_mode) and (count - 1) * stride >= size + before
        axes.append(_Axis(size, taps, stride, dilation, before, after, count))
    return axes


def _shared(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _windows(x: Array, axes: Sequence[_Axis], fill: Any = 0) -> Array:
    """A view with the axes batch, channel, the windows' positions, and then their taps."""
    if np.any(ends := [(axis.before, axis.after + axis.overhang) for axis in axes]):
        x = np.pad(x, [(0, 0), (0, 0), *ends], constant_values=fill).view(type(x))
    spans = [(axis.taps - 1) * axis.dilation + 1 for axis in axes]
    view = sliding_window_view(x, spans, range(2, x.ndim), subok=True)  # type: ignore[call-overload]
    positions = (slice(None, axis.count * axis.stride, axis.stride) for axis in axes)
    return view[:, :, *positions, *(slice(None, None, axis.dilation) for axis in axes)]


def _taps(x: Array, axes: Sequence[_Axis], fill: Any = 0) -> Iterator[Array]:
    windows: Any = _windows(x, axes, fill)
    return (windows[..., *tap] for tap in product(*(range(axis.taps) for axis in axes)))


def conv(x: Array, w: Array, bias: Array | None = None, group: int = 1, **given: Any) -> Array:
    given["kernel_shape"] = w.shape[2:]
    axes = _axes(x.shape[2:], **given)
    rank, counts = len(axes), [axis.count for axis in axes]
    # The axes become channel, taps, batch and positions, so that all is one product in each group.
    patches = _windows(x, axes).transpose(1, *range(2 + rank, 2 + 2 * rank), 0, *range(2, 2 + rank))
    filters = w.reshape(group, len(w) // group, -1)
    out = np.empty((len(w), len(x), *counts)).view(type(x))
    per_row = x.shape[1] * math.prod(w.shape[2:]) * math.prod(counts[1:])
    rows = max(max(_PATCHES, 2 * w.size) // max(per_row, 1), 1)
    images = max(rows // counts[0], 1)
    for image, row in product(range(0, len(x), images), range(0, counts[0], rows)):
        part: Any = (
            ...,
            slice(image, image + images),
            slice(row, row + rows),
            *[slice(None)] * (rank - 1),
        )
        columns = patches[part].reshape(group, filters.shape[2], -1)
        out[part] = (filters @ columns).reshape(out[part].shape)
    out = out.swapaxes(0, 1)
    return out if bias is None else out + bias.reshape(-1, *[1] * rank)


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    group: int = 1,
    auto_pad: str = "NOTSET",
    **given: Any,
) -> Array:
    rank, sizes, kernel = x.ndim - 2, np.array(x.shape[2:]), np.array(w.shape[2:])
    strides, dilations = (
        np.array(given.get(name, [1] * rank)) for name in ("strides", "dilations")
    )
    reach = (sizes - 1) * strides + 1
    full = reach + (kernel - 1) * dilations + given.get("output_padding", 0)
    ends = np.reshape(given.get("pads", [0] * 2 * rank), (2, rank)).T
    if "output_shape" in given or auto_pad.startswith("SAME"):
        wanted = given["output_shape"][-rank:] if "output_shape" in given else sizes * strides
        ends = np.array([_shared(max(total, 0), auto_pad) for total in full - wanted])
        full = np.maximum(full, wanted)
    filters = w.reshape(group, len(w) // group, -1).swapaxes(1, 2)
    terms: Any = filters @ x.reshape(len(x), group, len(w) // group, math.prod(sizes))
    terms = terms.reshape(len(x), group * w.shape[1], *kernel, *sizes)
    out: Any = np.zeros((*terms.shape[:2], *full)).view(type(x))
    for tap in product(*map(range, kernel)):
        starts = tap * dilations
        out[..., *map(slice, starts, starts + reach, strides)] += terms[:, :, *tap]
    out = out[..., *map(slice, ends[:, 0], full - ends[:, 1])]
    return out if bias is None else out + bias.reshape(-1, *[1] * rank)


def max_pool(x: Array, count: int = 1, storage_order: int = 0, **given: Any) -> list[Array]:
    """The maxima, and their indices in the whole input if the node has a `count` of 2 outputs."""
    axes = _axes(x.shape[2:], **given)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    out = reduce(np.maximum, _taps(x, axes, lowest))
    if count == 1:
        return [out]
    numbers, shape = np.arange(x.size), x.shape[2:]
    if storage_order:
        numbers = numbers.reshape(-1, *shape[::-1]).transpose(0, *range(len(shape), 0, -1))
    offered = np.stack(list(_taps(numbers.reshape(x.shape), axes, -1)))
    best = np.stack(list(_taps(x, axes, lowest))).argmax(0)
    return [out, np.take_along_axis(offered, best[None], 0)[0]]


def average_pool(x: Array, count_include_pad: int = 0, **given: Any) -> Array:
    axes = _axes(x.shape[2:], **given)

    def counted(axis: _Axis) -> Array:
        starts = np.arange(axis.count) * axis.stride - axis.before
        at = starts[:, None] + np.arange(axis.taps) * axis.dilation
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        return ((at >= low) & (at < high)).sum(1)

    return reduce(np.add, _taps(x, axes)) / reduce(np.multiply.outer, map(counted, axes))


def lp_pool(x: Array, p: int = 2, **given: Any) -> Array:
    return reduce(np.add, _taps(np.abs(x) ** p, _axes(x.shape[2:], **given))) ** (1 / p)
