"""The device's global memory. Each allocation is a NumPy array with an address of its own."""

import ctypes
from collections import deque

import numpy as np
from numpy.typing import NDArray

from roicheck.emulator import machine
from roicheck.emulator.errors import Fault, Unsupported
from roicheck.emulator.machine import HOST_SLOTS, POISON, SLOT_BITS, SLOTS, UNWRITTEN, WRITTEN

Bytes = NDArray[np.uint8]

_ALIGNMENT = 256
# A freed address is not given out again before this many others, so that a late use is found.
_QUARANTINE = 1024

_by_slot: dict[int, "Allocation"] = {}
_freed_slots: deque[int] = deque()
_new_slots = iter(range(HOST_SLOTS, SLOTS))


class Allocation:
    """Bytes of host memory that kernels can reach at `address` until they are freed."""

    def __init__(
        self, data: Bytes, name: str = "", itemsize: int = 0, is_pinned: bool = False
    ) -> None:
        """A pinned allocation has the same address on the host and on the device."""
        self.data, self.size, self.name, self.itemsize = data, data.size, name, itemsize
        self._states: Bytes | None = None
        self._slot, pointer = _free_slot(is_pinned), data.ctypes.data
        middle = self._slot << SLOT_BITS | 1 << (SLOT_BITS - 1)
        self.address = pointer if is_pinned else middle + pointer % _ALIGNMENT
        regions, space = machine.allocations(), machine.SPACES["global"]
        regions[self._slot] = machine.Region(pointer, None, self.address, self.size, space)
        self._region = regions[self._slot]
        _by_slot[self._slot] = self

    @property
    def is_live(self) -> bool:
        return bool(self._region.bytes)

    def free(self) -> None:
        self._region.bytes, self.data, self._states = None, np.empty(0, np.uint8), None
        if self._slot >= HOST_SLOTS:
            _freed_slots.append(self._slot)

    def mark(self, states: Bytes | int, start: int = 0, stop: int | None = None) -> None:
        """Mark a range of bytes as WRITTEN or UNWRITTEN."""
        if self._states is None and np.count_nonzero(states):
            self._states = np.zeros(self.size, np.uint8)
            self._region.states = self._states.ctypes.data
        if self._states is not None:
            self._states[start:stop] = states

    def states(self, start: int, stop: int) -> Bytes | int:
        return WRITTEN if self._states is None else self._states[start:stop]

    def __str__(self) -> str:
        return self.name or "a scratch array"


def _free_slot(is_pinned: bool) -> int:
    if is_pinned:
        slots = (at for at in range(HOST_SLOTS) if at not in _by_slot or not _by_slot[at].is_live)
        slot = next(slots, None)
    else:
        slot = _freed_slots.popleft() if len(_freed_slots) > _QUARANTINE else next(_new_slots, None)
    if slot is None:
        raise Unsupported("so many allocations at once")
    return slot


def host_bytes(pointer: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_ubyte * size).from_address(pointer)), np.uint8)


def allocate(size: int, name: str = "", is_pinned: bool = False) -> Allocation:
    """Allocate memory that holds NaN. It counts as unwritten unless it is pinned."""
    padded = np.full(size + _ALIGNMENT, POISON, np.uint8)
    aligned = padded[-padded.ctypes.data % _ALIGNMENT :][:size]
    allocation = Allocation(aligned, name, is_pinned=is_pinned)
    allocation.mark(WRITTEN if is_pinned else UNWRITTEN)
    return allocation


def allocation_at(address: int) -> Allocation | None:
    """The allocation that an address belongs to, even if it is freed or out of bounds."""
    if address >> SLOT_BITS >= HOST_SLOTS:
        return _by_slot.get(address >> SLOT_BITS)
    pinned = (_by_slot[slot] for slot in range(HOST_SLOTS) if slot in _by_slot)
    return next((a for a in pinned if a.is_live and 0 <= address - a.address <= a.size), None)


def free(address: int) -> None:
    allocation = allocation_at(address)
    if not (allocation and allocation.is_live and allocation.address == address):
        raise Fault("it frees an address that is not the start of a live allocation")
    if allocation.name:
        raise Fault(f"it frees {allocation}, which is not its own")
    allocation.free()


def _span(address: int, size: int, verb: str) -> tuple[Allocation | None, int]:
    """The allocation that holds a range, or None for host memory, and the range's offset."""
    allocation = allocation_at(address)
    if allocation is None:
        if address < 2**32 or address >> SLOT_BITS >= HOST_SLOTS:
            raise Fault(f"{verb} a wild address; that is {address:#x}")
        return None, 0
    offset = address - allocation.address
    if not allocation.is_live:
        raise Fault(f"{verb} {allocation} after it has been freed")
    if not 0 <= offset <= allocation.size - size:
        raise Fault(
            f"{verb} outside {allocation}; "
            f"it takes bytes {offset:,} to {offset + size - 1:,} of {allocation.size:,}"
        )
    return allocation, offset


def copy(target: int, source: int, size: int) -> None:
    """Copy bytes within or between the host and the device. Unwritten bytes stay unwritten."""
    if not size:
        return
    origin, start = _span(source, size, "a memcpy reads")
    into, offset = _span(target, size, "a memcpy writes")
    data = origin.data[start : start + size] if origin else host_bytes(source, size)
    (into.data[offset : offset + size] if into else host_bytes(target, size))[:] = data
    if into:
        into.mark(origin.states(start, start + size) if origin else WRITTEN, offset, offset + size)


def fill(target: int, byte: int, size: int) -> None:
    if not size:
        return
    into, offset = _span(target, size, "a memset writes")
    if not into:
        raise Fault("a memset is given a pointer of the host's")
    into.data[offset : offset + size] = byte
    into.mark(WRITTEN, offset, offset + size)
