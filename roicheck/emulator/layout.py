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
    offset: int = 0  # a parameter's offset among the kernel's parameters


@dataclass
class Layout:
    parameters: list[Window] = field(default_factory=list)
    # The parameters that the kernel may write through, or None if it may write anywhere.
    written: list[Window] | None = None
    windows: list[Window] = field(default_factory=list)  # the variables that have an address
    symbols: list[str] = field(default_factory=list)  # the module's variables in use
    sites: list[SourceLine] = field(default_factory=list)
    # The unsupported instructions. Each is an error only once a thread reaches it.
    unsupported: list[str] = field(default_factory=list)
    may_wait: bool = False  # True if an access of the kernel could poll a flag or take a lock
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
        """Every 64-bit word of the parameters in `written`. Not all of them are pointers."""
        return [
            int.from_bytes(packed[at : at + 8], "little")
            for parameter in self.written or ()
            for at in range(parameter.offset, parameter.offset + parameter.size - 7, 8)
        ]
