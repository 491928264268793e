"""`audit` of an ONNX model on a back end."""

import shlex
import weakref
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import F32, altered, detector, failures, graph, node, plant, save

from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import Model
from roicheck.commands.recording.onnx_steps import Value, stand_in
from roicheck.core.implementation import Crash
from roicheck.runtime.frameworks import models

AUDIT = "audit model.onnx model.npz"
RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 8), F32)


def test_a_sound_model_passes_in_every_report(cli):
    save(*(parts := detector()))
    ran = cli(f"{AUDIT} --junit junit.xml --markdown report.md")
    named = [(each.op_type, each.name, "pass") for each in parts[0]]
    assert [(r["op"], r["case"], r["status"]) for r in ran.results] == [
        *named,
        ("whole model", "outputs", "pass"),
    ]
    assert (ran.status, "11 passed, 0 failed" in ran.text) == (0, True)
    assert 'name="align [float32]"' in Path("junit.xml").read_text()


@pytest.mark.frameworks
def test_openvino_passes_in_float32_and_fails_in_bfloat16(cli):
    pytest.importorskip("openvino")
    save(*detector())
    assert cli(f"{AUDIT} --impl openvino:CPU").status == 0
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        ran = cli(f"{AUDIT} --impl openvino:CPU,INFERENCE_PRECISION_HINT=bf16")
        assert (ran.status, failures(ran)[0]) == (1, "conv1")


@pytest.mark.parametrize(
    ("name", "attributes", "cause"),
    [
        ("resize", {"mode": "linear"}, "matches mode=linear"),
        ("align", {"coordinate_transformation_mode": "output_half_pixel"}, "matches aligned=False"),
        ("conv1", {"pads": [2, 2, 0, 0]}, "matches pads=(2, 2, 0, 0)"),
        ("scores", {"axis": 0}, "matches axis=0"),
    ],
)
def test_only_the_wrong_node_is_named_with_its_cause(cli, monkeypatch, name, attributes, cause):
    save(*detector())
    plant(monkeypatch, altered(name, **attributes))
    ran = cli(f"{AUDIT} --save wrong")
    assert (ran.status, failures(ran), cause in ran.text) == (1, [name], True), ran.text
    replay = shlex.split(next(result["replay"] for result in ran.results if result["replay"]))
    again = cli(" ".join(replay[1:]))
    assert (again.status, [result["case"] for result in again.results]) == (1, [name])
    plant(monkeypatch)
    assert cli(" ".join(replay[1:])).status == 0
    assert cli(f"{AUDIT} --save wrong").status == 2


def test_a_wrong_shape_is_a_failure(cli, monkeypatch):
    save(*detector())
    plant(monkeypatch, altered("pool", strides=[1, 1]))
    ran = cli(AUDIT)
    assert (failures(ran), "it must be (1, 4, 4, 5)" in ran.text) == (["pool"], True)


def test_a_requantiser_that_truncates_is_named(cli, monkeypatch):
    inputs = {"x": RNG.integers(0, 256, (1, 3, 6, 6), np.uint8)}
    constants = {"w": RNG.integers(-60, 60, (4, 3, 3, 3), np.int8), "zero": np.uint8(120)}
    constants |= {"w0": np.int8(0), "small": F32(0.013), "large": F32(0.071)}
    save([node("QLinearConv", "x small zero w small w0 large zero", "y")], inputs, constants)
    plant(monkeypatch)
    assert cli(AUDIT).status == 0

    def truncating(graph):
        del graph.node[:]
        graph.node.extend(
            [
                node("ConvInteger", "x w zero w0", "sums"),
                node("Cast", "sums", "real", to=TensorProto.FLOAT),
                node("Mul", "real small", "half_scaled"),
                node("Mul", "half_scaled small", "scaled"),
                node("Div", "scaled large", "steps"),
                node("Floor", "steps", "whole"),
                node("Mul", "whole large", "rounded"),
                node("QuantizeLinear", "rounded large zero", "y"),
            ]
        )

    plant(monkeypatch, truncating)
    ran = cli(AUDIT)
    assert (ran.status, "the requantiser truncates" in ran.text) == (1, True), ran.text


