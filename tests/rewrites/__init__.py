"""Correct kernels, written from the operators' definitions in many different ways.

They share no code with roicheck. Whatever the style, no check may fail them.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

from . import moving, overlapping, sampling, windows

FORWARDS = (
    windows.psroi_pool,
    windows.roi_pool,
    sampling.roi_align,
    sampling.ps_roi_align,
    moving.unpool,
    moving.unpool3d,
    moving.temporal_shift,
    moving.distribute_fpn_proposals,
    overlapping.nms,
    overlapping.box_iou_rotated,
)
GRADIENTS = (
    windows.psroi_pool_grad,
    windows.roi_pool_grad,
    sampling.roi_align_grad,
    sampling.ps_roi_align_grad,
    moving.unpool_grad,
    moving.unpool3d_grad,
    moving.temporal_shift_grad,
)


def plugin(forward, gradient):
    """Every operator, with one style for the forward kernels and one for the gradients."""
    return SimpleNamespace(
        ACCEPTS="nonfinite, float16, bfloat16, many, no-all",
        **{kernel.__name__: partial(_run, kernel, forward) for kernel in FORWARDS},
        **{kernel.__name__: partial(_run, kernel, gradient) for kernel in GRADIENTS},
    )


def _run(kernel, style, /, **arguments):
    """Tensors of 16 bits are pooled in float32 and rounded once."""
    x = arguments.get("x")
    if x is None or x.itemsize > 2 or "rois" not in arguments:
        return kernel(style, **arguments)
    wide = {key: arguments[key].astype(np.float32) for key in arguments.keys() & {"x", "grad_out"}}
    with np.errstate(over="ignore"):
        return kernel(style, **arguments | wide).astype(x.dtype)
