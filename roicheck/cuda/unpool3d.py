"""unpool3d and its gradient. With flattened planes, unpool's kernels serve."""

from roicheck.cuda.unpool import unpool as unpool3d
from roicheck.cuda.unpool import unpool_grad as unpool3d_grad

__all__ = ["unpool3d", "unpool3d_grad"]
