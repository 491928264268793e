"""Our own formulas for ONNX's operators agree with onnxruntime, over random attributes."""

from pathlib import Path

import numpy as np
import pytest
from onnx_models import F32, node, save

from roicheck.commands.audit.judge import Judge
from roicheck.commands.audit.onnx_reference import node_case
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import Model
from roicheck.commands.recording.onnx_steps import Value, stand_in
from roicheck.core.request import Request


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.rank = self.one(1, 2, 2, 3)

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def each(self, low, high, times=1):
        return self.rng.integers(low, high + 1, self.rank * times).tolist()

    def real(self, *shape):
        return self.rng.standard_normal(shape, F32)

    def map(self):
        return self.real(2, 4, *self.each(5, 8))

    def bytes(self, *shape):
        return self.rng.integers(0, 128, shape, np.uint8)

    def window(self):
        return {
            "strides": self.each(1, 2),
            "pads": self.each(0, 1, 2),
            "dilations": self.each(1, 2),
        }


def conv(d):
    group = d.one(1, 2, 4)
    same = {"auto_pad": d.one("SAME_UPPER", "SAME_LOWER"), "strides": d.each(1, 2)}
    inputs = d.map(), d.real(4, 4 // group, *d.each(2, 3)), d.real(4)
    return d.one("Conv", "ConvTranspose"), inputs, d.one(d.window(), same) | {"group": group}


def pool(d):
    kind, own = d.one(
        ("MaxPool", {}), ("AveragePool", {"count_include_pad": d.one(0, 1)}), ("LpPool", {"p": 3})
    )
    return (
        kind,
        [d.map()],
        d.window() | own | {"kernel_shape": d.each(2, 3), "ceil_mode": d.one(0, 1)},
    )


def resize(d):
    d.rank = 2
    scales = F32([1, 1, d.one(0.5, 0.7, 2, 3), d.one(1, 1.5, 2)])
    target = d.one([scales], [None, np.int64([2, 4, *d.each(2, 12)])])
    attributes = {
        "mode": d.one("nearest", "linear", "cubic"),
        "nearest_mode": d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": d.one("half_pixel", "asymmetric", "pytorch_half_pixel"),
    }
    return "Resize", [d.map(), None, *target], attributes


def normalisation(d):
    x, channels = d.map() + 3, [d.real(4), d.real(4)]
    return d.one(
        ("BatchNormalization", [x, *channels, d.real(4), d.real(4) ** 2], {}),
        ("InstanceNormalization", [x, *channels], {"epsilon": 0.01}),
        ("LayerNormalization", [x, d.real(*x.shape[2:])], {"axis": 2}),
        (d.one("Softmax", "LogSoftmax", "Hardmax"), [x * 9], {"axis": d.one(0, 1, -1)}),
        ("LRN", [d.real(2, 5, 3, 3)], {"size": 3, "alpha": 0.1}),
        ("Gelu", [x - 3], {"approximate": d.one("none", "tanh")}),
    )


def recurrent(d):
    kind, gates = d.one(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, ways = d.one(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [d.real(ways, gates * 4, *size) / 2 for size in ([3], [4])]
    inputs = (
        d.real(5, 2, 3),
        *weights,
        d.real(ways, gates * 8),
        np.int32([5, 3]),
        d.real(ways, 2, 4),
    )
    own = {"linear_before_reset": d.one(0, 1)} if kind == "GRU" else {}
    return kind, inputs, {"hidden_size": 4, "direction": direction} | own


def quantised(d):
    def scaled(array):
        return array, F32(d.rng.uniform(0.01, 0.03)), np.uint8(d.rng.integers(40, 90))

    x, out, theirs = scaled(d.bytes(2, 4, 5, 5)), scaled(None)[1:], {"domain": "com.microsoft"}
    filters = d.bytes(3, 4, 2, 2), d.real(3) ** 2 / 300 + F32(1e-3), np.full(3, 64, np.uint8)
    return d.one(
        ("QLinearConv", [*x, *filters, *out, np.int32([5, -900, 70])], {"pads": [1, 0, 0, 1]}),
        ("QLinearMatMul", [*x, *scaled(d.bytes(5, 3)), *out], {}),
        ("QLinearAdd", [*x, *scaled(d.bytes(5)), *out], theirs),
        ("QLinearGlobalAveragePool", [*x, *out], theirs | {"channels_last": d.one(0, 1)}),
        ("QuantizeLinear", [d.map(), d.real(4) ** 2 / 9, d.bytes(4)], {}),
        ("DequantizeLinear", filters, {"axis": 0}),
    )


@pytest.mark.parametrize("family", [conv, pool, resize, normalisation, recurrent, quantised])
def test_onnxruntime_passes_and_an_altered_output_fails(family, tmp_path, monkeypatch, seeds=12):
    monkeypatch.chdir(tmp_path)
    judge = Judge(Request(), "onnxruntime")
    for seed in range(seeds):
        kind, arrays, attributes = family(Draw(seed))
        given = {f"x{at}": np.asarray(x) for at, x in enumerate(arrays) if x is not None}
        names = " ".join(f"x{at}" * (x is not None) for at, x in enumerate(arrays))
        save([node(kind, names, "y", **attributes)], given)
        model = Model.load(Path("model.onnx"))
        (step,) = Runner(model, stand_in()).steps({name: Value(x) for name, x in given.items()})
        assert not step.omission
        right = step.arrays["y"]
        outputs = {"pass": right, "fail": right + (1 if right.itemsize == 1 else F32(0.01))}
        # A failure takes many more runs of the reference than a pass does.
        for status in outputs if seed == 0 else ["pass"]:
            case = node_case(model, step.node, step.arrays | {"y": outputs[status]})
            result = judge.verdict(kind, "y", case, diagnose=False)
            assert result.status == status, (seed, kind, attributes, result.diagnosis, result.notes)


@pytest.mark.parametrize(
    ("indices", "status"),
    [([1, 0, 2], "pass"), ([1, 3, 0], "pass"), ([1, 0, 0], "fail"), ([1, 0, 4], "fail")],
)
def test_a_topk_may_take_ties_in_any_order(tmp_path, monkeypatch, indices, status):
    monkeypatch.chdir(tmp_path)
    inputs = {"x": F32([2, 3, 2, 2, 1]), "k": np.int64([3])}
    save([topk := node("TopK", "x k", "values indices")], inputs)
    outputs = {"values": F32([3, 2, 2]), "indices": np.int64(indices)}
    case = node_case(Model.load(Path("model.onnx")), topk, inputs | outputs)
    assert Judge(Request(), "").verdict("TopK", "", case, diagnose=False).status == status


def test_onnxruntimes_sigmoid_passes_where_it_is_near_zero(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.linspace(-20, -8, 500, dtype=F32)
    save([node("Sigmoid", "x", "y")], {"x": x})
    model = Model.load(Path("model.onnx"))
    (step,) = Runner(model, stand_in()).steps({"x": Value(x)})
    case = node_case(model, step.node, step.arrays)
    assert Judge(Request(), "").verdict("Sigmoid", "", case).status == "pass"
