"""The few calls of the CUDA driver that waiting and timing need, whoever owns the arrays.

Numba, torch, CuPy, Paddle and onnxruntime all work in a device's primary context, as this does.
Whatever takes a stream goes on the legacy default stream.
"""

import ctypes
import weakref
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from ctypes import c_void_p as Handle
from functools import cached_property
from typing import Any

from roicheck.errors import Unavailable

LIBRARY = "libcuda.so.1"

# The parameters of each function. All return a status.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(Handle), c_int),
    "cuCtxSetCurrent": (Handle,),
    "cuCtxSynchronize": (),
    "cuCtxRecordEvent": (Handle, Handle),
    "cuCtxWaitEvent": (Handle, Handle),
    "cuStreamWaitEvent": (Handle, Handle, c_uint),
    "cuEventCreate": (POINTER(Handle), c_uint),
    "cuEventRecord": (Handle, Handle),
    "cuEventQuery": (Handle,),
    "cuEventElapsedTime": (POINTER(c_float), Handle, Handle),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, Handle),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, Handle),
    "cuModuleLoadData": (POINTER(Handle), c_char_p),
    "cuModuleGetFunction": (POINTER(Handle), Handle, c_char_p),
    "cuLaunchKernel": (Handle, *[c_uint] * 7, Handle, POINTER(Handle), POINTER(Handle)),
}
_NOT_READY = 600
_EVENT_WITHOUT_TIMING = 2

# The driver compiles PTX for any GPU, so timing needs no CUDA compiler.
SPIN_KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .u64 %now, %until;
    .reg .pred %early;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra again;
    ret;
}
"""


class CudaError(RuntimeError):
    """A call of the driver failed. After a launch, that is most likely the kernel's doing."""


class Allocation:
    """Device memory, for as long as this object lives."""

    def __init__(self, gpu: "Gpu", size: int) -> None:
        self.size = size
        self.address = gpu.create("cuMemAlloc_v2", max(size, 1))
        weakref.finalize(self, gpu.status, "cuMemFree_v2", self.address).atexit = False


class Gpu:
    def __init__(self, ordinal: int = 0) -> None:
        name = ctypes.create_string_buffer(256)
        try:
            self._library = ctypes.CDLL(LIBRARY)
            self.call("cuInit", 0)
            device = self.create("cuDeviceGet", ordinal)
            self._context = self.create("cuDevicePrimaryCtxRetain", device)
            self.call("cuCtxSetCurrent", self._context)
            self.call("cuDeviceGetName", name, len(name), device)
        except (OSError, CudaError) as error:
            raise Unavailable(f"the NVIDIA driver did not start: {error}") from None
        self.name = name.value.decode()
        # cuCtxWaitEvent and cuCtxRecordEvent came with CUDA 12.5.
        self.orders_all_streams = hasattr(self._library, "cuCtxWaitEvent")

    def status(self, name: str, *arguments: Any) -> int:
        function = getattr(self._library, name)
        if function.argtypes is None:
            function.argtypes = PROTOTYPES[name]
        return function(*arguments)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.status(name, *arguments):
            text = c_char_p()
            self.status("cuGetErrorName", status, byref(text))
            raise CudaError(f"{name} returned {text.value.decode() if text.value else status}")

    def create(self, name: str, *arguments: Any) -> Any:
        """Call a function whose first parameter receives its result."""
        result = PROTOTYPES[name][0]._type_()
        self.call(name, byref(result), *arguments)
        return result.value

    def synchronize(self) -> None:
        """Wait for the work on every stream."""
        self.call("cuCtxSynchronize")

    def allocate(self, size: int) -> Allocation:
        return Allocation(self, size)

    def fill(self, address: int, size: int, byte: int = 0) -> None:
        if size:
            self.call("cuMemsetD8Async", address, byte, size, None)

    def copy(self, target: Allocation, source: Allocation) -> None:
        self.call("cuMemcpyDtoDAsync_v2", target.address, source.address, source.size, None)

    def spin(self, seconds: float) -> None:
        """Keep the default stream busy for `seconds`, with a kernel of one thread."""
        nanoseconds = c_uint64(round(seconds * 1e9))
        parameters = (Handle * 1)(ctypes.addressof(nanoseconds))
        self.call("cuLaunchKernel", self._spin, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)

    def event(self) -> int:
        return self.create("cuEventCreate", 0)

    def record(self, event: int) -> None:
        self.call("cuEventRecord", event, None)

    def has_fired(self, event: int) -> bool:
        # An error counts as fired, and the next wait reports it.
        return self.status("cuEventQuery", event) != _NOT_READY

    def seconds_between(self, start: int, stop: int) -> float:
        return self.create("cuEventElapsedTime", start, stop) / 1000

    def hold_all_streams(self, event: int) -> None:
        """Have whatever is launched from now on, on any stream, wait for the event."""
        self.call("cuCtxWaitEvent", self._context, event)

    def join_all_streams(self) -> None:
        """Have the default stream wait for whatever has been launched, on any stream."""
        self.call("cuCtxRecordEvent", self._context, self._joined)
        self.call("cuStreamWaitEvent", None, self._joined, 0)

    @cached_property
    def _joined(self) -> int:
        return self.create("cuEventCreate", _EVENT_WITHOUT_TIMING)

    @cached_property
    def _spin(self) -> int:
        module = self.create("cuModuleLoadData", SPIN_KERNEL)
        return self.create("cuModuleGetFunction", module, b"spin")


def has_gpu() -> bool:
    with suppress(Unavailable):
        return bool(Gpu())
    return False
