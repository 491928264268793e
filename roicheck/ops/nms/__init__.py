"""nms: keep each box unless a kept box of its group, with a higher score, overlaps it too much."""

from collections.abc import Iterator, Mapping

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.hints import Hints
from roicheck.core.model import Case, Operator
from roicheck.core.reference import Convention, Cost
from roicheck.core.samples import Chooser, Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Tensor
from roicheck.core.validation import require_all, require_finite, whole_numbers
from roicheck.errors import InputError
from roicheck.ops.boxes import require_finite_areas
from roicheck.ops.nms import cases, faults
from roicheck.ops.nms.overlap import iou
from roicheck.ops.nms.reference import Rules, compared_pairs, padded, suppress
from roicheck.references.formula import Formula

_FEW_PAIRS, _WORK_PER_PAIR = 4e7, 500


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        self.measure(attrs, inputs)
        boxes = inputs["boxes"]
        require_finite("scores", inputs["scores"])
        require_finite_areas("boxes", boxes)
        upright = boxes >= boxes[:, [0, 1, 0, 1]]
        require_all(upright, "boxes", boxes, "a box is x1, y1, x2, y2, with x1 ≤ x2 and y1 ≤ y2")
        if not 0 <= attrs["iou_threshold"] <= 1:
            raise InputError(f"iou_threshold must be from 0 to 1, not {attrs['iou_threshold']}")
        return attrs

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Default to one group, and turn a saved mask or short list into a padded `keep`."""
        if "scores" not in inputs:
            return
        boxes = inputs["scores"].size
        inputs.setdefault("groups", np.zeros(boxes, np.int32))
        if "keep" not in expected or expected["keep"].ndim != 1:
            return
        keep = expected["keep"]
        # Three indices or more cannot all be 0 or 1, so such a list is a mask.
        is_mask = keep.dtype == bool or (boxes > 2 and np.isin(keep, (0, 1)).all())
        if is_mask and len(keep) == boxes:
            order = Rules().order(inputs["scores"].astype(np.float64).ravel())
            keep = order[keep[order] != 0]
        if len(keep) <= boxes:
            expected["keep"] = padded(whole_numbers("expected/keep", keep), boxes)

    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """Accept a list of only the kept indices, in any integer dtype, and pad it with −1."""
        boxes, int32 = len(case.inputs["boxes"]), np.iinfo(np.int32)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            return array
        # Clip, because a wrong index could wrap round to the right one in int32.
        return padded(array.astype(np.float64).clip(int32.min, int32.max), max(boxes, len(array)))

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return ("position",) if array == "keep" else super().axes(case, array)


class _Reference(Formula):
    def cost(self, case: Case) -> Cost:
        """The cost is quadratic, but with many boxes only the pairs that nearly coincide count."""
        pairs = len(case.inputs["boxes"]) ** 2
        if pairs < _FEW_PAIRS:
            return Cost(10 * pairs)
        with np.errstate(all="ignore"):
            return Cost(min(10 * pairs, pairs + 1e9) + _WORK_PER_PAIR * compared_pairs(case))

    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return {"keep": suppress(case, rules, full)}


class _Samples(Samples):
    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        return cases.detections(cases.crowd(count), **attrs)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def varied(self, case: Case, turn: int) -> Case:
        """Roll boxes and scores in opposite directions, to change both ranking and indices."""
        shifts = {"boxes": turn, "groups": turn, "scores": -turn}
        return case.with_inputs(**{k: np.roll(case.inputs[k], by, 0) for k, by in shifts.items()})

    def simplifications(self, case: Case) -> Iterator[Case]:
        boxes, scores, groups = (case.inputs[name] for name in case.signature.inputs)
        # A failure needs a few boxes that may be far apart in the list, so delete ranges from the
        # middle as well as from the ends.
        for step in (1 << power for power in reversed(range(len(boxes).bit_length() - 1))):
            for start in range(0, len(boxes), step):
                gap = slice(start, start + step)
                yield case.with_inputs(**{k: np.delete(a, gap, 0) for k, a in case.inputs.items()})
        yield case.with_inputs(groups=np.zeros_like(groups))
        yield case.with_inputs(groups=np.unique(groups, return_inverse=True)[1])
        yield case.with_inputs(boxes=np.round(boxes))
        ranks = np.unique(scores.astype(np.float64), return_inverse=True)[1]
        yield case.with_inputs(scores=(ranks + 1).astype(scores.dtype))


class _Hints(Hints):
    def explain_error(self, case: Case, output: str, index: Index, got: Array, value: Array) -> str:
        earlier = value[: index[0]]
        rivals = (int(box) for box in (got[index], value[index]) if box != -1)
        return "; ".join(_standing(case, box, earlier[earlier >= 0]) for box in rivals)

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        boxes, scores, groups = (case.inputs[name] for name in case.signature.inputs)
        return {
            "there are several groups": len(np.unique(groups)) > 1,
            "two scores are equal": len(np.unique(scores.astype(np.float64))) < len(scores),
            "the scores are not sorted": bool((scores[1:] > scores[:-1]).any()),
            "a box has no area": bool((boxes[:, 2:] == boxes[:, :2]).any()),
            "two boxes are identical": len(np.unique(boxes, axis=0)) < len(boxes),
        }


def _standing(case: Case, box: int, kept: Array) -> str:
    """Describe why a box is kept or suppressed, given the boxes kept before it."""
    boxes, scores, groups = (case.inputs[name] for name in case.signature.inputs)
    if not 0 <= box < len(boxes):
        return f"there is no box {box}"
    if box in kept:
        return f"box {box} is already in the list"
    subject = f"box {box} (score {float(scores[box]):.9g}, group {groups[box]})"
    rivals, corners = kept[groups[kept] == groups[box]], boxes.T.astype(np.float64)
    with np.errstate(invalid="ignore"):
        ratios = iou(corners[:, [box]], corners[:, rivals], case.attrs["pixel_offset"])
    if not (ratios > 0).any():
        return f"{subject} overlaps no kept box of its group"
    most, limit = np.nanargmax(ratios), case.attrs["iou_threshold"]
    return f"{subject} has IoU {ratios[most]:.9g} with kept box {rivals[most]}, against {limit:g}"


_ANY_TIE_ORDER = Convention(Rules(any_tie_order=True), "equal scores are visited in any order")

NMS = Operator(
    "nms",
    _Signature(
        inputs={
            "boxes": Tensor(
                "box 4", "coordinate", grad=False, meaning="each row is x1, y1, x2, y2"
            ),
            "scores": Tensor("box", grad=False),
            "groups": Tensor("box", "int", meaning="only boxes of one group suppress each other"),
        },
        returns={"keep": Tensor("box", "int", meaning="the kept boxes by falling score, then -1s")},
        attributes=(
            Attribute("iou_threshold", float),
            Attribute("pixel_offset", bool, False, suspects=(False, True)),
        ),
    ),
    _Reference(
        conventions={
            "torchvision": Convention(Rules()),
            "openvino": Convention(
                Rules(np.greater_equal), "an IoU equal to the threshold suppresses"
            ),
            **dict.fromkeys(("paddle", "mnn", "mmcv"), _ANY_TIE_ORDER),
        }
    ),
    _Samples(cases.STANDARD, cases.LARGE, roles=cases.ROLES, factors=cases.FACTORS),
    _Hints(faults=faults.FAULTS, variations=faults.VARIATIONS),
)
