"""Launching kernels, and how a thread finds its task.

Pass a kernel whole arrays and plain scalars. On the host, a view of a device array costs about
three times what an array argument does, and a tuple more than ten scalars.
"""

from roicheck.cuda.runtime import Kernel, cuda, device_function, int64, uint32

THREADS = 128
MAX_GRID = 2**31 - 1
MOST_SHARED_BYTES = 48 * 1024  # per block, on every GPU

# How many channels, planes or frames one thread works on together. They share the index
# arithmetic, and their loads overlap. Kernels loop over all GROUP lanes, even the spare ones,
# because only a loop of constant length is unrolled, and only then do its arrays stay in registers.
GROUP = 8


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def require_32_bits(count: int, what: str) -> None:
    """Reject a count beyond 32 bits: only a plane's start is 64-bit, not offsets within it."""
    if count >= 2**32:
        raise NotImplementedError(f"{count:,} {what} are too many for the CUDA kernels")


def launch(
    kernel: Kernel, blocks: int, threads: int, *arguments: object, shared_bytes: int = 0
) -> None:
    """Launch a kernel on the default stream, unless there are no blocks."""
    if blocks > MAX_GRID:
        raise NotImplementedError(f"this shape needs {blocks:,} blocks, more than a grid holds")
    if blocks:
        kernel[blocks, threads, 0, shared_bytes](*arguments)


def launch_tasks(kernel: Kernel, groups: int, tasks: int, *arguments: object) -> None:
    """Launch a thread for each of `tasks` tasks in each of `groups` groups.

    The kernel gets `tasks` as its last argument, and begins with `find_task`. Both numbers fit in
    32 bits, so a thread needs no 64-bit division, while their product may be far larger.
    """
    require_32_bits(tasks + THREADS, "threads for one plane, frame or channel")
    launch(kernel, groups * ceil_div(tasks, THREADS), THREADS, *arguments, tasks)


@device_function
def find_task(tasks: int) -> tuple[int, int]:
    """This thread's group and task. A group's last block may get tasks past the end."""
    group, block = divide(cuda.blockIdx.x, divide_up(tasks, THREADS))
    return group, block * THREADS + cuda.threadIdx.x


@device_function
def divide(number: int, divisor: int) -> tuple[int, int]:
    """`divmod` for numbers below 2³², at a fraction of the cost."""
    quotient = int64(uint32(number) // uint32(divisor))
    return quotient, number - quotient * divisor


@device_function
def divide_up(number: int, divisor: int) -> int:
    return divide(number + divisor - 1, divisor)[0]


@device_function
def clamp(index: int, count: int) -> int:
    """Clamp an index from the caller's data to [0, count), so that no access is out of bounds."""
    return int64(min(uint32(index), uint32(count - 1)))
