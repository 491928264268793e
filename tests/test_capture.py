"""`capture`, on a real torch program and on real ONNX models."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, answer
from onnx import TensorProto, helper, numpy_helper

import roicheck
from roicheck.commands.capture.hook.trace_buffer import (
    EMPTY,
    REPEATED,
    TOO_LARGE,
    TOO_MANY,
    TraceBuffer,
)
from roicheck.commands.capture.onnx_nodes import ONNX_NODES

CAPTURE = [sys.executable, "-m", "roicheck", "capture", "--out", "model.h5"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def captured(path="model.h5"):
    return {case.id.partition("/")[2]: case for case in roicheck.cases(fixtures=path)}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_torch_program(cli):
    torch = pytest.importorskip("torch")
    pytest.importorskip("torchvision")
    program = import_module("capture_program")
    command = [*CAPTURE, "--", program.__file__, "--out", "a b"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    alone = program.fingerprint()
    torch.set_num_threads(threads)
    assert (done.returncode, done.stdout) == (7, f"{alone} --out a b\n"), done.stderr

    cases = captured()
    assert {case.op.name for case in cases.values()} == {
        *("roi_align", "roi_pool", "ps_roi_align", "psroi_pool", "unpool", "unpool3d"),
        *("grid_sample", "deform_conv2d", "nms", "box_iou_rotated"),
    }
    assert {name for name, case in cases.items() if case.has_output_gradients} == {
        *("roi_align_1", "roi_align_2", "roi_pool_2", "ps_roi_align_1", "unpool_1"),
        *("grid_sample_1", "deform_conv2d_1", "deform_conv2d_2"),
    }
    assert [cases[f"roi_align_{n}"].attrs["pooled_width"] for n in (1, 2)] == [7, 14]
    (autocast,) = (case for case in cases.values() if case.attrs.get("aligned"))
    assert (cases["unpool_1"].dtype.name, autocast.dtype) == ("bfloat16", np.float32)
    assert (cases["roi_pool_2"].inputs["grad_out"] == 1).all()
    assert (cases["ps_roi_align_1"].expected["out"] < 0).any()
    assert set(cases["deform_conv2d_1"].expected) == {"out", "grad_x", "grad_offset", "grad_weight"}
    assert "bias" not in cases["deform_conv2d_1"].inputs
    assert {"out", "grad_bias"} <= set(cases["deform_conv2d_2"].expected)
    for left in (
        "grid_sample, 1 call(s): it samples a volume",
        "nms, 1 call(s): boxes[",
    ):
        assert f"left {left}" in done.stderr

    # torch's own results agree with the reference only if every argument was translated rightly.
    assert all(case.trusted and case.expected for case in cases.values())
    ran = cli("run --fixtures model.h5 --impl recorded")
    judged = {result["op"] for result in ran.results if result["status"] == "pass"}
    assert (ran.status, len(judged)) == (0, 16)


@pytest.mark.parametrize(
    ("source", "status"),
    [("pass", 3), ("raise KeyError", 1), ("os.kill(os.getpid(), 9)", 137)],
)
def test_a_program_starts_and_ends_as_it_would_alone(tmp_path, source, status):
    (tmp_path / "sitecustomize.py").write_text("print('the usual start')")
    (tmp_path / "job.py").write_text(
        f"import os, sys\nprint(sys.path, input(), 'numpy' in sys.modules, flush=True)\n{source}"
    )
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    options = {"cwd": tmp_path, "env": environment, "input": "typed", "text": True}
    alone = subprocess.run([sys.executable, "job.py"], capture_output=True, **options)
    done = subprocess.run([*CAPTURE, "job.py"], capture_output=True, **options)
    assert (done.returncode, done.stdout) == (status, "the usual start\n" + alone.stdout)
    assert done.stderr.startswith(f"{alone.stderr}kept 0 of 0")
    assert not (tmp_path / "model.h5").exists()


def test_a_signal_reaches_the_program(tmp_path):
    source = "import signal as s; s.signal(15, lambda *_: exit(5)); print(flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*CAPTURE, "--", "-c", source], cwd=tmp_path, env=ENVIRONMENT, **pipes
    ) as p:
        p.stdout.readline()
        p.send_signal(signal.SIGTERM)
        assert p.wait() == 5


def offered(folder, calls, most_calls):
    """The calls that are kept and the counts of those left. Each call is its bins and its boxes."""
    trace = TraceBuffer(folder)
    trace.create({}, most_calls, most_bytes=1000)
    for bins, boxes in calls:
        about = {"attributes": {"bins": bins}, "shapes": {"out": [boxes]}, "bytes": boxes}
        trace.offer({"op": "pool", "types": {}, "trains": False, **about})
    index = trace.read()
    kept = [(call["attributes"]["bins"], call["bytes"]) for call in index["kept"]]
    return kept, index["left"].get("pool", {})


def test_the_kept_calls_are_few_and_varied(tmp_path):
    calls = [(7, 0), *((7, n) for n in (1, 1, 2, 3, 4, 5)), (14, 1), (14, 2), (14, 3), (28, 999)]
    kept, left = offered(tmp_path, calls, 4)
    assert kept == [(7, 1), (7, 2), (14, 1), (14, 2)]
    assert left == {REPEATED: 1, TOO_MANY: 5, TOO_LARGE: 1}


def test_calls_of_one_shape_are_kept_while_there_is_room_and_empty_ones_once(tmp_path):
    decoder = [(7, 1), (7, 2), (7, 3)] * 6
    assert offered(tmp_path, decoder, 100) == (decoder, {})
    empty = [(bins, 0) for bins in range(8)]
    assert offered(tmp_path, empty + decoder[:4], 8) == ([(0, 0), *decoder[:4]], {EMPTY: 7})
    assert offered(tmp_path, [(7, 300)] * 4 + [(7, 600)], 8) == (
        [(7, 300), (7, 600)],
        {REPEATED: 3},
    )


COMPILED = """
import torch

