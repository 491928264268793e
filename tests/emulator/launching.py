"""Running PTX on NumPy arrays: on the emulator, or on a GPU through its driver."""

import ctypes
import subprocess
from contextlib import ExitStack
from functools import cache

import numpy as np

from roicheck.emulator import memory
from roicheck.emulator.kernel import Program
from roicheck.runtime.compiling import find_nvcc
from roicheck.runtime.cuda_driver import LIBRARY, Gpu

program_of = cache(Program)

HEADER = ".version 7.8\n.target sm_80\n.address_size 64\n"


@cache
def compiled(source):
    """The PTX of a .cu file."""
    command = [find_nvcc(), "-ptx", "-arch=compute_80", "-lineinfo", source, "-o", "/dev/stdout"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def as_shape(sizes):
    return (*np.atleast_1d(sizes).tolist(), 1, 1)[:3]


def on_emulator(ptx, name, grid, block, *arguments, shared_bytes=0):
    """The arrays are changed in place. Messages call them a0, a1 and so on."""
    with ExitStack() as stack:
        values = []
        for index, argument in enumerate(arguments):
            if isinstance(argument, np.ndarray):
                aligned = memory.allocate(argument.nbytes)
                aligned.name, aligned.itemsize = f"a{index}", argument.itemsize
                memory.copy(aligned.address, argument.ctypes.data, argument.nbytes)
                stack.callback(aligned.free)
                stack.callback(memory.copy, argument.ctypes.data, aligned.address, argument.nbytes)
                argument = np.uint64(aligned.address)
            values.append(argument.tobytes())
        program_of(ptx).kernel(name).launch(as_shape(grid), as_shape(block), shared_bytes, values)


def on_gpu(ptx, name, grid, block, *arguments, shared_bytes=0):
    gpu, driver = Gpu(), ctypes.CDLL(LIBRARY)
    module = gpu.create("cuModuleLoadData", ptx.encode())
    kernel = gpu.create("cuModuleGetFunction", module, name.encode())

    def copy(function, target, source, size):
        assert (
            function(ctypes.c_uint64(target), ctypes.c_uint64(source), ctypes.c_size_t(size)) == 0
        )

    values, arrays = [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            arrays.append((argument, allocation := gpu.allocate(argument.nbytes)))
            copy(driver.cuMemcpyHtoD_v2, allocation.address, argument.ctypes.data, argument.nbytes)
            argument = np.uint64(allocation.address)
        values.append(np.array(argument))
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    sizes = *as_shape(grid), *as_shape(block), shared_bytes
    gpu.call("cuLaunchKernel", kernel, *sizes, None, pointers, None)
    gpu.synchronize()
    for array, allocation in arrays:
        copy(driver.cuMemcpyDtoH_v2, array.ctypes.data, allocation.address, array.nbytes)
