"""Where a kernel's arrays live, and how they get there and back: a class for each array library."""

import ctypes
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.tensors import Spec
from roicheck.core.views import View, dense
from roicheck.errors import InputError, Unavailable, missing_extra, unknown
from roicheck.runtime.cuda_driver import Gpu
from roicheck.runtime.gpu_lock import exclusively


def _in_bytes(offset: int, spec: Spec, view: View | None) -> tuple[int, Shape | None]:
    """Where an array starts, and its strides unless it is dense."""
    size = spec.dtype.itemsize
    if view is None:
        return offset, None
    return offset + view.start * size, tuple(stride * size for stride in view.strides)


class Memory:
    """NumPy arrays on the host."""

    array_type: type = np.ndarray
    gpu: Gpu | None = None  # where the kernels run
    on_host = True  # whether an uploaded array shares the original's memory
    bfloat16_as_bits = False
    headroom = 1.2  # the host memory that a call needs, as a multiple of its arrays' bytes

    def upload(self, array: Array) -> Any:
        return array

    def overwrite(self, target: Any, source: Array) -> None:
        """Upload into an existing array. Only arrays that are not on the host need this."""

    def download(self, array: Any) -> Array:
        return np.asarray(array)

    def view(self, raw: Any, offset: int, spec: Spec, view: View | None = None) -> Any:
        """The array whose buffer starts at an offset in some uploaded bytes."""
        return np.ndarray(spec.shape, spec.dtype, raw, *_in_bytes(offset, spec, view))

    def label(self, array: Any, name: str, is_poisoned: bool) -> None:
        """Tell a device that checks accesses what an array from `view` is."""

    def kernel_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Convert the views of a kernel's inputs to the arrays that the kernel gets."""
        return inputs

    def evaluated(self, returned: Any) -> Any:
        """Finish any work that a lazy array has deferred, and return the array."""
        return np.asarray(returned)

    def empty_like(self, array: Any) -> Any:
        return np.empty_like(array)

    def copy(self, array: Any) -> Any:
        """Copy an array. On a GPU, the copy is only queued."""
        return array.copy()

    def clear(self, array: Any) -> None:
        array[...] = 0

    def without_frees(self) -> AbstractContextManager[Any]:
        """A context in which no memory goes back to the driver, which would wait for the GPU."""
        return nullcontext()

    def wait(self) -> None:
        if self.gpu:
            self.gpu.synchronize()

    def wall_time(self, work: Callable[[], Any]) -> tuple[Any, float]:
        """Run `work`. Return its result, and the seconds until it is done and any GPU is idle."""
        with exclusively() if self.gpu else nullcontext():
            started = time.perf_counter()
            result = work()
            self.wait()
            return result, time.perf_counter() - started


class AdapterMemory(Memory):
    """NumPy arrays for an adapter, which does its own conversion to and from its framework's."""

    def evaluated(self, returned: Any) -> Any:
        return returned


class AdapterGpuMemory(AdapterMemory):
    def __init__(self) -> None:
        self.gpu = Gpu()


class NumbaMemory(Memory):
    on_host = False
    bfloat16_as_bits = True  # Numba refuses the type

    def __init__(self) -> None:
        from roicheck.cuda import runtime

        if problem := runtime.missing():
            raise Unavailable(problem)
        self.cuda = runtime.cuda
        self.array_type = self.cuda.devicearray.DeviceNDArray
        self._start_device()

    def _start_device(self) -> None:
        self.gpu = Gpu(self.cuda.get_current_device().id)

    @exclusively()
    def upload(self, array: Array) -> Any:
        return self.cuda.to_device(array)

    @exclusively()
    def overwrite(self, target: Any, source: Array) -> None:
        target.copy_to_device(source)

    @exclusively()
    def download(self, array: Any) -> Array:
        array = self.evaluated(array)
        return array if isinstance(array, np.ndarray) else array.copy_to_host()

    def view(self, raw: Any, offset: int, spec: Spec, view: View | None = None) -> Any:
        # The array is built directly, since slicing, viewing and reshaping would each build one.
        shape = spec.shape
        dtype = np.dtype("u2") if spec.dtype.name == "bfloat16" else spec.dtype
        view = view or dense(shape)
        start, strides = _in_bytes(offset, spec, view)
        data = raw.gpu_data.view(start, offset + view.span(shape) * dtype.itemsize)
        return self.array_type(shape, strides, dtype, gpu_data=data)

    def evaluated(self, returned: Any) -> Any:
        if isinstance(returned, self.array_type):
            return returned
        if self.cuda.is_cuda_array(returned):
            return self.cuda.as_cuda_array(returned, sync=False)
        return np.asarray(returned)

    def copy(self, array: Any) -> Any:
        twin = self.cuda.device_array_like(array)
        twin.copy_to_device(array)
        return twin

    def clear(self, array: Any) -> None:
        assert self.gpu
        self.gpu.fill(array.device_ctypes_pointer.value, array.nbytes)

    def without_frees(self) -> AbstractContextManager[Any]:
        return self.cuda.defer_cleanup()


