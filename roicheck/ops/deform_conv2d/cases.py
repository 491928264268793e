"""The cases of deform_conv2d, chosen by what a kernel can get wrong."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.dtypes import Shape
from roicheck.core.factors import PAST_12_BITS, PAST_16_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy
from roicheck.ops.deform_conv2d.shapes import GEOMETRY, output_size
from roicheck.ops.sampling import positions as p


@dataclass(frozen=True)
class Setup:
    shape: Shape
    filters: int
    kernel: tuple[int, int]
    groups: int = 1
    offset_groups: int = 1
    strides: Shape = (1, 1)
    paddings: Shape = (0, 0)
    dilations: Shape = (1, 1)
    points: p.Positions | float = 1.0  # where the taps land, or else the σ of their offsets
    mask: tuple[float, ...] = ()  # the mask's possible values; by default, of both signs
    step: float = 0.0  # if not 0, offsets and masks are multiples of this step
    values: str = "signed"  # what fills x and weight
    grad_values: str | None = "signed"
    dtype: str = "float32"
    bias: bool = False
    overflows: bool = False

    def __call__(self, rng: Generator) -> CaseSpec:
        attrs = {name: getattr(self, name) for name in GEOMETRY}
        images, channels, *size = self.shape
        plane = [max(side, 0) for side in output_size(self.shape[2:], self.kernel, attrs)]
        points = (images, self.offset_groups, *self.kernel, *plane)
        if callable(self.points):
            place = np.moveaxis(np.indices(points), 0, -1)
            base = place[..., 4:] * self.strides - self.paddings + place[..., 2:4] * self.dilations
            offset = self.points(rng, base.size // 2, np.array(size)).reshape(base.shape) - base
        else:
            offset = p.bell(rng, (*points, 2)) * self.points
        mask = rng.choice(self.mask or np.delete(np.arange(-10, 17), 10) / 10, points)
        if self.step:
            offset, mask = (np.ceil(array / self.step) * self.step for array in (offset, mask))
        offset = p.overflowing(offset) if self.overflows else offset
        taps = self.offset_groups * self.kernel[0] * self.kernel[1]
        inputs = {
            "offset": np.moveaxis(offset, -1, 4).reshape(images, 2 * taps, *plane),
            "mask": mask.reshape(images, taps, *plane),
        }
        shapes = {"x": self.shape, "weight": (self.filters, channels // self.groups, *self.kernel)}
        shapes |= {"bias": (self.filters,)} if self.bias else {}
        return CaseSpec(attrs, inputs, shapes, self.values, self.grad_values, self.dtype)


_SMALL = Setup((1, 2, 4, 5), 2, (2, 2))
_PADDED = Setup((1, 2, 2, 3), 2, (3, 3), paddings=(1, 1))
# Twins have equal shapes and different attributes, to expose a cache whose key omits them.
_TWIN = Setup((1, 2, 4, 4), 2, (2, 2))
# Settings that keep a large case small in a file.
_LARGE: dict[str, Any] = {"points": 0.7, "step": 0.25, "values": "few", "grad_values": None}

# fmt: off
STANDARD: dict[str, Strategy] = {
    "simple": Setup((1, 1, 3, 4), 1, (2, 2), points=0.4),
    "awkward": Setup((2, 3, 5, 5), 5, (3, 2), strides=(2, 1), paddings=(1, 0), dilations=(1, 3)),
    "float64": Setup((2, 4, 3, 2), 2, (2, 3), 2, 2, paddings=(0, 1), dtype="float64"),
    "twin_1": _TWIN,
    "twin_2_geometry": replace(_TWIN, strides=(2, 2), paddings=(1, 1)),

    # Geometry
    "same_padding": _PADDED,
    "strided": Setup((1, 2, 6, 8), 2, (2, 2), strides=(2, 3), paddings=(1, 2)),
    "dilated": Setup((1, 2, 5, 4), 2, (2, 3), paddings=(0, 2), dilations=(3, 2)),
    "wide_padding": Setup((1, 1, 2, 2), 2, (1, 2), paddings=(2, 3), points=2.0),
    "pointwise": Setup((2, 3, 3, 4), 4, (1, 1)),
    "kernel_7x5": Setup((1, 1, 7, 6), 2, (7, 5)),

    # Groups
    "groups": Setup((1, 6, 3, 3), 4, (2, 2), groups=2),
    "offset_groups": Setup((1, 6, 3, 3), 2, (2, 2), offset_groups=2),
    "groups_2_offset_groups_3": Setup((2, 6, 3, 3), 6, (2, 1), 2, 3),
    "groups_4_offset_groups_2": Setup((1, 8, 3, 3), 4, (1, 2), 4, 2),
    "depthwise": Setup((1, 3, 3, 4), 6, (2, 2), 3, 3),

    # Sizes
    "unit_sizes": Setup((1, 1, 1, 1), 1, (1, 1), points=0.3),
    "one_row": Setup((2, 2, 1, 7), 2, (1, 3), points=0.5),
    "no_images": Setup((0, 2, 3, 4), 2, (2, 2)),
    "images_33": Setup((33, 1, 2, 2), 2, (1, 2), points=0.4),
    "images_64": Setup((64, 4, 4, 4), 4, (2, 2), 2, 2, **_LARGE),
    "channels_33": Setup((1, 33, 2, 3), 17, (2, 1), points=0.4),
    "channels_64": Setup((2, 64, 5, 5), 64, (2, 2), **_LARGE),
    "channels_1031": Setup((1, 1031, 2, 2), 17, (1, 1), **_LARGE),
    "filters_1031": Setup((1, 17, 2, 2), 1031, (1, 1), **_LARGE),
    "many_outputs": Setup((2, 2, 24, 47), 3, (2, 1), **_LARGE),
    "wide_plane": Setup((1, 1, 10, 2100), 1, (1, 2), strides=(9, 1040), points=0.4, values="few"),

    # Offsets and masks
    "zero_offsets": replace(_PADDED, points=0.0, mask=(1.0,)),
    "exact": replace(_SMALL, points=p.at_the_edges, values="integers"),
    "whole_offsets": replace(_PADDED, points=p.on_steps(1, 1)),
    "border": replace(_SMALL, points=p.scattered(2)),
    "piled_up": replace(_PADDED, points=p.piled_up),
    "far_away": replace(_SMALL, points=p.far_away(2**16, 2**32, 1e30)),
    "mask_with_zeros": replace(_SMALL, mask=(0.0, 1.0, 0.5)),

    # Bias
    "bias": Setup((2, 4, 3, 4), 6, (2, 2), 2, 2, bias=True),
    "bias_many_filters": Setup((3, 2, 9, 17), 70, (1, 1), bias=True, **_LARGE),
    "bias_no_images": Setup((0, 2, 3, 4), 2, (2, 2), bias=True),

    # Values
    "negative": replace(_SMALL, values="negative", grad_values="negative"),
    "tiny_gradients": replace(_SMALL, grad_values="tiny"),
    "huge_gradients": replace(_SMALL, grad_values="huge"),
}
# fmt: on

LARGE: dict[str, Strategy] = {
    "dcn_c4": Setup((2, 256, 50, 84), 256, (3, 3), paddings=(1, 1), points=2.0)
}
HUGE: dict[str, Strategy] = {"sparse": Setup((2, 15, 63, 65), 2, (2, 2), strides=(15, 15))}


def _designed(values: str, overflows: bool, strides: Shape, dilations: Shape, **n: int) -> Strategy:
    """`row` and `column` are the output's, and `channel` and `filter` those of one group."""
    kernel = n["kernel_row"], n["kernel_column"]
    sides = zip((n["row"], n["column"]), kernel, strides, dilations, strict=True)
    size = ((outputs - 1) * stride + gap * (taps - 1) + 1 for outputs, taps, stride, gap in sides)
    return Setup(
        (n["image"], n["channel"] * n["group"] * n["offset_group"], *size),
        n["filter"] * n["group"],
        kernel,
        n["group"],
        n["offset_group"],
        strides,
        dilations=dilations,
        points=0.4,
        values="late",  # huge features times huge weights would overflow
        grad_values=values,
        overflows=overflows,
    )


