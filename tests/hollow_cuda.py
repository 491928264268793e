"""Running CUDA launchers without a GPU.

They get numba-cuda's real device arrays, with no memory behind them, and what they ask of the
device is recorded instead of done.
"""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from roicheck.core.strategies import drawn_output_gradients
from roicheck.cuda import runtime
from roicheck.runtime.bundled import launch_arguments, launcher

COMPUTE_CAPABILITY = (9, 0)


class Launch(NamedTuple):
    kernel: object
    blocks: int
    threads: int
    shared_bytes: int
    arguments: tuple

    @property
    def name(self):
        return f"{self.kernel.py_func.__module__}.{self.kernel.py_func.__name__}"


@dataclass
class Record:
    launches: list = field(default_factory=list)
    cleared_bytes: list = field(default_factory=list)
    allocations: list = field(default_factory=list)


def hollow_array(shape, dtype):
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    shape = (shape,) if isinstance(shape, int) else shape
    strides = [
        math.prod(shape[axis + 1 :]) * np.dtype(dtype).itemsize for axis in range(len(shape))
    ]
    return DeviceNDArray(shape, strides, dtype, gpu_data=object())


def launch_hollow(target, case, deterministic=False):
    target = target.on(case)
    inputs = drawn_output_gradients(case, 0) | case.inputs if target.gradient else case.inputs
    arrays = {name: hollow_array(inputs[name].shape, inputs[name].dtype) for name in target.inputs}
    outputs = tuple(hollow_array(*spec) for spec in target.outputs(case).values())
    into = outputs[0] if len(outputs) == 1 else outputs
    launcher(target, "cuda", deterministic)(
        into=into, **launch_arguments(target, arrays | case.attrs)
    )


def record_device(monkeypatch):
    """Replace the device, for one test, by a `Record` of what is asked of it."""
    pytest.importorskip("numba_cuda")
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devices, driver

    record, context = Record(), object()

    def configure(kernel, shape):
        blocks, threads, _, shared_bytes = shape
        return lambda *arguments: record.launches.append(
            Launch(kernel, blocks, threads, shared_bytes, arguments)
        )

    def allocate(shape, dtype):
        record.allocations.append(hollow_array(shape, dtype))
        return record.allocations[-1]

    def memset(array, value, size):
        assert value == 0 and 0 < size <= array.nbytes
        record.cleared_bytes.append(size)

    device = SimpleNamespace(compute_capability=COMPUTE_CAPABILITY)
    monkeypatch.setattr(dispatcher.CUDADispatcher, "__getitem__", configure)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    monkeypatch.setattr(devices, "get_context", lambda: None)
    monkeypatch.setattr(driver, "device_memset", memset)
    monkeypatch.setattr(runtime.cuda, "current_context", lambda: context)
    monkeypatch.setattr(runtime.cuda, "device_array", allocate)
    return record
