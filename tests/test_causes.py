"""What a whole run says of a fault: its cause, or else what the failing cases share."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import answer, box_case, judge, standard

import roicheck
from roicheck.checks.diagnosis.conclusion import conclude
from roicheck.checks.verify import verify
from roicheck.core.model import Target
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import InputError, Skip
from roicheck.ops import REGISTRY, TARGETS
from roicheck.ops.grid_sample.reference import Rules, in_pixels
from roicheck.ops.temporal_shift.reference import by_clip
from roicheck.references.compare import identical
from roicheck.report import grouping
from roicheck.runtime import bundled
from roicheck.runtime.harness import Harness

pytestmark = pytest.mark.usefixtures("in_process")

F32 = np.float32


@cache
def small_cases(op):
    return [case for case in roicheck.cases(op) if case.op.reference.cost(case).work < 3e6]


def failures(name, kernel):
    """Of a kernel that is given the case."""
    impl = Harness(
        SimpleNamespace(ACCEPTS="no-all", **{name: lambda call, **_: kernel(call.case)}),
        "test",
        "cpu",
    )
    request, target = Request(checks=("reference",)), TARGETS[name]
    results = [verify(request, impl, target, c, alone=False) for c in small_cases(target.op.name)]
    conclude(results, impl)
    return [result for result in results if result.failed]


def lead(name, kernel):
    return grouping.problems(failures(name, kernel))[0].title


def roi_align_by_hand(case, steps=lambda y, x: (y, x), counts=lambda y, x: (y, x)):
    """With a chance to mix up the two axes' bin sizes, or their sample counts."""
    x, attrs = case.inputs["x"].astype(float), case.attrs
    bins, ratio = np.array([attrs["pooled_height"], attrs["pooled_width"]]), attrs["sampling_ratio"]
    out = np.zeros((len(case.inputs["rois"]), x.shape[1], *bins))
    corners = case.inputs["rois"].astype(float) * attrs["spatial_scale"] - 0.5 * attrs["aligned"]
    for k, (x1, y1, x2, y2) in enumerate(corners):
        sides = np.maximum([y2 - y1, x2 - x1], -np.inf if attrs["aligned"] else 1) / bins
        samples = counts(*([ratio, ratio] if ratio > 0 else np.ceil(sides).astype(int)))
        if min(samples) > 0:
            axes = zip((y1, x1), steps(*sides), bins, samples, x.shape[2:], strict=True)
            rows, columns = (weights(*axis) for axis in axes)
            values = rows @ x[case.inputs["batch_index"][k]] @ columns.T
            values = values.reshape(-1, bins[0], samples[0], bins[1], samples[1])
            out[k] = (np.max if attrs["mode"] == "max" else np.mean)(values, (2, 4))
    return out.astype(case.dtype)


def weights(start, step, bins, samples, size):
    at = (start + (np.arange(bins * samples) + 0.5) * step / samples)[:, None]
    return (
        np.maximum(1 - np.abs(at.clip(0, size - 1) - np.arange(size)), 0)
        * (at >= -1)
        * (at <= size)
    )


def test_the_kernel_by_hand_is_right():
    assert not failures("roi_align", roi_align_by_hand)


def test_rows_stepped_by_the_bin_width():
    title = lead("roi_align", lambda case: roi_align_by_hand(case, steps=lambda y, x: (x, x)))
    assert "bin" in title and "width" in title


def test_the_sample_count_of_x_used_for_y():
    title = lead("roi_align", lambda case: roi_align_by_hand(case, counts=lambda y, x: (x, x)))
    assert "count" in title and "float16" not in title


def test_corners_floored_and_ceiled():
    def kernel(case):
        scaled = case.inputs["rois"] * case.attrs["spatial_scale"]
        rois = np.hstack([np.floor(scaled[:, :2]), np.ceil(scaled[:, 2:])])
        return answer("roi_pool", case.with_inputs(rois=rois).with_attrs(spatial_scale=1.0))

    assert "floor" in lead("roi_pool", kernel)


def test_two_faults_at_once():
    def kernel(case):
        return answer("roi_align", case.with_attrs(sampling_ratio=2)) * case.dtype.type(1.5)

    title = lead("roi_align", kernel)
    assert "two causes together" in title and "sampling_ratio=2" in title and "1.5" in title


def test_a_maximum_that_starts_at_minus_10000():
    case = standard("roi_pool/huge_negative")
    result = judge("roi_pool", case, np.maximum(answer("roi_pool", case), -10000))
    assert "every wrong element is −10000" in result.diagnosis


