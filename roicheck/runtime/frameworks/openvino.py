"""OpenVINO's operators on one of its devices, each as a model of one node. It has no gradients."""

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.errors import FallsBack, InputError, Unavailable, unknown
from roicheck.runtime.frameworks.common import (
    THREADS,
    Groups,
    Run,
    convolution_groups,
    require,
    require_type,
    with_images,
)
from roicheck.runtime.frameworks.models import Compiled

# The model converter sends telemetry on import. OpenVINO does without it if that import fails.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402
from openvino import opset9, opset15  # noqa: E402

CONVENTION = "openvino"
VERSION = ov.get_version().partition("-")[0]
ARRAYS = "host"
ACCEPTS = "unaligned, int64, many, huge, no-all"

_CORE = ov.Core()
_SETTINGS: dict[str, object] = {
    "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 on a CPU that has it
    "INFERENCE_NUM_THREADS": THREADS,
    "ENABLE_CPU_PINNING": False,
}
_PLUMBING = ("Parameter", "Constant", "Result")
_device = "CPU"


def use_back_end(name: str, options: dict[str, str]) -> None:
    """Select one physical device. AUTO, HETERO and the like are refused, since they fall back."""
    global _device
    _device, found = name.upper(), _CORE.available_devices
    if not {_device, f"{_device}.0", _device.removesuffix(".0")} & set(found):
        raise Unavailable(
            f"OpenVINO finds no single device {name}, only {', '.join(found)}, "
            "and must not fall back to another"
        )
    properties = _CORE.get_property(_device, "SUPPORTED_PROPERTIES")
    settable = [key for key, access in properties.items() if access == "RW"]
    for key in _SETTINGS.keys() - settable:
        del _SETTINGS[key]
    for key, value in options.items():
        if key not in settable:
            raise unknown(f"property of {_device}", key, settable)
        try:
            _CORE.set_property(_device, {key: value})
        except RuntimeError as error:
            raise InputError(f"{_device} refuses {key}={value}:", str(error).strip()) from None
        _SETTINGS[key] = value


# The checks and the benchmark run one model many times in a row.
@lru_cache(maxsize=1)
def _request(node: Callable[..., ov.Node], ports: tuple, **attributes: Any) -> ov.InferRequest:
    parameters = [opset9.parameter(shape, dtype) for shape, dtype in ports]
    return _compiled(ov.Model(node(*parameters, **attributes), parameters))


def _compiled(model: ov.Model) -> ov.InferRequest:
    if _device != "CPU":
        supported = _CORE.query_model(model, _device, _SETTINGS)
        for op in model.get_ordered_ops():
            if op.friendly_name not in supported and op.get_type_name() not in _PLUMBING:
                raise FallsBack(f"{_device} would leave {op.get_type_name()} to another device")
    return _CORE.compile_model(model, _device, _SETTINGS).create_infer_request()


def open_model(serialized: bytes, weights: Path | None) -> Compiled:
    import onnx

    proto = onnx.load_from_string(serialized)
    names = [port.name for port in proto.graph.input]
    if weights and b"location" in serialized:  # the key of external data
        onnx.load_external_data_for_model(proto, str(weights))
        serialized = proto.SerializeToString()
    del proto
    model = _CORE.read_model(serialized)
    # A port may also have the names of the tensors that an Identity makes of it.
    ports = [next(name for name in names if name in port.names) for port in model.inputs]
    request = _compiled(model)

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        request.infer([_tensor(feeds[name]) for name in ports], share_outputs=True)
        return [_array(tensor) for tensor in request.output_tensors]

    return run


def _tensor(array: Array) -> ov.Tensor:
    array = np.require(array, requirements=("C", "WRITEABLE", "ALIGNED"))
    if array.dtype.name == "bfloat16":
        return ov.Tensor(array.view(np.float16), ov.Shape(array.shape), ov.Type.bf16)
    # onnxruntime's int64 is C's long long, which OpenVINO does not know.
    return ov.Tensor(array.view(array.dtype.str), shared_memory=bool(array.size))


