"""Runs a plug-in's kernels in this process, on guarded buffers."""

import math
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from roicheck.core import layouts
from roicheck.core.dtypes import Array
from roicheck.core.model import Spec
from roicheck.impls.base import Call, Crash, Implementation, Malformed, Outcome, Skip
from roicheck.impls.guards import Guarded, dirty_heap
from roicheck.impls.memory import Timing, memory_for
from roicheck.impls.plugin import Kernel, describe, find_kernels

# The simulator runs a few thousand threads a second.
_SIMULATOR_ELEMENTS, _SIMULATOR_WORK = 20_000, 2e7


class Harness(Implementation):
    def __init__(self, plugin: object, name: str, device: str, layout: str | None = None) -> None:
        self.memory = memory_for(getattr(plugin, "ARRAYS", "numpy"), device)
        self.kernels = find_kernels(plugin, name)
        self.profile = replace(describe(plugin, name, device, self.kernels), gpu=self.memory.gpu)
        self.layout = layouts.named(str(layout or getattr(plugin, "LAYOUT", "NCHW")))
        self.zeroed_grad = getattr(plugin, "ZEROED_GRAD", False)
        self._staged: Callable[[], Any] = lambda: None
        self._copy: tuple[int, Callable[[], Any]] | None = None

    def call(self, call: Call, inspect_inputs: bool = True) -> Outcome:
        kernel, inputs, outputs = self._set_up(call)
        with _as_verdict():
            run = self._bind(kernel, call, inputs, outputs)
            with dirty_heap() if call.poison == "huge" and not kernel.fills else nullcontext():
                returned, timing = self.memory.time(run)
            arrays = {} if kernel.fills else self._returned(call, returned)
            damage = [line for buffer in inputs if inspect_inputs for line in buffer.inspect()[1]]
            for buffer in outputs:
                arrays[buffer.name], lines = buffer.inspect()
                damage += lines
        received = {name: call.received(name, array, self.layout) for name, array in arrays.items()}
        timed = self.profile.device != "cudasim"
        return Outcome(received, timing.seconds if timed else None, tuple(damage))

    def probe(self, call: Call, name: str, value: Array) -> dict[str, Array]:
        return self.call(call.with_inputs({name: value}), inspect_inputs=False).outputs

    def stage(self, call: Call) -> None:
        """Make a call ready for `time`. Allocating and clearing its output are on the clock."""
        kernel, inputs, outputs = self._set_up(call)
        with _as_verdict():
            run = self._bind(kernel, call, inputs, outputs)

        def with_fresh_output() -> Any:
            into = [buffer.array for buffer in outputs]
            if not kernel.prepares:
                into = [self.memory.empty_like(array) for array in into]
            if self._zeroes(call):
                self.memory.clear(into[0])
            return run() if kernel.prepares else run(into=_one_or_all(into))

        self._staged = with_fresh_output if kernel.fills else run

    def time(self, count: int) -> list[Timing]:
        _move_to_first_core()
        with _as_verdict():
            return [self.memory.time(self._staged, cold=True)[1] for _ in range(count)]

    def time_copy(self, size: int, threads: int, count: int) -> list[Timing]:
        """Time a plain copy that reads and writes `size` bytes in all."""
        if self._copy is None or self._copy[0] != size:
            self._copy = size, self.memory.copier(size // 2, threads)
        return [self.memory.time(self._copy[1], cold=True)[1] for _ in range(count)]

    def _zeroes(self, call: Call) -> bool:
        return self.zeroed_grad and call.target.gradient

    def _set_up(self, call: Call) -> tuple[Kernel, list[Guarded], list[Guarded]]:
        kernel = self.kernels.get(call.target.name)
        if kernel is None:
            raise Skip(f"{self.profile.name} has no {call.target.name}")
        kernel.require_attributes(call.case)
        if self.profile.device == "cudasim" and not _is_small(call):
            raise Skip("too large for the simulator")
        arrays, specs = call.laid_out(self.layout)
        inputs = [
            Guarded(name, self.memory, Spec(array.shape, array.dtype), call.poison, array)
            for name, array in arrays.items()
        ]
        outputs = [
            Guarded(n, self.memory, spec, call.poison) for n, spec in specs.items() if kernel.fills
        ]
        if outputs and self._zeroes(call):
            self.memory.clear(outputs[0].array)
        return kernel, inputs, outputs

    def _bind(
        self, kernel: Kernel, call: Call, inputs: list[Guarded], outputs: list[Guarded]
    ) -> Callable[..., Any]:
        return kernel.bind(
            call,
            {buffer.name: buffer.array for buffer in inputs},
            into=_one_or_all([buffer.array for buffer in outputs]),
            call=call,
            device=self.profile.device,
        )

    def _returned(self, call: Call, returned: Any) -> dict[str, Array]:
        if returned is None:
            raise Malformed(f"{call.target.name} returned None; return the output, or take `into`")
        values = returned if isinstance(returned, tuple | list) else (returned,)
        if len(values) != len(call.outputs):
            wanted = ", ".join(call.outputs)
            raise Malformed(
                f"{call.target.name} returned {len(values)} arrays; it must return {wanted}"
            )
        # A copy, in case the kernel reuses its buffer.
        pairs = zip(call.outputs, values, strict=True)
        return {name: self.memory.download(value).copy() for name, value in pairs}


def _is_small(call: Call) -> bool:
    case = call.case
    arrays = [case.inputs[name].shape for name in case.op.inputs]
    arrays += [spec.shape for spec in case.op.outputs(case).values()]
    few = sum(map(math.prod, arrays)) <= _SIMULATOR_ELEMENTS
    return few and case.op.cost(case).work <= _SIMULATOR_WORK


def _move_to_first_core() -> None:
    """Cores can differ twofold in speed, and a process that stayed on its own would be biased."""
    if hasattr(os, "sched_setaffinity"):
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(allowed)})
        os.sched_setaffinity(0, allowed)


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@contextmanager
def _as_verdict() -> Iterator[None]:
    try:
        yield
    except Malformed:
        raise
    except NotImplementedError as error:
        raise Skip(str(error) or "not implemented") from None
    except (Exception, SystemExit) as error:
        raise Crash(users_traceback(error)) from None


def users_traceback(error: BaseException) -> str:
    """The traceback without the frames that only lead to the user's code."""
    report = traceback.TracebackException.from_exception(error)
    plumbing = (str(Path(__file__).parent), "<frozen")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(plumbing)]
    return "".join(report.format()).rstrip()
