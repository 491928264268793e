"""Where a kernel's arrays live, how they get there and back, and how work there is timed."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.attributes import plain
from roicheck.core.dtypes import Array, Shape
from roicheck.errors import InputError, Unavailable, missing_extra, unknown

# Larger than any GPU's L2 cache. Filling it also keeps the device busy while the host launches.
_CACHE_BYTES = 2**28
_PARALLEL_BYTES = 2**21


class Timing(NamedTuple):
    seconds: float
    launch_seconds: float | None = None  # the host's part, where the work is on a GPU


class Memory:
    """NumPy arrays on the host."""

    gpu = ""  # its name

    def upload(self, array: Array) -> Any:
        return array

    def download(self, array: Any) -> Array:
        return np.asarray(array)

    def part(self, flat: Any, start: int, stop: int, shape: Shape) -> Any:
        return flat[start:stop].reshape(shape)

    def empty_like(self, array: Any) -> Any:
        return np.empty_like(array)

    def clear(self, array: Any) -> None:
        array[...] = 0

    def copier(self, size: int, threads: int) -> Callable[[], Any]:
        """The quickest plain copy of `size` bytes that we know."""
        source, target = np.ones((2, size), np.uint8)
        if size < _PARALLEL_BYTES:
            return partial(np.copyto, target, source)
        pool, parts = (
            ThreadPoolExecutor(threads),
            [np.array_split(a, threads) for a in (target, source)],
        )
        return lambda: list(pool.map(np.copyto, *parts))

    def time(self, work: Callable[[], Any], cold: bool = False) -> tuple[Any, Timing]:
        started = time.perf_counter()
        result = work()
        return result, Timing(time.perf_counter() - started)


class GpuMemory(Memory):
    """Times by events, so that only the device's work counts."""

    def event(self) -> Any:
        """A new event, recorded now."""
        raise NotImplementedError

    def milliseconds(self, start: Any, stop: Any) -> float:
        return start.elapsed_time(stop)

    def synchronize(self) -> None:
        raise NotImplementedError

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def copier(self, size: int, threads: int) -> Callable[[], Any]:
        return partial(self.copy, *map(self.upload, np.ones((2, size), np.uint8)))

    @cached_property
    def _ballast(self) -> Any:
        return self.upload(np.zeros(_CACHE_BYTES // 4, np.float32))

    def time(self, work: Callable[[], Any], cold: bool = False) -> tuple[Any, Timing]:
        self.synchronize()
        for _ in range(16 if cold else 0):
            self.clear(self._ballast)
        start = self.event()
        result, launch = super().time(work)
        stop = self.event()
        self.synchronize()
        return result, Timing(self.milliseconds(start, stop) / 1000, launch.seconds)


class NumbaGpu(GpuMemory):
    def __init__(self) -> None:
        from roicheck.cuda import runtime

        if problem := runtime.missing():
            raise Unavailable(problem)
        self.cuda = runtime.cuda
        self.gpu = plain(self.cuda.get_current_device().name)

    def upload(self, array: Array) -> Any:
        # Numba refuses bfloat16, so a kernel gets its bits.
        return self.cuda.to_device(dtypes.bits(array) if array.dtype.name == "bfloat16" else array)

    def download(self, array: Any) -> Array:
        if isinstance(array, np.ndarray):
            return array
        return self.cuda.as_cuda_array(array).copy_to_host()

    def part(self, flat: Any, start: int, stop: int, shape: Shape) -> Any:
        if start == stop:
            return self.cuda.device_array(shape, flat.dtype)
        return flat[start:stop].reshape(shape)

    def empty_like(self, array: Any) -> Any:
        return self.cuda.device_array_like(array)

    def clear(self, array: Any) -> None:
        from roicheck.cuda.buffers import clear

        clear(array)

    def copy(self, target: Any, source: Any) -> None:
        target.copy_to_device(source)

    def event(self) -> Any:
        event = self.cuda.event()
        event.record()
        return event

    def synchronize(self) -> None:
        self.cuda.synchronize()

    def time(self, work: Callable[[], Any], cold: bool = False) -> tuple[Any, Timing]:
        # Numba frees memory in batches, and a free waits for the device.
        with self.cuda.defer_cleanup():
            return super().time(work, cold)


class Torch(Memory):
    device = "cpu"

    def __init__(self) -> None:
        try:
            import torch
        except ImportError:
            raise missing_extra("torch", "torchvision") from None
        self.torch = torch

    def upload(self, array: Array) -> Any:
        if array.dtype.name != "bfloat16":
            return self.torch.from_numpy(array).to(self.device)
        return self.torch.from_numpy(array.view(np.int16)).view(self.torch.bfloat16).to(self.device)

    def download(self, array: Any) -> Array:
        if not isinstance(array, self.torch.Tensor):
            return np.asarray(array)
        tensor = array.detach().cpu()
        if tensor.dtype != self.torch.bfloat16:
            return tensor.numpy()
        return tensor.view(self.torch.int16).numpy().view(dtypes.named("bfloat16"))

    def empty_like(self, array: Any) -> Any:
        return self.torch.empty_like(array)


class TorchGpu(Torch, GpuMemory):
    device = "cuda"

    def __init__(self) -> None:
        super().__init__()
        if not self.torch.cuda.is_available():
            raise Unavailable("torch finds no CUDA device")
        self.gpu = self.torch.cuda.get_device_name()

    def event(self) -> Any:
        event = self.torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def synchronize(self) -> None:
        self.torch.cuda.synchronize()


class CupyGpu(GpuMemory):
    def __init__(self) -> None:
        try:
            import cupy
        except ImportError:
            raise Unavailable("cupy is not installed: pip install cupy-cuda13x") from None
        if not cupy.is_available():
            raise Unavailable("cupy finds no CUDA device")
        self.cupy = cupy
        self.gpu = plain(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"])

    def upload(self, array: Array) -> Any:
        return self.cupy.asarray(array)

    def download(self, array: Any) -> Array:
        return self.cupy.asnumpy(array)

    def empty_like(self, array: Any) -> Any:
        return self.cupy.empty_like(array)

    def event(self) -> Any:
        event = self.cupy.cuda.Event()
        event.record()
        return event

    def milliseconds(self, start: Any, stop: Any) -> float:
        return self.cupy.cuda.get_elapsed_time(start, stop)

    def synchronize(self) -> None:
        self.cupy.cuda.Device().synchronize()


# "host" is for an adapter that takes NumPy arrays and moves them to the GPU itself.
_MEMORIES: dict[str, dict[str, type[Memory]]] = {
    "numpy": {"cpu": Memory, "cudasim": Memory, "cuda": NumbaGpu},
    "torch": {"cpu": Torch, "cuda": TorchGpu},
    "cupy": {"cuda": CupyGpu},
    "host": {"cpu": Memory, "cuda": Memory},
}


def memory_for(arrays: str, device: str) -> Memory:
    if arrays not in _MEMORIES:
        raise unknown("ARRAYS", str(arrays), ("numpy", "torch", "cupy"))
    if device not in _MEMORIES[arrays]:
        devices = " or ".join(_MEMORIES[arrays])
        raise InputError(f"this implementation needs --device {devices}, not {device}")
    return _MEMORIES[arrays][device]()
