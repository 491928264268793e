"""The line of the user's source that each instruction came from."""

import codecs
import linecache
import re
from pathlib import PurePath
from typing import NamedTuple

# What a compiler inlines from its own headers and libraries, such as atomicAdd or tl.sum.
_LIBRARY = re.compile(
    r"^/usr/(include|lib)/|/(targets|nvidia|cuda[^/]*)/(.*/)?include/|/include/(cccl|cub)/"
    r"|/triton/language/|/numba(_cuda)?/(cuda|numba|core|np|cpython)/|^<|^$"
)
_PLACE = r"(\d+\s+\d+\s+\d+)"
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.S)


def without_lines_of_inline_asm(ptx: str) -> str:
    """Drop `.loc` from inline assembly, such as Triton's loads, whose lines LLVM miscounts."""
    return _INLINE_ASM.sub(lambda found: re.sub(r"\.loc\s.*", "", found[0]), ptx)


def joined(modules: list[str]) -> str:
    """Join modules of PTX into one, renumbering their source files so that none collide."""
    number = re.compile(r"((?:\.file|\.loc|inlined_at)\s+)(?=\d)")
    return "\n".join(number.sub(rf"\g<1>{i}000", ptx) for i, ptx in enumerate(modules, 1))


class SourceLine(NamedTuple):
    file: str  # empty for a line of the PTX itself
    number: int

    def __str__(self) -> str:
        return f"{PurePath(self.file).name or 'PTX'}:{self.number}"

    @property
    def is_users(self) -> bool:
        return not _LIBRARY.search(self.file)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class LineTable:
    """Reads a module's `.loc` directives in their order."""

    def __init__(self, ptx: str) -> None:
        self._files = {
            number: codecs.escape_decode(path.encode())[0].decode(errors="replace")
            for number, path in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx)
        }
        self._resolved: dict[tuple[str, ...], SourceLine] = {}

    def resolve(self, directive: str) -> SourceLine | None:
        """The innermost of the inlined lines that is the user's, or None if there is no line."""
        own, *callers = (tuple(place.split()) for place in re.findall(_PLACE, directive))
        line = self._line(own)
        if callers and not (line.is_users and line.number):
            line = self._resolved.get(callers[0]) or self._line(callers[0])
        self._resolved[own] = line
        return line if line.number else None

    def _line(self, place: tuple[str, ...]) -> SourceLine:
        return SourceLine(self._files.get(place[0], ""), int(place[1]))
