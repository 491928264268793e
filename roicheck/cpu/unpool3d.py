"""unpool3d and its gradient. An index addresses a flattened plane, so unpool's kernels serve."""

from roicheck.cpu.unpool import unpool as unpool3d
from roicheck.cpu.unpool import unpool_grad as unpool3d_grad

__all__ = ["unpool3d", "unpool3d_grad"]
