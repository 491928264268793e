"""The covering design of the built-in operators, and the faults that only its cases show."""

import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import answer, judge, standard

from roicheck.checks import admission
from roicheck.checks.verify import verify
from roicheck.core.factors import PAST_12_BITS, PAST_16_BITS
from roicheck.core.request import Request
from roicheck.core.validation import make_case
from roicheck.ops import OPERATORS, TARGETS
from roicheck.runtime.harness import Harness

each_operator = pytest.mark.parametrize("op", OPERATORS.values(), ids=str)


def designed(op, kind=""):
    return [f"{op}/{name}" for name in OPERATORS[op].samples.factors.cases if kind in name]


def levels_of(op):
    factors = op.samples.factors
    return [factors.levels_of(name) for name in factors.cases]


def verdict(name, kernel, case, request=None, **constants):
    impl = Harness(SimpleNamespace(**{name: kernel}, **constants), "test", "cpu")
    return verify(request or Request(), impl, TARGETS[name], case, diagnose=False)


@each_operator
def test_every_wanted_size_is_in_a_case_of_the_plain_mode(op):
    factors = op.samples.factors
    modes = {name: factors.attributes[name][0] for name in factors.modes.split()}
    cases = [levels for levels in levels_of(op) if modes.items() <= levels.items()]
    for axis, span in factors.axes.items():
        assert not span.long or any(levels[axis] == span.long for levels in cases)
    for group in factors.tiles:
        for a, b in itertools.combinations(group.split(), 2):
            assert any(128 < levels[a] < 192 > levels[b] > 128 for levels in cases)
    for axis in factors.lone.split():
        assert any([a for a in factors.axes if levels[a] == 1] == [axis] for levels in cases)


@each_operator
def test_every_extreme_meets_every_attribute_level(op):
    factors, cases = op.samples.factors, levels_of(op)
    for (factor, extremes), (name, own) in itertools.product(
        factors.extremes.items(), factors.attributes.items()
    ):
        wanted = itertools.product(
            extremes[1:], own[:1] if factors.avoids.get(factor) == name else own
        )
        assert set(wanted) <= {(levels[factor], levels[name]) for levels in cases}


@each_operator
def test_the_tensors_have_the_long_sizes_and_stay_small(op):
    sizes = set()
    for case in map(standard, designed(op.name)):
        assert max(map(math.prod, case.shapes)) < 400_000
        sizes.update(*case.shapes, op.samples.sizes(case).values())
    wanted = {span.long for span in op.samples.factors.axes.values()}
    assert wanted & {PAST_12_BITS, PAST_16_BITS} <= sizes


def test_a_dropped_tail_stands_out_of_a_long_sum():
    """The bound on a sum of 65,603 terms of one size would hide the last 67."""
    (case,) = (
        case
        for case in map(standard, designed("deform_conv2d", "long"))
        if case.inputs["weight"].shape[1] == PAST_16_BITS
    )
    x = case.inputs["x"].copy()
    x[:, 2**16 :] = 0
    wrong = answer("deform_conv2d", case.with_inputs(x=x))
    assert verdict("deform_conv2d", lambda **_: wrong, case).failures == ["reference"]


def test_the_maximum_of_a_window_comes_after_its_first_4096_values():
    case = standard(designed("roi_pool", "long")[-1])
    assert answer("roi_pool", case).item() > case.inputs["x"].ravel()[:4096].max()


def test_a_mode_with_a_narrow_range_fails():
    def kernel(case):
        most = 65504 if case.attrs["mode"] == "bicubic" else np.inf
        return answer("grid_sample", case.with_inputs(x=case.inputs["x"].clip(-most, most)))

    cases = map(standard, designed("grid_sample", "extreme"))
    assert any(judge("grid_sample", case, kernel).failed for case in cases)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_point_that_overflows_in_pixels_gives_zero(mode):
    inputs = {"x": np.ones((1, 1, 4, 4), np.float32), "grid": np.float32([[[[3e38, 0]]]])}
    case = make_case("", OPERATORS["grid_sample"], {"mode": mode}, inputs)
    assert judge("grid_sample", case, np.zeros((1, 1, 1, 1), np.float32)).status == "pass"
    assert judge("grid_sample", case, np.full((1, 1, 1, 1), np.nan, np.float32)).failed


