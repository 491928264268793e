"""What a launch needs to know of a kernel, besides its machine code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roicheck.emulator.source_lines import SourceLine


class Window(NamedTuple):
    """A variable that is not in global memory."""

    name: str
    space: str  # "shared", "local" or "param"
    size: int  # 0 for dynamic shared memory
    offset: int = 0  # among the kernel's parameters, if it is one


@dataclass
class Layout:
    parameters: list[Window] = field(default_factory=list)
    written: list[Window] | None = None  # the parameters that it may write through, or None for any
    windows: list[Window] = field(default_factory=list)  # the variables that have an address
    symbols: list[str] = field(default_factory=list)  # the module's variables that it uses
    sites: list[SourceLine] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)  # an error only once a thread gets there
    may_wait: bool = False  # whether it has an access with which to poll a flag or take a lock
    most_threads: int = 1024
    required_block: tuple[int, ...] = ()

    def static_bytes(self, space: str) -> int:
        return sum(window.size for window in self.windows if window.space == space)

    def packed(self, arguments: Sequence[bytes]) -> bytes:
        """The arguments of a launch, each at its parameter's offset."""
        packed = bytearray()
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            packed += bytes(parameter.offset - len(packed)) + argument
        return bytes(packed)

    def written_addresses(self, packed: bytes) -> list[int]:
        """Each word of the parameters that it may write through. Not all of them are pointers."""
        return [
            int.from_bytes(packed[at : at + 8], "little")
            for parameter in self.written or ()
            for at in range(parameter.offset, parameter.offset + parameter.size - 7, 8)
        ]
