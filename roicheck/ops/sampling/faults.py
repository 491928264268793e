"""Known faults of any kernel that interpolates."""

from typing import Any

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.mutants.alterations import alter, through
from roicheck.ops.sampling.taps import OFF_MAP


def _last_of_each(pixels: Array) -> Array:
    return np.sort(len(pixels) - 1 - np.unique(pixels[::-1], return_index=True)[1])


def variation(summary: str, **rules: Any) -> Fault:
    """A fault that diagnosis tries, but `selftest` does not plant."""
    return Fault("", "", summary, rules=rules)


def _within(pixel: Array, size: Array) -> Array:
    return np.where((pixel >= 0) & (pixel < size), pixel, OFF_MAP)


def _near(v: Array, size: Array) -> Array:
    return (v > -1) & (v < size)


def narrow_coordinates(name: str) -> tuple[Fault, ...]:
    def in_half(array: Array) -> Array:
        return through(np.float16)(array.clip(-65504, 65504))

    return (
        Fault(
            "coordinates_in_half",
            "precision",
            f"{name} passes through float16",
            before=alter(name, in_half),
        ),
        Fault(
            "coordinates_in_float",
            "precision",
            f"{name} passes through float32 beside float64 tensors",
            before=alter(name, through(np.float32)),
        ),
    )


# fmt: off
INTERPOLATION = (
    Fault("weights_swapped", "interpolation", "the two pixels of an axis have each other's weight",
          rules={"fraction": lambda fraction: 1 - fraction}),
    Fault("texture_fractions", "precision", "fractions have 8 bits, as in a texture unit",
          rules={"fraction": lambda fraction: np.round(fraction * 256) / 256}),
    Fault("gradient_overwritten", "overwrite", "a pixel keeps only the last share that it receives",
          "gradient", {"deposited": _last_of_each}, spans_planes=True),
)

# Faults of the interpolation that reads pixels off the map as 0.
ZERO_PADDED = (
    *INTERPOLATION,
    Fault("pixel_in_16_bits", "narrow index", "a pixel's row and column are cut to 16 bits",
          rules={"index_bits": 16}),
    Fault("pixel_in_32_bits", "narrow index", "a huge coordinate wraps around in int32",
          rules={"index_bits": 32}),
    Fault("truncated", "rounding", "a negative coordinate is truncated, not floored",
          rules={"floor": np.trunc}),
    Fault("left_hand_slope", "kink", "at a whole coordinate the slope is the left-hand one",
          "gradient", {"floor": lambda v: np.ceil(v) - 1}),
    Fault("edge_repeated", "border", "a tap off the map reads the nearest pixel, not 0",
          rules={"place": lambda pixel, size: np.clip(pixel, 0, size - 1)}),
    Fault("last_pixel_dropped", "border", "the last row and column are taken to be off the map",
          rules={"place": lambda p, size: np.where((p >= 0) & (p < size - 1), p, OFF_MAP)}),
    Fault("rim_dropped", "border", "a point with any tap off the map gives 0",
          rules={"reaches": lambda v, size: (v >= 0) & (v <= size - 1)}),
)

OF_WEIGHTS = (
    variation("it takes the nearest pixel, without interpolating", fraction=np.round),
    variation("it takes the pixel before a point, without interpolating", fraction=np.zeros_like),
    variation("it takes the plain mean of the four pixels", fraction=lambda f: 0 * f + 0.5),
)

_PLACES = {
    "a tap past the last pixel reads that pixel": lambda p, s: _within(np.minimum(p, s - 1), s),
    "a tap before the first pixel reads that pixel": lambda p, s: _within(np.maximum(p, 0), s),
    "a tap off the map reads the nearest pixel": lambda p, s: np.clip(p, 0, s - 1),
    "a tap off the map wraps round": np.mod,
    "a tap at −1 reads the last pixel": lambda p, s: _within(np.where(p == -1, s - 1, p), s),
}
OF_BORDERS = (
    *(variation(words, place=place) for words, place in _PLACES.items()),
    *(variation(f"{words}, if its point is less than a pixel off", place=place, reaches=_near)
      for words, place in _PLACES.items()),
    variation("a point between −1 and 0 gives 0", reaches=lambda v, size: v >= 0),
    variation("a point past the last pixel gives 0", reaches=lambda v, size: v <= size - 1),
    variation("a point below 0 gives 0, and one past the last pixel reads that pixel",
              place=lambda pixel, size: _within(np.minimum(pixel, size - 1), size),
              reaches=lambda v, size: (v >= 0) & (v < size)),
    variation("the first row and column are taken to be off the map",
              place=lambda pixel, size: np.where(pixel > 0, _within(pixel, size), OFF_MAP)),
)
# fmt: on
