"""Each check accepts every legal answer and no other."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import X, accepts, answer, box_case, judge, standard

from roicheck.core.strategies import build_case
from roicheck.core.validation import make_case
from roicheck.ops import OPERATORS
from roicheck.ops.pooling import boxes
from roicheck.ops.pooling.cases import Setup

F32 = np.float32


def nudged(array, index, factor=None):
    array = array.copy()
    array[index] = (
        np.nextafter(array[index], F32(np.inf)) if factor is None else array[index] * factor
    )
    return array


def largest(array):
    return tuple(map(int, np.unravel_index(np.abs(array).argmax(), array.shape)))


@pytest.mark.parametrize("name", ["roi_align", "roi_align_grad", "psroi_pool", "psroi_pool_grad"])
def test_one_ulp_fails_where_arithmetic_is_exact(name):
    case = standard(f"{name.removesuffix('_grad')}/exact")
    right = answer(name, case)
    assert accepts(name, case, right)
    assert not accepts(name, case, nudged(right, largest(right)))


def test_elsewhere_one_ulp_passes_and_a_ten_thousandth_fails():
    case = standard("roi_align/simple")
    right = answer("roi_align", case)
    assert accepts("roi_align", case, nudged(right, largest(right)))
    assert not accepts("roi_align", case, nudged(right, largest(right), 1.0001))


def test_sixteen_bit_results_get_one_rounding():
    case = standard("roi_align/exact")
    right = answer("roi_align", case).astype(np.float16)
    assert accepts("roi_align", case, right, dtype="float16")
    assert not accepts("roi_align", case, nudged(right, largest(right), 1.002), dtype="float16")


def test_type_and_shape_come_before_values():
    case = standard("roi_align/simple")
    right = answer("roi_align", case)
    assert "has type float64" in judge("roi_align", case, right.astype(float)).diagnosis[0]
    assert "has shape (1, 2, 2)" in judge("roi_align", case, right[0]).diagnosis[0]


ROW = np.arange(1, 9, dtype=F32).reshape(1, 1, 1, 8) ** 2


def doubtful_window(**more):
    # At scale 0.3, the box ends within rounding of column 3.
    return box_case("psroi_pool", ROW, [(0, 0, 9, 0)], spatial_scale=0.3, **more)


def test_a_window_edge_within_rounding_has_two_answers_and_nothing_between():
    three, four = ROW[..., :3].mean(keepdims=True), ROW[..., :4].mean(keepdims=True)
    verdicts = [
        accepts("psroi_pool", doubtful_window(), v) for v in (three, four, (three + four) / 2)
    ]
    assert verdicts == [True, True, False]
    assert judge("psroi_pool", doubtful_window(), three).checks[0].ambiguous == 1


def test_an_exact_window_edge_has_one_answer():
    case = box_case("psroi_pool", ROW, [(0, 0, 11, 0)], spatial_scale=0.25)
    assert accepts("psroi_pool", case, ROW[..., :3].mean(keepdims=True))
    assert not accepts("psroi_pool", case, ROW[..., :4].mean(keepdims=True))


@pytest.mark.parametrize(
    ("row", "legal"),
    [([4, 4, 4, 0], True), ([3, 3, 3, 3], True), ([3, 3, 3, 0], False), ([3.5] * 3 + [1.5], False)],
)
def test_the_gradient_of_a_doubtful_window_takes_one_reading_whole(row, legal):
    gradient = np.array([*row, 0, 0, 0, 0], F32).reshape(ROW.shape)
    assert accepts("psroi_pool_grad", doubtful_window(grad_out=[12]), gradient) == legal


def test_doubtful_boxes_may_each_choose_for_themselves():
    g = [12, 120, 1200]
    case = box_case("psroi_pool", ROW, [(0, 0, 9, 0)] * 3, grad_out=g, spatial_scale=0.3)
    for widths in np.ndindex(2, 2, 2):
        rows = [
            (np.arange(8) < 3 + w) * share / (3 + w) for w, share in zip(widths, g, strict=True)
        ]
        assert accepts("psroi_pool_grad", case, np.sum(rows, 0, dtype=F32).reshape(ROW.shape))


def test_a_sample_is_doubtful_at_the_outside_test_only_if_it_rounds():
    ones, zero, one = np.ones((1, 1, 4, 4), F32), *np.arange(2, dtype=F32).reshape(2, 1, 1, 1, 1)
    exact = box_case("roi_align", ones, [(-2, 0, 0, 2)], sampling_ratio=1)
    assert [accepts("roi_align", exact, v) for v in (zero, one)] == [False, True]
    rounds = box_case("roi_align", ones, [(-20, 0, 0, 20)], sampling_ratio=1, spatial_scale=0.1)
    assert [accepts("roi_align", rounds, v) for v in (zero, one, one / 2)] == [True, True, False]


@pytest.mark.parametrize(
    ("row", "legal"),
    [
        ([6, 0, 0], True),
        ([0, 0, 6], True),
        ([3, 0, 3], True),
        ([6, 0, 6], False),
        ([0, 0, 0], False),
        ([0, 6, 0], False),
        ([9, 0, -3], False),
    ],
)
def test_tied_maxima_share_one_gradient(row, legal):
    case = box_case("roi_pool", np.array([[[[0, -1, 0]]]], F32), [(0, 0, 2, 0)], grad_out=[6])
    assert accepts("roi_pool_grad", case, np.array([[[row]]], F32)) == legal


@pytest.mark.parametrize(
    ("value", "legal"), [(5, True), (7, True), (12, False), (6, False), (0, False)]
)
def test_any_one_duplicate_may_win(value, legal):
    inputs = {"x": np.array([[[[5, 6, 7]]]], F32), "indices": np.array([[[[1, 0, 1]]]])}
    case = make_case("", OPERATORS["unpool"], {"output_size": (1, 2)}, inputs)
    assert accepts("unpool", case, np.array([[[[6, value]]]], F32)) == legal


@pytest.mark.parametrize(("side", "levels"), [(224, {4}), (223.9995, {3, 4}), (223.99, {3})])
def test_a_box_next_to_a_boundary(side, levels):
    name, rois = "distribute_fpn_proposals", np.array([[0, 0, side, side]], F32)
    attrs = {
        "min_level": 2,
        "max_level": 5,
        "refer_level": 4,
        "refer_scale": 224,
        "pixel_offset": 0,
    }
    case = make_case("", OPERATORS[name], attrs, {"rois": rois, "batch_index": np.zeros(1)})

    def outputs(level):
        return (
            rois,
            np.zeros((1, 1), np.int32),
            (np.arange(2, 6) == level).astype(np.int32)[:, None],
        )

    assert {level for level in range(2, 6) if accepts(name, case, outputs(level))} == levels


def test_nan_for_no_samples_passes_only_under_a_chosen_convention():
    case, nan = (
        box_case("roi_align", X, [(1, 1, 1, 1)], aligned=True),
        np.full((1,) * 4, np.nan, F32),
    )
    assert "mnn or paddle or openvino convention" in judge("roi_align", case, nan).causes[0]
    assert not accepts("roi_align", case, nan, convention="torchvision")
    assert accepts("roi_align", case, np.zeros_like(nan), convention="paddle")
    chosen = judge("roi_align", case, nan, convention="paddle")
    assert chosen.status == "pass"
    assert "the right value is 0" in chosen.notes[0]


def test_a_check_that_could_not_fail_says_so():
    case = box_case("roi_align", X, [(20, 20, 30, 30)], grad_out=[1])
    result = judge("roi_align_grad", case, np.zeros_like(X))
    assert {check.name for check in result.checks if check.vacuous} == {
        "reference",
        "finite_difference",
    }


def test_recorded_values_are_judged_with_their_atol():
    case, right = standard("roi_align/simple"), partial(answer, "roi_align")
    rounded = replace(case, expected={"out": right(case).round(3)})
    assert judge("roi_align", rounded, right).failures == ["recorded"]
    assert judge("roi_align", replace(rounded, atol=5e-4), right).failures == []
    assert (
        judge("roi_align", rounded, right, dtype="float64", checks=("recorded",)).status == "skip"
    )


FD = {"checks": ("finite_difference",)}


@pytest.mark.parametrize("seed", range(5))
def test_finite_differences_see_every_element_of_a_small_case(seed):
    case = standard("roi_align/awkward", seed)
    wrong = answer("roi_align_grad", case)
    index = tuple(int(np.random.default_rng(seed).integers(size)) for size in wrong.shape)
    wrong[index] += 1e-3
    (check,) = judge("roi_align_grad", case, wrong, **FD).checks
    assert (check.status, check.worst_index) == ("fail", index)


def test_finite_differences_locate_one_element_of_a_large_case_in_few_calls():
    family = boxes.sized(60, [(8, 4), (16, 12)], grid=0.125)
    scene = Setup(
        (2, 3, 200, 272), (8, 8), family, 0.25, 2, True, "avg", "integers", "large_integers"
    )
    op = OPERATORS["roi_align"]
    case = build_case("large", op, scene.strategy([a.name for a in op.signature.attributes]), 0)
    right, calls = answer("roi_align_grad", case), []
    index = tuple(np.argwhere(right)[12345].tolist())

    def forward(case):
        calls.append(case)
        return answer("roi_align", case)

    (check,) = judge("roi_align_grad", case, nudged(right, index, 1.0001), forward, **FD).checks
    assert (check.status, check.worst_index) == ("fail", index)
    assert len(calls) <= 30
    assert judge("roi_align_grad", case, right, forward, **FD).status == "pass"

    # With the fault in the forward, the reference gives no hint of where it is.
    def misreads(case):
        return forward(case.with_inputs(x=nudged(case.inputs["x"], index, 64)))

    calls.clear()
    (check,) = judge("roi_align_grad", case, right, misreads, **FD).checks
    assert (check.status, check.worst_index) == ("fail", index)
    assert len(calls) <= 30


@pytest.mark.parametrize("name", ["awkward", "max_awkward", "wide_plane"])
def test_finite_differences_need_no_convention(name):
    def flipped(op):
        return lambda case: answer(op, case.with_attrs(aligned=not case.attrs["aligned"]))

    case = standard(f"roi_align/{name}")
    assert (
        judge("roi_align_grad", case, flipped("roi_align_grad"), flipped("roi_align"), **FD).status
        == "pass"
    )
    assert judge("roi_align_grad", case, flipped("roi_align_grad"), **FD).status == "fail"


def test_finite_differences_replace_a_constant_grad_out():
    case = standard("roi_align/awkward")
    case = case.with_inputs(grad_out=np.ones_like(case.inputs["grad_out"]))

    def reads_first_element(case):
        g = case.inputs["grad_out"]
        return answer("roi_align_grad", case.with_inputs(grad_out=np.full_like(g, g.flat[0])))

    assert judge("roi_align_grad", case, reads_first_element).failures == ["finite_difference"]


def test_a_maximum_sent_to_the_wrong_pixel_fails_finite_differences():
    x = np.array([[[[4, 2, 1]]]], F32)
    case = box_case("roi_pool", x, [(0, 0, 2, 0)], grad_out=[1])
    # ⟨grad_x, x⟩ is right for both, so only the one-sided differences tell them apart.
    assert judge("roi_pool_grad", case, np.array([[[[1, 0, 0]]]], F32), **FD).status == "pass"
    assert judge("roi_pool_grad", case, np.array([[[[0, 2, 0]]]], F32), **FD).status == "fail"


def test_a_second_call_within_the_bound_is_a_note():
    case, calls = standard("roi_align/simple"), []

    def jitters(case):
        calls.append(case)
        return answer("roi_align", case) * F32(1 + 1.2e-7 * len(calls) % 3e-7)

    result = judge("roi_align", case, jitters, checks=("repeat",))
    assert result.status == "pass"
    assert "not bit-identical" in result.notes[0]