@torch.compile(fullgraph=True, mode="max-autotune")
def warp(x, grid):
    return torch.nn.functional.grid_sample(x.sin(), grid, align_corners=False)

x = torch.rand(1, 2, 4, 4, requires_grad=True)
for scale in (float("inf"), 1):  # the first gradient overflows, as under a GradScaler
    (warp(x, torch.rand(1, 3, 3, 2)).add_(1) * scale).sum().backward()
"""


def test_a_call_under_torch_compile_is_kept_with_its_first_finite_gradient(cli):
    pytest.importorskip("torch")
    Path("compiled.py").write_text(COMPILED)
    ran = cli("capture --out model.h5 --max-calls 1 -- compiled.py")
    assert (ran.status, "no compiled kernel was judged" in ran.text) == (0, True), ran.text
    (case,) = captured().values()
    assert (case.trusted, (case.inputs["grad_out"] == 1).all()) == (True, True)
    assert "out" in case.expected


RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 4, 6, 8)).astype(np.float32)
CONSTANTS = {
    "rois": np.float32([[0.5, 1, 6, 5], [2, 0, 7, 4]]),
    "owners": np.int64([1, 0]),
    "rois5": np.float32([[1, 0.5, 1, 6, 5]]),
    "grid": RNG.uniform(-1.2, 1.2, (2, 3, 3, 2)).astype(np.float32),
    "weight": RNG.standard_normal((2, 4, 2, 3)).astype(np.float32),
    "offset": RNG.standard_normal((2, 12, 3, 8)).astype(np.float32),
    "bias": np.float32([1, 2]),
    "boxes": RNG.uniform(1, 9, (2, 20, 4)).astype(np.float32),
    "scores": RNG.random((2, 3, 20)).astype(np.float32),
    "two": np.int64([2]),
    "none": np.int64(0),
    "all": np.int64([2**62]),
    "iou": np.float32([0.25]),
    "yes": np.array(True),
}
node = helper.make_node


def save_model(*nodes, opset=20, **options):
    graph = helper.make_graph(
        [node("Neg", ["images.1"], ["x"]), *nodes],
        "model",
        [helper.make_tensor_value_info("images.1", TensorProto.FLOAT, ["n", 4, 6, 8])],
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in CONSTANTS.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    Path("models").mkdir()
    onnx.save(model, "models/model.onnx", **options)
    np.save("picture.npy", X.astype(np.float64))


def test_an_onnx_model(cli):
    def branch(name):
        inner = node("RoiAlign", ["x", "rois", "owners"], [name])
        port = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([inner], name, [], [port])

    window, steps = {"kernel_shape": [2, 2], "strides": [2, 2]}, {"strides": [2, 1]}
    save_model(
        node("RoiAlign", ["x", "rois", "owners"], ["a"], output_width=3, mode="max"),
        node("MaxRoiPool", ["images.1", "rois5"], ["b"], pooled_shape=[2, 3], spatial_scale=0.5),
        node("MaxPool", ["x"], ["pooled", "indices"], **window),
        node("MaxUnpool", ["pooled", "indices"], ["c"], **window),
        node("GridSample", ["x", "grid"], ["d"], mode="cubic", align_corners=1),
        node("DeformConv", ["x", "weight", "offset"], ["e"], pads=[0, 1, 0, 1], **steps),
        node("NonMaxSuppression", ["boxes", "scores", "all", "iou", "iou"], ["g"]),
        node("NonMaxSuppression", ["boxes", "scores", "all", "iou"], ["h"], center_point_box=1),
        node("NonMaxSuppression", ["boxes", "scores", "two", "iou"], ["i"]),
        node("If", ["yes"], ["j"], then_branch=branch("k"), else_branch=branch("l")),
        save_as_external_data=True,
        size_threshold=200,
    )
    ran = cli("capture --out model.h5 -- models/model.onnx picture.npy")
    assert (ran.status, "kept 9 of 9" in ran.text) == (0, True), ran.text
    cases = captured()
    np.testing.assert_array_equal(cases["roi_align_1"].inputs["x"], -X)
    assert (cases["nms_3"].expected["keep"] >= 0).sum() == 2 * 2 * 3
    assert len(cases["nms_1"].inputs["scores"]) == (CONSTANTS["scores"] > 0.25).sum()
    assert all(case.trusted for case in cases.values())
    ran = cli("run --fixtures model.h5 --impl recorded")
    assert (ran.status, [result["status"] for result in ran.results].count("pass")) == (0, 9)
    assert cli("capture --out model.h5 -- models/model.onnx picture.npy").status == 2


def test_a_call_that_is_kept_without_its_output_is_status_3(cli, monkeypatch):
    forgetful = replace(ONNX_NODES["MaxRoiPool"], names={"X": "x", "out": "elsewhere"})
    monkeypatch.setitem(ONNX_NODES, "MaxRoiPool", forgetful)
    save_model(
        node("MaxRoiPool", ["x", "rois5"], ["a"], pooled_shape=[2, 3]),
        node("RoiAlign", ["x", "rois", "owners"], ["b"]),
    )
    ran = cli("capture --out model.h5 -- models/model.onnx picture.npy")
    assert (ran.status, "cannot be judged in roi_pool_1" in ran.text) == (3, True)
    assert cli("run --fixtures model.h5 --impl recorded").status == 3


def test_a_bias_is_judged(cli):
    save_model(
        node(
            "DeformConv",
            ["x", "weight", "offset", "bias"],
            ["a"],
            pads=[0, 1, 0, 1],
            strides=[2, 1],
        )
    )
    status = cli("capture --out model.h5 -- models/model.onnx picture.npy").status
    (case,) = captured().values()
    assert (status, case.trusted, [*case.expected], [*case.inputs["bias"]]) == (
        0,
        True,
        ["out"],
        [1, 2],
    )


def test_opset_22_linked_weights_numbered_inputs_and_nodes_out_of_order(cli):
    save_model(
        node("RoiAlign", ["later", "rois", "owners"], ["a"]),
        node("Mul", ["x", "x"], ["later"]),
        opset=22,
        save_as_external_data=True,
        location="weights",
        size_threshold=0,
    )
    Path("models/weights").rename("blob")
    Path("models/weights").symlink_to("../blob")
    Path("data").mkdir()
    for name in ("input_0", "output_0"):
        onnx.save_tensor(numpy_helper.from_array(X), f"data/{name}.pb")
    ran = cli("capture --out model.h5 -- models/model.onnx data")
    assert ran.status == 0, ran.text
    (case,) = captured().values()
    np.testing.assert_array_equal(case.inputs["x"], X * X)
    np.testing.assert_array_equal(case.inputs["rois"], CONSTANTS["rois"])
    assert case.trusted


def test_a_float16_node_is_judged_on_the_values_that_it_got(cli):
    save_model(
        node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
        node("Cast", ["rois"], ["half_rois"], to=TensorProto.FLOAT16),
        node("Mul", ["half", "half"], ["squared"]),
        node("Mul", ["squared", "half"], ["cubed"]),
        node("RoiAlign", ["cubed", "half_rois", "owners"], ["a"], output_height=4, output_width=4),
    )
    cli("capture --out model.h5 -- models/model.onnx picture.npy")
    (case,) = captured().values()
    assert (case.dtype, case.trusted) == (np.float16, True)


@pytest.mark.parametrize(("trips", "kept"), [("two", 3), ("none", 1)])
def test_nodes_in_a_loop_and_after_it(cli, trips, kept):
    def ports(**types):
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]

    real, flag = TensorProto.FLOAT, TensorProto.BOOL
    body = helper.make_graph(
        [
            node("RoiAlign", ["carried", "rois", "owners"], ["pooled"]),
            node("Add", ["carried", "x"], ["next"]),
            node("Identity", ["going"], ["goes_on"]),
        ],
        "body",
        [
            helper.make_tensor_value_info("trip", TensorProto.INT64, []),
            helper.make_tensor_value_info("going", flag, []),
            *ports(carried=real),
        ],
        ports(goes_on=flag, next=real, pooled=real),
    )
    save_model(
        node("SequenceConstruct", ["x"], ["list"]),
        node("Loop", [trips, "yes", "x"], ["last", "all_pooled"], body=body),
        node("ConcatFromSequence", ["list"], ["again"], axis=0),
        node("Add", ["last", "again"], ["sum"]),
        node("RoiAlign", ["sum", "rois", "owners"], ["a"]),
    )
    ran = cli("capture --out model.h5 -- models/model.onnx picture.npy")
    assert (ran.status, f"kept {kept} of {kept}" in ran.text) == (0, True), ran.text
    np.testing.assert_allclose(captured()[f"roi_align_{kept}"].inputs["x"], -(kept + 1) * X, 1e-6)


def test_nodes_in_a_scan_and_after_it(cli):
    body = helper.make_graph(
        [node("GridSample", ["x", "slice"], ["seen"]), node("Add", ["sum", "slice"], ["next"])],
        "body",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in ("sum", "slice")],
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in ("next", "slice")],
    )
    ways = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [2]}
    save_model(
        node("Neg", ["grid"], ["opposite"]),
        node("Concat", ["grid", "opposite"], ["rows"], axis=1),
        node("Constant", [], ["shape"], value_ints=[2, 2, 3, 3, 2]),
        node("Reshape", ["rows", "shape"], ["grids"]),
        node("Scan", ["grid", "grids"], ["total", "all"], body=body, num_scan_inputs=1, **ways),
        node("Constant", [], ["flat"], value_ints=[2, 3, 6, 2]),
        node("Reshape", ["all", "flat"], ["joined"]),
        node("GridSample", ["x", "joined"], ["a"]),
    )
    ran = cli("capture --out model.h5 -- models/model.onnx picture.npy")
    grids, grid = [case.inputs["grid"] for case in captured().values()], CONSTANTS["grid"]
    assert (ran.status, len(grids)) == (0, 3), ran.text
    for got, right in zip(grids, [-grid, grid, np.concatenate([-grid, grid], 2)], strict=True):
        np.testing.assert_array_equal(got, right)


def test_opset_10_has_no_half_pixel(cli):
    save_model(node("RoiAlign", ["x", "rois", "owners"], ["a"]), opset=10)
    cli("capture --out model.h5 --inputs images.1=picture.npy -- models/model.onnx")
    (case,) = captured().values()
    assert (case.attrs["aligned"], case.trusted) == (False, True)


def test_a_wrong_model_is_diagnosed_and_fails_no_right_kernel(cli, monkeypatch):
    save_model(node("RoiAlign", ["x", "rois", "owners"], ["a"], output_height=2))
    cli("capture --out right.h5 -- models/model.onnx picture.npy")
    wrong = answer("roi_align", captured("right.h5")["roi_align_1"].with_attrs(aligned=False))
    save = TraceBuffer.save
    monkeypatch.setattr(
        TraceBuffer, "save", lambda *given: save(*given[:2], given[2] | {"out": wrong})
    )
    ran = cli("capture --out model.h5 -- models/model.onnx picture.npy")
    assert "own results are wrong in roi_align_1" in ran.text
    ran = cli("run --fixtures model.h5 --impl recorded")
    assert (ran.status, "matches aligned=False" in ran.text) == (1, True)
    ran = cli("run roi_align --fixtures model.h5 --impl reference")
    assert (ran.status, "known to be wrong" in ran.text) == (0, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("models/model.onnx", "an .npz file, or images.1=FILE"),
        ("models/model.onnx two.npz", "no array is named images.1"),
        ("models/model.onnx images.1=two.npz:a", "the model takes (any, 4, 6, 8)"),
        ("text.onnx picture.npy", "cannot be read as an ONNX model"),
        ("absent.py", "no such script or command"),
    ],
)
def test_what_cannot_be_captured_says_why(cli, words, message):
    save_model(node("RoiAlign", ["x", "rois", "owners"], ["a"]))
    np.savez("two.npz", a=X[0], b=X)
    Path("text.onnx").write_text("version https://git-lfs")
    ran = cli(f"capture --out model.h5 -- {words}")
    assert (ran.status, message in ran.text) == (2, True), ran.text
