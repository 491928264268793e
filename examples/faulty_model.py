"""Write a tiny ONNX model whose converter made one mistake, with its source and its inputs.

python examples/faulty_model.py
roicheck audit model.onnx inputs.npz --against source.onnx
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

rng = np.random.default_rng(0)
INPUTS = {
    "image": rng.standard_normal((1, 3, 12, 16), np.float32),
    "boxes": np.float32([[1, 2, 9.5, 8], [4.25, 0.5, 14, 10]]),
}
WEIGHTS = {
    "filters": rng.standard_normal((4, 3, 3, 3), np.float32),
    "batch_index": np.int64([0, 0]),
    "classes": rng.standard_normal((16, 5), np.float32) / 16,
}


def box_head(coordinates):
    """A convolution, RoiAlign and a classifier, with RoiAlign's coordinate mode as given."""
    nodes = [
        helper.make_node("Conv", ["image", "filters"], ["conv"], "conv", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["conv"], ["features"], "relu"),
        helper.make_node(
            "RoiAlign",
            ["features", "boxes", "batch_index"],
            ["pooled"],
            "box_pool",
            output_height=2,
            output_width=2,
            sampling_ratio=2,
            coordinate_transformation_mode=coordinates,
        ),
        helper.make_node("Flatten", ["pooled"], ["flat"], "flatten"),
        helper.make_node("MatMul", ["flat", "classes"], ["logits"], "classifier"),
        helper.make_node("Softmax", ["logits"], ["scores"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "box_head",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in INPUTS.items()],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, (2, 5))],
        [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 16)])


onnx.save(box_head("half_pixel"), "source.onnx")
onnx.save(box_head("output_half_pixel"), "model.onnx")
np.savez("inputs.npz", **INPUTS)
