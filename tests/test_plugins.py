"""The plug-in contract, and that nothing a plug-in does can spoil a run."""

import subprocess
import sys
from unittest import SkipTest

import h5py
import pytest
from helpers import ROOT, answer

import roicheck

TWO = "run temporal_shift --case nchw_awkward --case nchw_simple --impl"


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crash", "SIGSEGV"),
        ("print('last words'); os.abort()", "crash", "last words"),
        ("os._exit(7)", "crash", "exited with status 7"),
        ("sys.exit(0)", "crash", "SystemExit"),
        ("1 / 0", "crash", "1 / 0"),
        ("time.sleep(99)", "timeout", "no answer within 2 s"),
        ("return None", "fail", "returned None"),
    ],
)
def test_a_mishap_is_that_cases_verdict_and_the_run_goes_on(cli, plugin, body, status, said):
    kernels = plugin(f"""
        def temporal_shift(**given):
            print("noise \\x1b[2J")
            if given["seg_num"] == 4:
                {body}
            return right("temporal_shift", **given)
    """)
    ran = cli(TWO, kernels, "--timeout", 2)
    assert (ran.status, [result["status"] for result in ran.results]) == (1, [status, "pass"])
    assert said in "\n".join(ran.results[0]["diagnosis"])
    assert "harness.py" not in ran.out
    assert "\x1b" not in ran.out


def test_attributes_that_a_kernel_does_not_take_skip_cases_visibly(cli, plugin):
    kernels = plugin("""
        def roi_align(x, rois, batch_index, *, pooled_height, pooled_width, sampling_ratio):
            if len(rois) == 0:
                raise NotImplementedError("no empty launches")
            return right("roi_align", **locals())
    """)
    ran = cli("run --case simple --case max_simple --case roi_align/no_boxes --impl", kernels)
    assert [result["status"] for result in ran.results] == ["skip", "skip", "pass"]
    assert "has no parameter mode" in ran.text
    assert "no empty launches" in ran.text
    assert cli("run roi_align_grad --case simple --impl", kernels).status == 3


def test_into_prepare_layout_and_zeroed_gradients(cli, plugin):
    kernels = plugin("""
        from roicheck.core.layouts import named
        LAYOUT, ZEROED_GRAD, PACKED = "C4NHW4", True, named("C4NHW4")

        def prepare_roi_align_grad(x, grad_out, channels, into, **given):
            assert "into" not in given
            x, grad_out = (PACKED.unpack(tensor, channels) for tensor in (x, grad_out))
            gradient = PACKED.pack(right("roi_align_grad", x=x, grad_out=grad_out, **given))
            gradient[-1, ..., 1:] = np.nan  # in the padding
            return lambda: np.add(into, gradient, out=into)
    """)
    assert cli("run --case roi_align/channels_5 --impl", kernels).status == 0


def test_the_convention_is_the_flags_then_the_plugins_then_the_default(cli, plugin):
    kernels = plugin("""
        CONVENTION = {"psroi_pool": "torchvision", "temporal_shift": "torchvision"}
        def psroi_pool(**given): return right("psroi_pool", **given)
        def temporal_shift(**given): return right("temporal_shift", **given)
    """)
    command = "run --case psroi_pool/awkward --case nchw_simple --impl"
    own = cli(command, kernels).results
    assert [(r["convention"], r["status"]) for r in own] == [
        ("torchvision", "fail"),
        ("paddle", "pass"),
    ]
    assert "matches the paddle convention: the default" in own[0]["diagnosis"]
    assert cli(command, kernels, "--convention", "paddle").status == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_an_uninitialised_output_of_the_kernels_own_is_poisoned(cli, plugin):
    kernels = plugin("""
        def unpool(**given):
            value = right("unpool", **given)
            np.zeros_like(value).fill(0)  # leaves clean memory for the next allocation
            out = np.empty_like(value)
            out[value != 0] = value[value != 0]
            return out
    """)
    assert cli("run --case unpool/odd_output --impl", kernels).status == 1


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("def kernel(x): ...", 2, "no function named after an operator"),
        ("def unpool(x): ...\ndef unpool3d_gard(x): ...", 2, "did you mean 'unpool3d_grad'"),
        ("from textwrap import dedent as roi_align", 2, "import it under another name"),
        ("roi_align = dict", 2, "has no signature"),
        ("def roi_align(x, roi): ...", 2, "did you mean 'rois'"),
        ("def roi_align(x): ...\nCONVENTION = 'pytorch'", 2, "unknown convention"),
        ("def roi_align(x) ...", 2, "SyntaxError"),
        ("import no_such_package", 3, "no_such_package"),
        ("os.abort()", 1, "SIGABRT"),
    ],
)
def test_a_plugin_that_cannot_load(cli, plugin, source, status, said):
    ran = cli("run --impl", plugin(source))
    assert ran.status == status
    assert said in ran.err