def test_zeros_of_both_signs_are_no_sign_of_any_cause():
    x, grad_out = np.ones((1, 1, 1, 5), F32), [-1.0, -2]
    case = box_case("roi_align", x, [[1.0, 0, 4, 0]], (1, 2), grad_out)
    result = judge("roi_align_grad", case, F32([[[[0, -0.0, -0.0, -0.0, -0.0]]]]))
    assert (result.failed, result.causes, result.guesses) == (True, [], [])


def test_small_uneven_errors_are_not_called_a_constant_offset():
    case = standard("box_iou_rotated/float64")
    rounded = answer("box_iou_rotated", case).astype(F32)
    result = judge("box_iou_rotated", case, rounded.astype(float))
    assert result.failed
    assert not any("off by" in line for line in result.diagnosis)


def unheard_of(case):
    out = answer("roi_align", case)
    height, width = case.inputs["x"].shape[2:]
    return out + np.sin(out) * (height != width)


def test_without_a_cause_it_says_what_the_failures_share():
    failed = failures("roi_align", unheard_of)
    assert not any(result.causes for result in failed)
    assert "fails only when height ≠ width" in grouping.problems(failed)[0].title


def test_without_a_cause_it_shows_the_weights_that_were_applied():
    def kernel(case):
        x = case.inputs["x"]
        uneven = 1 + np.sin(np.arange(x.shape[3], dtype=x.dtype)) / 4
        return answer("roi_align", case.with_inputs(x=x * uneven))

    (probed,) = (result for result in failures("roi_align", kernel) if result.weights)
    for weight in probed.weights:
        assert weight.got == pytest.approx(weight.expected * (1 + np.sin(weight.at[3]) / 4), 1e-4)


def test_failures_without_a_cause_are_grouped_only_if_alike():
    def failure(symptom):
        return Result("nms", "case", "float32", "cpu", "test", "", "fail", symptom=symptom)

    problems = grouping.problems(map(failure, ["small errors", "wrong values", "small errors"]))
    assert [(p.title, len(p.results)) for p in problems] == [
        ("small errors", 2),
        ("wrong values", 1),
    ]


def test_a_window_does_not_give_the_width_of_a_larger_output():
    def kernel(case):
        indices, (_, width) = case.inputs["indices"], case.attrs["output_size"]
        rows, columns = np.divmod(indices, 2 * indices.shape[3])
        moved = np.minimum(rows * width + columns, np.prod(case.attrs["output_size"]) - 1)
        return answer("unpool", case.with_inputs(indices=moved))

    checks = ("reference",)
    assert not judge("unpool", standard("unpool/awkward"), kernel, checks=checks).failed
    assert judge("unpool", standard("unpool/window_and_larger_output"), kernel).failed


def test_a_legal_choice_that_is_not_the_conventions_gets_a_note():
    case = box_case("roi_pool", np.array([[[[1, 9]]]], F32), [(0, 0, 0, 0)], (1, 3))
    for values, is_noted in (([1, 1, 1], False), ([1, 1, 9], True)):
        result = judge(
            "roi_pool", case, np.reshape(F32(values), (1, 1, 1, 3)), checks=("reference",)
        )
        assert result.status == "pass"
        assert any("depart from the paddle convention" in n for n in result.notes) == is_noted


def test_a_gradient_for_the_stored_duplicate_alone_is_a_convention():
    case = standard("unpool/duplicates")
    gradient = answer("unpool_grad", case, "jax")
    assert "matches the jax convention" in judge("unpool_grad", case, gradient).causes[0]
    assert not judge("unpool_grad", case, gradient, convention="jax", checks=("reference",)).failed


def test_a_record_of_another_convention_is_skipped():
    case = box_case(
        "psroi_pool", np.arange(16, dtype=F32).reshape(1, 1, 4, 4), [(1, -0.5, 2, -0.5)]
    )
    theirs = answer("psroi_pool", case, "openvino")
    case = replace(case, expected={"out": theirs}, convention="openvino")
    impl = Harness(bundled.builtin("cpu"), "numba", "cpu")
    result = verify(Request(convention="paddle"), impl, TARGETS["psroi_pool"], case)
    assert result.status == "pass"
    assert theirs.item() != answer("psroi_pool", case).item()
    assert "it follows openvino" in next(iter(result.skipped_checks))


def test_a_record_of_an_unlisted_convention_may_differ_by_rounding(cli, plugin):
    """Its boxes lie further on, so it reads pixels where our reference reads none."""
    source = """
        def roi_align(x, rois, **given):
            moved = rois + rois.dtype.type(1.25 / given["spatial_scale"])
            return {}
    """
    theirs = plugin(source.format('right("roi_align", x=3 * x, rois=moved, **given) / 3'), "a.py")
    ours = plugin(source.format('right("roi_align", x=x, rois=moved, **given)'), "b.py")
    assert cli("generate roi_align --case border* --out made --from", theirs).status == 0
    ran = cli("run --fixtures made --checks recorded,repeat --impl", ours)
    assert ran.status == 0, ran.text


