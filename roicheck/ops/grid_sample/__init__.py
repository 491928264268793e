"""grid_sample: interpolate each image at the points of its grid."""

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
from roicheck.core.tensors import Tensor
from roicheck.errors import InputError
from roicheck.ops.feature_maps import FEATURE_MAP, require_tensor
from roicheck.ops.grid_sample import cases, faults, reference
from roicheck.ops.grid_sample.reference import Rules
from roicheck.ops.sampling import operator as shared
from roicheck.ops.sampling.facts import of_points
from roicheck.references import non_finite

_POINT = ("image", "output row", "output column")
_ROUNDS_FIRST = Convention(Rules(rounds_first=True), "nearest rounds before it reflects")


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        require_tensor(inputs["x"], "NCHW")
        attrs = super().complete(attrs, inputs)
        shared.require_in_range("grid", inputs["grid"], max(inputs["x"].shape[2:]))
        return attrs

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return (*_POINT, "component") if array.endswith("grid") else super().axes(case, array)


class _Reference(shared.SamplingReference):
    def cost(self, case: Case) -> Cost:
        taps = 16 if case.attrs["mode"] == "bicubic" else 4
        return self.with_points(case, case.inputs["grid"].size / 2, case.inputs["x"].shape[1], taps)

    @non_finite.allowed
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.forward(case, rules, full)

    @non_finite.allowed
    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.gradient(case, rules, full)

    def planes(self, case: Case, input: str, array: Array) -> Array:
        return array


class _Samples(shared.SamplingSamples):
    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return (Padding("image"),)

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        if len(shape) != 4:
            raise InputError(f"--shape must be N,C,H,W, not {shape}")
        return cases.Setup(shape, shape[2:], **attrs)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)


class _Hints(shared.SamplingHints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        grid = case.inputs["grid"]
        size = case.inputs["x"].shape[2:]
        rules = Rules()
        axes = reference.in_pixels(case, rules)
        rows, columns = (axis.value.reshape(grid.shape[:3])[index[0]] for axis in axes)

        def point(*at: int) -> str:
            pair = ", ".join(f"{g:.9g}" for g in grid[index[0], *at])
            place = shared.where(rows[at], columns[at], *size)
            return f"grid{[index[0], *at]} = ({pair}), at {place}"

        if output != "grad_x":
            return "it samples " + point(*(index[2:] if output == "out" else index[1:3]))
        pad = rules.padding(case.attrs["padding_mode"], case.attrs["align_corners"])
        padded = pad(np.stack([rows, columns]), np.reshape(size, (2, 1, 1)))[0]
        reach = 2 if case.attrs["mode"] == "bicubic" else 1
        found = shared.readers(padded[0], padded[1], index[2:], reach)
        return shared.reached_by(found, point)

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        points = np.stack([axis.value for axis in reference.in_pixels(case, Rules())], -1)
        images, *plane, _ = case.inputs["grid"].shape
        size = case.inputs["x"].shape[2:]
        return of_points(points, size, lambda at: at.reshape(images, 1, *plane))


GRID_SAMPLE = Operator(
    "grid_sample",
    _Signature(
        inputs={
            "x": FEATURE_MAP,
            "grid": Tensor(
                (*_POINT, 2), "coordinate", meaning="column, then row; the map is −1 to 1"
            ),
        },
        returns={"out": Tensor(("image", "channel", *_POINT[1:]), layout=True)},
        attributes=(
            Attribute("mode", str, "bilinear", choices=cases.MODES, suspects=cases.MODES),
            Attribute(
                "padding_mode", str, "zeros", choices=cases.PADDINGS, suspects=cases.PADDINGS
            ),
            Attribute("align_corners", bool, False, suspects=(False, True)),
        ),
    ),
    _Reference(
        conventions={
            "torch": Convention(Rules()),
            "onnxruntime": _ROUNDS_FIRST,
            "openvino": _ROUNDS_FIRST,
        }
    ),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, cases.ROLES, cases.FACTORS),
    _Hints(
        faults=faults.FAULTS,
        separable={
            "out": (*_POINT, "channel"),
            "grad_x": ("image", "channel"),
            "grad_grid": _POINT,
        },
        variations=faults.VARIATIONS,
    ),
)
