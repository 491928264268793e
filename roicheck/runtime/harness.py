"""Running a plug-in's kernels in this process, on guarded buffers."""

import re
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from roicheck.core import layouts
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import (
    Call,
    Crash,
    Implementation,
    Malformed,
    Outcome,
    Raised,
    digest,
)
from roicheck.errors import Message, Skip, Unavailable
from roicheck.host import environment
from roicheck.host.heap import dirty_heap
from roicheck.runtime.autograd import with_derivatives
from roicheck.runtime.caller import Caller
from roicheck.runtime.guards import Arena, Guarded
from roicheck.runtime.memory import Memory, memory_for
from roicheck.runtime.plugin import describe, find_kernels
from roicheck.runtime.timing.clocks import Timing
from roicheck.runtime.timing.floor import Floor
from roicheck.runtime.timing.staging import StagedKernel, TimedCall

# A batch of probes stays in the cache, and ends early rather than count against --timeout.
_BATCH_BYTES, _BATCH_SECONDS = 2**20, 0.1
# A long traceback keeps this many lines at each end, and this much of each line.
_KEPT_LINES, _KEPT_COLUMNS = 40, 1000


class Harness(Implementation):
    _staged: StagedKernel

    def __init__(self, plugin: object, name: str, device: str, layout: str | None = None) -> None:
        memory = memory_for(getattr(plugin, "ARRAYS", "numpy"), device)
        kernels = with_derivatives(plugin, find_kernels(plugin, name))
        gpu = memory.gpu.name if memory.gpu else ""
        self.memory = memory
        self.capabilities = replace(describe(plugin, name, device, kernels), gpu=gpu)
        chosen = layouts.named(str(layout or getattr(plugin, "LAYOUT", "NCHW")))
        zeroed = getattr(plugin, "ZEROED_GRAD", False)
        self._callers: dict[str, Caller] = {}
        for key, kernel in kernels.items():
            zeroes_outputs = zeroed and kernel.target.gradient
            self._callers[key] = Caller(kernel, self.capabilities, memory, chosen, zeroes_outputs)
        self._made_once: set[str] = set()
        self._probing: Iterator[Arrays] = iter(())
        self._floor: Floor | None = None

    def call(self, call: Call) -> Outcome:
        caller = self._caller(call)
        if call.padding:
            _require_room(call, self.memory)
        inputs, outputs = caller.buffers(call)
        buffers = inputs + outputs
        arena = Arena(self.memory, buffers)
        fills = caller.kernel.fills
        is_dirty = not fills and call.dirties_heap
        with _as_verdict(self.memory, may_run_out=bool(call.padding)):
            run = caller.bind(call, inputs, outputs)
            # A call that comes again gets a prepared callable's second answer, which `repeat`
            # then compares with the first.
            for again in range(1 + (caller.kernel.prepares and self._is_repeat(call))):
                if again:
                    spent = [buffer for buffer in inputs if buffer.is_writable]
                    arena.rewrite(spent + outputs if caller.zeroes_outputs else spent)
                self.memory.wait()
                with dirty_heap() if is_dirty else nullcontext():
                    returned, seconds = self.memory.wall_time(run)
                arrays = {} if fills else caller.fetch(call, caller.named(call, returned))
                image = arena.download()
                if corruption := [line for buffer in buffers for line in buffer.corruption(image)]:
                    break
        arrays |= {buffer.name: buffer.read(image) for buffer in outputs}
        updated = caller.updated(call, inputs)
        arrays |= {name: buffer.read(image).copy() for name, buffer in updated.items()}
        return Outcome(caller.received(call, arrays), seconds, tuple(corruption))

    def probes(self, call: Call, name: str, values: Sequence[Array]) -> Iterator[Arrays]:
        if call.writable(self.capabilities):  # then the probes cannot share their other inputs
            yield from super().probes(call, name, values)
            return
        caller, done, most = self._caller(call), 0, len(values)
        while done < len(values):
            results = self._batch(caller, call, name, values[done : done + most])
            # If a kernel corrupts the inputs that a batch shares, each probe gets its own.
            most = most if results else 1
            done += len(results)
            yield from results

    def probe(self, call: Call, name: str, values: Sequence[Array], index: int) -> Arrays:
        """Return the next result of `probes`, for a parent process that asks for each in turn."""
        if index == 0:
            self._probing = self.probes(call, name, values)
        outputs = next(self._probing)
        if index == len(values) - 1:
            self._probing = iter(())  # it holds every array of the request
        return outputs

    def stage(self, call: Call, kept: int) -> None:
        """Make a call ready for `time`. The outputs of `kept` timed calls are kept for `audit`."""
        self._staged = StagedKernel(self._caller(call), call, kept)

    def time(self, count: int) -> list[Timing]:
        with _as_verdict(self.memory):
            return self._staged.time(count)

    def audit(self) -> list[TimedCall]:
        """End the timing, and return the calls whose outputs the reference has to judge."""
        staged = self._staged
        del self._staged
        self._floor = None
        with _as_verdict(self.memory):
            return staged.audit()

    def time_floor(self, size: int, threads: int, count: int) -> list[Timing]:
        """Time a plain copy that reads and writes `size` bytes in all."""
        with _as_verdict(self.memory):
            if self._floor is None or self._floor.size != size:
                self._floor = Floor(self.memory, size, threads)
            return [self._floor.time() for _ in range(count)]

    def _caller(self, call: Call) -> Caller:
        caller = self._callers.get(call.target.name)
        if caller is None:
            raise Skip(f"{self.capabilities.name} has no {call.target.name}")
        caller.kernel.require_parameters(call.case)
        return caller

    def _is_repeat(self, call: Call) -> bool:
        """True if a call repeats an earlier one.

        Only the first 1,024 elements of each input are hashed; a collision costs one extra call.
        """
        if call.padding:
            return False
        heads = {name: array.flat[:1024] for name, array in call.inputs.items()}
        key = digest(heads, call.target.name, call.case.id, call.poison)
        self._made_once ^= {key}
        return key not in self._made_once

    def _batch(
        self, caller: Caller, call: Call, name: str, values: Sequence[Array]
    ) -> list[Arrays]:
        """Probe with the first few values. Return nothing if the kernel corrupts a shared input."""
        inputs, outputs = caller.buffers(call.with_inputs({name: values[0]}))
        (varying,) = (buffer for buffer in inputs if buffer.name == name)
        shared = [buffer for buffer in inputs if buffer is not varying]
        room = _BATCH_BYTES // (varying.nbytes + sum(spec.nbytes for spec in call.outputs.values()))
        values = values[: max(room, 1)]
        own = [
            [Guarded(name, varying.spec, call.poison, call.laid_out_as(name, value, caller.layout))]
            + [Guarded(like.name, like.spec, call.poison, zeroed=like.zeroed) for like in outputs]
            for value in values
        ]
        arena = Arena(self.memory, shared + [buffer for buffers in own for buffer in buffers])
        results: list[Arrays] = []
        deadline = time.monotonic() + _BATCH_SECONDS
        with _as_verdict(self.memory):
            for value, (probed, *into) in zip(values, own, strict=True):
                returned = caller.bind(call.with_inputs({name: value}), [*shared, probed], into)()
                self.memory.wait()
                results.append({} if into else caller.fetch(call, caller.named(call, returned)))
                if time.monotonic() > deadline:
                    break
            image = arena.download()
        if len(results) > 1 and any(any(buffer.corruption(image)) for buffer in shared):
            return []
        return [
            caller.received(call, arrays | {buffer.name: buffer.read(image) for buffer in into})
            for arrays, (_, *into) in zip(results, own, strict=False)
        ]


