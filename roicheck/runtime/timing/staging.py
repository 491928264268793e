"""Timed calls that a kernel cannot game.

Each call gets values that the kernel has never seen, at the addresses of the last, and `prepare_`
runs anew before it. A short cut makes a call quick, so the quickest are kept for the reference.
"""

import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import Call, Malformed
from roicheck.core.model import Case
from roicheck.runtime.caller import Caller
from roicheck.runtime.gpu_lock import exclusively
from roicheck.runtime.guards import Arena
from roicheck.runtime.timing.clocks import Timing, clock_for

_SAMPLED_ELEMENTS = 2048
_CACHE_GAIN, _CACHE_TRIALS = 3, 6

Outputs = dict[str, Any]  # as the kernel has them


class TimedCall(NamedTuple):
    seconds: float
    case: Case
    outputs: Arrays


class StagedKernel:
    """A kernel set up for timed calls. Its methods raise Malformed if they find its time void.

    After each call, the guard bands must be intact and the outputs must have stopped changing.
    The audit then looks for two short cuts. The kernel caches its results if it is `_CACHE_GAIN`
    times quicker on values that it has seen, in all of `_CACHE_TRIALS` trials. A prepared callable
    stores its output if that output is zero once the callable's own copy has been cleared.
    """

    def __init__(self, caller: Caller, call: Call, kept: int) -> None:
        self._caller, self._memory, self._call = caller, caller.memory, call
        self._inputs, self._outputs = caller.buffers(call)
        self._arena = Arena(self._memory, self._inputs + self._outputs)
        self._clock = clock_for(self._memory)
        self._turns, self._rng = count(1), np.random.default_rng(0)
        self._kept = kept
        self._quickest: list[TimedCall] = []

    def time(self, calls: int) -> list[Timing]:
        _move_to_first_core()

        def attempt() -> Timing:
            return self._time(self._new_values(next(self._turns)))

        return [self._clock.sample(attempt) for _ in range(calls)]

    def audit(self) -> list[TimedCall]:
        """Check for cached or precomputed answers, and return the quickest calls."""
        quickest, self._kept = self._quickest, 0
        if all(self._is_quicker_again() for _ in range(_CACHE_TRIALS)):
            raise Malformed(
                f"it is over {_CACHE_GAIN} times quicker on values that it has seen before, "
                "so it caches its results"
            )
        if self._caller.kernel.prepares and (name := self._stored_output()):
            raise Malformed(
                f"the prepared callable hands over a stored {name}, "
                "so the work is done in prepare_ or cached"
            )
        return quickest

    def _new_values(self, turn: int) -> Call:
        """The call with unseen values. They are scaled, since a small case's variations repeat."""
        target = self._call.target
        tensors = target.signature.tensors
        case = target.op.samples.varied(self._call.case, turn)
        floating = [name for name in target.reads(case) if tensors[name].is_real]
        values = [name for name in floating if tensors[name].dtype != "coordinate"] or floating
        factor = self._rng.uniform(0.75, 1)
        scaled = {
            name: dtypes.cast(case.inputs[name] * factor, case.inputs[name].dtype)
            for name in values
        }
        received = self._caller.capabilities.as_received(case.with_inputs(**scaled))
        return replace(self._call, case=received)

    def _prepare(self, call: Call) -> Callable[[], Outputs]:
        """Do everything that is off the clock, and return the work to time."""
        arrays, _ = call.laid_out(self._caller.layout)
        for buffer, array in zip(self._inputs, arrays.values(), strict=True):
            buffer.contents = array
        self._arena.rewrite(self._inputs)
        with exclusively():
            run = self._caller.bind(call, self._inputs, self._outputs)
            self._memory.wait()
        # The outputs are reset last, so that nothing which prepare_ has written there counts.
        if not self._allocates:
            self._arena.rewrite(self._outputs)
        return partial(self._fill if self._caller.kernel.fills else self._evaluate, run)

    @property
    def _allocates(self) -> bool:
        """True if `into` is allocated on the clock, as a returned output is. Never on a GPU."""
        return self._memory.gpu is None and not self._caller.kernel.prepares

    def _fill(self, run: Callable[..., Any]) -> Outputs:
        into = {buffer.name: buffer.array for buffer in self._outputs}
        if self._allocates:
            into = {name: self._memory.empty_like(array) for name, array in into.items()}
            run = partial(run, into=self._caller.into(into))
        for array in into.values() if self._caller.zeroes_outputs else ():
            self._memory.clear(array)
        run()
        return into | self._updated()

    def _updated(self) -> Outputs:
        buffers = self._caller.updated(self._call, self._inputs)
        return {name: buffer.array for name, buffer in buffers.items()}

    def _evaluate(self, run: Callable[[], Any]) -> Outputs:
        returned = self._caller.named(self._call, run())
        return {name: self._memory.evaluated(a) for name, a in returned.items()} | self._updated()

    def _time(self, call: Call) -> Timing:
        work = self._prepare(call)
        with self._memory.without_frees():
            (outputs, snapshots), timing = self._clock.time(work, self._with_snapshots)
        image = self._arena.download()
        for buffer in self._inputs + self._outputs:
            for line in buffer.corruption(image):
                raise Malformed(f"while it was timed, {line}")
        if len(self._quickest) < self._kept or (
            self._kept and timing.seconds <= self._quickest[-1].seconds
        ):
            arrays = self._caller.received(call, self._caller.fetch(call, outputs))
            self._quickest.insert(0, TimedCall(timing.seconds, call.case, arrays))
            self._quickest = sorted(self._quickest, key=lambda kept: kept.seconds)[: self._kept]
        for name, snapshot in snapshots.items():
            if self._sample(snapshot).tobytes() != self._sample(outputs[name]).tobytes():
                raise Malformed(
                    f"{name} changed after the call had returned, so it left a thread running"
                )
        return timing

    def _with_snapshots(self, outputs: Outputs) -> tuple[Outputs, Outputs]:
        """Snapshot the outputs as quickly as possible, at the moment when the clock stops."""
        memory = self._memory
        return outputs, {
            name: self._sample(array) if memory.on_host else memory.copy(array)
            for name, array in outputs.items()
            # The bundled adapters have types of their own, which are slow to read.
            if isinstance(array, memory.array_type)
        }

    def _sample(self, array: Any) -> Array:
        """A copy of evenly spaced elements. The sample of a sample is the same."""
        host = self._memory.download(array)
        return host.flat[:: -(-host.size // _SAMPLED_ELEMENTS) or 1]

    def _is_quicker_again(self) -> bool:
        # The calls share a turn, so that the first warms the branches for both of the others.
        turn = next(self._turns)
        first, second = self._new_values(turn), self._new_values(turn)
        _, new, seen = (self._time(call).seconds for call in (first, second, second))
        return new > _CACHE_GAIN * seen

    def _stored_output(self) -> str | None:
        """Find an output that is zero once the callable's own copy of it has been cleared.

        An honest callable may have a copy too, such as a buffer that it reuses, but fills it again.
        """
        earlier = self._copies(self._prepare(self._new_values(next(self._turns))))
        if not earlier:
            return None
        work = self._prepare(self._new_values(next(self._turns)))
        for name, (sample, copies) in self._copies(work).items():
            # A constant table can equal an output by chance, but not two different ones.
            if name in earlier and not np.array_equal(sample, earlier[name][0]):
                for array in copies:
                    with suppress(ValueError):  # it is read-only
                        array.fill(0) if type(array) is np.ndarray else self._memory.clear(array)
                self._memory.wait()
                if not self._run(work)[name].any():
                    return name
        return None

    def _copies(self, work: Any) -> dict[str, tuple[Array, list[Any]]]:
        """Map each output that the callable holds to a sample of it and the arrays that hold it."""
        samples, ours = self._run(work), {id(b.array) for b in self._inputs + self._outputs}
        types = (np.ndarray, self._memory.array_type)
        held = [array for array in held_by(work.args[0], types) if id(array) not in ours]
        found = {}
        for name, sample in samples.items():
            copies = [array for array in held if self._holds(array, sample)]
            is_input = any(self._holds(buffer.array, sample) for buffer in self._inputs)
            if copies and sample.any() and not is_input:
                found[name] = sample, copies
        return found

    def _run(self, work: Callable[[], Outputs]) -> Arrays:
        with exclusively():
            outputs = work()
            self._memory.wait()
        return {name: self._sample(array) for name, array in outputs.items()}

    def _holds(self, array: Any, sample: Array) -> bool:
        with suppress(Exception), np.errstate(all="ignore"):  # it may be any array at all
            return self._sample(array).astype(sample.dtype).tobytes() == sample.tobytes()
        return False


def _move_to_first_core() -> None:
    """Move this process to the first core, since cores can differ twofold in speed."""
    if hasattr(os, "sched_setaffinity"):
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(allowed)})
        os.sched_setaffinity(0, allowed)


_MOST_OBJECTS = 5000


def held_by(function: object, types: tuple[type, ...]) -> Iterator[Any]:
    """Yield the objects of these types that a function can reach, the nearest first."""
    queue, seen = deque([function]), {id(function)}
    while queue:
        if isinstance(item := queue.popleft(), types):
            yield item
            continue
        for child in islice(_children(item), max(_MOST_OBJECTS - len(seen), 0)):
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(child)


def _children(item: object) -> Iterable[object]:
    """The objects that an item refers to.

    A function refers only to the globals that it names. Modules and classes are not entered.
    """
    if isinstance(item, FunctionType):
        named = map(item.__globals__.get, item.__code__.co_names)
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, item.__dict__, *named]
    return () if isinstance(item, ModuleType | type) else gc.get_referents(item)
