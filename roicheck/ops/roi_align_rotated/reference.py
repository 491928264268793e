"""The reference of roi_align_rotated."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer
from roicheck.core.model import Case
from roicheck.ops.sampling import taps
from roicheck.ops.sampling.points import Coordinates, Points, is_exactly_representable, max_shift
from roicheck.ops.sampling.sampler import Sampler, Upstream, from_table, table_of
from roicheck.ops.sampling.taps import OFF_MAP, Interpolation, Taps


def rotate(u: Array, v: Array, angle: Array) -> tuple[Array, Array]:
    return u * np.cos(angle) - v * np.sin(angle), u * np.sin(angle) + v * np.cos(angle)


@dataclass(frozen=True)
class Rules(taps.Rules):
    centre: Callable[[Array, float, bool], Array] = lambda c, s, aligned: c * s - 0.5 * aligned
    sides: Callable[[Array, bool], Array] = lambda raw, aligned: raw if aligned else raw.clip(1)
    count: Callable[[Array], Array] = np.ceil
    phase: float = 0.5  # where a sample sits within its share of the bin
    rotate: Callable[[Array, Array, Array], tuple[Array, Array]] = rotate
    outside: Callable[[Array, Array], Array] = lambda v, size: (v < -1) | (v > size)
    clamp: Callable[[Array, Array], Array] = lambda v, size: np.clip(v, 0, size - 1)

    def read(self, v: Array, size: Array) -> Taps:
        found, inside = self.linear(self.clamp(v, size), size), ~self.outside(v, size)
        pixel = np.where(inside, found.pixel, OFF_MAP)
        return Taps(pixel, found.weight * inside, np.zeros(pixel.shape), inside)


def _is_power_of_two(value: Array | float) -> Array:
    return np.frexp(value)[0] == 0.5


class Boxes:
    """A case's boxes in feature pixels. Each pair is along the width, then along the height."""

    def __init__(self, case: Case, rules: Rules) -> None:
        self.case, self.rules, attrs = case, rules, case.attrs
        rois, scale = case.inputs["rois"].astype(np.float64), attrs["spatial_scale"]
        self.centre = rules.centre(rois[:, :2], scale, attrs["aligned"])
        self.raw = rois[:, 2:4] * scale
        self.sides = rules.sides(self.raw, attrs["aligned"])
        self.angle = rois[:, 4] if attrs["clockwise"] else -rois[:, 4]
        self.bins = np.array([attrs["pooled_width"], attrs["pooled_height"]])
        # Two factors of 12 bits have an exact product.
        narrow = [np.frexp(factor)[0] * 2**12 % 1 == 0 for factor in (rois[:, :4], scale)]
        self.scales_exactly = narrow[0] & narrow[1] | _is_power_of_two(scale)

    def counts(self, lean: int = 0) -> Array:
        """Samples per bin. With a lean of ∓1, the least and the most that rounding could give."""
        if (ratio := self.case.attrs["sampling_ratio"]) > 0:
            return np.full(self.raw.shape, float(ratio))
        error = lean * max_shift(self.raw, self.scales_exactly[:, 2:], self.case.working)
        step = self.rules.sides(self.raw + error, self.case.attrs["aligned"]) / self.bins
        return self.rules.count(step + lean * max_shift(step, step % 1 == 0, self.case.working))

    def points(self, counts: Array) -> Points:
        counts, bins = counts.astype(np.int64), self.bins.prod()
        per_bin = counts.prod(1).repeat(bins)
        owner = np.arange(len(per_bin)).repeat(per_bin)
        box, bin = np.divmod(owner, bins)
        sample = np.arange(len(owner)) - (per_bin.cumsum() - per_bin)[owner]
        p = np.column_stack(np.divmod(bin, self.bins[0])[::-1])
        i = np.column_stack(np.divmod(sample, counts[box, 0])[::-1])
        local = ((p + (i + self.rules.phase) / counts[box]) / self.bins - 0.5) * self.sides[box]
        x, y = self.rules.rotate(local[:, 0], local[:, 1], self.angle[box])
        shift = self._shift(counts)[box]
        height, width = self.case.inputs["x"].shape[2:]
        return Points(
            Coordinates.of(y + self.centre[box, 1], shift[:, 1], height, 1),
            Coordinates.of(x + self.centre[box, 0], shift[:, 0], width, 1),
            self.case.inputs["batch_index"][box].astype(np.int64) * height * width,
            1 / per_bin[owner],
            owner,
        )

    def _shift(self, counts: Array) -> Array:
        dtype, half_gaps = self.case.working, 2 * self.bins * counts.clip(1)
        magnitude = np.abs(self.centre) + 1 + 1.5 * self.sides.sum(1, keepdims=True)
        exact = (
            (self.angle == 0)[:, None]
            & self.scales_exactly[:, :2]
            & self.scales_exactly[:, 2:]
            & _is_power_of_two(half_gaps)
            & is_exactly_representable(self.centre, magnitude, dtype)
            & is_exactly_representable(self.sides / half_gaps, magnitude, dtype)
        )
        return max_shift(magnitude, exact, dtype)


def _sampler(case: Case, rules: Rules, full: bool) -> Sampler:
    boxes = Boxes(case, rules)
    images, _, height, width = case.inputs["x"].shape
    bins, own = int(boxes.bins.prod()), boxes.counts()

    def with_counts(counts: Array) -> Sampler:
        shape = (len(own) * bins, images * height * width)
        return Sampler(boxes.points(counts), Interpolation(rules.read), shape, case.working, full)

    sampler = with_counts(own)
    least, most = boxes.counts(-1), boxes.counts(1)
    other = np.where(least != own, least, most)
    for option, axes in enumerate(itertools.product((False, True), repeat=2)):
        doubtful = (other != own)[:, axes].all(1, keepdims=True)
        if full and any(axes) and doubtful.any():
            outputs = np.flatnonzero(doubtful.repeat(bins))
            sampler.allow(with_counts(np.where(axes, other, own) * doubtful), outputs, option)
    return sampler


def forward(case: Case, rules: Rules, full: bool) -> Answer:
    shape = case.signature.outputs(case)["out"].shape
    found = _sampler(case, rules, full).gather(table_of(case.inputs["x"]))
    return {"out": from_table(found, shape).expected(shape)}


def gradient(case: Case, rules: Rules, full: bool) -> Answer:
    shape = case.inputs["x"].shape
    upstream = Upstream(table_of(case.inputs["grad_out"]))
    found = _sampler(case, rules, full).scatter(upstream, rules)
    return {"grad_x": from_table(found, shape).expected(shape, shape[2] * shape[3])}
