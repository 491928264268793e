"""The sides of `assert_matches` where one of them, or both, is an `nn.Module`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from roicheck.core import trees
from roicheck.core.strategies import generator
from roicheck.declare import modules
from roicheck.declare.modules import Module
from roicheck.errors import InputError
from roicheck.matching.arguments import Arguments, Called, Sides, parameters
from roicheck.references.estimated import Named
from roicheck.references.estimation.calling import Function, blaming

_RANDOM = (
    "the module's parameters were given random values, so the kernel must take them by name or "
    "read them from the module. To keep their own values, pass `lambda *args: module(*args)`"
)


def module_of(function: Any) -> Module | None:
    """The module that a side is, or is a method or a partial call of."""
    function = getattr(function, "func", function) if not modules.is_module(function) else function
    return next(filter(modules.is_module, (function, getattr(function, "__self__", None))), None)


def sides_for(kernel: Function, reference: Function, arguments: Arguments) -> Sides:
    if module_of(kernel) is None and module_of(reference) is None:
        return Sides(kernel, reference, arguments)
    sides = ModuleSides(kernel, reference, arguments)
    if sides.share_state():
        return sides
    return Sides(_harmless(kernel), _harmless(reference), arguments)


class ModuleSides(Sides):
    """Sides whose inputs include a module's state.

    A side that is a plain function takes the state by name, or reads it from the module.
    """

    def __init__(self, kernel: Function, reference: Function, arguments: Arguments) -> None:
        super().__init__(kernel, reference, arguments)
        # An empty nn.Sequential is false, so `or` will not do.
        found = [m for m in (module_of(reference), module_of(kernel)) if m is not None]
        self._source, self._holder = found[0], found[-1]
        for name, tensor in (pair for module in found for pair in modules.state(module).items()):
            if torch.nn.parameter.is_lazy(tensor):
                raise InputError(f"the module has no {name} yet; call it once first")
        _require_alike(self._source, self._holder)
        own, trained = modules.state(self._source), modules.parameters(self._source)
        held = modules.state(self._holder)
        saved, rng = modules.saved_state(self._source), generator(0, "parameters")
        self._names = {f"self.{n}" if n in arguments.names else n: n for n in own}
        for input, name in self._names.items():
            array = self.backend.to_numpy(own[name])
            array = modules.random_values(rng, array, name in trained) if name in saved else array
            values = self.backend.from_numpy(array).to(own[name].device)
            # A tensor made in inference mode cannot have a gradient, whatever `requires_grad` says.
            is_tracked = own[name].requires_grad and not held.get(name, own[name]).is_inference()
            self.arrays[input] = values.requires_grad_(is_tracked)
        # The kernel's module keeps the buffers that it computes for itself.
        self._loaded = {i: n for i, n in self._names.items() if n in saved}
        self.parameters = [input for input, name in self._names.items() if name in trained]
        self.notes = [_RANDOM] if module_of(kernel) is None and trained else []

    def share_state(self) -> bool:
        """True if both sides can use one state; False if a function has weights of its own."""
        if module_of(self.reference) is None:
            given, leaves = self.copies()
            own = [name for name in self._names if given[name].is_floating_point()]
            for name in (name for name in own if name not in leaves):
                if self._names[name] in modules.parameters(self._source):
                    leaves[name], given[name] = self.backend.tracked(given[name])
            with blaming(self.reference):
                used = self.backend.leaves_of(self.call_reference(**given).values())
            ours = {id(leaves[name]) for name in own if name in leaves}
            return bool(self._keywords(self.reference, given) or used & ours or not ours)
        if module_of(self.kernel) is None:
            return self.call_kernel(self._has_no_other_weights)
        return True

    def _has_no_other_weights(self, called: Called) -> bool:
        used = self.backend.leaves_of(called.outputs.values())
        ours = {id(leaf) for name, leaf in called.leaves.items() if name in self._names}
        return bool(used & ours) or used <= set(map(id, called.leaves.values()))

    def expect_updates(self, names: list[str]) -> None:
        held = modules.state(self._holder)
        for input in (input for input in names if input in self._names):
            if self._names[input] not in held:
                raise InputError(f"the reference updates {input}, which the kernel's module lacks")
            self._loaded[input] = self._names[input]

    def call_reference(self, **given: Any) -> Named:
        tensors = {name: given[input] for input, name in self._names.items()}
        own = modules.state(self._source)
        is_function = module_of(self.reference) is None
        captured = _Substitution({id(own[name]): tensor for name, tensor in tensors.items()})
        with modules.swapped(self._source, tensors), captured if is_function else nullcontext():
            keywords = self._keywords(self.reference, given)
            return self.arguments.call(self.reference, given, **keywords)

    def call_kernel(self, then: Function) -> Any:
        __tracebackhide__ = True
        given, leaves = self.copies(self.arguments.arrays)
        own = modules.state(self._holder)
        loaded = {input: name for input, name in self._loaded.items() if name in own}
        with _holding(self._holder, {name: self.arrays[i] for i, name in loaded.items()}):
            held = {input: own[name] for input, name in self._names.items() if name in own}
            keywords = self._keywords(self.kernel, held)
            outputs = self.arguments.call(self.kernel, given, **keywords)
            now = modules.state(self._holder)
            given |= {input: now[name] for input, name in loaded.items()}
            leaves |= {
                input: held[input]
                for input in loaded
                if held[input].requires_grad and self.arrays[input].requires_grad
            }
            return then(Called(outputs, given, leaves))

    def _keywords(self, function: Function, tensors: Mapping[str, Any]) -> Named:
        """The module's tensors that a plain function has parameters for."""
        if module_of(function) is not None:
            return {}
        free = parameters(function).keys() - set(self.arguments.names)
        free -= {*list(parameters(function))[: self.arguments.positions]}
        named = {modules.identifier(name): input for input, name in self._names.items()}
        return {word: tensors[input] for word, input in named.items() if word in free}


