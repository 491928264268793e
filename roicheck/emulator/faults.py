"""Error messages for the machine's records of faults.

A message starts with what is the same on every input: the kind of fault, the array and the line.
After a semicolon come the thread and the element, and last the text of the line.
"""

import re
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from roicheck.emulator import machine, memory
from roicheck.emulator.errors import Fault, HostPointer, Trap, Unsupported
from roicheck.emulator.layout import Layout
from roicheck.emulator.machine import Access, How, Launch, Record
from roicheck.errors import Message

_MOST_QUOTED = 100

_LIMITS = {
    "out of memory": "a launch whose race checks need more memory than is free",
    "too long": "a launch with more than 2^32 blocks and barriers",
    "partial barrier": "the instruction bar.sync for a part of a block",
}

# The templates' fields are the keys that `Explainer._words` returns.
_MESSAGES = {
    "out of bounds": "it {verb} {side} {array} at {line}; {thread} {verb} {element}",
    "misaligned": "it makes a misaligned access to {array} at {line}; "
    "{thread} {verb} {size} bytes at an address that is {misalignment} past a multiple of {size}",
    "use after free": "it {verb} {array} at {line} after it has been freed; {thread}",
    "wild address": "it {verb} {pointer} at {line}; {thread} {verb} address {address:#x}",
    "wrong space": "it takes {array} for another kind of memory at {line}; {thread}",
    "race": "it has a race on {array}, between the {noun} at {line} and the {other_noun} at "
    "{other_line}; {thread} {verb} {element}, which {other_thread} {other_verb}, {disorder}",
    "divergent barrier": "it has a divergent barrier at {line}; "
    "{thread} waits there, and {other_thread} at {other_line}",
    "skipped barrier": "it has a divergent barrier at {line}; "
    "{thread} waits there, and {other_thread} has gone round it",
    "not in mask": "it has a wrong warp mask at {line}; "
    "{thread} is not in its own mask {address:#x}",
    "absent lane": "it has a wrong warp mask at {line}; "
    "{thread} waits with the mask {address:#x} for {other_thread}, "
    "which is held up at {other_line}",
    "partial warp": "it uses tensor cores from a part of a warp at {line}; "
    "{thread} has only the lanes {address:#x} with it",
    "endless wait": "it waits for ever at {line}; {thread} polls {element} of {array}",
    "trap": "the kernel stopped itself at {line}; {thread}",
    "assertion": "the kernel's assertion failed at {line}; {thread} says: {assertion}",
    "unwritten": "it uses a part of {array} that was never written, read at {line}; "
    "{thread} reads {element}",
    "copy in flight": "it uses a part of {array} before it has waited for its cp.async, read at "
    "{line}; {thread} reads {element}",
    "inactive lane": "it has a wrong warp mask at {line}, and uses the value of a lane that "
    "takes no part; {thread} reads lane {other_lane}, which has ended or is not in the mask "
    "{address:#x}",
}


class Target(NamedTuple):
    """The array that an address belongs to."""

    name: str
    start: int = 0
    size: int = 0
    itemsize: int = 0  # 0 if unknown


