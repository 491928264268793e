"""The cases of the pooling operators, chosen by what a kernel can get wrong."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Shape
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.errors import InputError
from roicheck.ops.boxes import shuffled_images
from roicheck.ops.pooling import boxes as b


@dataclass(frozen=True)
class Setup:
    """A case that any pooling operator can adopt, by ignoring the attributes it lacks."""

    shape: Shape  # the shape of x, but with the channels of the output
    bins: tuple[int, int]
    boxes: b.Boxes
    scale: float = 1.0
    ratio: int = 0
    aligned: bool = False
    mode: str = "avg"
    values: str = "signed"
    grad_values: str | None = "signed"
    dtype: str = "float32"
    images: tuple[int, ...] = ()  # the images that have boxes; by default, all

    def strategy(self, attributes: Collection[str]) -> Strategy:
        images, channels, height, width = self.shape
        scale = float(np.float32(self.scale))
        attrs = {
            "pooled_height": self.bins[0],
            "pooled_width": self.bins[1],
            "spatial_scale": scale,
            "sampling_ratio": self.ratio,
            "aligned": self.aligned,
            "mode": self.mode,
        }
        attrs = {name: value for name, value in attrs.items() if name in attributes}
        if "output_channels" in attributes:
            channels *= self.bins[0] * self.bins[1]

        def spec(rng: Generator) -> CaseSpec:
            rois = self.boxes(rng, height, width) / self.scale
            owners = shuffled_images(rng, self.images or range(images), len(rois))
            inputs, shape = {"rois": rois, "batch_index": owners}, (images, channels, height, width)
            return CaseSpec(attrs, inputs, {"x": shape}, self.values, self.grad_values, self.dtype)

        return spec


def strategies(setups: dict[str, Setup], attributes: Collection[str]) -> dict[str, Strategy]:
    return {name: setup.strategy(attributes) for name, setup in setups.items()}


_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))
_HALVES = b.joined(
    b.fixed((-0.5, -1.5, 2.5, 3.5), (-2.5, -0.5, -0.5, 2.5), (0.5, 2.5, 4.5, 4.5)),
    b.fixed((1.5, -2.5, 6.5, -0.5), (_BELOW_HALF, _BELOW_HALF, 3, 4)),
    b.scattered(5, grid=0.5),
)
_THIN = b.joined(
    b.sized(8, [(0.5, 0.5), (0.3, 3.1), (2.7, 0.2), (0.02, 0.03)]),
    # A minimum length of 0.1 takes this box into the next pixel.
    b.fixed((15 / 16, 31 / 16, 15 / 16, 31 / 16)),
)
_EMPTY = b.joined(
    b.sized(6, [(0, 0), (0, 2.5), (3, 0)], grid=0.5), b.fixed((0, 0, 0, 0)), b.scattered(2)
)
_INVERTED = b.sized(6, [(-2.6, 1.9), (3.2, -1.7), (-3.4, -2.2)])
_FAR_AWAY = b.fixed(
    (7e4, 1, 7e4 + 2, 3), (1, -7e4, 3, -7e4 + 2), (65537, 65537, 65539, 65539), (1, 1, 3, 3)
)
_FAR_CORNERS = b.fixed((-39999, 0, 120001, 4), (0, -119997, 4, 40003), (1, 1, 3, 3))
_PLANE_ENDS = b.fixed(
    (2088.3, 28.4, 2098.6, 32.2), (2070.2, 30.1, 2081.9, 32.9), (1.2, 0.7, 7.9, 4.4)
)
# float32 would round each box's corners onto halves, or its one sample onto the map's edge.
_NEAR_THRESHOLDS = b.fixed(
    (0.5 - 1e-9, 1.5 - 1e-9, 3.5 - 1e-9, 4.5 - 1e-9), (-2 - 1e-9, 1, 1, 3), (6, 1, 9 + 1e-8, 3)
)
_SMALL = (1, 2, 5, 6)

# Twins share a small input and differ in one thing each, to expose a cache whose key omits it.
_TWIN = Setup((2, 2, 4, 5), (2, 2), b.fixed((0.5, 1, 3.5, 3), (1.25, 0, 4, 2.5)), ratio=2)
_TWIN_IMAGES = replace(_TWIN, images=(1,))
_TWIN_SCALE = replace(_TWIN_IMAGES, scale=0.5, boxes=lambda *size: _TWIN.boxes(*size) / 2)

# fmt: off
COMMON = {
    "simple": Setup((1, 1, 4, 5), (2, 2), b.fixed((0.75, 0.25, 3.5, 2.75)), ratio=2),
    "awkward": Setup((3, 2, 7, 9), (2, 3), b.scattered(5), 0.5, aligned=True, images=(0, 2)),
    "float64": Setup((2, 3, 5, 7), (3, 2), b.scattered(4), 0.3, aligned=True, dtype="float64"),
    "float64_near_thresholds": Setup((1, 1, 6, 7), (1, 1), _NEAR_THRESHOLDS, ratio=1,
                                     aligned=True, dtype="float64"),
    "twin_1": _TWIN,
    "twin_2_images": _TWIN_IMAGES,
    "twin_3_scale": _TWIN_SCALE,

    # Sizes
    "unit_sizes": Setup((1, 1, 1, 1), (1, 1), b.joined(b.whole_map, b.scattered(3, 1))),
    "one_row": Setup((2, 2, 1, 11), (3, 1), b.scattered(5, 1), 0.25, ratio=3),
    "one_column": Setup((2, 1, 11, 1), (1, 4), b.scattered(5, 1), 2.0, ratio=1, aligned=True),
    "no_boxes": Setup((2, 3, 4, 5), (2, 3), b.fixed()),
    "box_per_image": Setup((3, 2, 4, 16), (3, 3), b.scattered(3, 0), ratio=4, images=(0, 2, 1)),
    "many_images": Setup((259, 1, 2, 3), (1, 2), b.scattered(2, 0), images=(3, 258), ratio=2),
    "many_boxes": Setup((2, 1, 3, 4), (1, 2), b.repeated(b.scattered(65, 1, 0.5), 32), ratio=1,
                        values="integers", grad_values="large_integers"),
    "many_outputs": Setup((2, 20, 3, 4), (7, 7), b.repeated(b.scattered(3, 0), 23), ratio=2,
                          values="few", grad_values=None),
    "channels_5": Setup((2, 5, 4, 6), (2, 1), b.scattered(3, 0), 0.5, ratio=2),
    "channels_17": Setup((2, 17, 3, 4), (1, 2), b.scattered(3, 0), aligned=True),
    "channels_33": Setup((2, 33, 4, 3), (2, 1), b.scattered(2, 0), ratio=2, aligned=True),
    "channels_256": Setup((2, 256, 3, 3), (1, 2), b.scattered(2, 0), 0.25, 2, True,
                          grad_values=None),
    "channels_1031": Setup((2, 1031, 2, 2), (1, 1), b.fixed((0, 0, 1, 1)), ratio=1,
                           values="integers", grad_values="integers"),
    "bins_7x7": Setup((2, 2, 9, 10), (7, 7), b.realistic(3, (3, 9)), 0.0625, 2, True),
    "bins_14x14": Setup((2, 1, 5, 4), (14, 14), b.realistic(2, (3, 4)), 0.25, 2, True),
    "many_bin_rows": Setup((2, 1, 5, 3), (67, 2), b.scattered(1, 0), 0.25, ratio=1),
    "many_bin_columns": Setup((2, 1, 3, 5), (2, 67), b.scattered(1, 0), 0.25),
    "large_bins": Setup((1, 1, 41, 70), (1, 2), b.fixed((0.3, 0.4, 68.6, 39.7)), 0.25),
    "long_bin": Setup((1, 1, 1, 139), (1, 1), b.fixed((0.3, 0, 137.6, 0.9)), values="rising"),
    "deep_bin": Setup((1, 1, 139, 1), (1, 1), b.fixed((0, 0.3, 0.9, 137.6)), values="rising"),
    "wide_plane": Setup((2, 2, 33, 2100), (1, 1), _PLANE_ENDS, 0.3, ratio=2),
    "tall_plane": Setup((2, 1, 2100, 3), (3, 1), b.fixed((0.3, 2081.4, 2.2, 2098.7)), aligned=True),

    # Boxes
    "border": Setup((2, 2, 6, 7), (3, 2), b.at_borders, 0.25, ratio=2, aligned=True),
    "border_adaptive": Setup((1, 2, 7, 5), (2, 2), b.at_borders, 0.125),
    "halves": Setup((1, 2, 6, 8), (2, 2), _HALVES, ratio=-1),
    "halves_scaled": Setup((1, 2, 6, 8), (4, 2), _HALVES, 0.5, aligned=True),
    "thin": Setup(_SMALL, (2, 3), _THIN, 0.0625, ratio=2, aligned=True),
    "thin_adaptive": Setup(_SMALL, (3, 3), _THIN, 0.0625),
    "empty": Setup(_SMALL, (2, 2), _EMPTY, 0.5, aligned=True),
    "empty_sampled": Setup(_SMALL, (1, 2), _EMPTY, ratio=2, aligned=True),
    "inverted": Setup(_SMALL, (2, 3), _INVERTED, ratio=2, aligned=True),
    "inverted_adaptive": Setup(_SMALL, (2, 2), _INVERTED, 0.5),
    "identical": Setup((2, 2, 5, 7), (2, 3), b.repeated(b.sized(1, [(3.3, 2.6)]), 40), ratio=2),
    "whole_map": Setup((2, 2, 6, 11), (3, 4), b.whole_map, 0.25),
    "far_away": Setup((1, 2, 4, 5), (2, 2), _FAR_AWAY),
    "far_corners": Setup((1, 2, 4, 5), (2, 2), _FAR_CORNERS, ratio=1, aligned=True),

    # Values
    "negative": Setup(_SMALL, (2, 2), b.scattered(4), values="negative", grad_values="negative"),
    "constant": Setup((1, 2, 12, 13), (2, 1), b.joined(b.whole_map, b.scattered(2)),
                      values="constant"),
    "long_sum": Setup((1, 2, 65, 65), (1, 1), b.fixed((0, 0, 64, 64)), values="ones"),
    "close_values": Setup(_SMALL, (2, 2), b.scattered(4, 0, 1), ratio=2, values="close"),
    "relu": Setup(_SMALL, (3, 2), b.scattered(4), 0.5, 2, values="relu", grad_values="relu"),
    "tiny_values": Setup(_SMALL, (2, 1), b.scattered(3, 0), values="tiny", grad_values="tiny"),
    "huge_values": Setup(_SMALL, (1, 2), b.scattered(3, 0), values="huge", grad_values="huge"),
}

_EXACT = Setup((2, 2, 9, 10), (2, 4), b.fixed(), values="integers", grad_values="large_integers")

WINDOWS = COMMON | {
    # A window operator counts the last pixel as part of the box.
    "exact": replace(_EXACT, boxes=b.sized(6, [(3, 1), (7, 3), (3, 7), (7, 7)], grid=1)),
    "scale_0.3": Setup((1, 2, 10, 13), (3, 7), b.scattered(24, 0, grid=0.3), 0.3),
}

_TWIN_RATIO = replace(_TWIN_SCALE, ratio=3)

SAMPLES = COMMON | {
    "exact": replace(_EXACT, boxes=b.sized(6, [(4, 1), (2, 3), (8, 6)], 0.125, 1), scale=0.25,
                     ratio=2, aligned=True),
    "exact_adaptive": replace(_EXACT, boxes=b.sized(6, [(4, 2), (8, 4), (4, 8)], 0.25)),
    "thresholds": Setup((1, 1, 4, 5), (2, 2), b.on_thresholds, ratio=1, values="integers"),
    "thresholds_aligned": Setup((1, 1, 5, 4), (1, 1), b.on_thresholds, 0.5, aligned=True),
    "ratio_9": Setup(_SMALL, (1, 2), b.scattered(3), ratio=9, aligned=True),
    "bins_7x7_adaptive": Setup((2, 1, 5, 17), (7, 7), b.sized(2, [(15.2, 3.3), (5.1, 2.4)]), 0.25),
    "twin_4_ratio": _TWIN_RATIO,
    "twin_5_aligned": replace(_TWIN_RATIO, aligned=True),
}

HUGE = {
    "sparse": Setup((2, 2047, 3, 5), (2, 2), b.scattered(3, 0), ratio=1),
    "plane_past_24_bits": Setup((1, 1, 4099, 4096), (1, 1), b.fixed((1, 4096, 2.75, 4097.25)),
                                ratio=2, values="rising"),
}
# fmt: on


def invented(shape: Shape, count: int, attrs: Attrs) -> Strategy:
    if len(shape) != 4:
        raise InputError(f"--shape must be N,C,H,W, not {shape}")

    def spec(rng: Generator) -> CaseSpec:
        rois = b.scattered(count, margin=1)(rng, *shape[2:]) / (attrs["spatial_scale"] or 1)
        owners = shuffled_images(rng, range(shape[0]), count)
        return CaseSpec(attrs, {"rois": rois, "batch_index": owners}, {"x": shape})

    return spec


def drawn(choose: Chooser, attributes: Collection[str]) -> Strategy:
    height, width = choose.integer(1, 12), choose.integer(1, 12)
    boxes = []
    for _ in range(choose.one_of([1, 2, 3, 5, 9, 0])):
        (x1, x2), (y1, y2) = _drawn_side(choose, width), _drawn_side(choose, height)
        boxes.append((x1, y1, x2, y2))
    channels = choose.one_of([1, 2, 3] if "output_channels" in attributes else [1, 2, 5, 17, 33])
    return Setup(
        shape=(choose.integer(1, 3), channels, height, width),
        bins=(choose.one_of([1, 2, 3, 4, 7]), choose.one_of([1, 2, 3, 4, 7])),
        boxes=b.fixed(*boxes),
        scale=choose.one_of([1, 0.5, 0.25, 0.0625, 0.3, 0.1, 2]),
        ratio=choose.one_of([0, 1, 2, 3, -1]),
        aligned=choose.one_of([False, True]),
        mode=choose.one_of(["avg", "max"]),
        values=choose.one_of(
            ["signed", "integers", "few", "negative", "constant", "relu", "tiny", "huge"]
        ),
        grad_values=choose.one_of(["signed", "large_integers", "relu", "tiny"]),
        dtype=choose.one_of(["float32", "float32", "float64"]),
    ).strategy(attributes)


def _drawn_side(choose: Chooser, size: int) -> tuple[float, float]:
    grid = choose.one_of([1, 2, 8, 10, 997])
    start = choose.integer(-3 * grid, (size + 2) * grid) / grid
    style = choose.one_of(["any", "to the border", "thin", "inverted"])
    if style == "to the border":
        return start, size + choose.integer(-2, 2) / 2
    most = {"any": size + 3, "thin": 1, "inverted": 3}[style]
    return start, start + choose.integer(0, most * grid) / grid * (-1 if style == "inverted" else 1)


ROLES = {
    **variants.USUAL,
    **variants.twins("twin_1", "twin_2_images", "twin_3_scale", "twin_4_ratio", "twin_5_aligned"),
    **dict.fromkeys(("wide_plane", "long_sum"), variants.LONG),
    "channels_256": variants.BLOCKED,
    "exact": variants.ROUND,
    "far_away": variants.ZERO_WEIGHTS,
    "max_simple": variants.SMALL,
    "max_awkward": variants.AWKWARD,
    "max_sparse": variants.SPARSE,
}