def test_float16_passes_and_two_percent_too_much_fails(cli, monkeypatch):
    x, w = (RNG.standard_normal((32, 32)).astype(np.float16) for _ in range(2))
    save([node("Gemm", "x w", "gemm"), node("Softmax", "gemm", "y")], {"x": x}, {"w": w})
    plant(monkeypatch)
    assert cli(AUDIT).status == 0
    plant(monkeypatch, altered("gemm", alpha=1.02))
    assert failures(cli(AUDIT)) == ["gemm"]


def test_nodes_in_a_loop_and_a_branch_are_reached(cli, monkeypatch):
    def branch(kind, name):
        return graph([node(kind, "carried", name)], {}, name)

    choice = {"then_branch": branch("Sin", "sin"), "else_branch": branch("Cos", "cos")}
    body = [node("Less", "trip one", "is_first"), node("If", "is_first", "next", **choice)]
    body += [node("Identity", "going", "goes_on")]
    ports = {"trip": TensorProto.INT64, "going": TensorProto.BOOL, "carried": TensorProto.FLOAT}
    loop = node("Loop", "three yes x", "last", body=graph(body, ports, "goes_on next"))
    save([loop], {"x": X}, {"one": np.int64(1), "three": np.int64(3), "yes": True})
    plant(monkeypatch)
    assert cli(AUDIT).status == 0
    plant(monkeypatch, altered("cos", "Tan"))
    assert failures(cli(AUDIT)) == ["cos", "cos #2"]


def test_random_nodes_are_counted_and_unknown_ones_make_the_audit_incomplete(cli, monkeypatch):
    plant(monkeypatch)
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "sum")]
    save(nodes, {"x": X})
    ran = cli(AUDIT)
    assert (ran.status, "RandomNormalLike, 1 node: it draws random" in ran.text) == (0, True)
    save([*nodes, node("Mine", "sum", "own", domain="custom"), node("Neg", "own", "y")], {"x": X})
    ran = cli(AUDIT)
    assert (ran.status, [r["status"] for r in ran.results][1:4]) == (3, ["pass", "skip", "skip"])
    save([node("Inverse", "x", "y", domain="com.microsoft")], {"x": X[:, :6]})
    ran = cli(AUDIT)
    assert (ran.status, "Inverse, 1 node: there is no reference" in ran.text) == (3, True)


def fused(alter):
    return lambda graph: alter(graph) if len(graph.node) > 1 else None


def test_a_faulty_fusion_fails_though_every_node_passes(cli, monkeypatch):
    save(*detector())
    plant(monkeypatch, fused(altered("relu", "LeakyRelu", alpha=0.01)))
    ran = cli(AUDIT)
    assert (ran.status, failures(ran), "no node explains it" in ran.text) == (1, ["outputs"], True)


@pytest.mark.parametrize(("alpha", "status"), [(1 + 2.0**-22, 0), (1.01, 1)])
def test_a_decision_that_rounding_tips_is_no_failure(cli, monkeypatch, alpha, status):
    nodes = [
        node("Gemm", "x identity", "gemm"),
        node("Greater", "gemm x", "is_more"),
        node("Where", "is_more gemm zero", "y"),
    ]
    save(nodes, {"x": np.abs(X)}, {"identity": np.eye(8, dtype=F32), "zero": F32(0)})
    plant(monkeypatch, fused(altered("gemm", alpha=alpha)))
    ran = cli(AUDIT)
    assert (ran.status, "what is_more decided" in ran.text) == (status, True), ran.text


def test_a_back_end_that_dies_is_a_crash_and_starts_again(cli):
    save([node("Neg", "x", "y")], {"x": X})
    back_end = models.Isolated("onnxruntime", 60)
    run = back_end.compile(Path("model.onnx").read_bytes())
    back_end._assistant._process._popen.terminate()
    with pytest.raises(Crash, match="SIGTERM"):
        run({"x": X})
    np.testing.assert_array_equal(run({"x": X})[0], -X)
    back_end.close()


