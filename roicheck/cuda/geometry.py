"""The shared scalar geometry, as device functions."""

import math

from roicheck.cuda.runtime import device_function, int32
from roicheck.kernel_math import geometry

# A sample gives weight only to pixels within 1 of it. The rest is room for rounding, which grows
# with the coordinates. It stops growing where a float32 no longer tells pixels apart, or the
# largest boxes would have millions of samples within reach.
REACH, RELATIVE_REACH, MOST_REACH = 1 + 2.0**-10, 2.0**-20, 17.0

bilinear_tap = device_function(geometry.bilinear_tap)
fpn_level = device_function(geometry.fpn_level)
fpn_side = device_function(geometry.fpn_side)
roi_align_extent = device_function(geometry.roi_align_extent)
roi_pool_window = device_function(geometry.roi_pool_window)
round_half_away = device_function(geometry.round_half_away)

# The unit cells [first, stop) that an interval overlaps, of those from 0 to a given count.
cells_covered = device_function(geometry.psroi_pool_window)


@device_function
def rounded_product(a: float, b: float) -> float:
    """The product a·b, rounded before anything is added to it, as on a CPU.

    The GPU compiler fuses a product into the sum that follows, which can move a window by a pixel
    or change a sample count. Adding zero gives it a harmless sum to fuse.
    """
    return a * b + type(a)(0)


@device_function
def cells_near(
    first_pixel: int, last_pixel: int, start: float, cells_per_pixel: float, count: int
) -> tuple[int, int]:
    """The range [first, stop) of `count` equal cells from `start` within reach of some pixels.

    `cells_per_pixel` is negative for cells that run backwards, and infinite if they have no width.
    """
    real = type(start)
    reach = real(REACH) + real(RELATIVE_REACH) * (abs(start) + real(last_pixel))
    reach = min(reach, real(MOST_REACH))
    one_end = (real(first_pixel) - start - reach) * cells_per_pixel
    other_end = (real(last_pixel) - start + reach) * cells_per_pixel
    low = min(max(real(0), min(one_end, other_end)), real(count))
    high = min(max(real(0), max(one_end, other_end)), real(count))
    return int32(low), min(int32(math.ceil(high)), int32(count))  # int32 keeps loop counters narrow
