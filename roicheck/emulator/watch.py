"""What the emulator looks for during a call, and what it has found there."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NoReturn

from roicheck.emulator.errors import Fault, Unsupported
from roicheck.emulator.machine import Races
from roicheck.emulator.source_lines import SourceLine


@dataclass
class Watch:
    """The settings and the findings of one call.

    Launches report to `Watch.current`, since the code that makes them may ignore an error.
    """

    current: ClassVar["Watch"]
    # Called with the first error of each Watch.
    listeners: ClassVar[list[Callable[[Fault | Unsupported], None]]] = []

    races: Races = Races.ALL
    is_reversed: bool = False  # True if blocks and threads run from the last to the first
    # Reads of unwritten memory give this byte in place of the poison: on one line, or on all.
    filler: int | None = None
    filled_line: SourceLine | None = None

    launches: int = 0
    error: Fault | Unsupported | None = None  # the first error
    # The message for the first unwritten read on each line.
    unwritten_reads: dict[SourceLine, str] = field(default_factory=dict)

    def stop(self, error: Fault | Unsupported) -> None:
        if self.error is None:
            self.error = error
            for listener in self.listeners:
                listener(error)


Watch.current = Watch()


def refuse(what: str) -> NoReturn:
    """Record Unsupported and raise it, so that it is not taken for a crash of the user's code."""
    Watch.current.stop(error := Unsupported(what))
    raise error
