"""Known faults are caught, and a failure names its cause only if that reproduces it."""

import numpy as np
import pytest
from helpers import answer, judge, standard

from roicheck.checks.verify import verify
from roicheck.commands.selftest import faulty
from roicheck.core.request import Request
from roicheck.mutants.kernels import faults_of
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness


def test_the_standard_suite_catches_every_known_fault(cli):
    ran = cli("selftest")
    assert [score for score in ran.results if not score["case"]] == []
    assert len({score["fault"] for score in ran.results}) >= 60
    assert {score["op"] for score in ran.results} == set(TARGETS)
    assert ran.status == 0


def test_selftest_says_what_weak_fixtures_miss(cli):
    cli("generate roi_align --case simple --out weak")
    ran = cli("selftest roi_align --fixtures weak")
    assert ran.status == 1
    assert "MISSED roi_align batch_index_ignored: every box reads image 0" in ran.text


def planted(name, fault_name, case_name):
    target = TARGETS[name]
    (fault,) = (fault for fault in faults_of(target) if fault.name == fault_name)
    impl = Harness(faulty(target, fault), fault_name, "cpu")
    return verify(Request(), impl, target, standard(f"{target.op.name}/{case_name}"))


@pytest.mark.parametrize(
    ("name", "fault", "case", "said"),
    [
        ("roi_align", "offset_missing", "exact", "matches aligned=False"),
        (
            "roi_align",
            "maximum_of_corners",
            "max_awkward",
            "onnxruntime convention: largest weighted corner",
        ),
        ("roi_align", "vector_tail_16", "channels_33", "only the last channel is wrong"),
        ("roi_align", "channels_capped", "channels_1031", "only channels 1024 and up are wrong"),
        ("roi_align", "slightly_off", "awkward", "is 1.001 times the right value"),
        ("roi_align", "sum_in_half", "awkward", "every wrong value fits in float16"),
        ("roi_align", "read_past_end", "simple", "it reads outside x"),
        ("roi_align", "vector_overrun", "unit_sizes", "it wrote past the end of out, by 1 element"),
        ("roi_align", "input_overwritten", "simple", "changed 1 element(s) of its input x"),
        ("roi_align", "cached_by_shape", "simple", "it returns the earlier result"),
        ("roi_align_grad", "not_cleared", "simple", "declare ZEROED_GRAD"),
        ("psroi_pool_grad", "boxes_overwrite", "identical", "overwrites instead of accumulating"),
        ("psroi_pool_grad", "round_half_even", "many_boxes", "halves are rounded to even"),
        ("unpool", "indices_per_tensor", "awkward", "address the whole tensor"),
        ("temporal_shift", "directions_swapped", "nchw_simple", "matches the tsm convention"),
        ("distribute_fpn_proposals", "unstable_sort", "awkward", "lose their order"),
    ],
)
def test_the_diagnosis_says(name, fault, case, said):
    result = planted(name, fault, case)
    assert result.status == "fail"
    assert said in "\n".join(result.diagnosis)


def test_a_cause_that_explains_all_but_one_element_is_not_named():
    case = standard("roi_align/awkward")
    out = answer("roi_align", case.with_attrs(aligned=False))
    assert "matches aligned=False" in judge("roi_align", case, out).causes
    out.flat[np.abs(out - answer("roi_align", case)).argmin()] += 1e-3
    assert judge("roi_align", case, out).causes == []


def test_the_worst_element_is_given_in_the_operators_terms():
    case = standard("roi_align/simple")
    gradient = answer("roi_align_grad", case)
    gradient[0, 0, 0, 1] += 1
    said = judge("roi_align_grad", case, gradient).diagnosis[0]
    assert "grad_x at image 0, channel 0, row 0, column 1" in said
    assert "box 0 (0.75, 0.25, 3.5, 2.75) in bin (0, 0)" in said


def test_a_fitted_number_is_named_in_one_rounding(cli, plugin):
    kernels = plugin("def roi_align(**given): return right('roi_align', **given) / 1.02")
    cases = "--case roi_align/simple --case roi_align/awkward"
    ran = cli(f"run {cases} --rtol 1e-4 --impl", kernels)
    assert ran.results[0]["causes"] == ["behaves as if out is multiplied by 0.9804"]
