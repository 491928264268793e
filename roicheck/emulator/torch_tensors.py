"""torch's CPU tensors as the emulator's memory.

The emulator does not see torch's own accesses between launches, so an element counts as unwritten
for as long as it holds the poison that it started with.
"""

import functools
import weakref
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from roicheck.emulator import machine, memory
from roicheck.emulator.kernel import CAPABILITY, MOST_SHARED_BYTES, USUAL_SHARED_BYTES
from roicheck.emulator.stand_in.driver import DEVICE_NAME, MEMORY_BYTES, MULTIPROCESSORS
from roicheck.emulator.watch import refuse

_PROPERTIES = SimpleNamespace(
    name=DEVICE_NAME,
    major=CAPABILITY[0],
    minor=CAPABILITY[1],
    total_memory=MEMORY_BYTES,
    multi_processor_count=MULTIPROCESSORS,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=USUAL_SHARED_BYTES,
    shared_memory_per_block_optin=MOST_SHARED_BYTES,
    warp_size=32,
)


class _Label(NamedTuple):
    name: str
    poison: bytes = b""


_labels: weakref.WeakKeyDictionary[torch.UntypedStorage, _Label] = weakref.WeakKeyDictionary()


def label(tensor: torch.Tensor, name: str, is_poisoned: bool = False) -> None:
    """Name a tensor's storage. With `is_poisoned`, all of the storage must hold the poison."""
    storage, size = tensor.untyped_storage(), tensor.element_size()
    # A kernel may well compute any narrow integer, so none can stand for poison.
    is_peculiar = storage.nbytes() and size >= (2 if tensor.is_floating_point() else 4)
    poison = _bytes_of(storage)[:size].tobytes() if is_poisoned and is_peculiar else b""
    _labels[storage] = _Label(name, poison)


def _bytes_of(storage: torch.UntypedStorage) -> memory.Bytes:
    size = storage.nbytes()
    return memory.host_bytes(storage.data_ptr(), size) if size else np.empty(0, np.uint8)


class Storages(ExitStack):
    """The tensors of one launch. Each storage is an allocation until the launch has ended."""

    def __init__(self) -> None:
        super().__init__()
        self._allocations: dict[torch.UntypedStorage, memory.Allocation] = {}

    def address_of(self, tensor: torch.Tensor, parameter: str) -> int:
        storage, size = tensor.untyped_storage(), tensor.element_size()
        if storage not in self._allocations:
            name, poison = _labels.get(storage, _Label(""))
            allocation = memory.Allocation(_bytes_of(storage), name or parameter, size)
            self._allocations[storage] = allocation
            self.callback(allocation.free)
            if poison:
                type = f"u{len(poison)}"
                is_poison = allocation.data.view(type) == np.frombuffer(poison, type)
                allocation.mark(np.repeat(is_poison.view(np.uint8), len(poison)))
        return self._allocations[storage].address + int(tensor.storage_offset()) * size


def install() -> None:
    """Make CPU tensors pass for CUDA tensors in the host code around a Triton kernel."""
    for name in ("empty", "empty_like", "empty_strided"):
        setattr(torch, name, _poisoning(getattr(torch, name)))
    for name, replacement in {
        "new_empty": _poisoning(torch.Tensor.new_empty),
        "is_cuda": property(lambda tensor: True),
        "cuda": lambda tensor, *_, **__: tensor,
    }.items():
        setattr(torch.Tensor, name, replacement)
    for name, replacement in {
        "synchronize": lambda device=None: None,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: _PROPERTIES.name,
        "get_device_capability": lambda device=None: CAPABILITY,
        "get_device_properties": lambda device=None: _PROPERTIES,
        "_lazy_init": _refuse_cuda,
        "device": _NoDevice,
    }.items():
        setattr(torch.cuda, name, replacement)


class _NoDevice(nullcontext):
    """A stand-in for `with torch.cuda.device(x.device)`, and a class like the original."""


def _refuse_cuda() -> None:
    refuse("torch.cuda or its tensors. Create tensors with device=x.device")


def _poisoning(create: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(create)
    def poisoned(*arguments: Any, **options: Any) -> torch.Tensor:
        tensor = create(*arguments, **options)
        if type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided:
            # No kernel computes this NaN, and as an integer it is an unlikely value.
            data = _bytes_of(tensor.untyped_storage())
            data[:] = machine.POISON
            data[:: tensor.element_size()] = 0xD5
            label(tensor, "", is_poisoned=True)
        return tensor

    return poisoned
