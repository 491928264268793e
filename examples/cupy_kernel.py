"""A CuPy RawKernel as a plug-in.

    roicheck run --impl examples/cupy_kernel.py --device cuda

It needs a GPU. The arrays arrive there, and `into` is the output to fill.
"""

import math

import cupy
import numpy as np

ARRAYS = "cupy"
# The caller gives dense arrays and valid int32 indices.
ACCEPTS = "no-strided, no-int64, no-invalid"

_THREADS = 256
_gather = cupy.RawKernel(
    """
    extern "C" __global__ void gather(const float *grad_out, const int *indices, float *grad_x,
                                      long long count, long long x_plane, long long out_plane) {
        long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
        if (i < count) grad_x[i] = grad_out[i / x_plane * out_plane + indices[i]];
    }
    """,
    "gather",
)


def unpool_grad(indices, grad_out, into):
    if into.dtype != np.float32:
        raise NotImplementedError("float32 only")  # the case is skipped, with this reason
    if into.size:  # a launch without blocks is an error
        sizes = into.size, math.prod(into.shape[2:]), math.prod(grad_out.shape[2:])
        blocks = math.ceil(into.size / _THREADS)
        _gather((blocks,), (_THREADS,), (grad_out, indices, into, *map(np.int64, sizes)))