def test_a_failure_can_be_saved_and_replayed(cli, plugin):
    kernels = plugin("def roi_align_grad(**given): return -right('roi_align_grad', **given)")
    first = cli("run --case roi_align/awkward --seed 3 --save kept --impl", kernels).results[0]
    assert cli(first["replay"].removeprefix("roicheck ")).results[0]["checks"] == first["checks"]
    assert cli("run --fixtures kept --impl", kernels).results[0]["checks"][0] == first["checks"][0]
    with h5py.File("kept/roi_align_grad.roi_align-awkward.h5") as file:
        assert sorted(file["awkward/failure"]) == ["bound", "expected", "got"]


def test_assert_correct_takes_a_function_and_fails_with_the_diagnosis():
    (case,) = roicheck.cases("roi_align", cases="awkward")

    def unaligned(call, **_):
        return answer("roi_align", call.case.with_attrs(aligned=False))

    def unwritten():
        raise NotImplementedError("later")

    assert roicheck.assert_correct("reference", "roi_align_grad", case).status == "pass"
    with pytest.raises(AssertionError, match="matches aligned=False"):
        roicheck.assert_correct(unaligned, "roi_align", case)
    with pytest.raises(SkipTest):
        roicheck.assert_correct(unwritten, "roi_align", case)


GAIN = 1


def scaled(call, **_):
    return answer("psroi_pool", call.case) * GAIN


def test_assert_correct_sees_the_module_as_it_is_now(monkeypatch):
    (case,) = roicheck.cases("psroi_pool", cases="awkward")
    roicheck.assert_correct(scaled, "psroi_pool", case)
    monkeypatch.setitem(globals(), "CONVENTION", "torchvision")
    with pytest.raises(AssertionError, match="matches the paddle convention"):
        roicheck.assert_correct(scaled, "psroi_pool", case)
    monkeypatch.setitem(globals(), "GAIN", 2)
    with pytest.raises(AssertionError, match="2 times the right value"):
        roicheck.assert_correct(scaled, "psroi_pool", case, convention="paddle")


def test_the_pytest_example_passes_under_xdist():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "examples/test_with_pytest.py",
        "-n2",
        "-k",
        "border",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(("body", "said"), [("1 / 0", "ZeroDivision"), ("os.abort()", "SIGABRT")])
def test_a_mishap_amid_the_probes_leaves_no_reply_for_the_next_case(cli, plugin, body, said):
    kernels = plugin(f"""
        calls = []

        def psroi_pool(**given):
            calls.append(given["x"].shape)
            if calls == [(3, 12, 7, 9)] * 5:
                {body}
            return right("psroi_pool", **given)

        def psroi_pool_grad(**given):
            return right("psroi_pool_grad", **given)
    """)
    ran = cli("run psroi_pool_grad --case awkward --case simple --impl", kernels)
    assert [result["status"] for result in ran.results] == ["crash", "pass"]
    assert said in ran.results[0]["diagnosis"][0]
    assert "during the finite_difference check" in ran.results[0]["diagnosis"][0]


def test_a_forward_without_one_of_its_inputs_is_told_so(cli, plugin):
    kernels = plugin("""
        def nms(boxes, scores, *, iou_threshold):
            return np.arange(len(boxes))
    """)
    assert "nms has no parameter groups" in cli("run nms --case simple --impl", kernels).text
