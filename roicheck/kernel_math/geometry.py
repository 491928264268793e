"""Scalar geometry of the box operators, for one axis, shared by the CPU and CUDA kernels.

These are plain functions that never call one another, so each back end can wrap them with its own
jit. Precision is part of each operator's definition: every constant and integer is cast to `real`,
the type of the boxes, because Numba would otherwise promote float32 to float64. Pass `scale` in
that type too. Positions are clipped before they become integers, and NaN (from boxes so large that
they overflow) clips to 0, so an index never leaves the map.
"""

import math

# From this magnitude up, every float32 and float64 is an integer.
WHOLE_FROM = 2.0**52
MOST_SAMPLES = 2.0**30


def round_half_away(value: float) -> float:
    """Round halves away from zero. Adding 0.5 and truncating would get 0.49999997 wrong."""
    real = type(value)
    if not abs(value) < real(WHOLE_FROM):
        return value
    whole = real(int(value))
    if value - whole >= real(0.5):
        return whole + real(1)
    if whole - value >= real(0.5):
        return whole - real(1)
    return whole


def bin_edge(start: float, step: float, index: int) -> float:
    """Where bin `index` begins. Fusing the multiply and the add moves some windows by a pixel."""
    return type(step)(index) * step + start


def psroi_pool_extent(
    rounded_low: float, rounded_high: float, scale: float, bins: int
) -> tuple[float, float]:
    """The start and the bin size of a box, from its ends after `round_half_away`."""
    real = type(rounded_low)
    start = rounded_low * scale
    end = (rounded_high + real(1)) * scale
    return start, max(end - start, real(0.1)) / real(bins)


def psroi_pool_window(low_edge: float, high_edge: float, size: int) -> tuple[int, int]:
    """The pixels [first, stop) between two results of `bin_edge`; empty if stop <= first."""
    real = type(low_edge)
    low = min(low_edge, real(size)) if low_edge > real(0) else real(0)
    high = min(high_edge, real(size)) if high_edge > real(0) else real(0)
    # `real(size)` may have been rounded up.
    return int(low), min(int(math.ceil(high)), size)  # noqa: RUF046 (on CUDA, ceil returns a float)


def roi_pool_window(
    first_pixel: float, last_pixel: float, index: int, bins: int, size: int
) -> tuple[int, int]:
    """The pixels [first, stop) of a bin, from the box's scaled ends after `round_half_away`."""
    real = type(first_pixel)
    step = max(last_pixel - first_pixel + real(1), real(1)) / real(bins)
    low, high = real(index) * step, real(index + 1) * step
    low = first_pixel + (real(math.floor(low)) if low < real(WHOLE_FROM) else low)
    high = first_pixel + (real(math.ceil(high)) if high < real(WHOLE_FROM) else high)
    low = min(low, real(size)) if low > real(0) else real(0)
    high = min(high, real(size)) if high > real(0) else real(0)
    return int(low), min(int(high), size)


def roi_align_extent(
    low: float, high: float, scale: float, bins: int, sampling_ratio: int, aligned: bool
) -> tuple[float, float, int]:
    """The start, the bin size and the samples per bin of a box. The count is never negative."""
    real = type(low)
    offset = real(0.5) if aligned else real(0)
    start = low * scale - offset
    length = (high * scale - offset) - start
    if not aligned:
        length = max(length, real(1))
    step = length / real(bins)
    if sampling_ratio > 0:
        return start, step, int(sampling_ratio)
    adaptive = min(step, real(MOST_SAMPLES)) if step > real(0) else real(0)
    return start, step, int(math.ceil(adaptive))  # noqa: RUF046 (on CUDA, ceil returns a float)


def sample_position(start: float, step: float, samples: int, index: int, sample: int) -> float:
    """The coordinate of one of the `samples` samples of bin `index`."""
    real = type(step)
    return (start + real(index) * step) + (real(sample) + real(0.5)) * (step / real(samples))


def bilinear_tap(position: float, size: int) -> tuple[bool, int, int, float, float]:
    """Return (inside the map, low pixel, high pixel, their two weights). Outside, both weigh 0."""
    real = type(position)
    if not real(-1) <= position <= real(size):
        return False, 0, 0, real(0), real(0)
    clamped = min(max(position, real(0)), real(size - 1))
    low = min(int(clamped), size - 1)
    fraction = clamped - real(low)
    return True, low, min(low + 1, size - 1), real(1) - fraction, fraction


def fpn_side(width: float, height: float, pixel_offset: bool) -> float:
    """The side of a square as large as a box whose corners are `width` and `height` apart."""
    real = type(width)
    offset = real(1) if pixel_offset else real(0)
    if width < real(0) or height < real(0):
        return real(0)
    return real(math.sqrt((width + offset) * (height + offset)))


def fpn_level(
    side: float, min_level: int, max_level: int, refer_level: int, refer_scale: float
) -> int:
    """floor(log2(side / refer_scale + 1e-6) + refer_level), clamped to the levels in use.

    Bisecting for the ratio's binary exponent is exact and, unlike a logarithm, vectorises.
    """
    real = type(side)
    # The ratio is at least 1e-6, so the 64 exponents searched begin at -20.
    ratio = (side / real(refer_scale) + real(1e-6)) * real(1 << 20)
    level = refer_level - 20
    for step in range(6):
        bits = 32 >> step
        if ratio >= real(1 << bits):
            ratio /= real(1 << bits)
            level += bits
    return min(max(level, min_level), max_level)