def test_tensors_are_dropped_after_their_last_use(cli):
    save([node("Sin", f"x{at}", f"x{at + 1}") for at in range(20)], {"x0": X})
    seen = weakref.WeakSet()
    for step in Runner(Model.load(Path("model.onnx")), stand_in()).steps({"x0": Value(X)}):
        seen |= set(step.outputs.values())
        assert len(seen) <= 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.onnx model.npz --impl numba", "runs on onnxruntime:PROVIDER or openvino:DEVICE"),
        ("model.onnx model.npz --against model.npz", "an .onnx file, or a .pt2"),
        ("model.onnx model.npz --json model.npz", "is one of the inputs"),
        ("absent.onnx", "cannot be read as an ONNX model"),
        ("--against model.onnx -- model.npz", "are for an ONNX model"),
    ],
)
def test_bad_input_says_why(cli, monkeypatch, words, message):
    save([node("Neg", "x", "y")], {"x": X})
    if "numba" not in words:
        plant(monkeypatch)
    ran = cli(f"audit {words}")
    assert (ran.status, message in ran.text) == (2, True), ran.text


def test_the_fused_kernel_of_a_qdq_model_is_judged(cli, monkeypatch):
    nodes = [
        node("QuantizeLinear", "x step zero", "x8"),
        node("DequantizeLinear", "x8 step zero", "x32"),
        node("DequantizeLinear", "w8 step", "w32"),
        node("MatMul", "x32 w32", "product"),
        node("QuantizeLinear", "product large zero", "y8"),
        node("DequantizeLinear", "y8 large zero", "y"),
    ]
    constants = {"step": F32(0.031), "large": F32(0.083), "zero": np.uint8(128)}
    save(nodes, {"x": X}, constants | {"w8": RNG.integers(-60, 60, (8, 9), np.int8)})
    plant(monkeypatch)
    ran = cli(AUDIT)
    assert (ran.status, ran.results[5]["op"]) == (0, "quantised MatMul"), ran.text

    def truncating(graph):
        names = [each.name for each in graph.node]
        if {"product", "y8"} <= {*names}:
            graph.node[at := names.index("y8")].input[0] = "floored"
            steps = (
                ("Div", "product large", "a"),
                ("Floor", "a", "b"),
                ("Mul", "b large", "floored"),
            )
            for step in steps[::-1]:
                graph.node.insert(at, node(*step))

    plant(monkeypatch, truncating)
    ran = cli(f"{AUDIT} --save wrong")
    assert (failures(ran), "the requantiser truncates" in ran.text) == (["product"], True), ran.text
    assert failures(cli(ran.results[5]["replay"].removeprefix("roicheck "))) == ["product"]


def test_damaged_nodes_and_misplaced_arguments_get_plain_errors(cli, monkeypatch):
    plant(monkeypatch)
    branch, inputs = graph([node("Neg", "x", "inner")], {}, "inner"), {"x": X, "mask": X > 0}
    for damaged, status, words in [
        (node("If", "mask", "y", then_branch=branch, else_branch=branch), 2, "needs one value"),
        (node("If", "mask", "y", then_branch=branch), 2, "lacks else_branch"),
        (node("Constant", "", "y"), 3, "cannot run it"),
    ]:
        save([damaged], inputs)
        ran = cli("audit model.onnx --inputs model.npz")
        assert (ran.status, words in ran.text) == (status, True)
    assert "give the ONNX model first" in cli("audit model.npz model.onnx").text
    save([node("Neg", "x", "y")], {"x": TensorProto.UNDEFINED})
    assert "what type the input x has" in cli(AUDIT).text


def test_wrong_integers_get_no_advice_on_precision(cli, monkeypatch):
    constants = {"scale": F32(0.02), "other": F32(0.02001), "zero": np.uint8(128)}
    x = np.random.default_rng(0).standard_normal((40, 40), F32)
    save([node("QuantizeLinear", "x scale zero", "y")], {"x": x}, constants)

    def other_scale(graph):
        graph.initializer[0].raw_data = constants["other"].tobytes()

    plant(monkeypatch, other_scale)
    ran = cli(AUDIT)
    assert (ran.status, "--precision" in ran.text) == (1, False), ran.text
