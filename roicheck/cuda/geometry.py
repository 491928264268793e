"""The shared scalar geometry, as device functions."""

from roicheck import geometry
from roicheck.cuda.runtime import device_function

bilinear_tap = device_function(geometry.bilinear_tap)
fpn_level = device_function(geometry.fpn_level)
fpn_side = device_function(geometry.fpn_side)
roi_align_extent = device_function(geometry.roi_align_extent)
roi_pool_window = device_function(geometry.roi_pool_window)
round_half_away = device_function(geometry.round_half_away)
sample_position = device_function(geometry.sample_position)

# The unit cells [first, stop) that an interval overlaps, of those from 0 to a given count.
cells_covered = device_function(geometry.psroi_pool_window)


@device_function
def rounded_product(a: float, b: float) -> float:
    """a·b, rounded before anything is added to it, as on a CPU.

    The GPU compiler fuses a product into the sum that follows, which can move a window by a pixel
    or change a sample count. Adding zero gives it a harmless sum to fuse.
    """
    return a * b + type(a)(0)