FACTORS = Factors(
    build=_designed,
    axes={
        "column": Span(3, PAST_16_BITS),
        "row": Span(2, PAST_16_BITS),
        "channel": Span(2, PAST_16_BITS),
        "filter": Span(3, PAST_16_BITS),
        "image": Span(2, PAST_12_BITS),
        "kernel_column": Span(2, PAST_12_BITS),
        "kernel_row": Span(2, PAST_12_BITS),
        "group": Span(2, PAST_12_BITS),
        "offset_group": Span(3, PAST_12_BITS),
    },
    tensors=(
        "image group offset_group channel kernel_row kernel_column row column",
        "group filter offset_group channel kernel_row kernel_column",
        "image group filter row column",
    ),
    lone="image filter offset_group",
    tiles=("channel filter column", "row column"),
    attributes={
        "strides": ((1, 1), (1, 2)),
        "dilations": ((1, 1), (2, 1)),
    },
    extremes={"values": ("signed", "huge"), "overflows": (False, True)},
)


def drawn(choose: Chooser) -> Strategy:
    def pair(least: int, most: int) -> tuple[int, int]:
        return choose.integer(least, most), choose.integer(least, most)

    groups, offset_groups = pair(1, 3)
    channels = int(np.lcm(groups, offset_groups)) * choose.one_of([1, 2, 5, 17])
    kernel, dilations, paddings = pair(1, 3), pair(1, 2), pair(0, 2)
    least = (np.multiply(dilations, np.subtract(kernel, 1)) + 1 - np.multiply(paddings, 2)).clip(1)
    points: list[p.Positions | float] = [1.0, 0.0, 1e-7, p.drawn(choose), p.drawn(choose)]
    return Setup(
        (choose.one_of([1, 2, 3, 33]), channels, *(least + pair(0, 4)).tolist()),
        groups * choose.one_of([1, 2, 3, 9]),
        kernel,
        groups,
        offset_groups,
        pair(1, 3),
        paddings,
        dilations,
        choose.one_of(points),
        choose.one_of([(), (1.0,), (0.0, 1.0, 0.5)]),
        **p.drawn_values(choose),
        bias=choose.one_of([False, False, True]),
    )


ROLES = {
    **variants.USUAL,
    **variants.twins("twin_1", "twin_2_geometry"),
    **dict.fromkeys(("channels_64", "exact"), variants.ROUND),
    **dict.fromkeys(("far_away", "mask_with_zeros"), variants.ZERO_WEIGHTS),
    "wide_plane": variants.LONG,
    "bias": variants.USUAL["awkward"],
}