@dataclass(frozen=True)
class Explainer:
    kernel: str
    layout: Layout
    launch: Launch

    def error(self, record: Record) -> Fault | Unsupported:
        kind, line = record.kind.decode(), self.layout.sites[record.access.site]
        if kind == "unsupported":
            return Unsupported(f"{self.layout.unsupported[record.size]}, at {line}")
        if kind == "endless wait" and record.access.block + 1 < prod(self.launch.grid):
            return Unsupported(f"a block that waits for another that has not started, at {line}")
        if kind in _LIMITS:
            return Unsupported(_LIMITS[kind])
        is_host_pointer = kind == "wild address" and _is_of_the_host(record.address)
        error = Trap if kind in ("trap", "assertion") else HostPointer if is_host_pointer else Fault
        return error(self.message(record))

    def message(self, record: Record) -> str:
        text = self.layout.sites[record.access.site].text
        quoted = f": `{text[:_MOST_QUOTED]}{'…' * (len(text) > _MOST_QUOTED)}`" if text else ""
        template, words = _MESSAGES[record.kind.decode()], self._words(record)
        symptom = template.partition("; ")[0]  # the rest is about one thread
        return Message(template.format(**words) + quoted, symptom.format(**words))

    def _words(self, record: Record) -> dict[str, object]:
        own, other, address = record.access, record.other, record.address
        target, is_across_blocks = self._target(address), own.block != other.block
        null = "through a null pointer" if address < 2**machine.WINDOW_BITS else "a wild address"
        return {
            "address": address,
            "size": record.size,
            "misalignment": address % (record.size or 1),
            "pointer": "the host's memory" if _is_of_the_host(address) else null,
            "array": target.name,
            "side": "before the start of" if address < target.start else "past the end of",
            "element": _element(target, address, record.size),
            "line": self.layout.sites[own.site],
            "other_line": self.layout.sites[other.site],
            "thread": f"in {readable(self.kernel)}, {self._thread(own, with_block=True)}",
            "other_thread": self._thread(other, is_across_blocks),
            "other_lane": other.thread,
            "noun": _noun(own),
            "verb": f"{_noun(own).removeprefix('atomic ')}s",
            "other_noun": _noun(other),
            "other_verb": f"{_noun(other).removeprefix('atomic ')}s",
            "disorder": "and blocks run in any order"
            if is_across_blocks
            else "with no barrier between",
            "assertion": _text_at(address) if record.kind == b"assertion" else "",
        }

    def _thread(self, access: Access, with_block: bool) -> str:
        grid = self.launch.grid
        index = prod(grid) - 1 - access.block if self.launch.reverses_blocks else access.block
        block = f" of block {_position(index, grid)}" * with_block
        return f"thread {_position(access.thread, self.launch.block)}{block}"

    def _target(self, address: int) -> Target:
        number = (address >> machine.WINDOW_BITS) - 1
        if 0 <= number < len(self.layout.windows):
            window = self.layout.windows[number]
            name = readable(window.name)
            names = {"shared": f"the shared array {name}", "param": "an argument"}
            size = window.size or self.launch.dynamic_bytes
            # Triton keeps all of its tiles in one array, named global_smem.
            title = "shared memory" if name == "global_smem" else names.get(window.space)
            return Target(title or "the thread's local arrays", machine.window_start(number), size)
        if allocation := memory.allocation_at(address):
            return Target(str(allocation), allocation.address, allocation.size, allocation.itemsize)
        return Target("memory")


def _is_of_the_host(address: int) -> bool:
    return 2**32 <= address < 2**47


def _noun(access: Access) -> str:
    return (
        "atomic update"
        if access.how & How.ATOMIC
        else "write"
        if access.how & How.WRITE
        else "read"
    )


def _element(target: Target, address: int, size: int) -> str:
    unit, name = (target.itemsize, "element") if target.itemsize else (1, "byte")
    first, last = ((address + more - target.start) // unit for more in (0, max(size, 1) - 1))
    which = f"{name} {first:,}" if first == last else f"{name}s {first:,} to {last:,}"
    return f"{which} of {target.size // unit:,}"


def _position(index: int, shape: tuple[int, ...]) -> str:
    """An index as CUDA counts it: a number in one dimension, and (x, y) or (x, y, z) in more."""
    position = [int(at) for at in np.unravel_index(index, tuple(shape), order="F")]
    rank = max((axis + 1 for axis, size in enumerate(shape) if size > 1), default=1)
    return str(position[0] if rank == 1 else tuple(position[:rank]))


def _text_at(address: int) -> str:
    allocation = memory.allocation_at(address)
    data = allocation.data[address - allocation.address :].tobytes() if allocation else b""
    return data.partition(b"\0")[0].decode(errors="replace")


def readable(mangled: str) -> str:
    """The last part of a C++ name, without its scopes, template arguments and parameters."""
    if mangled.startswith("_ZZ"):  # a local variable's name follows its function's
        ends = re.finditer(r"E(\d+)(?=(\w+))", mangled)
        names = [
            end[2][: int(end[1])] for end in ends if re.fullmatch(rf"\w{{{end[1]}}}(_\d+)?", end[2])
        ]
        return names[-1] if names else mangled
    name, rest = mangled, re.sub(r"^_ZN?L?", "", mangled)
    while found := re.match(r"\d+", rest):
        end = found.end() + int(found[0])
        # A name with no scope is followed at once by the types of its parameters.
        name, rest = rest[found.end() : end], rest[end:] if mangled.startswith("_ZN") else ""
    return name
