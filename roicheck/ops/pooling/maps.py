"""Feature maps in float64, and the two matrix products between a map and the bins of a box."""

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.ops.pooling.axis import Weights


class Maps:
    """An NCHW tensor stored as (N, gh, gw, H, W, channels).

    (gh, gw) is the grid of bins that have channels of their own: (1, 1) for ordinary pooling, and
    (PH, PW) for position-sensitive pooling. With that, one product serves both.
    """

    def __init__(self, shape: Shape, grid: tuple[int, int], values: Array | None = None) -> None:
        images, channels, height, width = self.shape = shape
        self.grid = grid
        self.channels = channels // (grid[0] * grid[1])
        self.data = np.zeros((images, *grid, height, width, self.channels))
        if values is not None:
            self._as_nchw()[...] = values.reshape(self._as_nchw().shape)

    def _as_nchw(self) -> Array:
        return np.moveaxis(self.data, -1, 1)

    def nchw(self) -> Array:
        return np.ascontiguousarray(self._as_nchw()).reshape(self.shape)

    def patch(self, image: int, rows: Weights, columns: Weights) -> Array:
        return self.data[image, :, :, rows.span, columns.span]

    def plane(self, image: int, channel: Array, row_bin: int, column_bin: int) -> Array:
        """The flat index of the NCHW plane that an output element reads."""
        gh, gw = self.grid
        return image * self.shape[1] + (channel * gh + row_bin % gh) * gw + column_bin % gw


def pool(rows: Array, patch: Array, columns: Array) -> Array:
    """rows @ patch @ columns.T for every channel, as (channels, rows, columns)."""
    gh, gw, height, width, channels = patch.shape
    per_row, per_column = len(rows) // gh, len(columns) // gw
    across = rows.reshape(gh, 1, per_row, height) @ patch.reshape(gh, gw, height, width * channels)
    across = across.reshape(gh, gw, per_row, width, channels)
    pooled = columns.reshape(1, gw, 1, per_column, width) @ across
    return pooled.transpose(4, 0, 2, 1, 3).reshape(channels, len(rows), len(columns))


def spread(rows: Array, values: Array, columns: Array, grid: tuple[int, int]) -> Array:
    """The transpose of `pool`: from (channels, rows, columns) to a patch."""
    (gh, gw), channels, height, width = grid, len(values), rows.shape[1], columns.shape[1]
    per_row, per_column = len(rows) // gh, len(columns) // gw
    values = values.reshape(channels, gh, per_row, gw, per_column).transpose(1, 3, 2, 4, 0)
    across = columns.reshape(1, gw, 1, per_column, width).swapaxes(-1, -2) @ values.copy()
    across = across.reshape(gh, gw, per_row, width * channels)
    upright = rows.reshape(gh, 1, per_row, height).swapaxes(-1, -2)
    patch = upright * across if per_row == 1 else upright @ across
    return patch.reshape(gh, gw, height, width, channels)
