"""`capture`, on a real torch program and on real ONNX models."""

import os
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, answer
from onnx import TensorProto, helper, numpy_helper

import roicheck
from roicheck.commands.capture.hook.spool import REPEATED, TOO_LARGE, TOO_MANY, Spool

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
        *("roi_align_1", "roi_align_2", "roi_pool_1", "ps_roi_align_1", "unpool_1"),
        *("grid_sample_1", "deform_conv2d_1"),
    }
    assert [cases[f"roi_align_{n}"].attrs["pooled_width"] for n in (1, 2)] == [7, 14]
    (autocast,) = (case for case in cases.values() if case.attrs.get("aligned"))
    assert (cases["unpool_1"].dtype.name, autocast.dtype) == ("bfloat16", np.float32)
    assert (cases["roi_pool_1"].inputs["grad_out"] == 1).all()
    assert (cases["ps_roi_align_1"].expected["out"] < 0).any()
    assert set(cases["deform_conv2d_1"].expected) == {"out", "grad_x", "grad_offset", "grad_weight"}
    for left in (
        f"roi_pool, 1 call(s): {REPEATED}",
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


def test_the_kept_calls_are_few_and_varied(tmp_path):
    spool = Spool(tmp_path)
    spool.create({}, most_calls=4, most_bytes=1000)
    calls = [(7, 0), *((7, n) for n in (1, 1, 2, 3, 4, 5)), (14, 1), (14, 2), (14, 3), (28, 999)]
    for bins, boxes in calls:
        about = {"attributes": {"bins": bins}, "shapes": {"out": [boxes]}, "bytes": boxes}
        spool.offer({"op": "pool", "types": {}, "trains": False, **about})
    index = spool.read()
    kept = [(call["attributes"]["bins"], call["bytes"]) for call in index["kept"]]
    assert kept == [(7, 1), (7, 2), (14, 1), (14, 2)]
    assert index["left"] == {"pool": {REPEATED: 1, TOO_MANY: 5, TOO_LARGE: 1}}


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
        node("DeformConv", ["x", "weight", "offset", "bias"], ["f"], pads=[0, 1, 0, 1], **steps),
        node("NonMaxSuppression", ["boxes", "scores", "all", "iou", "iou"], ["g"]),
        node("NonMaxSuppression", ["boxes", "scores", "all", "iou"], ["h"], center_point_box=1),
        node("NonMaxSuppression", ["boxes", "scores", "two", "iou"], ["i"]),
        node("If", ["yes"], ["j"], then_branch=branch("k"), else_branch=branch("l")),
        save_as_external_data=True,
        size_threshold=200,
    )
    ran = cli("capture --out model.h5 -- models/model.onnx picture.npy")
    assert (ran.status, "kept 9 of 11" in ran.text) == (0, True), ran.text
    assert "left roi_align, 2 call(s): it is inside an If" in ran.text
    cases = captured()
    np.testing.assert_array_equal(cases["roi_align_1"].inputs["x"], -X)
    assert {name for name, case in cases.items() if not case.expected} == {
        "deform_conv2d_2",  # it has a bias
        "nms_3",  # its list was cut short
    }
    assert len(cases["nms_1"].inputs["scores"]) == (CONSTANTS["scores"] > 0.25).sum()
    assert all(case.trusted for case in cases.values())
    ran = cli("run --fixtures model.h5 --impl recorded")
    assert (ran.status, [result["status"] for result in ran.results].count("pass")) == (0, 7)
    assert cli("capture --out model.h5 -- models/model.onnx picture.npy").status == 2


def test_opset_10_has_no_half_pixel(cli):
    save_model(node("RoiAlign", ["x", "rois", "owners"], ["a"]), opset=10)
    cli("capture --out model.h5 --inputs images.1=picture.npy -- models/model.onnx")
    (case,) = captured().values()
    assert (case.attrs["aligned"], case.trusted) == (False, True)


def test_a_wrong_model_is_diagnosed_and_fails_no_right_kernel(cli, monkeypatch):
    save_model(node("RoiAlign", ["x", "rois", "owners"], ["a"], output_height=2))
    cli("capture --out right.h5 -- models/model.onnx picture.npy")
    wrong = answer("roi_align", captured("right.h5")["roi_align_1"].with_attrs(aligned=False))
    save = Spool.save
    monkeypatch.setattr(Spool, "save", lambda *given: save(*given[:2], given[2] | {"out": wrong}))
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
        ("models/model.onnx images.1=two.npz:a", "onnxruntime cannot run"),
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