def _require_room(call: Call, memory: Memory) -> None:
    """Skip a padded call that would not fit in the host's free memory.

    Inputs count only on a GPU, which copies them back: zeros that are only read take no memory.
    """
    names = call.outputs if memory.on_host else (*call.inputs, *call.outputs)
    needed = memory.headroom * sum(call.spec_of(name).nbytes for name in names)
    if needed > (free := environment.free_memory()):
        raise Skip(f"it needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free")


@contextmanager
def _as_verdict(memory: Memory, may_run_out: bool = False) -> Iterator[None]:
    try:
        yield
    except (Malformed, Skip, Unavailable):
        raise
    except NotImplementedError as error:
        raise Skip(str(error) or "not implemented") from None
    except (Exception, SystemExit) as error:
        if _is_out_of_memory(error):
            reason = f"it ran out of memory: {error}"
            if may_run_out:
                raise Skip(reason) from None
            if memory.gpu:
                raise Unavailable(f"the GPU is too small or too busy, for {reason}") from None
        is_harmless = isinstance(error, Exception) and not _has_faulted(memory, error)
        message = Message(users_traceback(error), f"raises {_origin(error)}")
        raise (Raised if is_harmless else Crash)(message) from None


def _origin(error: BaseException) -> str:
    """An exception's type, and the line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def _is_out_of_memory(error: BaseException) -> bool:
    """Recognise an out-of-memory error by its text, since each array library has its own type."""
    words = "out.?of.?memory|MemoryError|allocate memory|RESOURCE_EXHAUSTED|bad_alloc"
    return bool(re.search(words, repr(error), re.IGNORECASE))


def _has_faulted(memory: Memory, error: Exception) -> bool:
    """True if the error is a GPU fault, such as an out-of-bounds access, which is sticky."""
    try:
        memory.wait()
    except Exception:
        return "assert" not in str(error).lower()  # a GPU kernel refuses input by an assert
    return False


def users_traceback(error: BaseException) -> str:
    """The traceback without the frames that only lead to the user's code."""
    report = traceback.TracebackException.from_exception(error)
    plumbing = (str(Path(__file__).parent), "<frozen")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(plumbing)]
    lines = "".join(report.format()).rstrip().splitlines()
    if len(lines) > 2 * _KEPT_LINES:
        lines[_KEPT_LINES:-_KEPT_LINES] = ["…"]
    return "\n".join(line[:_KEPT_COLUMNS] + "…" * (len(line) > _KEPT_COLUMNS) for line in lines)
