"""The reference of deform_conv2d: sample into columns, then multiply by each group's filters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array, sum_rounding
from roicheck.core.expected import Answer, Expected
from roicheck.core.model import Case
from roicheck.ops.sampling import taps
from roicheck.ops.sampling.bounded import Bounded, stacked
from roicheck.ops.sampling.points import Coordinates, Points, is_exactly_representable, max_shift
from roicheck.ops.sampling.sampler import Sampler, Upstream, from_table, table_of
from roicheck.ops.sampling.taps import Interpolation


@dataclass(frozen=True)
class Rules(taps.Rules):
    base: Callable[[Array, Array, int, int, int], Array] = lambda output, tap, stride, pad, gap: (
        output * stride - pad + tap * gap
    )
    unmasked: tuple[str, ...] = ()  # the outputs that leave the mask out


class Convolution:
    """The sizes and sample points of a case.

    Points are ordered by image, output row, output column, kernel tap and offset group.
    """

    def __init__(self, case: Case, rules: Rules) -> None:
        self.case, self.rules = case, rules
        self.x, self.weight, mask = (case.inputs[name] for name in ("x", "weight", "mask"))
        self.filters, self.depth, *self.kernel = self.weight.shape
        self.taps, self.groups = self.kernel[0] * self.kernel[1], self.x.shape[1] // self.depth
        self.images, self.size = len(self.x), mask.shape[2:]
        self.offset_groups = mask.shape[1] // self.taps
        self.outputs = self.images * self.size[0] * self.size[1]

    def _by_point(self, array: Array) -> Array:
        split = array.reshape(self.images, self.offset_groups, *self.kernel, *self.size)
        return np.ascontiguousarray(split.transpose(0, 4, 5, 2, 3, 1), np.float64)

    def coordinates(self, axis: int) -> Coordinates:
        offset = self._by_point(self.case.inputs["offset"][:, axis::2])
        stride, pad, gap = (self.case.attrs[n][axis] for n in ("strides", "paddings", "dilations"))
        place: tuple[Array, ...] = np.indices(offset.shape, sparse=True)
        base = self.rules.base(place[1 + axis], place[3 + axis], stride, pad, gap)
        magnitude, dtype = np.abs(offset) + (np.abs(base) + pad + 1), self.case.working
        shift = max_shift(magnitude, is_exactly_representable(offset, magnitude, dtype), dtype)
        found = Coordinates.of(base + offset, shift, self.x.shape[2 + axis], 1)
        return found.wrapped(self.rules.index_bits)

    def sampler(self, full: bool, masked: bool = True) -> Sampler:
        mask, plane = self._by_point(self.case.inputs["mask"]), self.x.shape[2] * self.x.shape[3]
        image, group = np.arange(self.images).reshape(-1, 1, 1, 1, 1, 1), np.arange(mask.shape[-1])
        start = np.broadcast_to((image * self.offset_groups + group) * plane, mask.shape).ravel()
        factor = mask.ravel() if masked else np.ones(mask.size)
        points = Points(
            self.coordinates(0), self.coordinates(1), start, factor, np.arange(mask.size)
        )
        shape = (mask.size, self.images * self.offset_groups * plane)
        return Sampler(points, Interpolation(self.rules.linear), shape, self.case.working, full)

    def grouped(self, columns: Array) -> Array:
        """Rearrange the samples as (group, output, tap and channel)."""
        split = columns.reshape(self.outputs, self.taps, self.groups, self.depth)
        return np.moveaxis(split, 2, 0).reshape(self.groups, self.outputs, self.taps * self.depth)

    def ungrouped(self, grouped: Array) -> Array:
        split = grouped.reshape(self.groups, self.outputs, self.taps, self.depth)
        return np.moveaxis(split, 0, 2).reshape(-1, self.x.shape[1] // self.offset_groups)

    def filter_matrices(self) -> Array:
        """The weights as (group, filter, tap and channel)."""
        split = self.weight.astype(np.float64).reshape(self.groups, -1, self.depth, self.taps)
        return split.swapaxes(2, 3).reshape(self.groups, -1, self.taps * self.depth)

    def times_columns(self, matrices: Array, columns: Bounded, transposed: bool) -> Bounded:
        """Multiply each group's matrix by its columns, whose bound covers this sum's rounding."""

        def product(left: Array, right: Array) -> Array:
            return left @ (self.grouped(right).mT if transposed else self.grouped(right))

        bound = None if columns.bound is None else product(np.abs(matrices), columns.bound)
        if bound is not None:
            bound += matrices.shape[2] * float(np.finfo(self.case.working).tiny)
        return Bounded(product(matrices, columns.value), bound)

    def like_mask(self, found: Bounded, name: str, components: int) -> Expected:
        plane = self.size[0] * self.size[1]
        split = (components, self.images, plane, self.taps, self.offset_groups)
        return found.arranged(split, (1, 4, 3, 0, 2)).expected(self.case.inputs[name].shape)


def forward(case: Case, rules: Rules, full: bool) -> Answer:
    conv = Convolution(case, rules)
    sampler = conv.sampler(full, "out" not in rules.unmasked)
    terms = conv.taps * conv.depth + ("bias" in case.inputs)
    columns = sampler.gather(table_of(conv.x, conv.offset_groups), terms)
    out = conv.times_columns(conv.filter_matrices(), columns, transposed=True)
    out = out.arranged((conv.filters, conv.images, *conv.size), (1, 0, 2, 3))
    if "bias" not in case.inputs:
        return {"out": Expected(out.value, out.bound)}
    # A kernel may start its sum at the bias, which then takes part in every rounding.
    bias = case.inputs["bias"].astype(np.float64)[:, None, None]
    room = _rounding(np.abs(bias), terms, case)
    return {"out": Expected(out.value + bias, None if out.bound is None else out.bound + room)}


def _rounding(magnitude: Array, terms: int, case: Case) -> Array:
    """The bound of a sum, from the sum of its terms' magnitudes."""
    flushed = terms * float(np.finfo(case.working).tiny)
    return sum_rounding(np.array(terms), case.working) * magnitude + flushed


