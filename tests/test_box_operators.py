"""nms and box_iou_rotated: every legal answer is accepted, and no other."""

import itertools
import math
import os
from fractions import Fraction

import numpy as np
import pytest
from helpers import accepts, answer, judge, standard

import roicheck
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.validation import make_case
from roicheck.ops import OPERATORS, TARGETS
from roicheck.references.compare import compare

pytestmark = pytest.mark.usefixtures("in_process")

SEEDS = range(int(os.environ.get("ROICHECK_TEST_SEEDS", 6)))


def nms_case(boxes, scores=None, groups=None, dtype=np.float32, **attrs):
    scores = -np.arange(len(boxes)) if scores is None else scores
    inputs = {
        "boxes": np.array(boxes, dtype),
        "scores": np.array(scores, dtype),
        "groups": np.array(groups or [0] * len(boxes)),
    }
    return make_case("nms/test", OPERATORS["nms"], {"iou_threshold": 0.5} | attrs, inputs)


def spans(*ends):
    return [(left, 0, right, 1) for left, right in ends]


def accepted_lists(case, convention="torchvision"):
    """Of every list of distinct boxes."""
    count, target = len(case.inputs["boxes"]), TARGETS["nms"]
    expected = target.answer(case, target.rules(convention))["keep"]
    lists = (p for size in range(count + 1) for p in itertools.permutations(range(count), size))
    return {
        kept
        for kept in lists
        if not compare({"keep": np.int32([*kept, *[-1] * count][:count])}, "keep", expected).failed
    }


def test_nms_worked_by_hand():
    boxes = [(0, 0, 10, 10), (2, 0, 12, 10), (4, 0, 14, 10), (2, 0, 12, 10)]
    case = nms_case(boxes, [0.9, 0.8, 0.7, 0.75], [0, 0, 0, 1])
    assert answer("nms", case).tolist() == [0, 3, 2, -1]


@pytest.mark.parametrize(
    ("boxes", "attrs", "convention", "legal"),
    [
        (spans((0, 10), (0, 5)), {}, "torchvision", {(0, 1)}),
        (spans((0, 10), (0, 5)), {}, "openvino", {(0,)}),
        (spans((0, 10), (0, 5)), {"pixel_offset": True}, "torchvision", {(0,)}),
        (spans((0, 10), (0, 3)), {"iou_threshold": 0.3}, "torchvision", {(0,), (0, 1)}),
        (spans((0, 10), (0, 3.0001)), {"iou_threshold": 0.3}, "torchvision", {(0,)}),
        (spans((0, 10), (0, 2.9999)), {"iou_threshold": 0.3}, "torchvision", {(0, 1)}),
        (spans((1, 1), (1, 1)), {"iou_threshold": 0}, "torchvision", {(0, 1)}),
        (spans((0, 1), (1, 2)), {"iou_threshold": 0}, "torchvision", {(0, 1)}),
        # The third box stays exactly if the second goes.
        (spans((0, 10), (0, 3), (0, 2)), {"iou_threshold": 0.3}, "torchvision", {(0, 1), (0, 2)}),
    ],
)
def test_nms_at_its_threshold(boxes, attrs, convention, legal):
    assert accepted_lists(nms_case(boxes, **attrs), convention) == legal


def legal_lists(ends, scores, groups, threshold, any_tie_order):
    """From the definition, in fractions, for a threshold that no float holds."""

    def iou(i, j):
        (a, b), (c, d) = ends[i], ends[j]
        shared = max(min(b, d) - max(a, c), 0)
        return Fraction(shared, b - a + d - c - shared) if groups[i] == groups[j] else 0

    def outcomes(kept, waiting):
        if not waiting:
            return {kept}
        best = [box for box in waiting if scores[box] == max(scores[b] for b in waiting)]
        found = set()
        for box in best if any_tie_order else best[:1]:
            most = max((iou(box, other) for other in kept), default=0)
            rest = [other for other in waiting if other != box]
            found |= outcomes((*kept, box), rest) if most <= threshold else set()
            found |= outcomes(kept, rest) if most >= threshold else set()
        return found

    return outcomes((), list(range(len(ends))))


@pytest.mark.parametrize("convention", ["torchvision", "paddle"])
def test_nms_accepts_just_what_the_definition_allows(convention):
    several = 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        for _ in range(4):
            left, width, scores = rng.integers([[0], [1], [0]], [[3], [4], [2]], (3, 4)).tolist()
            ends = [(x, x + w) for x, w in zip(left, width, strict=True)]
            groups = (rng.random(4) < 0.15).astype(int).tolist()
            case = nms_case(spans(*ends), scores, groups, iou_threshold=1 / 3)
            legal = legal_lists(ends, scores, groups, Fraction(1, 3), convention == "paddle")
            assert accepted_lists(case, convention) == legal
            several += len(legal) > 1
    assert several >= len(SEEDS)


