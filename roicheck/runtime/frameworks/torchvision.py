"""torchvision's operators, and torch's max_unpool and grid_sample."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional
from torchvision import ops
from torchvision.ops.poolers import LevelMapper

from roicheck.core.dtypes import Shape
from roicheck.core.implementation import Call
from roicheck.errors import Unavailable
from roicheck.runtime.frameworks.common import THREADS, Run, require, unpool_window
from roicheck.runtime.torch_signatures import anticlockwise_degrees, numbered_boxes

CONVENTION = "torchvision"
VERSION = f"{torchvision.__version__} (torch {torch.__version__})"
ARRAYS = "torch"
NARROW_BOXES = True
# Each adapter leaves out the input variants on which its framework fails.
ACCEPTS = "unaligned, int64, float64, many, huge, no-all"

torch.set_num_threads(THREADS)


def use_cuda() -> None:
    if not torch.cuda.is_available():
        raise Unavailable("torch finds no CUDA device")


def _pooling(
    kernel: Callable[..., Tensor],
    x: Tensor,
    rois: Tensor,
    batch_index: Tensor,
    pooled_height: int,
    pooled_width: int,
    mode: str = "avg",
    output_channels: int | None = None,  # torchvision derives it
    **same_names: Any,
) -> Run:
    require(mode == "avg", "torchvision has no max mode")
    require(x.dtype != torch.bfloat16, "torchvision cannot pool bfloat16")
    boxes = numbered_boxes(x, rois, batch_index)
    return partial(kernel, x, boxes, (pooled_height, pooled_width), **same_names)


def _unpool(
    kernel: Callable[..., Tensor], x: Tensor, indices: Tensor, output_size: Shape, **_: Any
) -> Run:
    window = unpool_window(x.shape, output_size)
    return partial(kernel, x, indices.long(), window, stride=1, output_size=output_size)


def prepare_grid_sample(x: Tensor, grid: Tensor, **same_names: Any) -> Run:
    return partial(functional.grid_sample, x, grid.to(x.dtype), **same_names)


def prepare_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor,
    bias: Tensor | None,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
) -> Run:
    require(x.dtype != torch.bfloat16, "torchvision's deform_conv2d takes no bfloat16")
    geometry = strides, paddings, dilations
    return partial(ops.deform_conv2d, x, offset.to(x.dtype), weight, bias, *geometry, mask)


def prepare_ms_deform_attn(
    value: Tensor, spatial_shapes: Tensor, locations: Tensor, weights: Tensor
) -> Run:
    """The usual stand-in for a kernel: one grid_sample for each level, with heads as images."""
    shapes, locations = spatial_shapes.tolist(), locations.to(value.dtype)

    def run() -> Tensor:
        levels = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], 2)
        grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
        samples = [
            functional.grid_sample(level.unflatten(2, shape), grid, align_corners=False)
            for level, shape, grid in zip(levels, shapes, grids, strict=True)
        ]
        factors = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
        out = (torch.cat(samples, 3) * factors).sum(3)
        return out.unflatten(0, (len(value), value.shape[2])).flatten(1, 2).mT.contiguous()

    return run


def _gradient(prepare: Callable[..., Run], call: Call, grad_out: Tensor, **given: Any) -> Run:
    names = call.target.signature.input_gradients.values()
    leaves = {name: given[name].detach().requires_grad_() for name in names}
    out = prepare(**given | leaves)()
    return partial(torch.autograd.grad, out, [*leaves.values()], grad_out, retain_graph=True)


prepare_roi_align = partial(_pooling, ops.roi_align)
prepare_roi_pool = partial(_pooling, ops.roi_pool)
prepare_psroi_pool = partial(_pooling, ops.ps_roi_pool)
prepare_ps_roi_align = partial(_pooling, ops.ps_roi_align)
prepare_unpool = partial(_unpool, functional.max_unpool2d)
prepare_unpool3d = partial(_unpool, functional.max_unpool3d)

prepare_roi_align_grad = partial(_gradient, prepare_roi_align)
prepare_roi_pool_grad = partial(_gradient, prepare_roi_pool)
prepare_psroi_pool_grad = partial(_gradient, prepare_psroi_pool)
prepare_ps_roi_align_grad = partial(_gradient, prepare_ps_roi_align)
prepare_unpool_grad = partial(_gradient, prepare_unpool)
prepare_unpool3d_grad = partial(_gradient, prepare_unpool3d)
prepare_grid_sample_grad = partial(_gradient, prepare_grid_sample)
prepare_deform_conv2d_grad = partial(_gradient, prepare_deform_conv2d)
prepare_ms_deform_attn_grad = partial(_gradient, prepare_ms_deform_attn)


def prepare_distribute_fpn_proposals(
    rois: Tensor,
    batch_index: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool,
    num_images: int,
) -> Run:
    corners = rois.to(torch.promote_types(rois.dtype, torch.float32))
    sides = corners[:, 2:] - corners[:, :2]
    require(bool((sides >= 0).all()), "torchvision's LevelMapper takes no inverted boxes")
    # LevelMapper has no pixel offset, so it gets boxes of the size that the offset implies.
    measured = torch.column_stack([torch.zeros_like(sides), sides + int(pixel_offset)])
    mapper = LevelMapper(min_level, max_level, refer_scale, refer_level)
    slots = (max_level - min_level + 1) * num_images
    positions = torch.arange(len(rois), dtype=torch.int32, device=rois.device)

    def run() -> tuple[Tensor, ...]:
        levels = mapper([measured])
        order = levels.argsort(stable=True)
        restore = torch.empty_like(positions).scatter_(0, order, positions)
        counts = torch.bincount(levels * num_images + batch_index, minlength=slots)
        return rois[order], restore[:, None], counts.view(-1, num_images).int()

    return run


def prepare_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Run:
    require(scores.is_cuda or scores.itemsize > 2, "torchvision has no 16-bit nms on a CPU")
    require(scores.dtype != torch.bfloat16, "torchvision has no nms in bfloat16")
    boxes = boxes.to(scores.dtype)
    if len(groups.unique()) > 1:
        return partial(ops.batched_nms, boxes, scores, groups.long(), iou_threshold)
    return partial(ops.nms, boxes, scores, iou_threshold)


def prepare_box_iou_rotated(boxes_a: Tensor, boxes_b: Tensor, clockwise: bool) -> Run:
    first, second = (anticlockwise_degrees(boxes, clockwise) for boxes in (boxes_a, boxes_b))
    return partial(ops.box_iou, first, second, fmt="cxcywhr")
