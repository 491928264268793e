"""Running a plug-in on the emulator, and turning the emulator's findings into verdicts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from roicheck.core.devices import EMULATOR
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import Call, Crash, Malformed, Outcome, Raised, Violation, digest
from roicheck.emulator import machine, numba_hooks, stand_in
from roicheck.emulator.errors import Fault, Trap, Unsupported
from roicheck.emulator.machine import Races
from roicheck.emulator.source_lines import SourceLine
from roicheck.emulator.watch import Watch
from roicheck.errors import Unavailable
from roicheck.host.imports import after_import
from roicheck.runtime.caller import Caller
from roicheck.runtime.harness import Harness

# Zero, and a large number of each sign in any type. One of them gets past a maximum or a test.
_FILLERS = (0x00, 0x7B, 0xFB)


@cache
def start(forewarn: Callable[[Exception], None]) -> None:
    """Make the emulator this process's GPU.

    `forewarn` gets each verdict at once, since host code may well exit when it sees an error.
    """
    machine.loaded()
    stand_in.load()
    Watch.listeners.append(lambda error: forewarn(_verdict(error)))
    numba_hooks.use_own_cache()
    after_import("numba.cuda", lambda _: numba_hooks.install())
    after_import("triton", lambda _: import_module("roicheck.emulator.triton_driver").install())


def load_emulated(plugin: Callable[[], object], name: str, layout: str | None) -> Harness:
    with watched(Watch()) as watch:
        loaded = plugin()
        if getattr(loaded, "ARRAYS", "") == "torch":
            watch.error = None  # torch may have looked for a GPU, which is no use of one
        return EmulatedHarness(loaded, name, EMULATOR.name, layout)


def as_emulated(path: Path, library: Callable[[], Any]) -> object:
    """Load a library of CUDA C as a plug-in that takes bare pointers."""
    stand_in.require_functions_of(path)
    plugin = library()
    plugin.ARRAYS = "pointers"
    return plugin


def _verdict(error: Fault | Unsupported) -> Exception:
    if isinstance(error, Unsupported):
        return Unavailable(f"the emulator does not support {error}")
    return (Raised if isinstance(error, Trap) else Violation)(*error.args)


@contextmanager
def watched(watch: Watch) -> Iterator[Watch]:
    """Raise any error that the emulator finds in the block, even if host code swallows it."""
    Watch.current = watch
    try:
        yield watch
    except Unsupported as error:
        watch.stop(error)
    except Exception:
        if not watch.error:
            raise
    finally:
        Watch.current = Watch()
    if watch.error:
        raise _verdict(watch.error)


def _races(call: Call) -> Races:
    if not call.is_valid:
        return Races.NONE
    return Races.READS if call.target.op.reference.allows_write_races(call.case) else Races.ALL


def _first_elements(call: Call) -> Arrays:
    return {name: array.flat[:1024] for name, array in call.inputs.items()}


class EmulatedHarness(Harness):
    _made: frozenset[str] = frozenset()

    def call(self, call: Call) -> Outcome:
        # A call that comes again runs backwards, so `repeat` finds what depends on the order.
        self._made ^= {
            key := digest(_first_elements(call), call.target.name, call.case.id, call.poison)
        }
        with watched(Watch(_races(call), is_reversed=key not in self._made)) as watch:
            outcome = replace(super().call(call), launches=watch.launches)
        # This is the call in which the memory check looks for what depends on the poison.
        if watch.unwritten_reads and call.poison == "huge" and call.around is None:
            lines = self._reads_that_matter(call, outcome, watch)
            found = [watch.unwritten_reads[line] for line in lines[:1]]
            return replace(outcome, corruption=(*found, *outcome.corruption))
        return outcome

    def _batch(
        self, caller: Caller, call: Call, name: str, values: Sequence[Array]
    ) -> list[Arrays]:
        # A probe only measures the forward, whose races are for its own cases to find.
        with watched(Watch(Races.NONE)):
            return super()._batch(caller, call, name, values)

    def _reads_that_matter(self, call: Call, outcome: Outcome, watch: Watch) -> list[SourceLine]:
        """The lines whose reads of unwritten memory reach an output.

        The emulator repeats bit for bit, so any change with another filler is that filler's doing.
        """

        def changes(filler: int | None, line: SourceLine | None = None) -> bool:
            try:
                with watched(Watch(Races.NONE, watch.is_reversed, filler, line)):
                    return digest(Harness.call(self, call).outputs) != digest(outcome.outputs)
            except (Crash, Malformed):
                return True

        filler = next(filter(changes, _FILLERS), None)
        if filler is None or changes(None):
            return []
        lines = list(watch.unwritten_reads)
        return [line for line in lines if changes(filler, line)] or lines
