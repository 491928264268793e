"""The cases of roi_align_rotated, chosen by what a kernel can get wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.dtypes import Array, Shape
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.ops.boxes import shuffled_images
from roicheck.ops.pooling import boxes as upright
from roicheck.ops.pooling.factors import factors
from roicheck.ops.sampling import positions as p

ATTRIBUTES = ("spatial_scale", "sampling_ratio", "aligned", "clockwise")

# Maps a generator and the map's height and width to rows of cx, cy, w, h and angle, on the map.
Boxes = Callable[[Generator, Array], Array]


@dataclass(frozen=True)
class Setup:
    shape: Shape
    bins: tuple[int, int]
    boxes: Boxes
    spatial_scale: float = 1.0
    sampling_ratio: int = 2
    aligned: bool = True
    clockwise: bool = False
    values: str = "signed"
    grad_values: str | None = "signed"
    dtype: str = "float32"

    def __call__(self, rng: Generator) -> CaseSpec:
        scale = float(np.float32(self.spatial_scale))
        rois = self.boxes(rng, np.array(self.shape[2:]))
        rois = (rois + np.array([0.5, 0.5, 0, 0, 0]) * self.aligned) / [*[scale or 1] * 4, 1]
        images = shuffled_images(rng, range(self.shape[0]), len(rois))
        attrs = {name: getattr(self, name) for name in ATTRIBUTES}
        attrs |= {
            "pooled_height": self.bins[0],
            "pooled_width": self.bins[1],
            "spatial_scale": scale,
        }
        inputs = {"rois": rois, "batch_index": images}
        return CaseSpec(attrs, inputs, {"x": self.shape}, self.values, self.grad_values, self.dtype)


def scattered(
    count: int,
    centres: p.Positions = p.scattered(0.5),  # noqa: B008
    sides: Sequence[tuple[float, float]] = (),
    angles: Sequence[float] = (),
) -> Boxes:
    """Boxes with random sides and angles, or with the given ones in turn."""

    def boxes(rng: Generator, size: Array) -> Array:
        centre = centres(rng, count, size)[:, ::-1]
        lengths = np.resize(sides, (count, 2)) if sides else rng.uniform(0.8, 5, (count, 2))
        angle = np.resize(angles, count) if angles else rng.uniform(-np.pi, np.pi, count)
        return np.column_stack([centre, lengths, angle])

    return boxes


def _fixed(*rows: tuple[float, ...], times: int = 1) -> Boxes:
    return lambda rng, size: np.tile(np.reshape(rows, (-1, 5)), (times, 1))


def _aerial(rng: Generator, size: Array) -> Array:
    """1,024 boxes with sides of 10 to 200 pixels, at a scale of an eighth."""
    sides = rng.uniform(10 / 8, 200 / 8, (1024, 2)).tolist()
    return scattered(len(sides), p.scattered(0), sides)(rng, size)


_SMALL, _INSIDE, _AROUND = (1, 2, 5, 6), p.scattered(0), p.scattered(2)
_QUARTERS = tuple(turn * np.pi / 2 for turn in (1, 2, -1, 3, -2, 4))
_THIN = scattered(6, sides=[(0.5, 0.5), (0.3, 3.1), (2.7, 0.2)])
_EMPTY = scattered(4, sides=[(0, 0), (0, 2.5), (3, 0), (2.2, 1.7)])
# With two samples along each side, these boxes sample whole and half pixels.
_ON_LIMITS = scattered(24, p.at_the_edges, [(2, 2), (4, 2), (0, 0)], [0])
_TWIN = Setup((2, 2, 4, 5), (2, 2), _fixed((2, 1.5, 3, 2.25, 0.5), (1.25, 2, 1.5, 2.5, -2)))
_TWIN_TURNED = replace(_TWIN, clockwise=True)

# fmt: off
STANDARD: dict[str, Strategy] = {
    "simple": Setup((1, 1, 5, 6), (2, 2), _fixed((2.5, 2.25, 3, 2, 0.5))),
    "awkward": Setup((3, 5, 7, 9), (2, 3), scattered(5), 0.5, 0),
    "float64": Setup((2, 3, 5, 7), (3, 2), scattered(4), 0.3, 0, clockwise=True, dtype="float64"),
    "twin_1": _TWIN,
    "twin_2_clockwise": _TWIN_TURNED,
    "twin_3_ratio": replace(_TWIN_TURNED, sampling_ratio=3),

    # Sizes
    "unit_sizes": Setup((1, 1, 1, 1), (1, 1), scattered(4), sampling_ratio=-1),
    "one_row": Setup((2, 2, 1, 11), (3, 1), scattered(4), 0.25, 3, False),
    "one_column": Setup((2, 1, 11, 1), (1, 4), scattered(4), 2.0, 1, clockwise=True),
    "no_boxes": Setup((2, 3, 4, 5), (2, 3), _fixed()),
    "many_images": Setup((259, 1, 4, 4), (1, 2), scattered(3, _INSIDE), values="few"),
    "many_boxes": Setup((2, 5, 3, 4), (1, 3), _fixed((1, 1, 2, 1, 1), (2, 0.5, 1, 2, 2),
                        (1.5, 1, 1, 1, 3), times=347), sampling_ratio=1, grad_values="integers"),
    "many_outputs": Setup((2, 17, 3, 4), (7, 7), scattered(5, _INSIDE), sampling_ratio=1,
                          values="few", grad_values=None),
    "channels_33": Setup((2, 33, 4, 3), (2, 1), scattered(2, _INSIDE)),
    "channels_64": Setup((1, 64, 2, 4), (2, 2), scattered(1, _INSIDE), values="integers",
                         grad_values="integers"),
    "channels_1031": Setup((1, 1031, 2, 2), (1, 1), _fixed((0.5, 0.25, 1, 0.5, 1)),
                           values="integers", grad_values="integers"),
    "many_bins": Setup((1, 1, 5, 4), (3, 67), scattered(1, _INSIDE), 0.25, 1),
    "large_bins": Setup((1, 1, 37, 41), (1, 2), _fixed((20.2, 18.1, 35.3, 19.4, 0.4)), 0.25, 0),
    "wide_plane": Setup((1, 1, 3, 2100), (1, 2), scattered(3, p.in_the_far_corner), 0.3),

    # Boxes
    "upright": Setup(_SMALL, (2, 3), scattered(4, angles=[0]), 0.5, 0, False),
    "quarter_turns": Setup(_SMALL, (2, 3), scattered(6, angles=_QUARTERS), clockwise=True),
    "many_turns": Setup(_SMALL, (2, 2), scattered(4, angles=[7.1, -9.3, 40.2, 1e-3])),
    "border": Setup((2, 2, 6, 7), (3, 2), scattered(12, _AROUND), 0.25),
    "border_adaptive": Setup((1, 2, 7, 5), (2, 2), scattered(12, _AROUND), 0.125, 0, False, True),
    "exact": Setup((1, 2, 4, 5), (1, 1), _ON_LIMITS, 0.5, values="integers"),
    "near_limits": Setup((1, 2, 4, 5), (1, 2), scattered(8, p.at_the_edges, [(4, 2)], _QUARTERS)),
    "whole_steps": Setup(_SMALL, (2, 3), scattered(4, sides=[(3, 2), (6, 4)]), 0.25, 0),
    "near_whole_steps": Setup(_SMALL, (2, 3), scattered(6, sides=[(3, 2), (6, 3.3), (2.2, 4)]),
                              0.3, 0),
    "thin": Setup(_SMALL, (2, 3), _THIN, 0.0625),
    "thin_unaligned": Setup(_SMALL, (3, 2), _THIN, 0.0625, 0, False),
    "empty": Setup(_SMALL, (2, 2), _EMPTY, 0.5, 0),
    "empty_sampled": Setup(_SMALL, (1, 2), _EMPTY),
    "identical": Setup((1, 2, 5, 7), (1, 2), _fixed((3.1, 2.2, 3.3, 2.6, 0.9), times=40)),
    "far_away": Setup((1, 2, 4, 5), (2, 1), scattered(16, p.far_away(2**16, 2**32))),

    # Values
    "tiny_values": Setup(_SMALL, (2, 1), scattered(3), values="tiny", grad_values="tiny"),
    "huge_values": Setup(_SMALL, (1, 2), scattered(3), values="huge", grad_values="huge"),
}
# fmt: on

LARGE: dict[str, Strategy] = {
    "dota_head": Setup((2, 256, 128, 128), (7, 7), _aerial, 1 / 8, clockwise=True)
}
HUGE: dict[str, Strategy] = {
    "sparse": Setup((2, 2047, 3, 5), (2, 2), scattered(3), sampling_ratio=1)
}


def _designed(
    shape: Shape, bins: tuple[int, int], corners: upright.Boxes, values: str, **attrs: Any
) -> Strategy:
    def boxes(rng: Generator, size: Array) -> Array:
        low, high = np.hsplit(corners(rng, *size), 2)
        angles = np.resize(rng.random(7) - 0.5, len(low))
        return np.column_stack([(low + high - 1) / 2, high - low, angles])

    return Setup(shape, bins, boxes, 0.5, values=values, grad_values=values, **attrs)


FACTORS = factors(_designed, ATTRIBUTES)


def drawn(choose: Chooser) -> Strategy:
    channels = choose.one_of([1, 2, 5, 17, 33])
    sides = [(choose.integer(0, 24) / 2, choose.integer(0, 24) / 2)] * choose.integer(0, 1)
    angles = choose.one_of([(), (0,), _QUARTERS, (np.pi / 4, 11.0)])
    return Setup(
        (choose.integer(1, 3), channels, choose.integer(1, 12), choose.integer(1, 12)),
        (choose.one_of([1, 2, 3, 4, 7]), choose.one_of([1, 2, 3, 4, 7])),
        scattered(choose.one_of([1, 2, 3, 5, 9, 0]), p.drawn(choose), sides, angles),
        choose.one_of([1, 0.5, 0.25, 0.0625, 0.3, 0.1, 2]),
        choose.one_of([0, 1, 2, 3, -1]),
        choose.one_of([True, False]),
        choose.one_of([False, True]),
        **p.drawn_values(choose),
    )


ROLES = {
    **variants.USUAL,
    **variants.twins("twin_1", "twin_2_clockwise", "twin_3_ratio"),
    **dict.fromkeys(("channels_64", "exact"), variants.ROUND),
    "wide_plane": variants.LONG,
    "far_away": variants.ZERO_WEIGHTS,
}
