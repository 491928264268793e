"""ONNX Runtime's operators, each as a model of one node. It has no gradients."""

import math
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.errors import FallsBack, Unavailable
from roicheck.runtime.frameworks.common import (
    Deferred,
    Groups,
    Run,
    convolution_groups,
    require,
    require_type,
    unpool_window,
    with_images,
)
from roicheck.runtime.frameworks.providers import CPU, CUDA, Provider, one_node, ort

CONVENTION = "onnxruntime"
VERSION = ort.__version__
ARRAYS = "host"
ACCEPTS = "all, no-bfloat16, no-nonfinite"
NARROW_BOXES = True
NARROW_SCALE = True

_PROVIDERS = {"cpu": CPU, "cuda": CUDA}  # by --device

# The harness waits for the GPU itself. A wait inside the call would put the host into its time.
_WITHOUT_WAITING = ort.RunOptions()
_WITHOUT_WAITING.add_run_config_entry("disable_synchronize_execution_providers", "1")


def use_cuda() -> None:
    if CUDA.name not in ort.get_available_providers():
        raise Unavailable("onnxruntime finds no CUDA device; it needs onnxruntime-gpu and a GPU")
    _PROVIDERS["cuda"].start()


def use_back_end(name: str, options: dict[str, str]) -> None:
    provider = Provider.named(name, options)
    provider.start()
    _PROVIDERS.update(dict.fromkeys(_PROVIDERS, provider))


def _prepare(node: str, inputs: list[Array], device: str, **attributes: Any) -> Run:
    require_type("onnxruntime", inputs[0], "float32", "float64", "float16")
    provider, what = _PROVIDERS[device], f"{inputs[0].dtype} {node}"
    # A provider that compiles may take only fixed shapes. The others keep a session for any.
    model = one_node(node, inputs, provider.is_named, attributes)
    if not (session := provider.session(model)):
        if provider.is_named and CPU.session(model):
            raise FallsBack(f"{provider.name} would leave {what} to the CPU")
        raise NotImplementedError(f"onnxruntime has no {what} on {device}")
    values = [ort.OrtValue.ortvalue_from_numpy(array, device) for array in inputs]
    binding = session.io_binding()
    for port, value in zip(session.get_inputs(), values, strict=True):
        binding.bind_ortvalue_input(port.name, value)

    # `values` keeps alive the arrays that the binding points into.
    def run(values: object = values) -> Deferred:
        binding.bind_output("out", device)
        session.run_with_iobinding(binding, _WITHOUT_WAITING)
        return Deferred(lambda: binding.copy_outputs_to_cpu()[0])

    return run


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
    device: str,
) -> Run:
    return _prepare(
        "RoiAlign",
        [x, rois.astype(x.dtype), batch_index.astype(np.int64)],
        device,
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        mode=mode,
    )


def prepare_roi_pool(
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    device: str,
) -> Run:
    return _prepare(
        "MaxRoiPool",
        [x, with_images(rois.astype(x.dtype), batch_index)],
        device,
        pooled_shape=(pooled_height, pooled_width),
        spatial_scale=spatial_scale,
    )


def prepare_unpool(x: Array, indices: Array, output_size: Shape, device: str) -> Run:
    # ONNX's indices address the whole tensor, not one plane.
    planes = np.arange(math.prod(x.shape[:2]), dtype=np.int64)
    starts = planes.reshape(x.shape[:2] + (1,) * len(output_size)) * math.prod(output_size)
    shape = np.array(x.shape[:2] + output_size, np.int64)
    window = unpool_window(x.shape, output_size)
    require(min(window) > 0, "onnxruntime cannot unpool to a size below that of x")
    return _prepare("MaxUnpool", [x, starts + indices, shape], device, kernel_shape=window)


prepare_unpool3d = prepare_unpool


def prepare_nms(
    boxes: Array, scores: Array, groups: Array, iou_threshold: float, device: str
) -> Run:
    require_type("onnxruntime", scores, "float32")
    split = Groups.of(boxes, scores, groups)
    limits = np.array([len(boxes)], np.int64), np.array([iou_threshold], np.float32)
    select = _prepare("NonMaxSuppression", [*split.as_batch(), *limits], device)
    return lambda: split.deferred(select())


def prepare_grid_sample(
    x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool, device: str
) -> Run:
    return _prepare(
        "GridSample",
        [x, grid.astype(x.dtype)],
        device,
        mode=mode.removeprefix("bi"),
        padding_mode=padding_mode,
        align_corners=int(align_corners),
    )


def prepare_deform_conv2d(
    x: Array,
    offset: Array,
    weight: Array,
    mask: Array,
    bias: Array | None,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    device: str,
) -> Run:
    groups, offset_groups = convolution_groups(x, weight, mask)
    bias = np.zeros(len(weight), x.dtype) if bias is None else bias
    return _prepare(
        "DeformConv",
        [x, weight, offset.astype(x.dtype), bias, mask],
        device,
        strides=strides,
        pads=paddings * 2,
        dilations=dilations,
        group=groups,
        offset_group=offset_groups,
    )
