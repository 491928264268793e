"""A torch program for the tests of `capture`. It calls each operator in some awkward way."""

import hashlib
import os
import random
import sys
import threading

import numpy as np
import torch
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads

ROIS = torch.tensor([[0, 0.5, 1, 6, 5.5], [1, 2, 0, 7, 4]])


def leaf(*shape):
    return torch.randn(shape).requires_grad_()


def backward(out, *leaves):
    return torch.autograd.grad(out, leaves, torch.randn_like(out))


def mask_rcnn():
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    model = MaskRCNN(
        backbone,
        num_classes=3,
        min_size=48,
        max_size=64,
        rpn_anchor_generator=AnchorGenerator(((16, 32),), ((1.0,),)),
        box_batch_size_per_image=8,
        box_detections_per_img=3,
        mask_head=MaskRCNNHeads(4, (256,), 1),
    )
    images, masks = [torch.rand(3, 48, 64)], torch.ones(1, 48, 64, dtype=torch.uint8)
    target = {"boxes": torch.tensor([[8.0, 8, 40, 30]]), "labels": torch.tensor([1])}
    sum(model(images, [target | {"masks": masks}]).values()).backward()
    yield backbone.weight.grad
    with torch.inference_mode():
        yield model.eval()(images)[0]["masks"]


def scripted(x: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
    return torch.ops.torchvision.ps_roi_align(x, rois, 1.0, 2, 2, 2)[0]


def other_calls():
    x = leaf(2, 4, 6, 8)
    # The first gradient overflows, as under a GradScaler, and the output is changed in place.
    for scale in (np.inf, 1):
        out = ops.roi_pool(x * 2, ROIS + torch.rand(5).mul(torch.arange(5) > 0), 2)
        (out * scale).sum().backward()
    yield from backward(torch.jit.script(scripted)(x, ROIS).relu_(), x)
    with torch.autocast("cpu"):
        yield ops.roi_align(x.detach().bfloat16(), ROIS, 3, aligned=True)
    yield ops.ps_roi_pool(x.detach(), ROIS - torch.eye(2, 5).flip(1), 2, 0.5)
    pooled, indices = functional.max_pool2d(x[0].bfloat16(), 2, return_indices=True)
    yield from backward(functional.max_unpool2d(pooled, indices, 2), x)
    pooled, indices = functional.max_pool3d(x.detach()[None], 2, return_indices=True)
    thread = threading.Thread(target=functional.max_unpool3d, args=(pooled, indices, 2))
    thread.start()
    thread.join()
    grid = torch.rand(2, 3, 3, 2) * 2.4 - 1.2
    yield from backward(functional.grid_sample(x, grid, "bicubic", "border", True), x)
    yield functional.grid_sample(x[None], torch.rand(1, 2, 2, 2, 3), align_corners=False)
    offset, weight = leaf(2, 12, 3, 8), leaf(2, 2, 2, 3)
    out = ops.deform_conv2d(x, offset, weight, stride=(2, 1), padding=(0, 1))
    yield from backward(out, x, offset, weight)
    bias = x.new_zeros(len(weight)).requires_grad_()
    out = ops.deform_conv2d(x, offset, weight, bias, stride=(2, 1), padding=(0, 1))
    yield from backward(out, bias)
    boxes = torch.tensor([[4, 4, 6, 2, 30.0], [5, 5, 3, 4, 10]])
    yield ops.box_iou(boxes[:1], boxes[1:], fmt="cxcywhr")
    yield ops.nms(ROIS[:, [3, 2, 1, 4]], torch.rand(2), 0.1)


def fingerprint():
    """Of every result, and of the state of every generator afterwards."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    draws = (torch.tensor(draw()) for draw in (random.random, np.random.random))
    results = [*mask_rcnn(), *other_calls(), torch.get_rng_state(), *draws]
    return hashlib.sha256(b"".join(r.detach().double().numpy() for r in results)).hexdigest()


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(fingerprint(), *sys.argv[1:], flush=True)
    os._exit(7)
