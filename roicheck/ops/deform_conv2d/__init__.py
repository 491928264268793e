"""deform_conv2d: a convolution whose taps are moved by offsets and scaled by a mask."""

from collections.abc import Mapping

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Convention, Cost
from roicheck.core.samples import Chooser, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Sizes, Tensor
from roicheck.core.validation import require_shape
from roicheck.errors import InputError
from roicheck.ops.deform_conv2d import cases, faults, reference, shapes
from roicheck.ops.deform_conv2d.reference import Convolution, Rules
from roicheck.ops.feature_maps import FEATURE_MAP, require_tensor
from roicheck.ops.sampling import operator as shared
from roicheck.ops.sampling.facts import of_points
from roicheck.references import non_finite

_PLANE = ("output row", "output column")


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        x, offset, weight = inputs["x"], inputs["offset"], inputs["weight"]
        require_tensor(x, "NCHW")
        attrs = shapes.per_axis(super().complete(attrs, inputs))
        shared.require_filled("weight", weight)
        for name in shapes.GEOMETRY:
            if len(attrs[name]) != 2:
                raise InputError(f"{name} is {attrs[name]}; it must have 2 values, rows first")
        channels = x.shape[1]
        filters, depth, *kernel = weight.shape
        if channels % depth or filters % (channels // depth):
            raise InputError(
                f"weight has {filters} filters of {depth} channels, which do not make whole "
                f"groups with the {channels} channels of x"
            )
        taps = kernel[0] * kernel[1]
        groups, rest = divmod(offset.shape[1], 2 * taps)
        if rest or not groups or channels % groups:
            raise InputError(
                f"offset has {offset.shape[1]} channels; it must have 2 × {taps} taps × a number "
                f"of offset groups that divides the {channels} channels of x"
            )
        size = shapes.output_size(x.shape[2:], weight.shape[2:], attrs)
        if min(size) < 1:
            raise InputError(f"the dilated kernel does not fit on the padded {x.shape[2:]} map")
        require_shape("offset", offset, (len(x), 2 * groups * taps, *size))
        require_shape("mask", inputs["mask"], (len(x), groups * taps, *size))
        if "bias" in inputs:
            require_shape("bias", inputs["bias"], (filters,))
        shared.require_in_range("offset", offset, 1)
        return attrs

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Supply the mask that the operator's first version lacks."""
        if "mask" not in inputs and np.ndim(inputs.get("offset", 0)) == 4:
            inputs["mask"] = np.ones_like(inputs["offset"][:, ::2])


class _Reference(shared.SamplingReference):
    def cost(self, case: Case) -> Cost:
        conv = Convolution(case, Rules())
        points = case.inputs["mask"].size
        channels = conv.x.shape[1] // conv.offset_groups
        work, scratch = self.with_points(case, points, channels)
        # A matrix product is some ten times quicker than other arithmetic.
        return Cost(work + conv.outputs * conv.weight.size / 10, scratch + 32 * points * channels)

    @non_finite.allowed
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.forward(case, rules, full)

    @non_finite.allowed
    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.gradient(case, rules, full)

    def linear_part(self, case: Case, input: str) -> Case:
        if "bias" not in case.inputs or input == "offset":
            return case
        others = ("x", "weight", "mask") if input == "bias" else ("bias",)
        return case.with_inputs(**{name: np.zeros_like(case.inputs[name]) for name in others})

    def planes(self, case: Case, input: str, array: Array) -> Array:
        """A plane is an image's group of channels, a filter, or the mask of one output pixel."""
        if input in ("weight", "bias"):
            return array[None]
        if input == "mask":
            return array.reshape(*array.shape[:2], -1).swapaxes(1, 2)
        return array.reshape(len(array), Convolution(case, Rules()).groups, -1)

    def plane_sums(self, case: Case, input: str, like_out: Array) -> Array:
        if input in ("weight", "bias"):
            return like_out.sum((0, 2, 3))
        return super().plane_sums(case, input, like_out)


class _Samples(shared.SamplingSamples):
    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return (Padding("image", is_often_long=False),)

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        attrs = shapes.per_axis(attrs)
        if len(shape) != 4 or any(len(attrs[name]) != 2 for name in shapes.GEOMETRY):
            raise InputError("--shape must be N,C,H,W, and each attribute must have 1 or 2 values")
        return cases.Setup(shape, shape[1], (3, 3), **attrs)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def sizes(self, case: Case) -> Sizes:
        return shapes.sizes(case)

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        return shapes.keep(case, dimension, part)


class _Hints(shared.SamplingHints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        conv = Convolution(case, Rules())
        if output in ("out", "grad_weight", "grad_bias"):
            filter = index[output == "out"]
            return f"filter {filter} is in group {filter * conv.groups // conv.filters}"
        split = (conv.images, *conv.size, *conv.kernel, conv.offset_groups)
        rows, columns = (conv.coordinates(axis).value.reshape(split)[index[0]] for axis in (0, 1))
        if output == "grad_x":
            group = index[1] * conv.offset_groups // conv.x.shape[1]
            found = shared.readers(rows[..., group], columns[..., group], index[2:])
            return shared.reached_by(found, "tap ({2}, {3}) of output ({0}, {1})".format)
        group, tap = divmod(index[1] // (2 if output == "grad_offset" else 1), conv.taps)
        at = (*index[2:], *divmod(tap, conv.kernel[1]), group)
        place = shared.where(rows[at], columns[at], *conv.x.shape[2:])
        return f"tap {at[2:4]} of offset group {group} samples {place}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        conv = Convolution(case, Rules())
        points = np.stack([conv.coordinates(axis).value for axis in (0, 1)], -1)
        split = (conv.images, 1, *conv.size, conv.taps * conv.offset_groups)
        fewer = min(conv.groups, conv.offset_groups)
        return of_points(points, conv.x.shape[2:], lambda at: at.reshape(split).any(-1)) | {
            "there are several groups and several offset groups": fewer > 1,
            "the offset groups do not divide evenly among the groups": (
                fewer > 1 and conv.offset_groups % conv.groups > 0
            ),
            "the groups and the offset groups differ in number": conv.groups != conv.offset_groups,
            "there are more filters than channels": len(conv.weight) > conv.x.shape[1],
            "the kernel is not square": conv.kernel[0] != conv.kernel[1],
            "the mask is not all ones": bool((case.inputs["mask"] != 1).any()),
        }


DEFORM_CONV2D = Operator(
    "deform_conv2d",
    _Signature(
        inputs={
            "x": FEATURE_MAP,
            "offset": Tensor(
                ("image", "offset channel", *_PLANE),
                "coordinate",
                meaning="a row and a column for each offset group and tap",
            ),
            "weight": Tensor(("filter", "group channel", "kernel row", "kernel column")),
            "mask": Tensor(
                ("image", "mask channel", *_PLANE), meaning="a factor for each offset group and tap"
            ),
            "bias": Tensor(("filter",), optional=True),
        },
        on_request=("bias",),
        returns={"out": Tensor(("image", "filter", *_PLANE), layout=True)},
        attributes=(
            Attribute("strides", tuple, (1, 1), least=1),
            Attribute("paddings", tuple, (0, 0), least=0),
            Attribute("dilations", tuple, (1, 1), least=1),
        ),
    ),
    _Reference(
        conventions={
            "torchvision": Convention(Rules()),
            "paddle": Convention(
                Rules(reaches=lambda v, size: np.not_equal(v, -1)), "the slope at exactly −1 is 0"
            ),
        }
    ),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, cases.ROLES, cases.FACTORS),
    _Hints(
        faults=faults.FAULTS,
        separable={
            **dict.fromkeys(("out", "grad_x", "grad_offset", "grad_mask"), ("image",)),
            **dict.fromkeys(("grad_weight", "grad_bias"), ()),
        },
        variations=faults.VARIATIONS,
    ),
)
