"""The arguments of `assert_matches`, and its kernel and reference as functions of named arrays."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from roicheck.core import trees
from roicheck.core.dtypes import Arrays, Shape
from roicheck.core.views import View
from roicheck.declare import modules
from roicheck.errors import InputError
from roicheck.references.estimated import Named
from roicheck.references.estimation import backend
from roicheck.references.estimation.calling import Function


class Arguments:
    """The arguments of one call. Arrays come by position or keyword, alone or nested."""

    def __init__(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        """The arguments take their names from the parameters of `function`, where it shows any."""
        known = [name for name in _positional(function) if name not in kwargs]
        names = [known[at] if at < len(known) else f"input{at}" for at in range(len(args))]
        self._args, self._kwargs = dict(zip(names, args, strict=True)), dict(kwargs)
        self.positions = len(args)
        leaves = dict(trees.leaves(self._args | self._kwargs))
        torch = sys.modules.get("torch")
        tensors = {path: x for path, x in leaves.items() if torch and torch.is_tensor(x)}
        self.library = "torch" if tensors else "numpy"
        found = tensors or {path: x for path, x in leaves.items() if isinstance(x, np.ndarray)}
        if not found:
            raise InputError("none of the inputs is a torch tensor or a NumPy array")
        self.arrays = {_subscripted(*path): array for path, array in found.items()}
        self.nested: dict[str, list[str]] = {}  # the arrays in each argument that holds several
        for path in (path for path in found if path[1:]):
            self.nested.setdefault(path[0], []).append(_subscripted(*path))

    @property
    def names(self) -> list[str]:
        return [*self._args, *self._kwargs]

    @property
    def numbers(self) -> dict[str, Any]:
        """The arguments that are plain numbers or bools."""
        given = self._args | self._kwargs
        return {name: value for name, value in given.items() if type(value) in (bool, int, float)}

    def setting(self, name: str, value: Any) -> Self:
        other = copy(self)
        other._args, other._kwargs = dict(self._args), dict(self._kwargs)
        (other._args if name in self._args else other._kwargs)[name] = value
        return other

    def call(self, function: Function, arrays: Mapping[str, Any], /, **more: Any) -> dict[str, Any]:
        """Call a function with `arrays` in place of the caller's, and name its outputs."""
        __tracebackhide__ = True

        def filled(path: trees.Path, item: Any) -> Any:
            return arrays[name] if (name := _subscripted(*path)) in self.arrays else item

        args, kwargs = trees.mapped(filled, self._args), trees.mapped(filled, self._kwargs)
        return self._named(function(*args.values(), **kwargs, **more))

    def _named(self, returned: Any) -> dict[str, Any]:
        """Name a function's outputs, as in out, out1 and out['loss'], and drop any None."""
        word = "result" if any(re.match(r"out\d*$", name) for name in self.names) else "out"
        parts = returned if isinstance(returned, tuple | list) else [returned]
        tree = {f"{word}{at if len(parts) > 1 else ''}": part for at, part in enumerate(parts)}
        return {_subscripted(*path): item for path, item in trees.leaves(tree) if item is not None}


def _subscripted(name: str, *keys: Any) -> str:
    return name + "".join(f"[{key!r}]" for key in keys)


def parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    """The parameters of a function, or of a module's `forward`. A built-in one may show none."""
    with suppress(TypeError, ValueError):
        callee = function.forward if modules.is_module(function) else function
        return inspect.signature(callee).parameters
    return {}


def _positional(function: Function) -> list[str]:
    return [name for name, p in parameters(function).items() if p.kind < p.VAR_POSITIONAL]


class Called(NamedTuple):
    """The outputs and inputs after one call of the kernel."""

    outputs: Named
    inputs: Named  # as they are after the call
    leaves: Named  # the tensors that stand for the inputs in autograd's graph


class Sides:
    """The two sides, kernel and reference, as plain functions. `ModuleSides` adds module state."""

    def __init__(self, kernel: Function, reference: Function, arguments: Arguments) -> None:
        self.kernel, self.reference, self.arguments = kernel, reference, arguments
        self.backend = backend(arguments.library)
        self.arrays: Named = dict(arguments.arrays)  # the caller's own, which are never written
        self.notes: list[str] = []  # added to the result if it fails
        self.parameters: list[str] = []  # the arrays that are a module's parameters
        self.views: Mapping[str, Callable[[Shape], View]] = {}  # how some arrays lie in memory

    def holding(self, values: Arrays) -> Self:
        """The same sides, with other values in some of the inputs."""
        other = copy(self)
        new = {name: self.backend.holding(self.arrays[name], values[name]) for name in values}
        other.arrays = self.arrays | new
        return other

    def setting(self, name: str, value: Any) -> Self:
        """The same sides, with another value of an argument that is no array."""
        other = copy(self)
        other.arguments = self.arguments.setting(name, value)
        return other

    def viewing(self, views: Mapping[str, Callable[[Shape], View]]) -> Self:
        """The same sides, with other strides in some inputs or gradients of outputs."""
        other = copy(self)
        other.views = views
        other.arrays = {name: other.laid_out(name, array) for name, array in self.arrays.items()}
        return other

    def laid_out(self, name: str, array: Any) -> Any:
        view = self.views.get(name)
        return self.backend.viewed(array, view(tuple(array.shape))) if view else array

    def of_reference(self) -> "Sides":
        """The same sides, but with the reference in the kernel's place too."""
        return _OfReference(self)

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
        """Take note of the inputs that the reference writes to."""


class _OfReference(Sides):
    def __init__(self, sides: Sides) -> None:
        super().__init__(sides.call_reference, sides.reference, sides.arguments)
        self.arrays, self.views = sides.arrays, sides.views

    def call_kernel(self, then: Function) -> Any:
        given, leaves = self.copies()
        return then(Called(self.kernel(**given), given, leaves))