# Heavy cases


@pytest.mark.parametrize("name", ["roi_align", "unpool", "grid_sample", "distribute_fpn_proposals"])
def test_only_a_slow_kernel_is_spared_the_heavy_cases(name, monkeypatch):
    """The clock stands still, but for a time that each call takes in proportion to its arrays."""
    clock = SimpleNamespace(now=0.0, rate=0.0)
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def kernel(call, **_):
        clock.now += 0.01 + clock.rate * sum(map(math.prod, call.case.shapes))
        return answer(name, call.case)

    case = standard(designed(name, "long")[0])
    for seconds, status in ((2, "pass"), (20, "skip")):
        clock.rate = seconds / sum(map(math.prod, case.shapes))
        assert verdict(name, kernel, case, Request(checks=("reference",))).status == status


def test_no_many_leaves_out_the_long_cases_alone():
    def kernel(call, **_):
        return answer("unpool", call.case)

    for kind, status in (("long", "skip"), ("tiled", "pass")):
        case = standard(designed("unpool", kind)[0])
        assert verdict("unpool", kernel, case, ACCEPTS="no-many").status == status


# Boxes in 16 bits


def nms_in(dtype):
    """An nms of two boxes that computes in `dtype`, or else in that of the boxes."""

    def nms(boxes, scores, groups, iou_threshold):
        a, b = boxes.astype(dtype or boxes.dtype)
        with np.errstate(all="ignore"):
            shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
            union = (a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared
            return np.argsort(-scores)[: 1 if shared / union > iou_threshold else 2]

    return nms


def twin_boxes():
    inputs = {"boxes": np.float32([[0, 0, 182, 182]] * 2), "scores": np.float32([0.9, 0.8])}
    case = make_case("", OPERATORS["nms"], {"iou_threshold": 0.5}, inputs | {"groups": np.zeros(2)})
    return replace(case, variants=standard("nms/large_boxes").variants)


@pytest.mark.parametrize("constants", [{}, {"NARROW_BOXES": True}, {"ACCEPTS": "float16"}])
def test_areas_that_overflow_float16_fail(constants):
    assert verdict("nms", nms_in(None), twin_boxes(), **constants).failures == ["float16"]
    assert verdict("nms", nms_in(np.float32), twin_boxes(), **constants).status == "pass"


@pytest.mark.parametrize("constants", [{"NARROW_BOXES": False}, {"ACCEPTS": "no-float16"}])
def test_a_plug_in_may_opt_out_of_16_bit_boxes(constants):
    assert verdict("nms", nms_in(None), twin_boxes(), **constants).status == "pass"


def test_a_kernel_may_refuse_16_bit_boxes():
    def nms(boxes, scores, groups, iou_threshold):
        assert boxes.dtype == np.float32
        return [scores.argmax()]

    result = verdict("nms", nms, twin_boxes(), ACCEPTS="all")
    assert result.status == "pass" and "it refuses float16 boxes" in " ".join(result.notes)


@pytest.mark.parametrize(("error", "status"), [(0, "pass"), (0.002, "fail")])
def test_an_output_may_be_rounded_to_the_type_of_the_boxes(error, status):
    def box_iou_rotated(call, boxes_a, **_):
        off = error * (boxes_a.dtype == np.float16)
        return (answer("box_iou_rotated", call.case) * (1 + off)).astype(boxes_a.dtype)

    case, request = standard("box_iou_rotated/awkward"), Request(checks=("float16",))
    assert verdict("box_iou_rotated", box_iou_rotated, case, request).status == status
