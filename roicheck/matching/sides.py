"""The kernel and the reference of `assert_matches`, as functions of the same named arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from roicheck.matching.arguments import Arguments
from roicheck.references.estimated import Named
from roicheck.references.estimation import backend
from roicheck.references.estimation.calling import Function


class Called(NamedTuple):
    """What one call of a side left behind."""

    outputs: Named
    inputs: Named  # as they are after the call
    leaves: Named  # the tensors that stand for the inputs in autograd's graph


class Sides:
    """The two sides as plain functions. `ModuleSides` adds the state of modules."""

    def __init__(self, kernel: Function, reference: Function, arguments: Arguments) -> None:
        self.kernel, self.reference, self.arguments = kernel, reference, arguments
        self.backend = backend(arguments.kind)
        self.arrays: Named = dict(arguments.arrays)  # the caller's own, which are never written
        self.notes: list[str] = []  # for a failure

    def copies(self, names: Mapping[str, Any] | None = None) -> tuple[Named, Named]:
        """Writable copies of the inputs with the caller's strides, and the leaves behind them."""
        given, leaves = {}, {}
        for name in self.arrays if names is None else names:
            given[name] = self.backend.replica(self.arrays[name])
            if getattr(self.arrays[name], "requires_grad", False):
                leaves[name], given[name] = self.backend.tracked(given[name])
        return given, leaves

    def call_reference(self, **given: Any) -> Named:
        return self.arguments.call(self.reference, given)

    def call_kernel(self, then: Function) -> Any:
        """Call the kernel on copies, and return `then(Called)` while its state is in place."""
        __tracebackhide__ = True
        given, leaves = self.copies()
        return then(Called(self.arguments.call(self.kernel, given), given, leaves))

    def expect_updates(self, names: list[str]) -> None:
        """Learn which inputs the reference writes to."""
