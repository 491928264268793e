"""The operators of torch and torchvision that `capture` watches, by their dispatcher's names."""

import numpy as np

from roicheck.commands.capture.translation import Translation, Values, require

CONVENTIONS = ("torchvision", "torch")


def _sampled(values: Values) -> None:
    values["sampling_ratio"] = max(values["sampling_ratio"], 0)


def _unpool(values: Values) -> None:
    if values["x"].ndim == len(values["output_size"]) + 1:  # without a batch
        values |= {name: v[None] for name, v in values.items() if isinstance(v, np.ndarray)}


def _in_radians(values: Values) -> None:
    values["clockwise"] = False
    for name in ("boxes_a", "boxes_b"):
        require(values[name].ndim == 2, "its boxes have a batch axis")
        values[name] = np.column_stack([values[name][:, :4], np.deg2rad(values[name][:, 4])])


def _grid_sample(values: Values) -> None:
    values["mode"] = ("bilinear", "nearest", "bicubic")[values["interpolation_mode"]]
    values["padding_mode"] = ("zeros", "border", "reflection")[values["padding_mode"]]


def _cudnn(values: Values) -> None:
    values["align_corners"] = True


def _volume(values: Values) -> None:
    require(False, "it samples a volume")


def _deform_conv2d(values: Values) -> None:
    for ours, theirs in (("strides", "stride"), ("paddings", "pad"), ("dilations", "dilation")):
        values[ours] = values[f"{theirs}_h"], values[f"{theirs}_w"]
    if not values["use_mask"]:
        values["mask"] = np.ones_like(values["offset"][:, ::2])
        values.pop("grad_mask", None)
    # torchvision passes zeros for a bias of None.
    if not (values["bias"].any() or values["trains_bias"]):
        del values["bias"]
        values.pop("grad_bias", None)


_INPUT, _SELF = {"input": "x"}, {"self": "x"}

TORCH_OPS = {
    "torchvision::roi_align": Translation("roi_align", _INPUT, _sampled),
    "torchvision::roi_pool": Translation("roi_pool", _INPUT),
    "torchvision::ps_roi_align": Translation("ps_roi_align", _INPUT, _sampled),
    "torchvision::ps_roi_pool": Translation("psroi_pool", _INPUT),
    "torchvision::nms": Translation("nms", {"dets": "boxes", "out": "keep"}),
    "torchvision::box_iou_rotated": Translation(
        "box_iou_rotated", {"boxes1": "boxes_a", "boxes2": "boxes_b"}, _in_radians
    ),
    "torchvision::deform_conv2d": Translation("deform_conv2d", _INPUT, _deform_conv2d),
    "aten::max_unpool2d": Translation("unpool", _SELF, _unpool),
    "aten::max_unpool3d": Translation("unpool3d", _SELF, _unpool),
    "aten::grid_sampler_2d": Translation("grid_sample", _INPUT, _grid_sample),
    "aten::cudnn_grid_sampler": Translation("grid_sample", _SELF, _cudnn),
    "aten::grid_sampler_3d": Translation("grid_sample", _INPUT, _volume),
}
