"""The built-in Numba CUDA kernels, a module per operator.

Each module has the launchers `<op>` and `<op>_grad`. They take C-contiguous device arrays that are
already validated, fill all of `into` on the default stream, and return without synchronising.

A launcher copies nothing from the host, and keeps scratch arrays of up to 256 MiB for the next
call. The tests hold every kernel to PTX without 64-bit division, needless float64 or local memory.
Gathering, the atomic gradient of roi_align and unpool's clearing were chosen by timing prototypes
on an NVIDIA H200.

The kernels need numba-cuda. Its successor, numba-cuda-mlir 0.6.1, refuses `type(x)` and building a
NamedTuple in a kernel, and these kernels do both.
"""