@pytest.mark.parametrize(
    ("returned", "passes"),
    [
        ([0, 2], True),
        (np.array([0, 2], np.uint8), True),
        (np.array([0, 2, -1]), True),
        (np.array([0, 2 + 2**32]), False),
        (np.array([0, -1, 2]), False),
        (np.array([0, 2, 2]), False),
        (np.array([0, 2, -1, -1]), False),
        (np.array([0.0, 2.0]), False),
        (np.array([True, False, True]), False),
        ([], False),
    ],
    ids=str,
)
def test_a_plugin_may_return_just_the_kept_indices(returned, passes):
    result = judge("nms", nms_case(spans((0, 9), (1, 9), (20, 29))), returned, checks=["reference"])
    assert result.status == ("pass" if passes else "fail")


def test_a_failure_of_nms_says_what_decides_the_first_wrong_place():
    said = judge("nms", nms_case(spans((0, 10), (0, 8), (20, 29))), [0, 1, 2]).diagnosis[0]
    assert "position 1: got 1, expected 2" in said
    assert "box 1 (score -1, group 0) has IoU 0.8 with kept box 0, against 0.5" in said


def rotated_case(a, b, **attrs):
    inputs = {"boxes_a": np.array([a], float), "boxes_b": np.array([b], float)}
    return make_case("box_iou_rotated/test", OPERATORS["box_iou_rotated"], attrs, inputs)


@pytest.mark.parametrize(
    ("a", "b", "clockwise", "iou"),
    [
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), True, math.sqrt(0.5)),
        ((3, 4, 6, 2, 1), (3, 4, 2, 6, 1 + math.pi / 2), True, 1),
        ((0, 0, 4, 2, 0), (1, 0, 4, 2, math.pi), True, 0.6),
        ((0, 0, 20, 4, math.pi / 4), (5, 5, 1, 1, 0), True, 1 / 80),
        ((0, 0, 20, 4, math.pi / 4), (5, 5, 1, 1, 0), False, 0),
        ((0, 0, 0, 2, 0), (0, 0, 0, 2, 0), True, 0),
    ],
)
def test_rotated_iou_worked_by_hand(a, b, clockwise, iou):
    got = answer("box_iou_rotated", rotated_case(a, b, clockwise=clockwise))
    assert got.item() == pytest.approx(iou, abs=1e-14)


def test_rotated_iou_is_symmetric():
    for case in draw_cases(OPERATORS["box_iou_rotated"], seed=2, count=40):
        a, b = case.inputs.values()
        swapped = answer("box_iou_rotated", case.with_inputs(boxes_a=b, boxes_b=a))
        assert accepts("box_iou_rotated", case, swapped.T), case.id


@pytest.mark.parametrize("name", ["awkward", "identical", "quarter_turns", "slid", "normalised"])
def test_coincident_edges_excuse_nothing(name):
    case = standard(f"box_iou_rotated/{name}")
    target = TARGETS["box_iou_rotated"]
    expected = target.answer(case, target.rules("mmcv"))["out"]
    assert expected.freedom is None
    assert expected.bound.max() < 3e-5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nms_case([(4, 0, 3, 1)]), r"boxes\[0, 2\] is 3.0; .* x1 ≤ x2"),
        (lambda: nms_case([(0, 0, 1e30, 1)]), "an area could overflow"),
        (lambda: nms_case(spans((0, 1)), [math.nan]), r"scores\[0\] is nan"),
        (lambda: nms_case(spans((0, 1)), [1, 2]), "scores has shape"),
        (lambda: nms_case(spans((0, 1)), iou_threshold=50), "from 0 to 1"),
        (lambda: rotated_case((0, 0, 1, -1, 0), (0, 0, 1, 1, 0)), r"boxes_a\[0, 3\] is -1.0"),
        (lambda: rotated_case((0, 0, 1, 1, 0), (0, 0, 1, 1, math.inf)), r"boxes_b\[0, 4\] is inf"),
    ],
)
def test_invalid_input_is_named(build, message):
    with pytest.raises(roicheck.InputError, match=message):
        build()


def test_the_standard_suite_finds_torchvisions_defects():
    pytest.importorskip("torchvision")
    defects = {
        "far_groups": "shifting their boxes",
        "negative_coordinates": "shifting their boxes",
        "many_tied": "equal scores are visited in any order",
        **dict.fromkeys(["many_nearly_identical", "many_quarter_turns", "many_slid"], "and share"),
        "box_iou_rotated/normalised": "and share",
    }
    results = roicheck.run(
        "nms",
        "box_iou_rotated",
        impl="torchvision",
        cases=[*defects, "awkward"],
        checks="reference",
    )
    assert [r.case for r in results if not r.failed] == ["nms/awkward", "box_iou_rotated/awkward"]
    for name, said in defects.items():
        (result,) = (r for r in results if r.case.endswith(name))
        assert said in " ".join(result.diagnosis)
