"""The error bound of each pooled element and each gradient element."""

from functools import cached_property

import numpy as np

from roicheck.core.dtypes import Array, sum_rounding
from roicheck.core.model import Case
from roicheck.ops.pooling.axis import Weights
from roicheck.ops.pooling.exactness import grain_of, sums_exactly
from roicheck.ops.pooling.maps import Maps, pool, spread


class ForwardBounds:
    def __init__(self, case: Case) -> None:
        self.x, self.dtype = case.inputs["x"], case.working

    @cached_property
    def _grain_and_peak(self) -> tuple[float, float]:
        # Interpolating as a + f·(b − a) passes through twice the largest value.
        return grain_of(self.x, self.dtype), 2 * float(np.abs(self.x).max(initial=0))

    def of(self, rows: Weights, patch: Array, columns: Weights, quantum: float) -> Array | float:
        """The bound of pool(rows, patch, columns), whose weights are multiples of `quantum`."""
        if quantum:
            x_grain, peak = self._grain_and_peak
            if sums_exactly(peak, quantum * x_grain, self.dtype):
                return 0.0
        size = np.abs(patch)
        terms = rows.terms.sum(1)[:, None] * columns.terms.sum(1)
        bound = sum_rounding(terms, self.dtype) * pool(rows.weight, size, columns.weight)
        if np.count_nonzero(rows.drift):
            bound += pool(rows.drift, size, columns.weight + columns.drift)
            bound += pool(rows.weight, size, columns.drift)
        return bound + terms * float(np.finfo(self.dtype).tiny)


class GradientBounds:
    """Collects every contribution that a kernel may make, then bounds each element's sum."""

    def __init__(self, case: Case, grid: tuple[int, int]) -> None:
        images, _, *space = shape = case.inputs["x"].shape
        self.grad_out, self.dtype, self.grid = case.inputs["grad_out"], case.working, grid
        self.magnitude, self.drift = Maps(shape, grid), Maps(shape, grid)
        # Term counts and quanta are the same in every channel.
        self.terms = Maps((images, grid[0] * grid[1], *space), grid)
        self.quantum = Maps(self.terms.shape, grid)
        self.quantum.data[...] = 1.0

    def add(self, image: int, rows: Weights, size: Array, columns: Weights, quantum: float) -> None:
        """Count the contribution spread(rows, size, columns), where size is |grad_out|."""
        at = (image, rows, columns)
        self.magnitude.patch(*at)[...] += spread(rows.weight, size, columns.weight, self.grid)
        if np.count_nonzero(rows.drift):
            drift = self.drift.patch(*at)
            drift += spread(rows.drift, size, columns.weight + columns.drift, self.grid)
            drift += spread(rows.weight, size, columns.drift, self.grid)
        terms = spread(rows.terms, np.sign(size.max(0, keepdims=True)), columns.terms, self.grid)
        self.terms.patch(*at)[...] += terms
        finest = self.quantum.patch(*at)
        np.minimum(finest, quantum, out=finest, where=terms > 0)

    def total(self) -> Array:
        terms, magnitude, bound = self.terms.data, self.magnitude.data, self.drift.data
        quantum = self.quantum.data * grain_of(self.grad_out, self.dtype)
        exact = sums_exactly(magnitude, quantum, self.dtype)
        magnitude *= sum_rounding(terms, self.dtype)
        bound += magnitude
        bound += terms * float(np.finfo(self.dtype).tiny)
        bound[exact] = 0
        return self.drift.nchw()
