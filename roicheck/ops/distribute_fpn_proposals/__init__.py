"""distribute_fpn_proposals: sort boxes, stably, by the pyramid level that suits their size."""

from collections.abc import Mapping

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.hints import Hints
from roicheck.core.model import Case, Operator
from roicheck.core.reference import Convention
from roicheck.core.samples import Chooser, Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Spec, Tensor
from roicheck.core.validation import require_all
from roicheck.errors import InputError
from roicheck.ops.boxes import BOXES, normalise, require_boxes
from roicheck.ops.distribute_fpn_proposals import cases, faults, reference
from roicheck.references.formula import Formula

_MOST_LEVELS = 64
_AXES = {
    "sorted_rois": ("position", "coordinate"),
    "restore_index": ("box", "column"),
}


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        owners = inputs["batch_index"]
        images = attrs["num_images"] or int(owners.max(initial=0)) + 1
        require_boxes(inputs["rois"], owners, images)
        ordered = np.diff(owners, prepend=0) >= 0
        require_all(ordered, "batch_index", owners, "the boxes must be sorted by image")
        if not 0 <= attrs["max_level"] - attrs["min_level"] < _MOST_LEVELS:
            raise InputError(f"min_level to max_level must span 1 to {_MOST_LEVELS} levels")
        if attrs["refer_scale"] <= 0:
            raise InputError(f"refer_scale must be above 0, not {attrs['refer_scale']}")
        return attrs | {"num_images": images}

    def outputs(self, case: Case) -> dict[str, Spec]:
        boxes, int32 = len(case.inputs["rois"]), np.dtype(np.int32)
        levels = case.attrs["max_level"] - case.attrs["min_level"] + 1
        return {
            "sorted_rois": Spec((boxes, 4), case.dtype),
            "restore_index": Spec((boxes, 1), int32),
            "rois_num_per_level": Spec((levels, case.attrs["num_images"]), int32),
        }

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Accept any saved form of the boxes' images, and drop an image column of sorted_rois."""
        attrs["num_images"] = normalise(inputs, attrs["num_images"])
        if np.shape(expected.get("sorted_rois", 0))[1:] == (5,):
            expected["sorted_rois"] = expected["sorted_rois"][:, 1:]

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return _AXES.get(array) or super().axes(case, array)


class _Reference(Formula):
    def forward(self, case: Case, rules: reference.Rules, full: bool) -> Answer:
        return reference.distribute(case, rules, full)


class _Samples(Samples):
    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        given = {name: value for name, value in attrs.items() if value is not None}
        return cases.proposals(cases.realistic(count), **given)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def sizes(self, case: Case) -> dict[str, int]:
        return {"box": len(case.inputs["rois"]), "image": case.attrs["num_images"]}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        rois, owners = case.inputs["rois"], case.inputs["batch_index"]
        if dimension == "box":
            return case.with_inputs(rois=rois.take(part, 0), batch_index=owners.take(part))
        kept = np.isin(owners, part)
        fewer = case.with_inputs(rois=rois[kept], batch_index=owners[kept] - part.start)
        return fewer.with_attrs(num_images=len(part))


class _Hints(Hints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        if output == "rois_num_per_level":
            return f"levels are counted from min_level, which is {case.attrs['min_level']}"
        rules = reference.Rules()
        levels = reference.levels_of(case, rules)
        box = index[0] if output == "restore_index" else rules.order(levels)[index[0]]
        corners = ", ".join(f"{v:g}" for v in case.inputs["rois"][box])
        return f"box {box} ({corners}) belongs to level {case.attrs['min_level'] + levels[box]}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        rules, owners = reference.Rules(), case.inputs["batch_index"]
        sides = case.inputs["rois"][:, 2:] - case.inputs["rois"][:, :2]
        wider = case.with_attrs(min_level=-_MOST_LEVELS, max_level=2 * _MOST_LEVELS)
        levels = reference.levels_of(wider, rules) - _MOST_LEVELS
        lowest, highest = case.attrs["min_level"], case.attrs["max_level"]
        return {
            "a box is inverted": bool((sides < 0).any()),
            "a box has a side of 0": bool((sides == 0).any()),
            "a box is too small for min_level": bool((levels < lowest).any()),
            "a box is too large for max_level": bool((levels > highest).any()),
            "a level has no box": len(set(levels.clip(lowest, highest))) <= highest - lowest,
            "an image has no box": len(set(owners)) < case.attrs["num_images"],
        }


DISTRIBUTE_FPN_PROPOSALS = Operator(
    "distribute_fpn_proposals",
    _Signature(
        inputs=BOXES,
        returns={
            "sorted_rois": BOXES["rois"],
            "restore_index": Tensor("box 1", "int"),
            "rois_num_per_level": Tensor("level image", "int"),
        },
        attributes=(
            Attribute("min_level", int),
            Attribute("max_level", int),
            Attribute("refer_level", int, suspects=(4,)),
            Attribute("refer_scale", float, suspects=(224.0,)),
            Attribute("pixel_offset", bool, True, suspects=(False, True)),
            Attribute("num_images", int, derived=True, least=1),
        ),
    ),
    _Reference(conventions={"paddle": Convention(reference.Rules())}),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, factors=cases.FACTORS),
    _Hints(faults=faults.FAULTS, variations=faults.VARIATIONS),
)