def _array(tensor: ov.Tensor) -> Array:
    array = np.array(tensor.data)
    return array.view(dtypes.named("bfloat16")) if tensor.element_type == ov.Type.bf16 else array


def _prepare(node: Callable[..., ov.Node], inputs: list[Array], **attributes: Any) -> Run:
    require_type("OpenVINO", inputs[0], "float32")
    ports = tuple((array.shape, array.dtype) for array in inputs)
    request = _request(node, ports, **attributes)
    tensors = [ov.Tensor(array, shared_memory=True) for array in inputs]
    return lambda: request.infer(tensors, share_outputs=True)[0]


def prepare_roi_align(
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
) -> Run:
    return _prepare(
        opset9.roi_align,
        [x, rois, batch_index],
        pooled_h=pooled_height,
        pooled_w=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        # OpenVINO's "half_pixel" is not ONNX's.
        aligned_mode="half_pixel_for_nn" if aligned else "asymmetric",
        mode=mode,
    )


def prepare_roi_pool(
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Run:
    return _prepare(
        opset9.roi_pooling,
        [x, with_images(rois, batch_index)],
        output_roi=(pooled_height, pooled_width),
        spatial_scale=spatial_scale,
        method="max",
    )


def prepare_psroi_pool(
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
) -> Run:
    require(pooled_height == pooled_width, "OpenVINO's psroi_pool needs as many rows as columns")
    return _prepare(
        opset9.psroi_pooling,
        [x, with_images(rois, batch_index)],
        output_dim=output_channels,
        group_size=pooled_height,
        spatial_scale=spatial_scale,
        spatial_bins_x=1,
        spatial_bins_y=1,
        mode="average",
    )


def _selected_boxes(boxes: ov.Node, scores: ov.Node, most: int, iou_threshold: float) -> ov.Node:
    limits = np.int64(most), np.float32(iou_threshold), np.float32(-np.inf)
    return opset9.non_max_suppression(boxes, scores, *limits, sort_result_descending=False)


def prepare_nms(boxes: Array, scores: Array, groups: Array, iou_threshold: float) -> Run:
    require_type("OpenVINO", scores, "float32")
    split = Groups.of(boxes, scores, groups)
    batch = list(split.as_batch())
    select = _prepare(_selected_boxes, batch, most=len(boxes), iou_threshold=iou_threshold)
    return lambda: split.deferred(select())


def prepare_roi_align_rotated(
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Run:
    require(aligned, "OpenVINO's roi_align_rotated is always aligned")
    return _prepare(
        opset15.roi_align_rotated,
        [x, rois, batch_index],
        pooled_h=pooled_height,
        pooled_w=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        clockwise_mode=clockwise,
    )


def _grid_sample(x: ov.Node, grid: ov.Node, **attributes: Any) -> ov.Node:
    return opset9.grid_sample(x, grid, attributes)


def prepare_grid_sample(x: Array, grid: Array, **same_names: Any) -> Run:
    return _prepare(_grid_sample, [x, grid], **same_names)


def _deform_conv2d(
    x: ov.Node, offset: ov.Node, weight: ov.Node, mask: ov.Node, *bias: ov.Node, **attributes: Any
) -> ov.Node:
    out = opset9.deformable_convolution(x, offset, weight, mask=mask, **attributes)
    return opset9.add(out, *bias) if bias else out


def prepare_deform_conv2d(
    x: Array,
    offset: Array,
    weight: Array,
    mask: Array,
    bias: Array | None,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
) -> Run:
    groups, offset_groups = convolution_groups(x, weight, mask)
    return _prepare(
        _deform_conv2d,
        [x, offset, weight, mask, *(() if bias is None else [bias[:, None, None]])],
        strides=strides,
        pads_begin=paddings,
        pads_end=paddings,
        dilations=dilations,
        group=groups,
        deformable_group=offset_groups,
        bilinear_interpolation_pad=True,  # or else a sample does not fade out at the border
    )
