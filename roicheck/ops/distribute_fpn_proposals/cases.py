"""The cases of distribute_fpn_proposals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array
from roicheck.core.factors import PAST_16_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.ops.boxes import realistic_boxes

Boxes = Callable[[Generator], Array]

_USUAL = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224, "num_images": 2}


def proposals(
    boxes: Boxes, images: Sequence[int] = (), dtype: str = "float32", **attrs: Any
) -> Strategy:
    attrs = _USUAL | attrs

    def spec(rng: Generator) -> CaseSpec:
        rois = boxes(rng)
        owners = np.sort(rng.choice(images or attrs["num_images"], len(rois)))
        return CaseSpec(attrs, {"rois": rois, "batch_index": owners}, dtype=dtype)

    return spec


def realistic(count: int, sides: tuple[float, float] = (8, 800)) -> Boxes:
    return lambda rng: realistic_boxes(rng, count, 1200, 1600, sides)


def _whole(boxes: Boxes) -> Boxes:
    return lambda rng: np.round(boxes(rng))


def _tiled(boxes: Boxes, times: int) -> Boxes:
    return lambda rng: np.tile(boxes(rng), (times, 1))


def _fractions(rng: Generator) -> Array:
    """Boxes whose level changes if their corners are truncated or rounded."""
    ends = [(0.7, 112.4), (0.3, 223.9), (0.4, 448.2), (-0.6, 111.7), (0.6, 224.4)]
    return rng.permutation(np.repeat(ends, 2, axis=1))


def _sized(sizes: Sequence[tuple[float, float]]) -> Boxes:
    def draw(rng: Generator) -> Array:
        corners = rng.integers(-20, 100, (len(sizes), 2))
        return np.hstack([corners, corners + rng.permutation(np.reshape(sizes, (-1, 2)))])

    return draw


def _around_boundaries(offset: int) -> Boxes:
    sides = [
        side - offset + step for side in (56, 112, 224, 448, 896) for step in (-1, -1 / 64, 0, 1)
    ]
    return _sized([*((side, side) for side in sides), (448 - offset, 112 - offset)])


def _within_rounding(rng: Generator) -> Array:
    sides = np.outer([112, 224, 448], 1 + np.array([-2e-5, -3e-6, -8e-7, -1e-7, 2e-5])).ravel()
    return rng.permutation(np.outer(sides, [0, 0, 1, 1]))


_DEGENERATE = _sized(
    [(0, 0), (0, 900), (-300, -300), (-500, 400), (500, -400), (-0.5, 9e4), (0, 6e4), (300, 300)]
)

STANDARD = {
    "simple": proposals(_sized([(223, 223), (9, 9), (500, 500), (111, 111)]), num_images=1),
    "awkward": proposals(realistic(37), images=(0, 1, 3), num_images=5),
    "no_offset": proposals(realistic(23), pixel_offset=False, num_images=3, images=(1, 2)),
    "no_boxes": proposals(realistic(0)),
    "one_box": proposals(realistic(1), num_images=1),
    "one_level": proposals(realistic(9), min_level=3, max_level=3),
    "all_on_one_level": proposals(realistic(70, (240, 400))),
    "from_level_0": proposals(
        realistic(40), min_level=0, max_level=9, refer_level=5, refer_scale=56
    ),
    "boundaries": proposals(_around_boundaries(1), min_level=1, max_level=6),
    "boundaries_no_offset": proposals(_around_boundaries(0), pixel_offset=False),
    "within_rounding": proposals(_within_rounding, pixel_offset=False),
    "degenerate": proposals(_DEGENERATE),
    "degenerate_no_offset": proposals(_DEGENERATE, pixel_offset=False),
    "huge_boxes": proposals(_sized([(7e4, 7e4), (1e6, 3), (2e9, 2e9), (40, 40)])),
    "identical": proposals(_tiled(realistic(3), 5)),
    "many_images": proposals(_whole(realistic(90)), num_images=263),
    "many_boxes": proposals(_whole(realistic(1031)), num_images=3),
    "very_many_boxes": proposals(_tiled(realistic(43, (40, 250)), 768), images=(1,)),
    "boxes_past_16_bits": proposals(_tiled(realistic(7), 9363), images=(0,)),
    "fewer_boxes_than_images": proposals(realistic(2), num_images=5),
    "fractions": proposals(_fractions, pixel_offset=False),
    "fractional_scale": proposals(
        _sized([(s, s) for s in (28, 56.25, 57, 112.5)]), refer_scale=56.5, pixel_offset=False
    ),
    "float64": proposals(lambda rng: realistic(29)(rng) + rng.random((29, 4)), dtype="float64"),
}
LARGE = {"proposals": proposals(realistic(2000)), "proposals_1m": proposals(realistic(1_000_000))}
HUGE = {"boxes_past_24_bits": proposals(_tiled(realistic(4099), 4094))}


# These corners are finite, but their areas overflow float32, or underflow it.
_OUT_OF_RANGE = ((0, 0, 3e38, 3e38), (-1e20, -1e20, 1e20, 1e20), (0, 0, 1e-30, 1e-30))


def _designed(
    box: int, image: int, level: int, overflows: bool, values: str, **attrs: Any
) -> Strategy:
    def boxes(rng: Generator) -> Array:
        usual = realistic(box)(rng)
        return np.vstack([usual, _OUT_OF_RANGE]) if overflows else usual

    # The first image has no box, and the boxes reach the last.
    images = range(image - 1, 0, -1 - image // 8)
    return proposals(boxes, images, num_images=image, max_level=1 + level, **attrs)


FACTORS = Factors(
    build=_designed,
    axes={"box": Span(131), "image": Span(3, PAST_16_BITS), "level": Span(4, least=2)},
    tensors=("box", "level image"),
    lone="box image level",
    tiles=("box image",),
    attributes={"pixel_offset": (True, False)},
    extremes={"overflows": (False, True)},
)


def drawn(choose: Chooser) -> Strategy:
    scale, lowest = choose.one_of([224, 56, 1]), choose.integer(0, 3)

    def length() -> float:
        boundary = scale * 2.0 ** choose.integer(-3, 3)
        near_boundary = boundary + choose.one_of([0, -1, -1e-4, 1, -0.5])
        return choose.one_of([near_boundary, choose.integer(-20, 900), 0])

    sides = [length() for _ in range(choose.integer(0, 12))]
    return proposals(
        _sized([(side, choose.one_of([side, length()])) for side in sides]),
        dtype=choose.one_of(["float32", "float64"]),
        min_level=lowest,
        max_level=lowest + choose.integer(0, 5),
        refer_level=choose.integer(2, 5),
        refer_scale=scale,
        pixel_offset=choose.one_of([True, False]),
        num_images=choose.integer(1, 4),
    )
