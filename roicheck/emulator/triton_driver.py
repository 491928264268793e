"""A driver for Triton that runs each kernel's PTX on the emulator, on torch's CPU tensors."""

import struct
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver

from roicheck.emulator import cache
from roicheck.emulator.errors import Fault, HostPointer, Unsupported
from roicheck.emulator.kernel import CAPABILITY, MOST_SHARED_BYTES, Program
from roicheck.emulator.stand_in.driver import MULTIPROCESSORS
from roicheck.emulator.torch_tensors import Storages
from roicheck.emulator.watch import Watch, refuse
from roicheck.errors import Unavailable

_FITS = "3.8"
_FLOATS = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}
_PROPERTIES = {
    "max_shared_mem": MOST_SHARED_BYTES,
    "max_num_regs": 65536,
    "multiprocessor_count": MULTIPROCESSORS,
    "warpSize": 32,
}


def install() -> None:
    """Have Triton compile for sm_80 as usual, and give the PTX to `_load` in place of a cubin."""
    try:
        from triton.compiler.compiler import CompiledKernel

        construct = CompiledKernel.__init__
        triton.runtime.driver.set_active(_Driver())
        # Use a separate cache, or a GPU could take the autotuner's untimed choice for a real one.
        triton.knobs.cache.dir = str(cache.folder() / "triton")
    except (ImportError, AttributeError, TypeError) as error:
        raise Unavailable(
            f"the emulator does not fit Triton {triton.__version__} ({error}): "
            f"pip install 'triton=={_FITS}.*'"
        ) from None

    def with_ptx(compiled: Any, *arguments: Any) -> None:
        construct(compiled, *arguments)
        compiled.kernel = compiled.asm["ptx"]

    CompiledKernel.__init__ = with_ptx


class _Driver(CudaDriver):
    def __init__(self) -> None:
        self.launcher_cls = _Launcher
        self.utils = SimpleNamespace(
            load_binary=_load,
            unload_module=lambda module: None,
            get_device_properties=lambda device: _PROPERTIES,
        )
        self.get_current_device = lambda: 0
        self.set_current_device = lambda device: None
        self.get_current_stream = lambda device=None: 0
        self.get_device_capability = lambda device=None: CAPABILITY

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 10 * CAPABILITY[0] + CAPABILITY[1], 32)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        """A benchmarker that runs each configuration once, so the autotuner keeps the first."""

        def run_once(call: Callable[[], Any], quantiles: Sequence[float] = (), **_: Any) -> Any:
            call()
            return [1.0] * len(quantiles) if quantiles else 1.0

        return run_once


def _load(name: str, ptx: str, shared_bytes: int, device: int) -> tuple[Any, ...]:
    """The module, the kernel, its registers and spills, and the most threads of a block."""
    kernel = Program(ptx).kernel(name)
    kernel.most_dynamic_bytes, kernel.has_replicas = MOST_SHARED_BYTES, True
    return kernel.program, kernel, 32, 0, 1024


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Any, *rest: Any) -> None:
        """Launch a kernel. `rest` has two metadata objects and two hooks, then the arguments."""
        if not x * y * z:
            return  # as Triton's own launcher does
        try:
            self._launch((x, y, z), kernel, rest[4:])
        except HostPointer as fault:
            refuse(f"a pointer that Triton reads from a tensor: {fault}")
        except (Fault, Unsupported) as error:
            Watch.current.stop(error)
            raise
        except Exception:  # any other error is the emulator's, not the kernel's
            refuse(f"this launch:\n{traceback.format_exc()}")

    def _launch(self, grid: tuple[int, ...], kernel: Any, arguments: Sequence[Any]) -> None:
        metadata, sizes = self._metadata, [each.size for each in kernel.layout.parameters]
        if metadata.global_scratch_size or metadata.launch_cooperative_grid:
            raise Unsupported("a Triton kernel with global scratch or a cooperative grid")
        given = zip(self._signature.items(), arguments, strict=True)
        leaves = [leaf for (name, type), value in given for leaf in _leaves(name, type, value)]
        with Storages() as storages:
            numbers = [_bits(storages, *leaf) for leaf in leaves]
            numbers += [0] * (len(sizes) - len(numbers))  # the pointers to scratch memory
            values = [
                struct.pack("Q", n % 2**64)[:size] for n, size in zip(numbers, sizes, strict=True)
            ]
            kernel.launch(grid, (32 * metadata.num_warps, 1, 1), metadata.shared, values)


def _leaves(name: str, type: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    if isinstance(type, tuple):
        for pair in zip(type, value, strict=True):
            yield from _leaves(name, *pair)
    elif type.startswith("tensordesc"):
        raise Unsupported("Triton's tensor descriptors as arguments")
    elif type != "constexpr":
        yield name, type, value


def _bits(storages: Storages, name: str, type: str, value: Any) -> int:
    if type in _FLOATS:
        number = torch.tensor([value], dtype=torch.float64).to(_FLOATS[type])
        return int.from_bytes(number.view(torch.uint8).numpy().tobytes(), "little")
    if type.startswith("*") and hasattr(value, "data_ptr"):
        # triton.reinterpret wraps a tensor, which it keeps as `base`.
        return storages.address_of(getattr(value, "base", value), name)
    return int(value or 0)
