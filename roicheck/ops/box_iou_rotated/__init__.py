"""box_iou_rotated: the IoU of each rotated box of one set with each of another."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.hints import Hints
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Convention, Cost
from roicheck.core.samples import Chooser, Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Tensor
from roicheck.core.validation import require_all
from roicheck.ops.box_iou_rotated import cases, facts, faults
from roicheck.ops.box_iou_rotated.reference import Rules, clockwise_boxes, pairwise_iou, shared_area
from roicheck.ops.boxes import require_finite_areas
from roicheck.references.formula import Formula

_IS_SIDE = np.array([False, False, True, True, False])


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        self.measure(attrs, inputs)
        for name, boxes in inputs.items():
            require_finite_areas(name, boxes)
            rule = "a box is cx, cy, w, h, angle, with w ≥ 0 and h ≥ 0"
            require_all((boxes >= 0) | ~_IS_SIDE, name, boxes, rule)
        return attrs


class _Reference(Formula):
    def cost(self, case: Case) -> Cost:
        pairs = math.prod(len(boxes) for boxes in case.inputs.values())
        return Cost(300 * pairs, 16 * pairs)

    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return {"out": pairwise_iou(case, rules, full)}


class _Samples(Samples):
    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return Padding("first box"), Padding("second box")

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        return cases.pairs(cases.scattered(count, count, (10, 200), 1024), **attrs)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def varied(self, case: Case, turn: int) -> Case:
        """Roll the rows, and narrow the second set of boxes so that a single pair changes too."""
        a, b = (np.roll(case.inputs[name], turn, 0) for name in case.signature.inputs)
        b[:, 2] *= 1 - 1 / (turn + 7)
        return case.with_inputs(boxes_a=a, boxes_b=b)

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Move the first box to the origin; then round the angles, the centres or the sides."""
        boxes = case.inputs
        if len(boxes["boxes_a"]):
            centre = boxes["boxes_a"][0] * np.array([1, 1, 0, 0, 0], case.dtype)
            yield case.with_inputs(**{name: rows - centre for name, rows in boxes.items()})
        for columns in ([4], [0, 1], [2, 3]):
            chosen = np.isin(np.arange(5), columns)
            rounded = {k: np.where(chosen, np.round(rows), rows) for k, rows in boxes.items()}
            yield case.with_inputs(**rounded)


class _Hints(Hints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        a, b = clockwise_boxes(self.narrow(case, output, index)[0])
        first, second = (
            f"{name}[{at}] ({', '.join(map(str, case.inputs[name][at]))})"
            for name, at in zip(case.signature.inputs, index, strict=True)
        )
        areas = f"areas of {a[2, 0] * a[3, 0]:.6g} and {b[2, 0] * b[3, 0]:.6g}"
        return f"{first} and {second} have {areas}, and share {shared_area(a, b)[0]:.6g}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        return facts.of_pairs(case.inputs["boxes_a"], case.inputs["boxes_b"])

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        rows = zip(case.signature.inputs, index, strict=True)
        pair = {name: case.inputs[name][[row]] for name, row in rows}
        return case.with_inputs(**pair), (0, 0)


_MEANING = "each row is cx, cy, w, h and an angle in radians"

BOX_IOU_ROTATED = Operator(
    "box_iou_rotated",
    _Signature(
        inputs={
            "boxes_a": Tensor(("first box", 5), "coordinate", grad=False, meaning=_MEANING),
            "boxes_b": Tensor(("second box", 5), "coordinate", grad=False, meaning=_MEANING),
        },
        returns={"out": Tensor(("first box", "second box"), "coordinate", grad=False)},
        attributes=(Attribute("clockwise", bool, True, suspects=(False, True)),),
    ),
    _Reference(conventions={"mmcv": Convention(Rules())}),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, factors=cases.FACTORS),
    _Hints(faults=faults.FAULTS),
)
