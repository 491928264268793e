"""The reference of grid_sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer
from roicheck.core.model import Case
from roicheck.ops.sampling import taps
from roicheck.ops.sampling.bounded import stacked
from roicheck.ops.sampling.points import Coordinates, Points, is_exactly_representable, max_shift
from roicheck.ops.sampling.sampler import Sampler, Upstream, from_table, table_of
from roicheck.ops.sampling.taps import Interpolation, Taps

# Maps coordinates and sizes to the padded coordinates and their derivatives.
Padding = Callable[[Array, Array], tuple[Array, Array | float]]


def mirror(v: Array, size: Array, corners: bool) -> tuple[Array, Array]:
    low, span = (0.0, size - 1) if corners else (-0.5, size)
    phase = np.mod(v - low, np.maximum(2 * span, 1))
    forwards = phase < span
    return low + np.where(forwards, phase, 2 * span - phase), np.where(forwards, 1.0, -1.0)


@dataclass(frozen=True)
class Rules(taps.Rules):
    extent: Callable[[int, bool], int] = lambda size, corners: size - corners
    centre: Callable[[int], float] = lambda size: (size - 1) / 2
    mirror: Callable[[Array, Array, bool], tuple[Array, Array]] = mirror
    unclamped: Callable[[Array, Array], Array] = lambda v, size: (v > 0) & (v < size - 1)
    round: Callable[[Array], Array] = np.rint
    rounds_first: bool = False
    sharpness: float = -0.75  # the cubic's derivative at a distance of 1
    pads_each_tap: bool = True

    def padding(self, mode: str, corners: bool) -> Padding:
        def border(v: Array, size: Array) -> tuple[Array, Array]:
            return np.clip(v, 0, size - 1), self.unclamped(v, size)

        def reflection(v: Array, size: Array) -> tuple[Array, Array]:
            mirrored, sign = self.mirror(v, size, corners)
            clamped, derivative = border(mirrored, size)
            return clamped, sign * derivative

        paddings: dict[str, Padding] = {"border": border, "reflection": reflection}
        return paddings.get(mode, lambda v, size: (v, 1.0))


def _bilinear(rules: Rules, pad: Padding, v: Array, size: Array) -> Taps:
    padded, derivative = pad(v, size)
    found = rules.linear(padded, size)
    return found._replace(derivative=found.derivative * derivative)


def _nearest(rules: Rules, pad: Padding, v: Array, size: Array) -> Taps:
    pixel = rules.round(pad(rules.round(v) if rules.rounds_first else v, size)[0])[None]
    found = rules.taps(pixel, np.ones(1), np.zeros(1), size)
    return found._replace(piece=found.pixel[0])


def _bicubic(rules: Rules, pad: Padding, v: Array, size: Array) -> Taps:
    v = v if rules.pads_each_tap else pad(v, size)[0]
    low, steps, a = rules.floor(v), np.arange(-1, 3)[:, None], rules.sharpness
    signed = rules.fraction(v - low) - steps
    d = np.abs(signed)
    weight = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    derivative = np.where(d <= 1, (3 * (a + 2) * d - 2 * (a + 3)) * d, a * (d - 2) * (3 * d - 4))
    return rules.taps(pad(low + steps, size)[0], weight, np.sign(signed) * derivative, size)


_MODES = {
    "bilinear": (_bilinear, 1.0, 0.0, 2.0),
    "nearest": (_nearest, 0.0, 0.0, 0.0),
    "bicubic": (_bicubic, 1.35, 4.5, 16.0),
}


def in_pixels(case: Case, rules: Rules) -> tuple[Coordinates, Coordinates]:
    """The row and the column of each point, in pixels, before padding."""

    def axis(g: Array, size: int) -> Coordinates:
        scale = rules.extent(size, case.attrs["align_corners"]) / 2
        magnitude = (np.abs(g) + 1) * size / 2 + 1
        if case.attrs["padding_mode"] == "reflection":
            magnitude += size
        exact = is_exactly_representable(g, magnitude, case.working)
        shift = max_shift(magnitude, exact, case.working)
        v = g * scale + rules.centre(size)
        return Coordinates.of(v, shift * bool(scale), size, scale).wrapped(rules.index_bits)

    grid = case.inputs["grid"].astype(np.float64)
    height, width = case.inputs["x"].shape[2:]
    return axis(grid[..., 1], height), axis(grid[..., 0], width)


def _sampler(case: Case, rules: Rules, full: bool) -> Sampler:
    images, _, height, width = case.inputs["x"].shape
    _, *size, _ = case.inputs["grid"].shape
    start = np.arange(images).repeat(size[0] * size[1]) * height * width
    points = Points(*in_pixels(case, rules), start, np.ones(len(start)), np.arange(len(start)))
    padding = case.attrs["padding_mode"]
    mode, steepness, curvature, rounding = _MODES[case.attrs["mode"]]
    reader = partial(mode, rules, rules.padding(padding, case.attrs["align_corners"]))
    interpolation = Interpolation(reader, steepness, curvature, rounding, padding == "reflection")
    return Sampler(points, interpolation, (len(start), images * height * width), case.working, full)


def forward(case: Case, rules: Rules, full: bool) -> Answer:
    shape = case.signature.outputs(case)["out"].shape
    found = _sampler(case, rules, full).gather(table_of(case.inputs["x"]))
    return {"out": from_table(found, shape).expected(shape)}


def gradient(case: Case, rules: Rules, full: bool) -> Answer:
    x, grid = case.inputs["x"], case.inputs["grid"]
    sampler = _sampler(case, rules, full)
    upstream = Upstream(table_of(case.inputs["grad_out"]))
    grad_x = from_table(sampler.scatter(upstream, rules), x.shape)
    grads = sampler.point_gradients(table_of(x), upstream)
    grad_grid = stacked([grads.column, grads.row]).arranged((2, grid.size // 2), (1, 0))
    return {
        "grad_x": grad_x.expected(x.shape, x.shape[2] * x.shape[3]),
        "grad_grid": grad_grid.expected(grid.shape),
    }