def gradient(case: Case, rules: Rules, full: bool) -> Answer:
    conv = Convolution(case, rules)
    table, weight = table_of(conv.x, conv.offset_groups), conv.filter_matrices()
    g = case.inputs["grad_out"].astype(np.float64).swapaxes(0, 1)
    g = g.reshape(*weight.shape[:2], conv.outputs)
    masked = conv.sampler(full)

    def sampler(output: str) -> Sampler:
        return conv.sampler(full, masked=False) if output in rules.unmasked else masked

    split = (conv.filters, conv.taps, conv.depth)
    grad_weight = conv.times_columns(
        g, sampler("grad_weight").gather(table, conv.outputs), transposed=False
    )
    size = conv.ungrouped(np.abs(g).mT @ np.abs(weight)) if full else None
    upstream = Upstream(conv.ungrouped(g.mT @ weight), size, terms=weight.shape[1])
    grad_x = sampler("grad_x").scatter(upstream, rules)
    grads = sampler("grad_offset").point_gradients(table, upstream)
    answer = {
        "grad_x": from_table(grad_x, conv.x.shape, conv.offset_groups).expected(conv.x.shape),
        "grad_offset": conv.like_mask(stacked([grads.row, grads.column]), "offset", 2),
        "grad_weight": grad_weight.arranged(split, (0, 2, 1)).expected(conv.weight.shape),
        "grad_mask": conv.like_mask(grads.factor, "mask", 1),
    }
    if "bias" in case.inputs:
        bound = _rounding(np.abs(g).sum(2).ravel(), conv.outputs, case) if full else None
        answer["grad_bias"] = Expected(g.sum(2).ravel(), bound)
    return answer
