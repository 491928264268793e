"""The kernel of `assert_matches` as an implementation, in the caller's process."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.chunks import chunks
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import (
    Call,
    Capabilities,
    Implementation,
    Malformed,
    Outcome,
    overwritten,
)
from roicheck.core.model import Case, Target
from roicheck.errors import Skip
from roicheck.host.heap import dirty_heap
from roicheck.matching.arguments import Called, Sides
from roicheck.references.compare import identical
from roicheck.references.estimated import Named
from roicheck.references.estimation.spread import typical

# Outputs are alike within this many eps, which is a quarter of the least bound.
_FEW_BITS = 8


class InProcess(Implementation):
    """A kernel that only ever gets the inputs that its sides hold.

    Its exceptions are passed on, unless it `may_refuse` those inputs.
    """

    def __init__(self, sides: Sides, capabilities: Capabilities, may_refuse: bool = False) -> None:
        self._may_refuse = may_refuse
        self.outputs: Arrays = {}  # the latest value of each output, of either direction
        self.capabilities, self._sides, self._backend = capabilities, sides, sides.backend

    def varied(self, case: Case) -> None:
        """Return no other case, since the caller's inputs may follow undeclared rules."""

    def call(self, call: Call) -> Outcome:
        __tracebackhide__ = True
        try:
            with dirty_heap() if call.dirties_heap else nullcontext():
                outcome = self._sides.call_kernel(partial(self._outcome, call))
        except Exception as error:
            if isinstance(error, Malformed | MemoryError) or not self._may_refuse:
                raise
            raise Skip(f"the kernel raised {type(error).__name__}: {error}"[:200]) from None
        self.outputs |= outcome.outputs
        return outcome

    def _outcome(self, call: Call, called: Called) -> Outcome:
        __tracebackhide__ = True
        signature = call.target.signature
        outputs, given, before = self._outputs(call, called), called.inputs, self._sides.arrays
        if call.target.gradient:
            forward = replace(call, target=Target(call.target.op))
            self.outputs |= self._copies(forward, outputs)
            seeds = {
                name: self._sides.laid_out(name, self._tensor(call, name).to(outputs[of].device))
                for name, of in signature.output_gradients.items()
            }
            before = before | {name: self._backend.replica(seed) for name, seed in seeds.items()}
            outputs, given = self._gradients(call, outputs, called.leaves, seeds), given | seeds
        found = self._copies(call, outputs)
        writable = {*call.writable(self.capabilities), *signature.updates.values()}
        corruption = [
            line
            for name in (name for name in given if name not in writable)
            for line in overwritten(name, *map(self._backend.to_numpy, (before[name], given[name])))
        ]
        return Outcome(found, corruption=tuple(corruption))

    def _outputs(self, call: Call, called: Called) -> Named:
        """The outputs of the forward pass. Raises Malformed unless the reference has the same."""
        signature = call.target.signature
        wanted = [name for name in signature.returns if name not in signature.updates]
        if wanted and called.outputs.keys() != set(wanted):
            got = ", ".join(called.outputs) or "None"
            raise Malformed(f"it returned {got}; it must return {', '.join(wanted)}")
        for name in (name for name in wanted if not self._backend.is_array(called.outputs[name])):
            got = type(called.outputs[name]).__name__
            raise Malformed(f"{name} is a {got}; it must be an array like the inputs")
        updated = {output: called.inputs[name] for output, name in signature.updates.items()}
        return {name: called.outputs[name] for name in wanted} | updated

    def _copies(self, call: Call, outputs: Named) -> Arrays:
        return {n: call.received(n, self._backend.copied(item)) for n, item in outputs.items()}

    def _tensor(self, call: Call, name: str) -> Any:
        return self._backend.from_numpy(call.laid_out_as(name, call.case.inputs[name]))

    def _gradients(self, call: Call, outputs: Named, leaves: Named, seeds: Named) -> Named:
        __tracebackhide__ = True
        import torch

        signature = call.target.signature
        roots = {name: outputs[name] for name in signature.output_gradients.values()}
        for name in (name for name, root in roots.items() if not root.requires_grad):
            raise Malformed(
                f"{name} has no gradient, but the reference's has; give the kernel a backward "
                "pass, or detach that output in the reference"
            )
        found = dict.fromkeys(signature.input_gradients.values())
        if leaves:
            every = [*roots.values()], [*leaves.values()], [*seeds.values()]
            found |= zip(leaves, torch.autograd.grad(*every, allow_unused=True), strict=True)
        return {
            name: self._tensor(call, of).zero_() if found[of] is None else found[of]
            for name, of in signature.input_gradients.items()
        }


def alike(kernel: InProcess, reference: InProcess, case: Case) -> list[Target]:
    """The directions in which a kernel gives what the reference does, but for the last few bits.

    A probe cannot count against such a kernel, so no bound has to be estimated for it. One call of
    each side serves both directions.
    """
    call = Call(case.op.targets[-1], case, case.op.reference.default_convention)
    try:
        # Without poison, an output that is never written could be the reference's old memory.
        reference.call(call)
        if kernel.call(replace(call, poison="huge")).corruption:
            return []
    except (Skip, Malformed):
        return []
    return [
        target
        for target in case.op.targets
        if all(_is_near(kernel.outputs[n], reference.outputs[n]) for n in target.output_names)
    ]


def _is_near(got: Array, other: Array) -> bool:
    if (is_same := identical(got, other)) or not dtypes.is_real(got.dtype):
        return is_same
    working = dtypes.working(got.dtype)
    room = _FEW_BITS * float(np.finfo(working).eps)
    relative, absolute = max(room, float(dtypes.limits(got.dtype).eps)), room * typical(other)
    with np.errstate(all="ignore"):
        pairs = ([np.asarray(part, working) for part in pair] for pair in chunks(got, other))
        return all((np.abs(a - b) - np.abs(b) * relative <= absolute).all() for a, b in pairs)