class _Substitution(TorchFunctionMode):
    """Replaces the tensors that a function has captured, and so does not look up in the module."""

    def __init__(self, stand_ins: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        given = (args, kwargs or {})
        args, kwargs = trees.mapped(lambda _, item: self._stand_ins.get(id(item), item), given)
        return function(*args, **kwargs)


@contextmanager
def _holding(module: Module, values: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Temporarily put values in a module's own tensors, where any alias or pointer sees them."""
    own = modules.state(module)
    before = {name: (tensor.detach().clone(), tensor.grad) for name, tensor in own.items()}
    try:
        with modules.preserved(module):
            for name, tensor in values.items():
                own[name].data.copy_(tensor.detach())
                own[name].grad = None
            torch.clear_autocast_cache()
            yield
    finally:
        for name, (tensor, gradient) in before.items():
            own[name].data.copy_(tensor)
            own[name].grad = gradient
        torch.clear_autocast_cache()


def _harmless(function: Function) -> Function:
    """Wrap a side so that calling it leaves the buffers of its module unchanged."""
    if (module := module_of(function)) is None:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        with modules.swapped(module, {}):
            return function(*args, **kwargs)

    return call


def _require_alike(reference: Module, kernel: Module) -> None:
    theirs, ours = modules.parameters(reference), modules.parameters(kernel)
    if odd := sorted(theirs.keys() ^ ours.keys()):
        only = {"reference": theirs, "kernel": ours}
        parts = [
            f"only the {side} has {', '.join(names)}"
            for side, own in only.items()
            if (names := [name for name in odd if name in own])
        ]
        raise InputError(f"the modules' parameters are matched by name, but {' and '.join(parts)}")
    held = modules.state(kernel)
    for name, tensor in modules.saved_state(reference).items():
        if name in held and (held[name].shape, held[name].dtype) != (tensor.shape, tensor.dtype):
            raise InputError(
                f"{name} is {tensor.dtype} {tuple(tensor.shape)} in the reference, but "
                f"{held[name].dtype} {tuple(held[name].shape)} in the kernel"
            )
