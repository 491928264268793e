"""The part of the runtime's API that nvcc's host code needs, beyond what the driver has too.

A kernel's handle is the address of its host function, and a variable's that of its host twin.
A dim3 is passed as two words: x and y in the first, and z in the second.
"""

import re
from ctypes import c_int, c_uint32, c_uint64, string_at

from roicheck.emulator import memory
from roicheck.emulator.errors import Fault
from roicheck.emulator.stand_in.calls import Int32, Status, exports, give, handles, new_handle
from roicheck.emulator.stand_in.driver import allocate, fill, launch, program_of

_HOST_TO_HOST, _HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE = range(4)
_PITCH = 512

_configurations: list[tuple[int, ...]] = []


@exports("__cudaRegisterFatBinary")
def register_binary(wrapper: int) -> int:
    start = c_uint64.from_address(wrapper + 8).value
    contents = string_at(start + 16, c_uint64.from_address(start + 8).value)
    found = re.search(rb"\.version \d[^\0]*", contents)
    return new_handle(program_of(found[0] if found else b""))


@exports("__cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary")
@exports("cudaFuncSetCacheConfig cudaDeviceSetCacheConfig cudaDeviceSetLimit")
@exports("cudaFuncSetSharedMemConfig cudaDeviceSetSharedMemConfig cudaSetDeviceFlags")
@exports("cudaEventRecordWithFlags cudaMemPrefetchAsync cudaMemAdvise")
def succeed() -> None:
    pass


@exports("__cudaRegisterFunction")
def register_function(binary: int, host_function: int, name: int) -> None:
    handles[host_function] = handles[binary].kernel(string_at(name).decode())


@exports("__cudaRegisterVar")
def register_variable(binary: int, host_variable: int, name: int) -> None:
    handles[host_variable] = handles[binary].variable(string_at(name).decode())


@exports("cudaMemcpy cudaMemcpyAsync", waits=True)
def copy(target: int, source: int, size: int, kind: Int32) -> None:
    """Copy memory. As on a GPU, `kind` matters only if it calls a host pointer a device one."""
    to_device = kind in (_HOST_TO_DEVICE, _DEVICE_TO_DEVICE)
    from_device = kind in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE)
    for address, is_of_device in ((target, to_device), (source, from_device)):
        if size and is_of_device and not memory.allocation_at(address):
            raise Fault(
                "a memcpy has the wrong direction, or a pointer of the host's for the device's"
            )
    memory.copy(target, source, size)


@exports("cudaMemcpy2D cudaMemcpy2DAsync", waits=True)
def copy_rows(
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    rows: int,
    kind: Int32,
) -> None:
    for row in range(rows):
        copy(target + row * target_pitch, source + row * source_pitch, width, kind)


@exports("cudaMallocPitch", waits=True)
def allocate_rows(result: int, pitch: int, width: int, rows: int) -> Status | None:
    padded = width + -width % _PITCH
    give(pitch, padded)
    return allocate(result, padded * rows)


@exports("cudaMemset2D cudaMemset2DAsync", waits=True)
def fill_rows(target: int, pitch: int, byte: Int32, width: int, rows: int) -> None:
    for row in range(rows):
        fill(target + row * pitch, byte, width)


@exports("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync", waits=True)
def copy_to_symbol(symbol: int, source: int, size: int, offset: int) -> None:
    memory.copy(handles[symbol].address + offset, source, size)


@exports("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync", waits=True)
def copy_from_symbol(target: int, symbol: int, size: int, offset: int) -> None:
    memory.copy(target, handles[symbol].address + offset, size)


@exports("cudaGetSymbolAddress")
def symbol_address(result: int, symbol: int) -> None:
    give(result, handles[symbol].address)


@exports("cudaGetSymbolSize")
def symbol_size(result: int, symbol: int) -> None:
    give(result, handles[symbol].size)


@exports("cudaDeviceGetStreamPriorityRange")
def priorities(least: int, greatest: int) -> None:
    give(least, 0, c_int)
    give(greatest, 0, c_int)


@exports("cudaStreamIsCapturing")
def is_capturing(stream: int, result: int) -> None:
    give(result, 0, c_int)


@exports("__cudaPushCallConfiguration")
def push_configuration(ab: int, c: Int32, xy: int, z: Int32, shared: int, stream: int) -> None:
    _configurations.append((ab, c, xy, z, shared, stream))


@exports("__cudaPopCallConfiguration")
def pop_configuration(grid: int, block: int, shared: int, stream: int) -> None:
    places = (grid, grid + 8, block, block + 8, shared, stream)
    types = (c_uint64, c_uint32, c_uint64, c_uint32, c_uint64, c_uint64)
    for place, value, type in zip(places, _configurations.pop(), types, strict=True):
        give(place, value, type)


@exports("cudaLaunchKernel __cudaLaunchKernel", waits=True)
def launch_function(
    kernel: int, ab: int, c: Int32, xy: int, z: Int32, arguments: int, shared: int
) -> None:
    grid, block = (ab % 2**32, ab >> 32, c), (xy % 2**32, xy >> 32, z)
    launch(handles[kernel], grid, block, shared, arguments)
