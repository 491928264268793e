"""The cases of grid_sample, chosen by what a kernel can get wrong."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.dtypes import Array, Shape
from roicheck.core.factors import PAST_16_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.ops.sampling import positions as p

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


@dataclass(frozen=True)
class Setup:
    shape: Shape
    output: Shape
    positions: p.Positions = field(default=p.scattered())
    mode: str = "bilinear"
    padding_mode: str = "zeros"
    align_corners: bool = False
    values: str = "signed"
    grad_values: str | None = "signed"
    dtype: str = "float32"
    overflows: bool = False

    def __call__(self, rng: Generator) -> CaseSpec:
        size, images = np.array(self.shape[2:]), self.shape[0]
        pixels = self.positions(rng, images * self.output[0] * self.output[1], size)
        grid = (2 * pixels - (size - 1)) / np.maximum(size - self.align_corners, 1)
        attrs = {name: getattr(self, name) for name in ("mode", "padding_mode", "align_corners")}
        grid = p.overflowing(grid) if self.overflows else grid
        inputs = {"grid": grid[:, ::-1].reshape(images, *self.output, 2)}
        return CaseSpec(attrs, inputs, {"x": self.shape}, self.values, self.grad_values, self.dtype)


def _everywhere(rng: Generator, count: int, size: Array) -> Array:
    """Points on the edges, on half pixels several reflections away, and in between."""
    families = (p.at_the_edges, p.on_steps(0.5, 3 * size.max()), p.scattered(), p.scattered(9))
    counts = (count // 2, count // 4, count // 8, count // 8)
    return np.vstack([draw(rng, n, size) for draw, n in zip(families, counts, strict=True)])


def _identity(noise: float = 0) -> p.Positions:
    def positions(rng: Generator, count: int, size: Array) -> Array:
        own = np.resize(np.indices(tuple(size)).reshape(2, -1).T, (count, 2))
        return own + p.bell(rng, (count, 2)) * noise

    return positions


def _near_halves(rng: Generator, count: int, size: Array) -> Array:
    """Points so near a half pixel that float32 would round them onto it."""
    return rng.integers(0, size - 1, (count, 2)) + 0.5 + rng.choice([-1e-9, 1e-9], (count, 2))


def _every_mode() -> dict[str, Strategy]:
    """A case for each combination of mode, padding and alignment.

    The sizes make whole and half pixels exact in the grid, so each point has one right answer.
    """
    return {
        f"{mode}_{padding}{'_corners' * corners}": Setup(
            (2, 2, 4 + corners, 8 + corners), (4, 9), _everywhere, mode, padding, corners
        )
        for mode, padding, corners in itertools.product(MODES, PADDINGS, (False, True))
    }


# Twins share an input and differ in one attribute, to expose a cache whose key omits it.
_TWIN = Setup((1, 2, 3, 4), (1, 3), lambda *_: np.array([[-0.7, 1.2], [1.4, 3.9], [0.3, 2.2]]))
_SMALL = (1, 2, 5, 6)
_FAR = p.far_away(2**16, 2**32, 1e30)

# fmt: off
STANDARD: dict[str, Strategy] = {
    "simple": Setup((1, 1, 3, 4), (2, 2), p.scattered(0)),
    "awkward": Setup((3, 5, 5, 7), (3, 2)),
    "nearest_awkward": Setup((2, 19, 3, 5), (1, 3), p.scattered(0.9), "nearest", "border"),
    "bicubic_awkward": Setup((2, 19, 3, 5), (1, 3), p.scattered(0.9), "bicubic"),
    "float64": Setup((2, 3, 5, 3), (2, 5), p.scattered(4), "bilinear", "reflection",
                     dtype="float64"),
    "twin_1": _TWIN,
    "twin_2_padding": replace(_TWIN, padding_mode="border"),
    "twin_3_mode": replace(_TWIN, padding_mode="border", mode="nearest"),
    **_every_mode(),

    # Sizes
    "unit_sizes": Setup((1, 1, 1, 1), (1, 3), p.scattered(2), align_corners=True),
    "one_row": Setup((2, 2, 1, 5), (3, 4), p.scattered(5), "bilinear", "reflection", True),
    "one_column": Setup((2, 1, 6, 1), (5, 1), p.scattered(2), "bicubic", "reflection"),
    "no_images": Setup((0, 3, 4, 5), (2, 3)),
    "many_images": Setup((259, 1, 2, 2), (1, 1), p.scattered(0.5), values="integers"),
    "no_points": Setup((2, 3, 4, 5), (0, 3)),
    "many_outputs": Setup((2, 3, 4, 8), (33, 67), p.repeating(p.on_steps(0.125, 1)), values="few",
                          grad_values=None),
    "channels_33": Setup((2, 33, 3, 2), (1, 3), p.scattered(0.5), align_corners=True),
    "channels_64": Setup((1, 64, 2, 2), (2, 2), p.scattered(0.5), values="integers",
                         grad_values="integers"),
    "channels_1031": Setup((1, 1031, 1, 2), (1, 1), p.scattered(0), values="integers",
                           grad_values="integers"),
    "wide_plane": Setup((1, 1, 10, 2100), (2, 4), p.in_the_far_corner, values="few"),

    # Points. On these sizes a whole or half pixel is only within rounding of one.
    "identity": Setup((1, 2, 6, 7), (6, 7), _identity(), padding_mode="border", align_corners=True),
    "near_halves": Setup((1, 2, 6, 7), (5, 8), p.on_steps(0.5), "nearest"),
    "float64_near_halves": Setup((1, 1, 4, 8), (2, 4), _near_halves, "nearest", dtype="float64"),
    "piled_up": Setup((1, 2, 4, 5), (9, 15), p.piled_up),
    "far_away": Setup((1, 2, 4, 8), (4, 6), _FAR),
    "far_away_border": Setup((1, 2, 4, 8), (4, 6), _FAR, padding_mode="border"),
    "far_away_nearest": Setup((1, 1, 4, 8), (4, 6), _FAR, "nearest"),
    "far_away_bicubic": Setup((1, 1, 4, 8), (4, 6), _FAR, "bicubic", "border"),
    # Rounding may move these points anywhere, so the pixels' values are nearly equal.
    "far_away_reflection": Setup((1, 2, 4, 8), (4, 6), p.far_away(2**12, 2**36, 1e30),
                                 padding_mode="reflection", values="close"),

    # Values
    "tiny_values": Setup(_SMALL, (2, 3), values="tiny"),
    "huge_values": Setup(_SMALL, (2, 3), values="huge"),
}
# fmt: on

LARGE: dict[str, Strategy] = {"warp": Setup((4, 64, 256, 256), (256, 256), _identity(noise=4))}
HUGE: dict[str, Strategy] = {
    "input_sparse": Setup((2, 63, 17, 19), (2, 3)),
    "output_sparse": Setup((2, 255, 2, 3), (9, 11)),
}


def _designed(output_row: int, output_column: int, values: str, **levels: Any) -> Strategy:
    shape = tuple(levels.pop(axis) for axis in ("image", "channel", "row", "column"))
    output = (output_row, output_column)
    grad_values = "late" if values == "late" else "signed"
    return Setup(shape, output, p.throughout, values=values, grad_values=grad_values, **levels)


FACTORS = Factors(
    build=_designed,
    axes={
        "channel": Span(3, PAST_16_BITS),
        "output_column": Span(4, PAST_16_BITS),
        "output_row": Span(3, PAST_16_BITS),
        "column": Span(6, PAST_16_BITS),
        "row": Span(5, PAST_16_BITS),
        "image": Span(2),
    },
    tensors=("image channel row column", "image channel output_row output_column"),
    lone="image channel",
    tiles=("channel output_column", "channel column", "output_row output_column", "row column"),
    attributes={"mode": MODES, "padding_mode": PADDINGS, "align_corners": (False, True)},
    modes="mode padding_mode",
    extremes={"values": ("signed", "huge", "tiny"), "overflows": (False, True)},
    # With other padding, a kernel needs the point's place, and not only that it is off the map.
    avoids={"overflows": "padding_mode"},
)


def drawn(choose: Chooser) -> Strategy:
    channels = choose.one_of([1, 2, 5, 17, 33])
    return Setup(
        (choose.integer(1, 3), channels, choose.integer(1, 9), choose.integer(1, 9)),
        (choose.integer(1, 7), choose.integer(1, 9)),
        p.drawn(choose),
        choose.one_of(MODES),
        choose.one_of(PADDINGS),
        choose.one_of([False, True]),
        **p.drawn_values(choose),
    )


ROLES = {
    **variants.USUAL,
    **variants.twins("twin_1", "twin_2_padding", "twin_3_mode"),
    **dict.fromkeys(("nearest_awkward", "bicubic_awkward"), variants.ODD_SIZES),
    **dict.fromkeys(("bilinear_zeros", "nearest_zeros", "bicubic_zeros"), variants.ZERO_WEIGHTS),
    **dict.fromkeys(("input_sparse", "output_sparse"), variants.SPARSE),
    "channels_64": variants.ROUND,
    "wide_plane": variants.LONG,
    "far_away": variants.ZERO_WEIGHTS,
}
