"""The cases of ms_deform_attn, chosen by what a kernel can get wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.dtypes import Array, Shape
from roicheck.core.factors import PAST_12_BITS, PAST_16_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.core.strategies import VALUES
from roicheck.ops.sampling import positions as p


@dataclass(frozen=True)
class Setup:
    levels: Sequence[tuple[int, int]]
    images: int = 1
    queries: int = 3
    heads: int = 2
    depth: int = 2
    points: int = 2
    positions: p.Positions = field(default=p.scattered(0.9))
    weights: tuple[float, ...] = ()  # the weights' possible values; by default, of both signs
    values: str = "signed"
    grad_values: str | None = "signed"
    dtype: str = "float32"

    def __call__(self, rng: Generator) -> CaseSpec:
        sizes, split = np.array(self.levels), (self.images, self.queries, self.heads, self.points)
        by_level = [(self.positions(rng, math.prod(split), size) + 0.5) / size for size in sizes]
        locations = np.stack([level.reshape(*split, 2) for level in by_level], 3)[..., ::-1]
        choices = self.weights or np.delete(np.arange(-10, 17), 10) / 10
        weights = rng.choice(choices, locations.shape[:-1])
        inputs = {"spatial_shapes": sizes, "locations": locations, "weights": weights}
        shapes = {"value": (self.images, int(sizes.prod(1).sum()), self.heads, self.depth)}
        return CaseSpec({}, inputs, shapes, self.values, self.grad_values, self.dtype)


_TWO = ((3, 5), (2, 3))
_POWERS_OF_TWO = ((4, 8), (4, 2))  # levels on which a whole or half pixel is an exact location
_PYRAMID = ((100, 167), (50, 84), (25, 42), (13, 21))


def _deep(depth: int) -> Setup:
    return Setup([(2, 3)], queries=2, heads=1 + (depth < 100), depth=depth, values="integers")


# fmt: off
STANDARD: dict[str, Strategy] = {
    "simple": Setup([(3, 4)], queries=2, heads=1, depth=1, positions=p.scattered(0)),
    "awkward": Setup([(5, 3), (2, 7), (3, 2)], 2, 3, 3, 5, 2),
    "float64": Setup(_TWO, 2, depth=3, points=3, dtype="float64"),
    # Twins have equal shapes and different levels, to expose a cache whose key omits them.
    "twin_1": Setup([(2, 6), (2, 2)]),
    "twin_2_levels": Setup([(2, 2), (4, 3)]),

    # Levels
    "unit_sizes": Setup([(1, 1)], 1, 1, 1, 1, 1, p.scattered(0.5)),
    "thin_levels": Setup([(1, 7), (5, 1), (1, 1)]),
    "rising_levels": Setup([(1, 2), (3, 2), (4, 5)]),
    "levels_9": Setup([(2, 3), (3, 1), (1, 2)] * 3, queries=2, points=1),
    "wide_level": Setup([(2, 2100), (2, 2)], heads=1, depth=1, positions=p.in_the_far_corner),

    # Sizes. Kernels choose a reduction by the depth.
    "no_queries": Setup(_TWO, queries=0),
    "no_images": Setup(_TWO, images=0),
    "images_67": Setup([(2, 2)], 67, 1, 1, 1, 1),
    "many_queries": Setup([(2, 4)], 1, 1031, 2, 8, 1, p.repeating(p.on_steps(0.25, 0.5)), (1.5,),
                          "few", None),
    "heads_9": Setup([(2, 3)], queries=2, heads=9, depth=3),
    "points_33": Setup([(3, 4)], queries=1, points=33),
    "detr_like": Setup([(6, 10), (3, 5), (2, 3), (1, 2)], 1, 2, 8, 32, 4, values="integers",
                       grad_values=None),
    **{f"depth_{depth}": _deep(depth) for depth in (4, 17, 33, 64, 71, 1025)},
    "depth_2048": replace(_deep(2048), heads=2, values="few", grad_values=None),

    # Locations and weights
    "exact": Setup(_POWERS_OF_TWO, queries=9, positions=p.at_the_edges, values="integers"),
    "whole_pixels": Setup(_POWERS_OF_TWO, queries=4, positions=p.on_steps(1, 0)),
    "near_whole_pixels": Setup([(5, 7), (3, 6)], queries=4, positions=p.on_steps(0.5, 1)),
    "border": Setup(_TWO, queries=8, positions=p.scattered(2)),
    "piled_up": Setup([(4, 5)], queries=17, points=4, positions=p.piled_up),
    "far_away": Setup(_POWERS_OF_TWO, queries=6, positions=p.far_away(2**16, 2**32, 1e30)),
    "weights_with_zeros": Setup(_TWO, weights=(0.0, 1.0, 0.25)),

    # Values
    "tiny_values": Setup(_TWO, values="tiny"),
    "huge_values": Setup(_TWO, values="huge"),
}
# fmt: on


def _around_each_query(rng: Generator, count: int, size: Array) -> Array:
    """Points near each query's own place, as in an encoder, where every pixel is a query."""
    places = [(np.indices(level).reshape(2, -1).T + 0.5) / level for level in _PYRAMID]
    own = np.vstack(places) * size - 0.5
    return own.repeat(count // len(own), 0) + 2 * p.bell(rng, (count, 2))


LARGE: dict[str, Strategy] = {
    "detr_encoder": Setup(_PYRAMID, 1, sum(map(math.prod, _PYRAMID)), 8, 32, 4, _around_each_query)
}


def invented(shape: Shape, queries: int) -> Strategy:
    """Split the pixels into nearly square levels, each taking most of those that are left."""
    images, pixels, heads, depth = shape
    levels = []
    while pixels:
        height = max(math.isqrt(pixels * 3 // 4), 1)
        levels.append((height, min(height + 1, pixels // height)))
        pixels -= math.prod(levels[-1])
    return Setup(levels, images, queries, heads, depth, points=4)


HUGE: dict[str, Strategy] = {"sparse": Setup([(3, 4), (2, 1)], depth=1023, points=1)}


def _designed(values: str, overflows: bool, **n: int) -> Strategy:
    """The last level has the given rows and columns, and any before it is 2×1."""
    levels = np.array([(2, 1)] * (n["level"] - 1) + [(n["row"], n["column"])])
    points = tuple(n[axis] for axis in ("image", "query", "head", "level", "point"))
    value = (n["image"], int(levels.prod(1).sum()), n["head"], n["depth"])

    def spec(rng: Generator) -> CaseSpec:
        size = np.broadcast_to(levels[:, None], (*points, 2)).reshape(-1, 2)
        locations = ((p.throughout(rng, len(size), size) + 0.5) / size)[:, ::-1]
        inputs = {
            "spatial_shapes": levels,
            "locations": (p.overflowing(locations) if overflows else locations).reshape(*points, 2),
            "weights": VALUES["late"](rng, len(size)).reshape(points),
        }
        return CaseSpec({}, inputs, {"value": value}, values, "late")

    return spec


FACTORS = Factors(
    build=_designed,
    # A pyramid has few levels, and the reference takes the heads one by one.
    axes={
        "point": Span(3, PAST_16_BITS),
        "query": Span(4),
        "column": Span(5, PAST_16_BITS),
        "row": Span(3, PAST_16_BITS),
        "depth": Span(3, PAST_16_BITS),
        "level": Span(2),
        "head": Span(2),
        "image": Span(2, PAST_12_BITS),
    },
    tensors=(
        "image row column head depth",
        "image query head level point depth",
    ),
    lone="query head point depth",
    tiles=("query depth", "column depth", "row column", "query point"),
    extremes={"values": ("signed", "huge"), "overflows": (False, True)},
)


def drawn(choose: Chooser) -> Strategy:
    levels = [(choose.integer(1, 8), choose.integer(1, 8)) for _ in range(choose.integer(1, 4))]
    setup = Setup(
        levels,
        choose.integer(1, 3),
        choose.one_of([1, 2, 5, 9, 0]),
        choose.one_of([1, 2, 3, 8]),
        choose.one_of([1, 2, 3, 8, 17, 32, 33, 71]),
        choose.integer(1, 5),
        p.drawn(choose),
        choose.one_of([(), (1.0,), (0.0, 1.0, 0.25)]),
    )
    return replace(setup, **p.drawn_values(choose))


ROLES = {
    **variants.USUAL,
    **variants.twins("twin_1", "twin_2_levels"),
    **dict.fromkeys(("far_away", "weights_with_zeros"), variants.ZERO_WEIGHTS),
    "exact": variants.ROUND,
}
