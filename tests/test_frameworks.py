"""The standard suite on the real frameworks: each known defect is reported, and nothing else fails.

A framework is slow to import, so each has one worker. The tests have torch loaded anyway.
"""

from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import standard

from roicheck.checks.verify import verify
from roicheck.commands.session import Session, plan
from roicheck.core.account import Account
from roicheck.core.request import Request
from roicheck.core.validation import make_case
from roicheck.errors import Unavailable
from roicheck.ops import TARGETS
from roicheck.runtime import opening
from roicheck.runtime.frameworks import PACKAGES

pytestmark = pytest.mark.frameworks

NAN = "bins without samples hold nan"
OVERLAPS = ("nms", "box_iou_rotated")
SAMPLING = ("roi_align_rotated", "grid_sample", "deform_conv2d", "ms_deform_attn")


def is_installed(name):
    return all(map(find_spec, PACKAGES[name]))


def runner(impl):
    """A function that runs the standard suite. The sampling operators run only when named."""

    def run(*ops, **options):
        others = [op for op in impl.capabilities.targets if not op.startswith(SAMPLING)]
        request = Request(ops or tuple(others), impl.capabilities.name, **options)
        return list(Session(request, impl, plan(request), Account(request)).results())

    return run


@contextmanager
def framework(name, home):
    if not is_installed(name):
        pytest.skip(f"{name} is not installed")
    environment = {"HOME": str(home), "OMP_NUM_THREADS": "1"}
    with opening.start(Request(impl=name), environment) as worker:
        yield runner(worker)
    assert not list(home.iterdir()), "it left files in the home, as telemetry does"


def failures(results):
    return {(result.op, check) for result in results for check in result.failures}


def passing(results):
    return {result.op for result in results if result.status == "pass"}


def with_gradients(*ops):
    return {*ops, *(f"{op}_grad" for op in ops)}


def noted(results, op, text):
    notes = [note for r in results if r.op == op and r.status == "pass" for note in r.notes]
    return any(text in note for note in notes)


def wrong_values(run, ops):
    results = run(*ops, checks=("reference",))
    assert passing(results) == set(ops)
    return [result for result in results if result.failed]


def all_blame(results, convention):
    """Whether some fail, and every failure is put down to this convention."""
    failed = [" ".join(result.causes) for result in results if result.failed]
    return failed and all(f"matches the {convention} convention" in causes for causes in failed)


def test_torchvision(in_process):
    pytest.importorskip("torchvision")
    run = runner(opening.start(Request(impl="torchvision")))
    results = run()
    assert passing(results) == {"distribute_fpn_proposals", *OVERLAPS} | with_gradients(
        "roi_align", "roi_pool", "psroi_pool", "ps_roi_align", "unpool", "unpool3d"
    )
    # test_box_operators.py has the defects of those two.
    others = [result for result in results if result.op not in OVERLAPS]
    assert {op for op, _ in failures(others)} == {"psroi_pool_grad"}
    (wrong,) = (result for result in others if "reference" in result.failures)
    assert wrong.case == "psroi_pool/float64_near_thresholds"
    assert noted(results, "ps_roi_align", NAN)
    assert all_blame(run("psroi_pool", convention="paddle", cases=("border",)), "torchvision")

    wrong = wrong_values(run, with_gradients(*SAMPLING[1:]))
    assert {result.op for result in wrong} == with_gradients("grid_sample", "ms_deform_attn")
    assert all("/mix_extreme" in r.case and "got nan" in r.diagnosis[0] for r in wrong)

    # Positions, sums and gradients in float16.
    for op, case in (
        ("roi_align", "wide_plane"),
        ("psroi_pool", "constant"),
        ("roi_pool_grad", "many_boxes"),
    ):
        assert failures(run(op, dtype="float16", cases=(case,))) == {(op, "reference")}
    assert not failures(run("roi_pool", "unpool", dtype="float16"))

    in_bfloat16 = run("roi_align", "unpool", dtype="bfloat16", cases=("float64",))
    assert [result.status for result in in_bfloat16] == ["skip", "pass"]


