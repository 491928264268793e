"""ms_deform_attn: each query's head is a weighted sum of samples from several maps."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Convention, Cost
from roicheck.core.samples import Chooser, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Sizes, Tensor
from roicheck.core.validation import require_all
from roicheck.errors import InputError
from roicheck.ops.ms_deform_attn import cases, faults, reference
from roicheck.ops.ms_deform_attn.reference import Rules
from roicheck.ops.sampling import operator as shared
from roicheck.ops.sampling.facts import of_points
from roicheck.references import non_finite

_POINT = ("image", "query", "head", "level", "point")


class _Signature(Signature):
    def measure(self, attrs: Attrs, inputs: Arrays) -> Sizes:
        sizes = super().measure(attrs, inputs)
        return sizes | {"channel": sizes["head"] * sizes["depth"]}

    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        attrs = super().complete(attrs, inputs)
        value, shapes = inputs["value"], inputs["spatial_shapes"]
        shared.require_filled("value", value, 0)
        shared.require_filled("weights", inputs["weights"], 0, 1)
        require_all(shapes >= 1, "spatial_shapes", shapes, "it must be at least 1")
        if (pixels := sum(map(math.prod, shapes.tolist()))) != value.shape[1]:
            raise InputError(f"spatial_shapes counts {pixels} pixels; value has {value.shape[1]}")
        shared.require_in_range("locations", inputs["locations"], int(shapes.max()))
        return attrs

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Check and drop mmcv's level_start_index, which follows from the levels' shapes."""
        if "level_start_index" in inputs and np.ndim(inputs.get("spatial_shapes", 0)) == 2:
            starts = Rules().starts(inputs["spatial_shapes"].prod(1))
            if not np.array_equal(inputs.pop("level_start_index"), starts):
                raise InputError(f"level_start_index must be {starts.tolist()}, for these shapes")

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return (*_POINT, "component") if array.endswith("locations") else super().axes(case, array)


class _Reference(shared.SamplingReference):
    def cost(self, case: Case) -> Cost:
        heads, depth = case.inputs["value"].shape[2:]
        work, scratch = self.with_points(case, case.inputs["weights"].size, depth)
        return Cost(work, scratch / heads)

    @non_finite.allowed
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.forward(case, rules, full)

    @non_finite.allowed
    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.gradient(case, rules, full)

    def planes(self, case: Case, input: str, array: Array) -> Array:
        """A plane is an image's channel, or the weights of one query's head."""
        if input == "value":
            return array.reshape(*array.shape[:2], math.prod(array.shape[2:])).swapaxes(1, 2)
        heads = case.inputs["value"].shape[2]
        return array.reshape(-1, heads, math.prod(array.shape[2:]) // heads)


class _Samples(shared.SamplingSamples):
    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return Padding("query"), Padding("image", is_often_long=False)

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        if len(shape) != 4:
            raise InputError(f"--shape must be N,S,heads,D, not {shape}")
        return cases.invented(shape, queries=count)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def sizes(self, case: Case) -> Sizes:
        derived = ("pixel", "channel")
        return {axis: size for axis, size in super().sizes(case).items() if axis not in derived}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """Cut a dimension, and with it the pixels or the output channels that depend on it."""
        smaller = super().keep(case, dimension, part)
        value = case.inputs["value"]
        if dimension == "level":
            starts = np.append(0, case.inputs["spatial_shapes"].prod(1).cumsum())
            return smaller.with_inputs(value=value[:, starts[part.start] : starts[part.stop]])
        if dimension in ("head", "depth") and case.has_output_gradients:
            channels = np.arange(math.prod(value.shape[2:])).reshape(value.shape[2:])
            kept = channels.take(part, int(dimension == "depth")).ravel()
            return smaller.with_inputs(grad_out=case.inputs["grad_out"][:, :, kept])
        return smaller

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Halve the levels' heights, widths or both; then round the locations."""
        shapes, value = case.inputs["spatial_shapes"], case.inputs["value"]
        for axes in ((2, 2), (2, 1), (1, 2)):
            halved = -(-shapes // axes)
            yield case.with_inputs(spatial_shapes=halved, value=value[:, : halved.prod(1).sum()])
        yield from super().simplifications(case)


class _Hints(shared.SamplingHints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        shapes, depth = case.inputs["spatial_shapes"], case.inputs["value"].shape[3]
        if output == "out":
            return "it is head {}, depth {}".format(*divmod(index[2], depth))
        split = case.inputs["weights"][:, :, 0].shape
        rows, columns = (
            reference.coordinates(case, Rules(), index[2], axis).value.reshape(split)[index[0]]
            for axis in (0, 1)
        )
        if output != "grad_value":
            at = (index[1], *index[3:5])
            return f"it samples {shared.where(rows[at], columns[at], *shapes[index[3]])}"
        starts = Rules().starts(shapes.prod(1))
        level = int(np.searchsorted(starts, index[1], "right")) - 1
        pixel = divmod(index[1] - int(starts[level]), int(shapes[level, 1]))
        found = shared.readers(rows[:, level], columns[:, level], pixel)
        source = shared.reached_by(found, "point {1} of query {0}".format)
        return f"that is pixel {pixel} of level {level}, and {source}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        shapes = case.inputs["spatial_shapes"]
        points = case.inputs["locations"][..., ::-1] * shapes[:, None] - 0.5
        depth = case.inputs["value"].shape[3]
        return of_points(points, shapes[:, None], lambda at: at.any((3, 4)).repeat(depth, 2)) | {
            "a level is not square": bool((shapes[:, 0] != shapes[:, 1]).any()),
            "the levels differ in size": len(np.unique(shapes, axis=0)) > 1,
        }


MS_DEFORM_ATTN = Operator(
    "ms_deform_attn",
    _Signature(
        inputs={
            "value": Tensor("image pixel head depth", meaning="the levels lie end to end"),
            "spatial_shapes": Tensor("level 2", "int", meaning="each level's height and width"),
            "locations": Tensor((*_POINT, 2), "coordinate", meaning="x, then y; a map is 0 to 1"),
            "weights": Tensor(_POINT),
        },
        returns={"out": Tensor("image query channel")},
    ),
    _Reference(conventions={"mmcv": Convention(Rules())}),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, cases.ROLES, cases.FACTORS),
    _Hints(
        faults=faults.FAULTS,
        separable={
            "out": ("image", "query"),
            "grad_value": ("image", "head", "depth"),
            **dict.fromkeys(("grad_locations", "grad_weights"), ("image", "query", "head")),
        },
        variations=faults.VARIATIONS,
    ),
)
