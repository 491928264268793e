"""The signatures that torchvision and torch give our operators, and a case in their terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from roicheck.core.dtypes import Shape
from roicheck.runtime.frameworks.common import Run, convolution_groups, require

Values = dict[str, Any]  # each value under every name that the signatures have for it
Bind = Callable[[Values], Run]


@dataclass(frozen=True)
class Signature:
    name: str
    values: Callable[..., Values]  # from our inputs and attributes
    forms: tuple[str, ...]  # the registered op's arguments, then those of the function around it
    backward: str = ""  # the arguments of _NAME_backward
    gradients: tuple[int, ...] = (0,)  # the positions of our gradients in what it returns
    run: Callable[[Bind, Values], Run] = lambda bind, values: bind(values)


def numbered_boxes(x: Tensor, rois: Tensor, batch_index: Tensor) -> Tensor:
    """Boxes as torchvision takes them: (K, 5) in the type of `x`, with the image first."""
    most = int(2 / torch.finfo(x.dtype).eps)
    require(len(x) <= most, f"a box in {x.dtype} can number only {most:,} images")
    return torch.column_stack([batch_index.to(x.dtype), rois.to(x.dtype)])


def _pooling(
    x: Tensor, rois: Tensor, batch_index: Tensor, mode: str = "avg", **same_names: Any
) -> Values:
    require(mode == "avg", "torchvision's signature has no max mode")
    boxes = numbered_boxes(x, rois, batch_index)
    bins = same_names["pooled_height"], same_names["pooled_width"]
    sizes = dict(zip(("batch_size", "channels", "height", "width"), x.shape, strict=True))
    return {"input": x, "rois": boxes, "boxes": boxes, "output_size": bins, **sizes, **same_names}


def _pooling_signature(name: str, saved: str = "", more: str = "") -> Signature:
    """Build a pooling op's signature.

    `saved` is what the forward returns for the backward, and `more` is the last arguments.
    """
    bins = "float spatial_scale, int pooled_height, int pooled_width"
    sizes = "int batch_size, int channels, int height, int width"
    forms = (
        f"Tensor input, Tensor rois, {bins}{more}",
        f"Tensor input, Tensor boxes, int[] output_size, float spatial_scale{more}",
    )
    rest = f"{more}, {sizes}" if saved else f", {sizes}{more}"
    return Signature(name, _pooling, forms, f"Tensor grad, Tensor rois, {saved}{bins}{rest}")


def _unpool(x: Tensor, indices: Tensor, output_size: Shape, **_: Any) -> Values:
    window = {"stride": [1] * len(output_size), "padding": [0] * len(output_size)}
    return {"self": x, "indices": indices.long(), "output_size": output_size, **window}


def _grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Values:
    return {
        "input": x,
        "grid": grid.to(x.dtype),
        "interpolation_mode": ("bilinear", "nearest", "bicubic").index(mode),
        "padding_number": ("zeros", "border", "reflection").index(padding_mode),
        "mode": mode,
        "padding_mode": padding_mode,
        "align_corners": align_corners,
    }


def _deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor,
    bias: Tensor | None,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
) -> Values:
    values: Values = {"input": x, "offset": offset.to(x.dtype), "weight": weight, "mask": mask}
    values["bias"] = x.new_zeros(len(weight)) if bias is None else bias
    values |= {"use_mask": True, "padding": paddings}
    values["groups"], values["offset_groups"] = convolution_groups(x, weight, mask)
    for name, pair in (("stride", strides), ("pad", paddings), ("dilation", dilations)):
        values |= {name: pair, f"{name}_h": pair[0], f"{name}_w": pair[1]}
    return values


def _nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float, pixel_offset: bool
) -> Values:
    require(not pixel_offset, "torchvision's signature has no pixel_offset")
    dets = boxes.to(scores.dtype)
    return {"dets": dets, "scores": scores, "groups": groups, "iou_threshold": iou_threshold}


def _in_groups(bind: Bind, values: Values) -> Run:
    """Call nms once for each group, since torchvision's has none, and merge the lists by score."""
    groups, scores = values["groups"], values["scores"]
    members = [torch.where(groups == group)[0] for group in groups.unique()]
    if len(members) < 2:
        return bind(values)
    runs = [bind(values | {"dets": values["dets"][own], "scores": scores[own]}) for own in members]

    def merged() -> Tensor:
        kept = torch.cat([own[run()] for own, run in zip(members, runs, strict=True)]).sort().values
        return kept[scores[kept].argsort(descending=True, stable=True)]

    return merged


def anticlockwise_degrees(boxes: Tensor, clockwise: bool) -> Tensor:
    """Rotated boxes as torchvision takes them."""
    angles = boxes[:, 4].double().rad2deg().to(boxes.dtype)
    return torch.column_stack([boxes[:, :4], -angles if clockwise else angles])


def _box_iou_rotated(boxes_a: Tensor, boxes_b: Tensor, clockwise: bool) -> Values:
    first, second = (anticlockwise_degrees(boxes, clockwise) for boxes in (boxes_a, boxes_b))
    return {"boxes1": first, "boxes2": second}


_UNPOOL = "Tensor self, Tensor indices, int[] output_size"
_GRID = (
    "Tensor input, Tensor grid, int interpolation_mode, int padding_number, bool align_corners",
    "Tensor input, Tensor grid, str mode, str padding_mode, bool align_corners",
)
_DEFORM = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, "
    "int stride_w, int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, "
    "int offset_groups, bool use_mask"
)
_DEFORM_FUNCTION = (
    "Tensor input, Tensor offset, Tensor weight, Tensor bias, int[] stride, int[] padding, "
    "int[] dilation, Tensor mask"
)
_MAPPING, _SAMPLES = "Tensor channel_mapping, ", ", int sampling_ratio"

SIGNATURES = {
    "roi_align": _pooling_signature("roi_align", more=f"{_SAMPLES}, bool aligned"),
    "roi_pool": _pooling_signature("roi_pool", "Tensor argmax, "),
    "ps_roi_align": _pooling_signature("ps_roi_align", _MAPPING, _SAMPLES),
    "psroi_pool": _pooling_signature("ps_roi_pool", _MAPPING),
    "unpool": Signature("max_unpool2d", _unpool, (_UNPOOL,)),
    "unpool3d": Signature("max_unpool3d", _unpool, (f"{_UNPOOL}, int[] stride, int[] padding",)),
    "grid_sample": Signature("grid_sampler_2d", _grid_sample, _GRID),
    "deform_conv2d": Signature(
        "deform_conv2d",
        _deform_conv2d,
        (_DEFORM, _DEFORM_FUNCTION),
        f"Tensor grad, {_DEFORM}",
        gradients=(0, 2, 1, 3, 4),
    ),
    "nms": Signature(
        "nms", _nms, ("Tensor dets, Tensor scores, float iou_threshold",), run=_in_groups
    ),
    "box_iou_rotated": Signature(
        "box_iou_rotated", _box_iou_rotated, ("Tensor boxes1, Tensor boxes2",)
    ),
}
