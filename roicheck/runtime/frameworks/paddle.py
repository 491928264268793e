"""Paddle's operators."""

import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.core.implementation import Call
from roicheck.errors import Unavailable
from roicheck.runtime.frameworks.common import (
    THREADS,
    Deferred,
    Run,
    convolution_groups,
    require,
    require_type,
    unpool_window,
)

# On import, Paddle makes a folder for data sets in the home, and warns that ccache is missing.
with (
    tempfile.TemporaryDirectory() as scratch,
    mock.patch.dict(os.environ, HOME=scratch),
    warnings.catch_warnings(action="ignore"),
):
    import paddle
    from paddle import Tensor
    from paddle.nn import functional
    from paddle.vision import ops

CONVENTION = "paddle"
VERSION = paddle.__version__
ARRAYS = "host"
# The adapter converts every array, so the framework would see no view and no other index type.
ACCEPTS = "float64, many, huge, no-all"
NARROW_SCALE = True

paddle.base.core.set_num_threads(THREADS)
paddle.set_device("cpu")  # a GPU build would choose the GPU


def use_cuda() -> None:
    if not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
        raise Unavailable("paddle finds no CUDA device; it needs paddlepaddle-gpu and a GPU")
    paddle.set_device("gpu")


def _floating(array: Array, needs_gradient: bool = False) -> Tensor:
    require_type("Paddle", array, "float32", "float64")
    return paddle.to_tensor(array, stop_gradient=not needs_gradient)


def _boxes_per_image(batch_index: Array, images: int) -> Tensor:
    require(bool((batch_index < images).all()), "Paddle takes a count of boxes for each image")
    return paddle.to_tensor(np.bincount(batch_index, minlength=images), "int32")


class _Layer(NamedTuple):
    """An operator with every argument bound but x."""

    apply: Callable[[Tensor], Tensor]
    order: Array  # for each row of Paddle's output, which row of ours it is


def _pooling(
    kernel: Callable[..., Tensor],
    x: Array,
    rois: Array,
    batch_index: Array,
    pooled_height: int,
    pooled_width: int,
    mode: str = "avg",
    output_channels: int | None = None,
    **same_names: Any,
) -> _Layer:
    require(mode == "avg", "Paddle has no max mode")
    require(output_channels != 1, "Paddle refuses output_channels = 1")
    order = np.argsort(batch_index, kind="stable")
    boxes, counts = _floating(rois[order]), _boxes_per_image(batch_index, len(x))
    bins = (pooled_height, pooled_width)
    return _Layer(lambda tensor: kernel(tensor, boxes, counts, bins, **same_names), order)


def _unpool(
    kernel: Callable[..., Tensor], x: Array, indices: Array, output_size: Shape, **_: Any
) -> _Layer:
    offsets, window = paddle.to_tensor(indices, "int32"), unpool_window(x.shape, output_size)
    apply = partial(kernel, indices=offsets, kernel_size=window, stride=1, output_size=output_size)
    return _Layer(apply, np.arange(len(x)))


def _temporal_shift(x: Array, **same_names: Any) -> _Layer:
    return _Layer(partial(functional.temporal_shift, **same_names), np.arange(len(x)))


def _forward(build: Callable[..., _Layer], x: Array, **given: Any) -> Run:
    tensor, layer = _floating(x), build(x, **given)

    def run() -> Deferred:
        out = layer.apply(tensor)
        return Deferred(lambda: out.numpy()[np.argsort(layer.order)])

    return run


def _gradient(build: Callable[..., _Layer], x: Array, grad_out: Array, **given: Any) -> Run:
    leaf, layer = _floating(x, needs_gradient=True), build(x, **given)
    out, upstream = layer.apply(leaf), _floating(grad_out[layer.order])
    return partial(paddle.grad, out, leaf, upstream, retain_graph=True)


def _both_directions(build: Callable[..., _Layer]) -> tuple[Callable[..., Run], ...]:
    return partial(_forward, build), partial(_gradient, build)


prepare_roi_align, prepare_roi_align_grad = _both_directions(partial(_pooling, ops.roi_align))
prepare_roi_pool, prepare_roi_pool_grad = _both_directions(partial(_pooling, ops.roi_pool))
prepare_psroi_pool, prepare_psroi_pool_grad = _both_directions(partial(_pooling, ops.psroi_pool))
prepare_unpool, prepare_unpool_grad = _both_directions(partial(_unpool, functional.max_unpool2d))
prepare_unpool3d, prepare_unpool3d_grad = _both_directions(
    partial(_unpool, functional.max_unpool3d)
)
prepare_temporal_shift, prepare_temporal_shift_grad = _both_directions(_temporal_shift)


def _grid_sample(x: Tensor, grid: Tensor, mode: str, **same_names: Any) -> Run:
    require(mode != "bicubic", "Paddle has no bicubic mode")
    return partial(functional.grid_sample, x, grid, mode, **same_names)


def _deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    bias: Tensor | None = None,
) -> Run:
    groups, offset_groups = convolution_groups(x, weight, mask)
    require(len(weight) % offset_groups == 0, "Paddle's offset groups must divide the filters")
    settings = list(strides), list(paddings), list(dilations), offset_groups, groups
    return partial(ops.deform_conv2d, x, offset, weight, bias, *settings, mask)


def _sampling(prepare: Callable[..., Run], call: Call, **given: Any) -> Run:
    """Prepare the forward or gradient of an operator whose inputs are all differentiable."""
    gradient = call.target.gradient
    tensors = {name: _floating(given[name], gradient) for name in call.target.signature.inputs}
    run = prepare(**tensors, **call.case.attrs)
    if not gradient:
        return run
    upstream = _floating(given["grad_out"])
    return partial(paddle.grad, run(), [*tensors.values()], upstream, retain_graph=True)


prepare_grid_sample = prepare_grid_sample_grad = partial(_sampling, _grid_sample)
prepare_deform_conv2d = prepare_deform_conv2d_grad = partial(_sampling, _deform_conv2d)


def prepare_distribute_fpn_proposals(
    rois: Array,
    batch_index: Array,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool,
    num_images: int,
) -> Run:
    require(0 < min_level < max_level, "Paddle needs 0 < min_level < max_level")
    require(refer_scale == int(refer_scale), "Paddle needs a whole refer_scale")
    boxes, counts = _floating(rois), _boxes_per_image(batch_index, num_images)

    def run() -> tuple[Any, ...]:
        by_level, restore, counts_by_level = ops.distribute_fpn_proposals(
            boxes, min_level, max_level, refer_level, int(refer_scale), pixel_offset, counts
        )
        return (
            Deferred(lambda: np.concatenate([level.numpy() for level in by_level])),
            restore,
            Deferred(lambda: np.stack([level.numpy() for level in counts_by_level])),
        )

    return run


def prepare_nms(boxes: Array, scores: Array, groups: Array, iou_threshold: float) -> Run:
    given = _floating(boxes), iou_threshold, _floating(scores)
    categories = np.unique(groups).tolist()
    if len(categories) > 1:
        return partial(ops.nms, *given, paddle.to_tensor(groups, "int64"), categories)
    return partial(ops.nms, *given)
