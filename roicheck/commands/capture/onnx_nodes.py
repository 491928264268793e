"""The ONNX nodes that `capture` records, under the names of the ONNX specification."""

import math

import numpy as np

from roicheck.commands.capture.translation import Translation, Values, require

CONVENTIONS = ("onnxruntime",)


def _roi_align(values: Values) -> None:
    # Before opset 16 there is no such attribute, and no half pixel.
    values["aligned"] = values.get("coordinate_transformation_mode") == "half_pixel"


def _roi_pool(values: Values) -> None:
    values["pooled_height"], values["pooled_width"] = values["pooled_shape"]


def _unpool(values: Values) -> None:
    """Translate MaxUnpool, whose indices address the whole output and not one plane."""
    if values["x"].ndim == 3:  # a line is a plane of one row
        values |= {name: values[name][:, :, None] for name in ("x", "indices", "out")}
    x, size = values["x"], values["out"].shape[2:]
    require(x.ndim in (4, 5), "it has more than three spatial axes")
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(size))
    values["indices"] = values["indices"] - planes * math.prod(size)
    values |= {"op": "unpool" if x.ndim == 4 else "unpool3d", "output_size": size}
    values.pop("strides", None)


def _grid_sample(values: Values) -> None:
    require(values["x"].ndim == 4, "it does not sample a plane")
    values["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(values["mode"], values["mode"])


def _deform_conv2d(values: Values) -> None:
    require(values["x"].ndim == 4, "it does not sample a plane")
    pads = values.get("pads", [0] * 4)
    require(pads[:2] == pads[2:], "it pads opposite sides differently")
    values["paddings"] = pads[:2]
    values.setdefault("mask", np.ones_like(values["offset"][:, ::2]))


def _nms(values: Values) -> None:
    """Translate NonMaxSuppression. The boxes that it considered are grouped by image and class."""
    boxes, scores, selected = values["boxes"], values["scores"], values.pop("out")
    first, second = boxes[..., :2], boxes[..., 2:]
    if values["center_point_box"]:
        first, second = first - second / 2, first + second / 2
    # Any two opposite corners will do. Whether y comes first changes no IoU.
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    passes = scores > _scalar(values, "score_threshold", -np.inf)
    is_kept = np.zeros_like(passes)
    is_kept[*selected.T] = True
    # A group that has reached the limit never came to the boxes after its last kept one.
    ranks = np.argsort(-scores, kind="stable").argsort()
    last = np.max(ranks, -1, where=is_kept, initial=-1, keepdims=True)
    is_full = is_kept.sum(-1, keepdims=True) >= _scalar(values, "max_output_boxes_per_class", 0)
    passes &= ~is_full | (ranks <= last)
    image, label, box = np.nonzero(passes)
    groups = image * scores.shape[1] + label
    values |= {"boxes": corners[image, box], "scores": scores[passes], "groups": groups}
    values["iou_threshold"] = _scalar(values, "iou_threshold", 0)
    keep = (passes.cumsum() - 1).reshape(scores.shape)[*selected.T]
    is_merged = len(np.unique(groups)) > 1
    order = np.argsort(-values["scores"][keep], kind="stable") if is_merged else slice(None)
    values["keep"] = keep[order]


def _scalar(values: Values, name: str, default: float) -> float:
    return values[name].item() if name in values else default


_X = {"X": "x"}
_BINS = {"output_height": "pooled_height", "output_width": "pooled_width"}

ONNX_NODES = {
    "RoiAlign": Translation("roi_align", _X | _BINS | {"batch_indices": "batch_index"}, _roi_align),
    "MaxRoiPool": Translation("roi_pool", _X, _roi_pool),
    "MaxUnpool": Translation("unpool", _X | {"I": "indices"}, _unpool),
    "GridSample": Translation("grid_sample", _X, _grid_sample),
    "DeformConv": Translation("deform_conv2d", _X | {"W": "weight", "B": "bias"}, _deform_conv2d),
    "NonMaxSuppression": Translation("nms", {}, _nms),
}
