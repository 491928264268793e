"""The part of the driver's API that Numba uses, and the runtime's functions that are the same."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_float, c_int, c_uint32, c_uint64, c_void_p, string_at
from functools import cache
from typing import Any

from roicheck.emulator import memory
from roicheck.emulator.errors import Unsupported
from roicheck.emulator.kernel import (
    CAPABILITY,
    MOST_BLOCK,
    MOST_GRID,
    MOST_SHARED_BYTES,
    USUAL_SHARED_BYTES,
    Kernel,
    Program,
    Shape,
)
from roicheck.emulator.stand_in.calls import (
    FUNCTIONS,
    NAME,
    Int32,
    Status,
    exports,
    give,
    gives,
    handles,
    new_handle,
    stop,
)
from roicheck.host import environment

DEVICE_NAME = "CUDA emulator (not a GPU)"
MEMORY_BYTES = 80 * 2**30
MULTIPROCESSORS = 4

# An allocation takes a byte of state for each of its own, and up to six for the race detector.
_BYTES_PER_BYTE, _ALWAYS_FITS = 8, 2**24
_CONTEXT = 0x1000
_MACHINE_CODE = (
    "machine code, such as cuBLAS or a library that was linked to NVIDIA's runtime. "
    "Give --impl the .cu file"
)

# Values by CUdevice_attribute. Any other is 0, which mostly says that a feature is absent.
_ATTRIBUTES = {
    1: 1024,  # threads in a block
    **dict(enumerate(MOST_BLOCK + MOST_GRID, 2)),
    8: USUAL_SHARED_BYTES,
    9: 65536,  # bytes of constant memory
    10: 32,  # lanes in a warp
    12: 65536,  # registers for a block
    14: 512,  # the alignment of a texture
    16: MULTIPROCESSORS,
    38: 40 * 2**20,  # bytes of L2 cache
    39: 2048,  # threads on a multiprocessor
    41: 1,  # unified addressing
    75: CAPABILITY[0],
    76: CAPABILITY[1],
    81: MOST_SHARED_BYTES + 1024,  # shared memory on a multiprocessor
    82: 65536,  # registers on a multiprocessor
    97: MOST_SHARED_BYTES,
    106: 32,  # blocks on a multiprocessor
}
_MOST_DYNAMIC_BYTES = 8  # a CUfunction_attribute

_contexts: list[int] = []
is_hidden = False  # True while the stand-in poses as a driver that has no device


@contextmanager
def hidden() -> Iterator[None]:
    """Hide the device from code that looks for a GPU by itself and can do without one."""
    global is_hidden
    was_hidden, is_hidden = is_hidden, True
    try:
        yield
    finally:
        is_hidden = was_hidden


# Finding functions


@exports("cuGetProcAddress cuGetProcAddress_v2")
def find_function(name: int, result: int) -> None:
    give(result, ctypes.cast(_function(string_at(name).decode()), c_void_p).value)


@cache
def _function(name: str) -> Any:
    """Look up a function. An unknown one fails only when called, as cuda.bindings needs."""
    if name in FUNCTIONS:
        return getattr(ctypes.CDLL(NAME), name)
    return ctypes.CFUNCTYPE(c_int)(lambda: _refuse(f"the function {name}"))


def _refuse(what: str) -> Status:
    return Status.NO_DEVICE if is_hidden else stop(Unsupported(what))


@exports("cuGetExportTable")
def private_functions() -> Status:
    return _refuse(_MACHINE_CODE)


@exports("cuInit")
def start() -> Status | None:
    return Status.NO_DEVICE if is_hidden else None


# Errors


@exports("cudaGetErrorString cudaGetErrorName")
def error_text(status: Int32) -> int:
    return ctypes.addressof(_error_name(status))


@cache
def _error_name(status: int) -> ctypes.Array[ctypes.c_char]:
    names = {known.value: f"CUDA_ERROR_{known.name}" for known in Status} | {0: "no error"}
    return ctypes.create_string_buffer(names.get(status, f"status {status}").encode())


@exports("cuGetErrorName cuGetErrorString")
def give_error_text(status: Int32, result: int) -> None:
    give(result, error_text(status))


# The device and its one context

gives("cuDriverGetVersion cudaDriverGetVersion cudaRuntimeGetVersion", 13000)
gives("cuDeviceGetCount cudaGetDeviceCount", 1)
gives("cuDeviceGet cuCtxGetDevice cuCtxGetDevice_v2 cudaGetDevice", 0)
gives("cuDevicePrimaryCtxRetain", _CONTEXT, c_uint64)
gives("cuDeviceTotalMem cuDeviceTotalMem_v2", MEMORY_BYTES, c_uint64)


@exports("cuDeviceGetAttribute cudaDeviceGetAttribute")
def device_attribute(result: int, which: Int32) -> None:
    give(result, _ATTRIBUTES.get(which, 0), c_int)


@exports("cuDeviceGetName")
def device_name(result: int, room: Int32) -> None:
    name = DEVICE_NAME.encode()[: room - 1] + b"\0"
    ctypes.memmove(result, name, len(name))


@exports("cuDeviceGetUuid cuDeviceGetUuid_v2")
def device_uuid(result: int) -> None:
    ctypes.memset(result, 0, 16)


@exports("cuCtxGetCurrent")
def get_context(result: int) -> None:
    give(result, _contexts[-1] if _contexts else 0)


@exports("cuCtxSetCurrent")
def set_context(context: int) -> None:
    _contexts[-1:] = [context] if context else []


@exports("cuCtxPushCurrent")
def push_context(context: int) -> None:
    _contexts.append(context)


@exports("cuCtxPopCurrent")
def pop_context(result: int) -> Status | None:
    if not _contexts:
        return Status.INVALID_CONTEXT
    give(result, _contexts.pop())
    return None


@exports("cuStreamGetCtx")
def stream_context(stream: int, result: int) -> None:
    give(result, _CONTEXT)


# Streams and events, which have nothing to order


@exports("cuStreamCreate cuStreamCreateWithPriority cuEventCreate")
@exports("cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority")
@exports("cudaEventCreate cudaEventCreateWithFlags")
def create(result: int) -> None:
    give(result, new_handle())


@exports("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 cuLibraryUnload cuModuleUnload")
@exports("cuStreamWaitEvent cuStreamDestroy cuEventRecord cuEventDestroy cuEventDestroy_v2")
@exports("cudaStreamWaitEvent cudaStreamDestroy cudaEventRecord cudaEventDestroy cudaSetDevice")
@exports("cuCtxSynchronize cuCtxSynchronize_v2 cuStreamSynchronize cuStreamQuery", waits=True)
@exports("cuEventSynchronize cuEventQuery cudaEventSynchronize cudaEventQuery", waits=True)
@exports("cudaDeviceSynchronize cudaStreamSynchronize cudaStreamQuery", waits=True)
@exports("cudaGetLastError cudaPeekAtLastError", waits=True)
def succeed() -> None:
    pass


gives("cuEventElapsedTime cuEventElapsedTime_v2 cudaEventElapsedTime", 1, c_float)


# Memory


@exports("cuMemGetInfo cuMemGetInfo_v2 cudaMemGetInfo")
def memory_information(free: int, total: int) -> None:
    give(free, MEMORY_BYTES)
    give(total, MEMORY_BYTES)


def _allocate(result: int, size: int, is_pinned: bool) -> Status | None:
    if size > MEMORY_BYTES:
        return Status.OUT_OF_MEMORY
    if size > _ALWAYS_FITS and _BYTES_PER_BYTE * size > environment.free_memory():
        raise Unsupported(f"an allocation of {size / 1e9:.1f} GB in the memory that is free")
    give(result, memory.allocate(size, is_pinned=is_pinned).address if size else 0)
    return None


@exports("cuMemAlloc cuMemAlloc_v2 cuMemAllocAsync cudaMalloc cudaMallocAsync", waits=True)
def allocate(result: int, size: int) -> Status | None:
    return _allocate(result, size, is_pinned=False)


@exports("cuMemHostAlloc cuMemAllocHost cuMemAllocManaged", waits=True)
@exports("cudaHostAlloc cudaMallocHost cudaMallocManaged", waits=True)
def allocate_pinned(result: int, size: int) -> Status | None:
    return _allocate(result, size, is_pinned=True)


@exports("cuMemHostGetDevicePointer cudaHostGetDevicePointer")
def device_pointer(result: int, address: int) -> None:
    give(result, address)


@exports("cuMemFree cuMemFree_v2 cuMemFreeAsync cuMemFreeHost cudaFree cudaFreeAsync cudaFreeHost")
def free(address: int) -> None:
    if address:
        memory.free(address)


@exports("cuMemGetAddressRange cuMemGetAddressRange_v2")
def address_range(start: int, size: int, address: int) -> Status | None:
    if not (allocation := memory.allocation_at(address)):
        return Status.NOT_FOUND
    give(start, allocation.address)
    give(size, allocation.size)
    return None


@exports("cuPointerGetAttribute")
def pointer_attribute(result: int, which: Int32, address: int) -> Status | None:
    if not memory.allocation_at(address):
        return Status.INVALID_VALUE
    # The context, the kind of memory, the device's pointer and the device's number.
    answers = {1: (_CONTEXT, c_uint64), 2: (2, c_int), 3: (address, c_uint64), 9: (0, c_int)}
    give(result, *answers.get(which, (False, c_bool)))
    return None


@exports("cuMemcpyHtoD cuMemcpyHtoD_v2 cuMemcpyHtoDAsync cuMemcpyHtoDAsync_v2", waits=True)
@exports("cuMemcpyDtoH cuMemcpyDtoH_v2 cuMemcpyDtoHAsync cuMemcpyDtoHAsync_v2", waits=True)
@exports("cuMemcpyDtoD cuMemcpyDtoD_v2 cuMemcpyDtoDAsync cuMemcpyDtoDAsync_v2", waits=True)
@exports("cuMemcpy cuMemcpyAsync", waits=True)
def copy(target: int, source: int, size: int) -> None:
    memory.copy(target, source, size)


@exports("cuMemsetD8 cuMemsetD8_v2 cuMemsetD8Async cudaMemset cudaMemsetAsync", waits=True)
def fill(target: int, byte: Int32, size: int) -> None:
    memory.fill(target, byte & 0xFF, size)


# Kernels


def program_of(image: bytes) -> Program:
    if b".version" not in image:
        raise Unsupported(_MACHINE_CODE)
    return Program(image.decode(errors="replace"))


@exports("cuModuleLoadData cuModuleLoadDataEx cuLibraryLoadData")
def load(result: int, image: int) -> None:
    give(result, new_handle(program_of(string_at(image))))


@exports("cuModuleGetFunction cuLibraryGetKernel")
def get_kernel(result: int, program: int, name: int) -> Status | None:
    if not handles[program].has_kernel(text := string_at(name).decode()):
        return Status.NOT_FOUND
    give(result, new_handle(handles[program].kernel(text)))
    return None


@exports("cuLibraryGetModule cuKernelGetFunction __cudaGetKernel")
def same_handle(result: int, handle: int) -> None:
    give(result, handle)


@exports("cuModuleGetGlobal cuModuleGetGlobal_v2 cuLibraryGetGlobal")
def get_variable(address: int, size: int, program: int, name: int) -> Status | None:
    if (text := string_at(name).decode()) not in handles[program].module.variables:
        return Status.NOT_FOUND
    give(address, handles[program].variable(text).address)
    give(size, handles[program].variable(text).size)
    return None


@exports("cuFuncGetAttribute cuKernelGetAttribute")
def kernel_attribute(result: int, which: Int32, kernel: int) -> None:
    layout, version = handles[kernel].layout, 10 * CAPABILITY[0] + CAPABILITY[1]
    shared, local = layout.static_bytes("shared"), layout.static_bytes("local")
    # Values by CUfunction_attribute. The fifth counts registers, which only ptxas could tell.
    answers = (layout.most_threads, shared, 0, local, 32, version, version, 0)
    give(result, answers[which] if which < len(answers) else USUAL_SHARED_BYTES - shared, c_int)


@exports("cuFuncSetAttribute cudaFuncSetAttribute")
def set_kernel_attribute(kernel: int, which: Int32, value: Int32) -> Status | None:
    if which == _MOST_DYNAMIC_BYTES:
        if value + handles[kernel].layout.static_bytes("shared") > MOST_SHARED_BYTES:
            return Status.INVALID_VALUE
        handles[kernel].most_dynamic_bytes = value
    return None


@exports("cuKernelSetAttribute")
def set_attribute_on_device(which: Int32, value: Int32, kernel: int) -> Status | None:
    return set_kernel_attribute(kernel, which, value)


gives("cuOccupancyMaxActiveBlocksPerMultiprocessor", 1)
gives("cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", 1)
gives("cudaOccupancyMaxActiveBlocksPerMultiprocessor", 1)
gives("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", 1)


@exports("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags")
def best_block_size(blocks: int, threads: int, kernel: int) -> None:
    give(blocks, MULTIPROCESSORS, c_int)
    give(threads, handles[kernel].layout.most_threads, c_int)


def launch(kernel: Kernel, grid: Shape, block: Shape, dynamic_bytes: int, arguments: int) -> None:
    """Launch a kernel. `arguments` points to an array with a pointer for each parameter."""
    parameters = kernel.layout.parameters
    pointers = (c_uint64 * len(parameters)).from_address(arguments)
    values = [string_at(at, each.size) for at, each in zip(pointers, parameters, strict=True)]
    kernel.launch(grid, block, dynamic_bytes, values)


@exports("cuLaunchKernel", waits=True)
def launch_kernel(
    kernel: int, a: Int32, b: Int32, c: Int32, x: Int32, y: Int32, z: Int32,
    dynamic_bytes: Int32, stream: int, arguments: int,
) -> None:  # fmt: skip
    launch(handles[kernel], (a, b, c), (x, y, z), dynamic_bytes, arguments)


@exports("cuLaunchKernelEx cudaLaunchKernelExC", waits=True)
def launch_configured(configuration: int, kernel: int, arguments: int) -> None:
    sizes = tuple((c_uint32 * 7).from_address(configuration))
    launch(handles[kernel], sizes[:3], sizes[3:6], sizes[6], arguments)
