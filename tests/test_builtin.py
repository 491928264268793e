"""The built-in kernels through the whole product. `make gate` runs the full standard suite."""

import numpy as np
import pytest
from helpers import DATA, X, answer, standard

import roicheck
from roicheck import kernels
from roicheck.ops import REGISTRY, TARGETS


def statuses(results):
    return {(r.op, r.case): r.diagnosis for r in results if r.failed}, {r.status for r in results}


@pytest.mark.usefixtures("in_process")
def test_recorded_cases_pass_wherever_the_convention_agrees():
    results = [
        result
        for op in REGISTRY.builtin
        if (files := sorted(DATA.glob(f"{op.name}.*.h5")))
        for result in roicheck.run(
            fixtures=files,
            checks=["reference", "recorded"],
            convention=op.reference.default_convention,
        )
    ]
    assert statuses(results) == ({}, {"pass"})
    skipped = [(r.case, c) for r in results for c in r.checks if c.status == "skip"]
    assert all("gives another answer" in check.message for _, check in skipped)
    assert {case.split("/")[0] for case, _ in skipped} <= {
        *("psroi_pool.torchvision", "psroi_pool.openvino", "roi_pool.mnn", "nms.openvino"),
        *("roi_align.paddle", "roi_align.onnxruntime", "roi_align.openvino"),
    }


@pytest.mark.parametrize("device", ["cpu", "cudasim"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types(device, dtype):
    cases = ["*awkward", "*exact", "*special_values", "max_ties"]
    checks = ["reference", "memory", "finite_difference"]
    results = roicheck.run(device=device, dtype=dtype, cases=cases, checks=checks)
    assert statuses(results) == ({}, {"pass"})
    assert {result.op for result in results} == set(TARGETS)
    assert all((result.seconds is None) == (device == "cudasim") for result in results)


def test_the_deterministic_gradients_on_the_emulator():
    ops = [f"{op}_grad" for op in ("roi_align", "roi_pool", "roi_align_rotated", "grid_sample")]
    options = {"impl": "numba:deterministic", "checks": ["reference", "memory", "repeat"]}
    results = roicheck.run(*ops, device="cudasim", **options)
    assert statuses(results) == ({}, {"pass"})
    assert not any("bit-identical" in note for result in results for note in result.notes)


@pytest.mark.usefixtures("in_process")
def test_a_case_that_overflows_the_type_is_skipped():
    (result,) = roicheck.run("roi_align", dtype="float16", cases="huge_values")
    assert result.status == "skip"
    assert "not valid in float16" in result.notes[0]


def test_cuda_without_a_gpu_says_what_is_missing(cli, without_gpu):
    ran = cli("run psroi_pool_grad --device cuda")
    assert ran.status == 3
    assert any(word in ran.err for word in ("driver", "numba-cuda", "device"))
    assert "roicheck run psroi_pool_grad --impl numba --device cudasim" in ran.text


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [{}, {"suite": "large"}, {"dtype": "float16"}, {"dtype": "float64"}]
)
def test_on_a_gpu(options):
    failed, seen = statuses(roicheck.run(device="cuda", **options))
    assert not failed
    assert "pass" in seen


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_can_be_called_directly(name):
    target = TARGETS[name]
    case = standard(f"{target.op.name}/{'nhwc_' * (target.op.name == 'temporal_shift')}awkward")
    got = getattr(kernels, name)(*(case.inputs.get(key) for key in target.inputs), **case.attrs)
    expected = answer(name, case)
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_direct_calls_take_lists_and_views_and_validate():
    bins = {"pooled_height": 1, "pooled_width": 1, "sampling_ratio": 2}
    assert kernels.roi_align(X.swapaxes(2, 3), [[1, 1, 3, 3]], [0], **bins).item() == 10
    with pytest.raises(ValueError, match=r"batch_index\[0\] is 1"):
        kernels.roi_align(X, [[1, 1, 3, 3]], [1], **bins)
    with pytest.raises(TypeError, match="pooled_width"):
        kernels.roi_align(X, [[1, 1, 3, 3]], [0], pooled_height=1)
