"""Python's view of the machine in this folder's C files. Its structs follow machine.h."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from enum import IntEnum, IntFlag
from functools import cache
from pathlib import Path
from typing import Any

from roicheck.emulator.cache import library

SLOT_BITS, SLOTS, HOST_SLOTS = 40, 2**20, 256
WINDOW_BITS, MOST_WINDOWS = 20, 4095
MOST_SITES, MOST_SUSPECTS, POISON = 2**18, 64, 0xFF
BARRIERS_BEHIND = 32  # the index of the word after a thread's operands
WRITTEN, UNWRITTEN = 0, 1
NO_SITE, EVERY_SITE = -1, -2

FORMATS = ("f16", "bf16", "tf32", "f32", "f64", "s32", "s8", "u8", "s4", "u4")
ROUNDINGS = ("rn", "rz", "rm", "rp", "rna")
# Constants lie in global memory, and a kernel's parameters are reached by name or generically.
SPACES = {"global": 1 << 8, "const": 1 << 8, "shared": 2 << 8, "local": 3 << 8, "param": 0}


class How(IntFlag):
    WRITE = 1
    STRONG = 2
    ATOMIC = 4
    CONDITIONAL = 16
    BLIND = 32


class Races(IntEnum):
    """The races that stop a kernel."""

    NONE = 0
    READS = 1  # all but those between two writes to global memory
    ALL = 2


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Region(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "bytes states"),
        *_fields(c_uint64, "start size"),
        *_fields(c_uint32, "space stride element_bits"),
        ("history", c_void_p * 5),
        ("next_watched", c_void_p),
    )


class Access(ctypes.Structure):
    _fields_ = (("block", c_uint64), *_fields(c_uint32, "thread site how"))


class Record(ctypes.Structure):
    """What the machine has noted of a fault, or of a read of unwritten memory."""

    _fields_ = (
        ("kind", c_char_p),
        *_fields(Access, "access other"),
        ("address", c_uint64),
        ("size", c_uint32),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "code parameters symbols written"),
        ("windows", POINTER(Region)),
        *_fields(c_uint32, "written_count window_count"),
        *_fields(c_uint32 * 3, "grid block"),
        *_fields(c_uint32, "dynamic_bytes races reverses_blocks reverses_threads has_replicas"),
        ("filled_site", c_int32),
        *_fields(c_uint32, "filler unwritten_count"),
        ("fault", Record),
        ("unwritten", Record * MOST_SUSPECTS),
    )


@cache
def loaded() -> ctypes.CDLL:
    """Load the machine. It holds the GIL while it runs, so launches run one at a time."""
    return ctypes.PyDLL(str(library("libmachine.so", Path(__file__).parent)), ctypes.RTLD_GLOBAL)


@cache
def allocations() -> ctypes.Array[Region]:
    return (Region * SLOTS).in_dll(loaded(), "allocations")


def run(launch: Launch) -> None:
    loaded().run_launch(ctypes.byref(launch))


def window_start(window: int) -> int:
    return (window + 1) << WINDOW_BITS | 1 << (WINDOW_BITS - 1)
