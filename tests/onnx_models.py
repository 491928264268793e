"""Small ONNX models for the tests of `audit`, and a back end with faults planted in it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from roicheck.runtime.frameworks import models

F32 = np.float32


def node(kind, inputs, outputs, **attributes):
    """A node that is named after its first output."""
    outputs = outputs.split()
    return helper.make_node(kind, inputs.split(" "), outputs, outputs[0], **attributes)


def graph(nodes, inputs, outputs, constants=()):
    """`inputs` maps names to arrays, which give only their types, or to types."""

    def port(name, like):
        if not isinstance(like, np.ndarray):
            return helper.make_tensor_value_info(
                name, like, None if like == TensorProto.FLOAT else []
            )
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(like.dtype), like.shape
        )

    return helper.make_graph(
        nodes,
        "graph",
        [port(*pair) for pair in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in dict(constants).items()],
    )


def save(nodes, inputs, constants=(), outputs=None, name="model", opset=21):
    """Write NAME.onnx and NAME.npz. The outputs are by default those of the last node."""
    made = graph(nodes, inputs, outputs or " ".join(nodes[-1].output), constants)
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}]
    onnx.save(helper.make_model(made, opset_imports=opsets, ir_version=10), f"{name}.onnx")
    np.savez(name, **inputs)


def altered(name, kind=None, **attributes):
    """A change to a graph: the node of this name gets another type, or other attributes."""

    def alter(graph):
        for each in graph.node:
            if each.name == name:
                own = {a.name: helper.get_attribute_value(a) for a in each.attribute}
                sides = list(each.input), list(each.output)
                given = ({} if kind else own) | attributes
                each.CopyFrom(helper.make_node(kind or each.op_type, *sides, name, **given))
            for attribute in each.attribute:
                alter(attribute.g)

    return alter


def changed(name, kind=None, **attributes):
    """Alter a node of model.onnx."""
    model = onnx.load("model.onnx")
    altered(name, kind, **attributes)(model.graph)
    onnx.save(model, "model.onnx")


def plant(monkeypatch, alter=lambda graph: None):
    """Run back ends in this process, on models that `alter` has changed."""

    class Faulty(models.BackEnd):
        def __init__(self, impl, timeout):
            super().__init__(impl)

        def compile(self, model, weights=None):
            proto = onnx.load_from_string(model)
            alter(proto.graph)
            return super().compile(proto.SerializeToString(), weights)

    monkeypatch.setattr(models, "Isolated", Faulty)


def failures(ran):
    return [result["case"] for result in ran.results if result["status"] not in ("pass", "skip")]


def detector():
    """The nodes, inputs and constants of a small detector."""
    rng = np.random.default_rng(0)
    bins = {"output_height": 2, "output_width": 2, "sampling_ratio": 0}
    nodes = [
        node("Conv", "image w1 b1", "conv1", pads=[1, 1, 1, 1]),
        node("Relu", "conv1", "relu"),
        node("MaxPool", "relu", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", "pool  scales", "resize", mode="nearest"),
        node("Add", "resize conv1", "add"),
        node("RoiAlign", "add boxes owners", "align", **bins),
        node("Transpose", "align", "transpose", perm=[0, 2, 3, 1]),
        node("Flatten", "transpose", "flatten"),
        node("Gemm", "flatten w2 b2", "gemm"),
        node("Softmax", "gemm", "scores"),
    ]
    shapes = {"w1": (4, 3, 3, 3), "b1": 4, "w2": (16, 5), "b2": 5}
    constants = {name: rng.standard_normal(shape, F32) / 4 for name, shape in shapes.items()}
    constants |= {
        "scales": F32([1, 1, 2, 2]),
        "boxes": F32([[0.7, 1.2, 6.1, 5.3], [2.2, 0.4, 9.3, 7], [1, 1, 4.4, 3.3]]),
        "owners": np.zeros(3, np.int64),
    }
    return nodes, {"image": rng.standard_normal((1, 3, 8, 10), F32)}, constants