def test_many_skips_are_summarised(cli, plugin):
    kernels = plugin("""
        def roi_pool(x, **given):
            if x.shape[1] != 1:
                raise NotImplementedError("one channel only")
            return right("roi_pool", x=x, **given)
    """)
    ran = cli("run --checks reference --impl", kernels)
    assert sum(result["status"] == "skip" for result in ran.results) > 30
    assert (ran.text.count("one channel only"), ran.out.count(" skip\n")) == (1, 0)


def changes_a_case(op, fault):
    target = Target(op, gradient=fault.only == "gradient")
    rules = target.rules(op.reference.default_convention)
    for case in small_cases(op.name):
        with suppress(InputError, Skip, LookupError, ValueError):
            right, wrong = (
                target.answer(case, rules, False),
                fault.answer(target, case, rules, False),
            )
            if not all(identical(right[name].value, wrong[name].value) for name in right):
                return True
    return False


def test_every_variation_changes_a_case_of_some_operator():
    """One that raises would silently never be a cause."""
    forms = defaultdict(list)
    for op in REGISTRY.builtin:
        for fault in (fault for fault in op.hints.variations if not fault.by_freedom):
            forms[fault.summary].append((op, fault))
    assert not [words for words in forms if not any(changes_a_case(*form) for form in forms[words])]


def test_a_shift_in_place_is_one_cause_even_beside_negative_zeros():
    def kernel(case):
        out = answer("temporal_shift", case)
        clips = by_clip(case, out)
        clips[:, : int(F32(case.attrs["shift_ratio"]) * clips.shape[1])] = 0
        return out

    (headline,) = {result.headline for result in failures("temporal_shift", kernel)}
    assert headline.startswith("behaves as if a band is all zero")


def test_without_a_cause_it_says_which_points_go_wrong():
    def kernel(case):
        out, width = answer("grid_sample", case), case.inputs["x"].shape[3]
        column = in_pixels(case, Rules())[1].value.reshape(len(out), 1, *out.shape[2:])
        return np.where((column > width - 1) & (column < width), out + np.sin(out), out)

    assert "wrong only where a point is less than a pixel below or right" in lead(
        "grid_sample", kernel
    )


def test_one_wrong_channel_of_three_is_not_called_the_tail_of_a_wide_block():
    def kernel(case):
        out = answer("roi_align", case)
        if out.shape[1] % 4 == 3:
            out[:, -1 - len(out) % 3] *= 1.01
        return out

    found = failures("roi_align", kernel)
    assert len(found) > 10
    assert not [line for result in found for line in result.conditions if "full group" in line]


def test_of_a_lone_failure_it_says_what_is_unusual():
    def kernel(case):
        return answer("grid_sample", case) * (case.id != "grid_sample/one_row")

    unusual = "height is 1, padding_mode is reflection, align_corners is True"
    assert f"in the failing case, {unusual}" in lead("grid_sample", kernel)


def test_a_longer_input_is_no_second_cause_beside_one_that_most_cases_have():
    def unpool(x, indices, *, output_size):
        out = np.zeros((*x.shape[:2], *output_size), x.dtype)
        out.flat[indices] = x
        return out

    impl = Harness(SimpleNamespace(ACCEPTS="many, no-all", unpool=unpool), "test", "cpu")
    cases = small_cases("unpool")
    results = [verify(Request(), impl, TARGETS["unpool"], case, alone=False) for case in cases]
    conclude(results, impl)
    cause, longer = grouping.problems(results)
    assert "address the whole tensor" in cause.title
    assert longer.results[0].failures == ["many"]
    assert "perhaps from the same fault" in longer.title


def test_no_advice_to_opt_out_of_an_input_is_given_while_ordinary_cases_fail_too():
    def temporal_shift(x, **given):
        is_wrong = x.shape[1] > 1000 or x.dtype == np.float64
        return roicheck.kernels.temporal_shift(x, **given) * (1 + is_wrong)

    impl = Harness(SimpleNamespace(temporal_shift=temporal_shift), "test", "cpu")
    target, cases = TARGETS["temporal_shift"], small_cases("temporal_shift")
    results = [verify(Request(), impl, target, case, alone=False) for case in cases]
    conclude(results, impl)
    lines = [
        line for result in results if "float64" in result.failures for line in result.diagnosis
    ]
    assert "other kinds of input fail too, perhaps from the same fault" in lines
    assert not any("ACCEPTS" in line for line in lines)
