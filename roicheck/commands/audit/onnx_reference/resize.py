"""ONNX's Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.references.estimation.noise import is_power_of_two

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def upsample(x: Array, given: Array | None = None, scales: Any = None, **attributes: Any) -> Array:
    """Upsample, and Resize before opset 11."""
    attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return resize(x, None, np.asarray(scales if given is None else given), **attributes)


def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    coordinate_transformation_mode: str,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
    **attributes: Any,
) -> Array:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    old = np.take(x.shape, axes)
    if sizes is not None and sizes.size:
        new, factors = np.asarray(sizes), np.asarray(sizes) / old.clip(1)
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = (
                factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
            )
            new = np.floor(factors * old + 0.5).astype(int)
    else:
        factors = np.asarray(scales, float)
        new = (factors.astype(np.float32) * old.astype(np.float32)).astype(int)
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    regions: Any = np.reshape(roi, (2, -1)).T if is_cropped else [(0, 1)] * len(axes)  # type: ignore[arg-type]
    out, outside = x, np.zeros((1,) * x.ndim, bool)
    for axis, count, scale, region in zip(axes, new, factors.tolist(), regions, strict=True):
        size = x.shape[axis]
        if (scale, count, *region) == (1, size, 0, 1):
            continue
        # Unless the positions are exact, they carry the noise of x, and may cross to a neighbour.
        is_exact = is_power_of_two(scale) and coordinate_transformation_mode != "align_corners"
        numbers = np.arange(float(count)).view(np.ndarray if is_exact else type(x))
        at = _positions(coordinate_transformation_mode, numbers, size, scale, region)
        along = (-1, *[1] * (x.ndim - 1 - axis))
        out = _sampled(out, axis, at, along, scale, **attributes)
        outside = outside | (is_cropped & ((at < 0) | (at > size - 1))).reshape(along)
    out = np.where(outside, extrapolation_value, out) if is_cropped else out
    return out if x.dtype.kind == "f" else np.rint(out).astype(x.dtype)


def _positions(mode: str, numbers: Array, size: int, scale: float, region: Any) -> Array:
    count = len(numbers)
    if mode == "asymmetric":
        return numbers / scale
    if mode == "tf_half_pixel_for_nn":
        return (numbers + 0.5) / scale
    if mode in ("align_corners", "tf_crop_and_resize"):
        start, end = (float(each) * (size - 1) for each in region)
        if count == 1:
            return numbers + (start + end) / 2 * (mode != "align_corners")
        return start + numbers * (end - start) / (count - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return numbers
    offset = size / 2 * (1 - count / (scale * size)) if mode == "half_pixel_symmetric" else 0
    return offset + (numbers + 0.5) / scale - 0.5


def _sampled(
    x: Array,
    axis: int,
    at: Array,
    along: tuple[int, ...],
    scale: float,
    mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
) -> Array:
    last = x.shape[axis] - 1
    if mode == "nearest":
        return x.take(np.asarray(_NEAREST[nearest_mode](at), int).clip(0, last), axis)
    narrowing = min(scale, 1) if antialias else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / narrowing)
    taps = np.asarray(np.floor(at), int) + np.arange(1 - reach, 1 + reach)[:, None]
    d, a = np.abs(at - taps) * narrowing, cubic_coeff_a
    weights = np.maximum(1 - d, 0)
    if mode == "cubic":
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
        weights = np.where(d <= 1, near, far * (d < 2))
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps <= last))
    weights = weights / weights.sum(0)
    pairs = zip(taps.clip(0, last), weights, strict=True)
    return sum(x.take(tap, axis) * weight.reshape(along) for tap, weight in pairs)  # type: ignore[return-value]
