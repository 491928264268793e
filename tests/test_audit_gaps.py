"""`audit --against` where whole layers have no counterpart, or have quantisation noise."""

from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import F32, changed, failures, node, plant, save

AUDIT = "audit model.onnx model.npz --against source.onnx"


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    plant(monkeypatch)


def fading(scales=(), slip=0.0, depth=12, gain=1 / 16):
    """Layers that each shrink the signal beside their bias, until the output forgets the input."""
    rng = np.random.default_rng(2)
    nodes, constants = [node("Add", "x shift", "h0")], {"shift": rng.standard_normal(16, F32)}
    for at in range(depth):
        nodes += [
            node("Gemm", f"h{at} w{at} b{at}", f"g{at}"),
            node("Relu", f"g{at}", f"h{at + 1}"),
        ]
        constants[f"w{at}"] = rng.standard_normal((16, 16), F32) * gain
        constants[f"b{at}"] = rng.standard_normal(16, F32)
    constants["w0"][3] += slip
    # To scale a layer's channels and undo that in the next changes no output.
    for at, (before, after) in enumerate(pairwise([1, *scales, 1])):
        constants[f"w{at}"] = F32(constants[f"w{at}"] / np.reshape(before, (-1, 1)) * after)
        constants[f"b{at}"] = F32(constants[f"b{at}"] * after)
    return (
        [*nodes, node("Tanh", f"h{depth}", "y")],
        {"x": rng.standard_normal((8, 16), F32)},
        constants,
    )


def test_a_fault_that_fades_before_the_output_is_not_passed(cli):
    save(*fading(), name="source")
    save(*fading())
    changed("h0", "Sub")
    ran = cli(AUDIT)
    assert (failures(ran), "matches Add, where this node is Sub" in ran.text) == (["h0"], True)
    save(*fading(slip=1.0))
    ran = cli(AUDIT)
    assert (ran.status, "g0 departs from the source" in ran.text) == (3, True), ran.text


def test_layers_whose_channels_were_scaled_raise_no_alarm(cli):
    save(*fading(), name="source")
    save(*fading(scales=[np.linspace(0.5, 3, 16)] * 3))
    ran = cli(AUDIT)
    assert ran.status == 0, ran.text


@pytest.mark.parametrize("seed", range(3))
def test_dynamic_quantisation_is_only_noise(cli, seed):
    rng = np.random.default_rng(seed)
    inputs, w = {"x": rng.standard_normal((32, 16), F32)}, rng.standard_normal((16, 16), F32)
    last = node("Tanh", "product", "y")
    save([node("MatMul", "x w", "product"), last], inputs, {"w": w}, name="source")
    nodes = [
        node("DynamicQuantizeLinear", "x", "x8 scale zero"),
        node("Mul", "scale step", "both"),
        node("MatMulInteger", "x8 w8 zero", "sums"),
        node("Cast", "sums", "real", to=TensorProto.FLOAT),
        node("Mul", "real both", "product"),
    ]
    step = np.abs(w).max() / F32(127)
    save([*nodes, last], inputs, {"w8": np.rint(w / step).astype(np.int8), "step": step})
    ran = cli(AUDIT)
    assert ran.status == 0, ran.text
    changed("y", "Sigmoid")
    assert failures(cli(AUDIT)) == ["y"]


def test_a_quantised_bias_of_zeros_adds_no_noise(cli):
    inputs = {"x": np.random.default_rng(0).standard_normal((8, 16), F32) / 4}
    nodes = [node("Add", "x bias", "shifted"), node("Sigmoid", "shifted", "y")]
    save(nodes, inputs, {"bias": np.zeros(16, F32)}, name="source")
    bias = node("DequantizeLinear", "zeros one", "bias")
    save([bias, *nodes], inputs, {"zeros": np.zeros(16, np.int8), "one": F32(1)})
    assert cli(AUDIT).status == 0
    changed("y", "HardSigmoid")
    assert failures(cli(AUDIT)) == ["y"]


@pytest.mark.parametrize("seed", range(10))
def test_a_change_that_does_nothing_is_no_repair(cli, seed):
    """The bounds of a quantised model are so wide that its scaled layers agree on a second try."""
    quantization = pytest.importorskip("onnxruntime.quantization")
    layers = partial(fading, depth=6, gain=1 / 8)
    save(*layers(), name="source")
    nodes, inputs, constants = layers(np.random.default_rng(seed).uniform(0.9, 1.1, (4, 16)))
    save(nodes, inputs, constants)
    model = onnx.load("model.onnx")
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    samples = SimpleNamespace(get_next=partial(next, iter([inputs]), None))
    quantization.quantize_static(model, "model.onnx", samples)
    ran = cli(AUDIT)
    assert (ran.status in (0, 1), "the source matches" in ran.text) == (True, False), ran.text
