"""A kernel's arrays on the emulator. Each is an allocation of its own, over the host's buffer."""

from ctypes import c_void_p
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.core.tensors import Spec
from roicheck.core.views import View, dense
from roicheck.emulator.machine import UNWRITTEN
from roicheck.emulator.memory import Allocation
from roicheck.emulator.stand_in import driver
from roicheck.runtime.memory import Memory, NumbaMemory, TorchMemory

# The race detector keeps 8 bytes for each element that is written, and up to 16 if it is also read.
_HEADROOM = 8


class _Mapped:
    """An array in a host's buffer, which is an allocation for as long as this object lives."""

    def __init__(self, raw: Array, offset: int, spec: Spec, view: View | None) -> None:
        view, size = view or dense(spec.shape), spec.dtype.itemsize
        data = raw[offset + view.start * size : offset + view.span(spec.shape) * size]
        self.allocation = Allocation(data, itemsize=size)
        self.strides: Shape = tuple(stride * size for stride in view.strides)
        self.__cuda_array_interface__ = {"data": (self.allocation.address, False)}

    def __del__(self) -> None:
        self.allocation.free()

    def label(self, name: str, is_poisoned: bool) -> None:
        self.allocation.name = name
        if is_poisoned:
            self.allocation.mark(UNWRITTEN)


class PointerMemory(Memory):
    """Arrays for CUDA C, which needs only their addresses."""

    headroom = _HEADROOM

    def view(self, raw: Any, offset: int, spec: Spec, view: View | None = None) -> Any:
        return _Mapped(raw, offset, spec, view)

    def label(self, array: Any, name: str, is_poisoned: bool) -> None:
        array.label(name, is_poisoned)


class EmulatedNumbaMemory(NumbaMemory):
    on_host, headroom = True, _HEADROOM

    def _start_device(self) -> None:
        self._context = self.cuda.current_context()

    def upload(self, array: Array) -> Any:
        return array

    def view(self, raw: Any, offset: int, spec: Spec, view: View | None = None) -> Any:
        mapped = _Mapped(raw, offset, spec, view)
        address, size = mapped.allocation.address, mapped.allocation.size
        data = self.cuda.MemoryPointer(self._context, c_void_p(address), size, owner=mapped)
        dtype = np.dtype("u2") if spec.dtype.name == "bfloat16" else spec.dtype
        return self.array_type(spec.shape, mapped.strides, dtype, gpu_data=data)

    def label(self, array: Any, name: str, is_poisoned: bool) -> None:
        if array.size:  # Numba gives an empty array a null pointer
            array.gpu_data.owner.label(name, is_poisoned)


class TritonMemory(TorchMemory):
    headroom = _HEADROOM

    def __init__(self) -> None:
        super().__init__()
        from roicheck.emulator import torch_tensors

        torch_tensors.install()
        self._label = torch_tensors.label
        driver.is_hidden = True  # torch looks for a GPU by itself, and must find none

    def label(self, array: Any, name: str, is_poisoned: bool) -> None:
        self._label(array, name, is_poisoned)
