"""What the four box operators share: their arguments, and the walk over their bins."""

import numpy as np
from numba import njit

from .style import ordered


def per_axis(table, style, x, rois, attrs, *options):
    """The table of the rows and that of the columns, worked out in the geometry's type."""
    real = style.geometry_type(x)
    x1, y1, x2, y2 = np.ascontiguousarray(rois.T, real)
    scale = real(attrs["spatial_scale"])
    return (
        table(y1, y2, scale, attrs["pooled_height"], x.shape[2], *options, style),
        table(x1, x2, scale, attrs["pooled_width"], x.shape[3], *options, style),
    )


def output(x, rois, attrs):
    channels = attrs.get("output_channels", x.shape[1])
    return np.zeros((len(rois), channels, attrs["pooled_height"], attrs["pooled_width"]), x.dtype)


@njit
def bins(shape, channels, style):
    """Each output's box, channel, row and column, and the channel of x that it reads."""
    boxes, outputs, height, width = shape
    for k in ordered(boxes, style):
        for c, i, j in np.ndindex(outputs, height, width):
            yield k, c, i, j, c if outputs == channels else (c * height + i) * width + j
