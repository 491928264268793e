"""Launch shapes. Every kernel strides over its work, so any shape gives the same result.

Indices are 64-bit throughout, as Numba's integers are, so no tensor is too large to address.
"""

from contextlib import nullcontext

from roicheck.cuda.runtime import SIMULATED, Kernel

if SIMULATED:
    from roicheck.cuda.simulator import simulating

MAX_THREADS = 128

# The simulator starts a Python thread for each CUDA thread. It gets few, but enough for strides
# and barriers to matter.
MAX_BLOCKS, THREADS = (2, 4) if SIMULATED else (2**15, MAX_THREADS)

# How many channels, planes or frames one thread works on together. They share the index
# arithmetic, and their loads overlap. Kernels loop over all GROUP lanes and skip the spare ones,
# because only a loop of constant length is unrolled, and only then do its arrays stay in registers.
GROUP = 8


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def launch_blocks(kernel: Kernel, tasks: int, *arguments: object) -> None:
    """Launch a kernel that gives each task to a block. No tasks, no launch."""
    if tasks == 0:
        return
    with simulating() if SIMULATED else nullcontext():
        kernel[min(tasks, MAX_BLOCKS), THREADS](*arguments)


def launch_threads(kernel: Kernel, tasks: int, *arguments: object) -> None:
    """Launch a kernel that gives each task to a thread. No tasks, no launch."""
    launch_blocks(kernel, ceil_div(tasks, THREADS), *arguments)