def test_torchvision_in_a_worker(tmp_path):
    with framework("torchvision", tmp_path) as run:
        options = {"cases": ("awkward",), "checks": ("reference",)}
        results = run(**options) + run(*with_gradients(*SAMPLING[1:]), **options)
        assert [result.status for result in results] == ["pass"] * 21


def test_paddle(tmp_path):
    with framework("paddle", tmp_path) as run:
        results = run()
        assert passing(results) == {"distribute_fpn_proposals", "nms"} | with_gradients(
            "roi_align", "roi_pool", "psroi_pool", "unpool", "unpool3d", "temporal_shift"
        )
        assert failures(results) == {
            ("roi_align_grad", "finite_difference"),
            ("distribute_fpn_proposals", "reference"),
        }
        assert noted(results, "roi_align", NAN)
        assert all_blame(run("roi_align_grad", convention="mnn", cases=("thin",)), "paddle")

        wrong = wrong_values(run, with_gradients("grid_sample", "deform_conv2d"))
        assert {result.op for result in wrong} == with_gradients("grid_sample")
        assert any("the clamp has slope 1" in cause for r in wrong for cause in r.causes)


def test_mnn(tmp_path):
    with framework("mnn", tmp_path) as run:
        results = run()
        assert passing(results) == {"nms"} | with_gradients("roi_align", "roi_pool")
        assert failures(results) == {("roi_align_grad", "crash")}
        assert all(standard(r.case).attrs["mode"] == "max" for r in results if r.failed)
        assert noted(results, "roi_align", NAN)


def test_onnxruntime(tmp_path):
    with framework("onnxruntime", tmp_path) as run:
        results = run()
        assert passing(results) == {"roi_align", "roi_pool", "unpool", "unpool3d", "nms"}
        assert not failures(results)
        assert noted(results, "roi_align", "largest weighted corner")
        assert all_blame(run("roi_align", convention="mnn", cases=("max_simple",)), "onnxruntime")

        wrong = wrong_values(run, ["grid_sample", "deform_conv2d"])
        far = ("grid_sample/far_away", "grid_sample/mix_extreme")
        assert wrong and all(result.case.startswith(far) for result in wrong)

        in_float16 = run("roi_align", dtype="float16")
        assert passing(in_float16)
        assert not failures(in_float16)


def test_onnxruntime_skips_an_unpool_that_shrinks():
    if not is_installed("onnxruntime"):
        pytest.skip("onnxruntime is not installed")
    target, x = TARGETS["unpool"], np.ones((1, 1, 3, 3), np.float32)
    attrs = {"ksize": 2, "strides": 1, "paddings": 1}
    case = make_case("padded", target.op, attrs, {"x": x, "indices": np.zeros(x.shape, int)})
    with opening.start(request := Request(impl="onnxruntime")) as worker:
        result = verify(request, worker, target, case)
    assert (result.status, "cannot unpool" in result.notes[0]) == ("skip", True)


def test_openvino(tmp_path):
    with framework("openvino", tmp_path) as run:
        results = run()
        assert passing(results) == {"roi_align", "roi_pool", "psroi_pool", "nms"}
        assert not failures(results)
        assert noted(results, "roi_align", NAN)
        assert noted(results, "roi_align", "a maximum is at least 0")
        assert all_blame(run("roi_align", convention="mnn", cases=("max_negative",)), "openvino")
        wrong = {result.case for result in wrong_values(run, SAMPLING[:3])}
        assert wrong == {"grid_sample/mix_extreme_1", "grid_sample/mix_extreme_4"}


@pytest.mark.parametrize("name", [name for name in PACKAGES if not is_installed(name)])
def test_a_missing_package_names_its_extra(name):
    with pytest.raises(Unavailable, match=rf"pip install '\.\[{name}\]'"):
        opening.start(Request(impl=name))


@pytest.mark.parametrize("name", PACKAGES)
def test_cuda_never_falls_back(name):
    with pytest.raises(Unavailable):
        opening.start(Request(impl=name, device="cuda"), {"CUDA_VISIBLE_DEVICES": ""})
