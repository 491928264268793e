"""The cases of nms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.dtypes import Array
from roicheck.core.factors import PAST_12_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.ops.boxes import realistic_boxes

Boxes = Callable[[Generator], Array]
PerBox = Callable[[Generator, int], Array]

_STRAGGLERS = 5


def _distinct(rng: Generator, count: int) -> Array:
    return (rng.permutation(count) + 1) / (count + 1)


def _falling(rng: Generator, count: int) -> Array:
    return np.linspace(0.9, 0.1, count)


def _among(*options: float) -> PerBox:
    return lambda rng, count: np.array(options)[(rng.random(count) * len(options)).astype(int)]


def _in_turn(*values: float) -> PerBox:
    return lambda rng, count: np.resize(values, count)


def _runs(groups: int) -> PerBox:
    return lambda rng, count: np.arange(count) * groups // count


def _spread(low: float, high: float) -> PerBox:
    return lambda rng, count: low + (high - low) * _distinct(rng, count)


_ONE_GROUP = _among(0)


def detections(
    boxes: Boxes,
    scores: PerBox = _distinct,
    groups: PerBox = _ONE_GROUP,
    dtype: str = "float32",
    **attrs: Any,
) -> Strategy:
    def spec(rng: Generator) -> CaseSpec:
        corners = boxes(rng)
        count = len(corners)
        inputs = {"boxes": corners, "scores": scores(rng, count), "groups": groups(rng, count)}
        return CaseSpec({"iou_threshold": 0.5} | attrs, inputs, dtype=dtype)

    return spec


def crowd(
    count: int, each: int = 8, jitter: float = 0.2, scale: float = 1, shift: float = 0
) -> Boxes:
    """About `each` boxes round every object, as a detector proposes them."""

    def draw(rng: Generator) -> Array:
        objects = realistic_boxes(rng, count // each + 1, 800, 1200, (24, 240))
        chosen = objects[(rng.random(count) * len(objects)).astype(int)]
        sides = np.tile(chosen[:, 2:] - chosen[:, :2], 2)
        return (chosen + sides * jitter * (2 * rng.random((count, 4)) - 1)) * scale + shift

    return draw


def _whole(boxes: Boxes) -> Boxes:
    return lambda rng: np.round(boxes(rng))


def _tiled(boxes: Boxes, count: int) -> Boxes:
    return lambda rng: np.resize(boxes(rng), (count, 4))


def _fixed(*boxes: Sequence[float]) -> Boxes:
    return lambda rng: np.array(boxes)


def _listed(*boxes: Sequence[float]) -> Boxes:
    return lambda rng: np.reshape(boxes, (-1, 4)) + np.tile(np.floor(rng.random(2) * 40), 2)


def _chain(count: int) -> Boxes:
    """A row of boxes, each of which overlaps only its neighbours by more than the threshold."""
    return _listed(*((2 * at, 0, 2 * at + 10, 7) for at in range(count)))


def _with_stragglers(count: int) -> Boxes:
    """Copies of a few boxes, then a chain far from them, which a cap on the count would lose."""
    return lambda rng: np.concatenate(
        [_tiled(_whole(crowd(61)), count - _STRAGGLERS)(rng), _chain(_STRAGGLERS)(rng) + 2000]
    )


def _stragglers_last(rng: Generator, count: int) -> Array:
    return np.concatenate([rng.permutation(count - _STRAGGLERS) + 1, _falling(rng, _STRAGGLERS)])


def _pairs(ratios: Sequence[float], width: float, height: float, offset: int = 0) -> Boxes:
    """For each IoU, a box and a part of it. Both start at x = 0, which keeps the ratio accurate."""
    rows = (
        (0, 2 * at * height, width * part - offset, (2 * at + 1) * height - offset)
        for at, ratio in enumerate(ratios)
        for part in (1, ratio)
    )
    return _fixed(*rows)


def _near(threshold: float, *distances: float) -> Boxes:
    return _pairs([threshold * (1 + side * d) for d in distances for side in (-1, 1)], 37.3, 21.7)


def _close_scores(gap: float) -> PerBox:
    return _spread(0.5, 0.5 + gap)


# The unions are powers of two, so that even a multiplication by the reciprocal is exact.
_AT_HALF = (0.5, 0.5625, 0.4375, 0.5)
_TOUCHING = _listed(
    (0, 0, 4, 4), (4, 0, 8, 4), (4, 4, 8, 8), (3.75, -3, 9, 0.25), (-4, 4.5, 0, 9), (-6, 0, -2, 3)
)
_DIAGONAL = _listed((0, 0, 8, 8), (16, 16, 24, 24), (-15, 15, -7, 23), (0, 17, 8, 25), (1, 0, 8, 8))
_ZERO_AREA = _listed(
    (2, 2, 2, 2), (2, 2, 2, 2), (1, 1, 1, 6), (0, 0, 8, 8), (1, 1, 1, 6), (0, 3, 8, 3), (0, 0, 8, 7)
)
_NESTED = _listed(
    (0, 0, 40, 30), (5, 5, 15, 15), (2, 1, 38, 28), (-30, -30, 70, 60), (6, 5, 15, 15)
)
# Equal boxes in two groups. Shifting a group by the largest coordinate separates the small boxes,
# but not the large ones.
_OFF_THE_IMAGE = _fixed(*[(-90, -90, 10, 10)] * 2, *[(1, 1, 8, 8)] * 2, (-90, -80, 10, 10))
_EXTREMES = [sign * 10.0**power for power in (-30, 30, -20, 20, -10, 10) for sign in (-1, 1)]
_FEW_SCORES = _among(0.25, 0.5, 0.75)
_THREE_GROUPS = _among(0, 1, 2)

STANDARD = {
    "simple": detections(_listed((0, 0, 10, 10), (1, 1, 11, 11), (20, 0, 30, 10)), _spread(0, 1)),
    "awkward": detections(crowd(37, 12), groups=_among(0, 2, 5), iou_threshold=0.45),
    "no_boxes": detections(crowd(0)),
    "one_box": detections(crowd(1)),
    "chain": detections(_chain(7), _falling),
    "long_chain": detections(_chain(67), _falling),
    "nested": detections(_NESTED, _falling),
    "diagonal_neighbours": detections(_DIAGONAL, _falling, iou_threshold=0.25),
    "zero_area": detections(_ZERO_AREA, _falling, iou_threshold=0.25),
    "at_threshold": detections(_pairs(_AT_HALF, 16, 4), _falling),
    "near_threshold": detections(_near(0.7, 1e-5, 1e-4, 1e-3), iou_threshold=0.7),
    "within_rounding": detections(_near(0.3, 0, 1e-7, 1e-2), iou_threshold=0.3),
    "threshold_zero": detections(_TOUCHING, _falling, iou_threshold=0),
    "threshold_one": detections(_pairs((1, 0.875, 1), 8, 8), iou_threshold=1),
    "pixel_offset": detections(crowd(33, scale=0.04), pixel_offset=True),
    "offset_at_threshold": detections(_pairs(_AT_HALF, 16, 4, 1), _falling, pixel_offset=True),
    "offset_touching": detections(_TOUCHING, _falling, iou_threshold=0, pixel_offset=True),
    "tied_scores": detections(crowd(41), _FEW_SCORES, _among(0, 1)),
    "signed_zero_scores": detections(crowd(13, 4), _in_turn(-0.0, 0.0, 0.0, 1, -0.0)),
    "negative_scores": detections(crowd(19), _spread(-9, 3)),
    "extreme_scores": detections(crowd(12, 3), _in_turn(*_EXTREMES)),
    "close_scores": detections(crowd(19), _close_scores(1e-5)),
    "normalised": detections(crowd(29, scale=2e-6)),
    "large_boxes": detections(crowd(23, scale=40)),
    "far_from_origin": detections(crowd(23, scale=0.25, shift=30_000)),
    "negative_coordinates": detections(_OFF_THE_IMAGE, _falling, _in_turn(0, 1)),
    "far_groups": detections(crowd(40, 20, scale=0.5), groups=_among(3, 259, 65_539, 1_000_003)),
    "group_for_each_box": detections(_tiled(crowd(2), 35), groups=_runs(35)),
    "boxes_64": detections(crowd(64)),
    "boxes_131": detections(crowd(131, 16), groups=_THREE_GROUPS, iou_threshold=0.6),
    "many_tied": detections(
        _tiled(_whole(crowd(97, 4)), 1500), _FEW_SCORES, _THREE_GROUPS, iou_threshold=0.45
    ),
    "many_kept": detections(_whole(crowd(1500, 2)), iou_threshold=0.7),
    "very_many_boxes": detections(_with_stragglers(4161), _stragglers_last, iou_threshold=0.45),
    "float64": detections(_near(0.5, 1e-12, 1e-10, 1e-8), _close_scores(1e-9), dtype="float64"),
}
LARGE = {"rpn": detections(crowd(10_000, 70), groups=_runs(5), iou_threshold=0.7)}


ROLES = variants.USUAL | {"large_boxes": variants.LONG}


def _tied_then_highest(rng: Generator, count: int) -> Array:
    return np.append(_FEW_SCORES(rng, count - 1), 3e38)


_SCORES = {
    "signed": _spread(-1, 1),
    "tied": _FEW_SCORES,
    "huge_negative": _spread(-3e38, -1e38),
    "late": _tied_then_highest,
}


def _designed(box: int, group: int, values: str, scale: float, **attrs: Any) -> Strategy:
    boxes = _tiled(crowd(min(box, 61), scale=scale), box)
    return detections(boxes, _SCORES[values], _in_turn(*range(group, 0, -1)), **attrs)


FACTORS = Factors(
    build=_designed,
    axes={"box": Span(23), "group": Span(2)},
    tensors=("box",),
    attributes={"pixel_offset": (False, True), "iou_threshold": (0.5, 0.125)},
    # The largest scale brings the areas near the end of float32's range.
    extremes={"values": ("signed", "tied", "huge_negative"), "scale": (1, 1e15)},
    maximum={"box": PAST_12_BITS},
)


def drawn(choose: Chooser) -> Strategy:
    count = choose.integer(0, choose.one_of([6, 20, 140]))
    threshold = choose.one_of([0.5, 0.25, 0.3, 0.7, 0, 1, choose.integer(1, 99) / 100])
    scale, shift = choose.one_of([1, 0.02, 1e-3, 30]), choose.one_of([0, 0, -600, 5000])
    usual = crowd(count, choose.one_of([8, 2, 200]), choose.one_of([0.2, 0.45, 0]), scale, shift)
    near = _near(max(threshold, 0.01), *(10.0 ** -choose.integer(2, 8) for _ in range(3)))
    return detections(
        choose.one_of([usual, _whole(usual), _whole(crowd(count, 40, 0.45, 0.02)), near]),
        choose.one_of([_distinct, _falling, _FEW_SCORES, _spread(-5, 5), _close_scores(1e-4)]),
        choose.one_of([_ONE_GROUP, _THREE_GROUPS, _among(-1, 0, 90), _among(7, 2**31 - 1)]),
        choose.one_of(["float32", "float64"]),
        iou_threshold=threshold,
        pixel_offset=choose.one_of([False, False, True]),
    )