class TorchMemory(Memory):
    device = "cpu"

    def __init__(self) -> None:
        try:
            import torch
        except ImportError:
            raise missing_extra("torch", "torchvision") from None
        self.torch: Any = torch
        self.array_type = torch.Tensor

    @exclusively()
    def upload(self, array: Array) -> Any:
        return self.torch.from_numpy(array).to(self.device)

    @exclusively()
    def download(self, array: Any) -> Array:
        if not isinstance(array, self.torch.Tensor):
            return np.asarray(array)
        tensor, name = array.detach().cpu(), str(array.dtype).removeprefix("torch.")
        if name not in ("bfloat16", *dtypes.FLOAT8):
            return tensor.numpy(force=True)
        bits = tensor.view(getattr(self.torch, f"int{8 * tensor.itemsize}"))
        return bits.numpy().view(dtypes.named(name, dtypes.ALL))

    def view(self, raw: Any, offset: int, spec: Spec, view: View | None = None) -> Any:
        dtype = getattr(self.torch, spec.dtype.name)
        if not spec.nbytes:
            return self.torch.empty(spec.shape, dtype=dtype, device=self.device)
        view = view or dense(spec.shape)
        end = offset + view.span(spec.shape) * spec.dtype.itemsize
        # Without DLPack, autograd would take a write to one array for a write to them all.
        part = self.torch.from_dlpack(self.torch.to_dlpack(raw[offset:end]))
        return part.view(dtype).as_strided(spec.shape, view.strides, view.start)

    def evaluated(self, returned: Any) -> Any:
        return returned if type(returned) is self.array_type else self.download(returned)

    def empty_like(self, array: Any) -> Any:
        return self.torch.empty_like(array)

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def clear(self, array: Any) -> None:
        array.detach().zero_()


class TorchGpuMemory(TorchMemory):
    device = "cuda"
    on_host = False

    def __init__(self) -> None:
        super().__init__()
        if not self.torch.cuda.is_available():
            raise Unavailable("torch finds no CUDA device")
        self.gpu = Gpu(self.torch.cuda.current_device())

    @exclusively()
    def overwrite(self, target: Any, source: Array) -> None:
        target.copy_(self.torch.from_numpy(source))


class CupyMemory(Memory):
    on_host = False

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError:
            raise Unavailable("cupy is not installed: pip install cupy-cuda13x") from None
        if not cupy.is_available():
            raise Unavailable("cupy finds no CUDA device")
        self.cupy, self.array_type = cupy, cupy.ndarray
        self.gpu = Gpu(cupy.cuda.Device().id)

    @exclusively()
    def upload(self, array: Array) -> Any:
        return self.cupy.asarray(array)

    @exclusively()
    def overwrite(self, target: Any, source: Array) -> None:
        target.set(source)

    @exclusively()
    def download(self, array: Any) -> Array:
        return self.cupy.asnumpy(array)

    def view(self, raw: Any, offset: int, spec: Spec, view: View | None = None) -> Any:
        start, strides = _in_bytes(offset, spec, view)
        return self.cupy.ndarray(spec.shape, spec.dtype, raw.data + start, strides)

    def evaluated(self, returned: Any) -> Any:
        return returned if isinstance(returned, self.array_type) else self.download(returned)


class JaxMemory(Memory):
    """JAX arrays. JAX has no views, so each call's inputs are made from NumPy buffers."""

    platform = "cpu"

    def __init__(self) -> None:
        try:
            import jax
        except ImportError:
            raise missing_extra("jax", "jax") from None
        try:
            self._device = jax.devices(self.platform)[0]
        except RuntimeError as error:
            raise Unavailable(f"JAX finds no {self.platform} device:", str(error)) from None
        self.jax: Any = jax
        self.array_type = jax.Array
        self._always_wide = self.jax.config.jax_enable_x64
        jax.config.update("jax_default_device", self._device)

    @exclusively()
    def kernel_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        # JAX has float64 only in a mode that also changes what a float32 kernel computes.
        is_wide = any(array.dtype == np.float64 for array in inputs.values())
        self.jax.config.update("jax_enable_x64", is_wide or self._always_wide)
        return self.evaluated(self.jax.device_put(inputs, self._device))

    def evaluated(self, returned: Any) -> Any:
        return self.jax.block_until_ready(returned)

    def clear(self, array: Any) -> None:
        fill = self.gpu.fill if self.gpu else lambda address, size: ctypes.memset(address, 0, size)
        fill(array.unsafe_buffer_pointer(), array.nbytes)

    def wall_time(self, work: Callable[[], Any]) -> tuple[Any, float]:
        return super().wall_time(lambda: self.evaluated(work()))


class JaxGpuMemory(JaxMemory):
    platform = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self.gpu = Gpu(self._device.local_hardware_id)


def _emulated(name: str) -> Callable[[], Memory]:
    return lambda: getattr(import_module("roicheck.runtime.emulated_memory"), name)()


# The memory for each ARRAYS and device. "host" is for the bundled adapters.
_MEMORIES: dict[str, dict[str, Callable[[], Memory]]] = {
    "numpy": {"cpu": Memory, "cuda": NumbaMemory, "cudasim": _emulated("EmulatedNumbaMemory")},
    "torch": {"cpu": TorchMemory, "cuda": TorchGpuMemory, "cudasim": _emulated("TritonMemory")},
    "pointers": {"cudasim": _emulated("PointerMemory")},
    "jax": {"cpu": JaxMemory, "cuda": JaxGpuMemory},
    "cupy": {"cuda": CupyMemory},
    "host": {"cpu": AdapterMemory, "cuda": AdapterGpuMemory},
}


def memory_for(arrays: str, device: str) -> Memory:
    if arrays not in _MEMORIES:
        raise unknown("ARRAYS", str(arrays), ("numpy", "torch", "jax", "cupy"))
    if device not in _MEMORIES[arrays]:
        devices = " or ".join(_MEMORIES[arrays])
        raise InputError(f"this implementation needs --device {devices}, not {device}")
    return _MEMORIES[arrays][device]()
