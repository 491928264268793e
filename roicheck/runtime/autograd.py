"""Gradient kernels made from a plug-in's forward ones, by its array library's own autograd."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from roicheck.core.implementation import Call
from roicheck.core.model import Case, Target
from roicheck.errors import InputError
from roicheck.runtime.plugin import Kernel, named_outputs

Named = dict[str, Any]
# From a function, its arguments and its outputs' gradients, to the backward pass as a callable.
Pullback = Callable[[Callable[[Named], list[Any]], Named, list[Any]], Callable[[], tuple[Any, ...]]]


def with_derivatives(plugin: object, kernels: dict[str, Kernel]) -> dict[str, Kernel]:
    """Add a gradient kernel for each forward that lacks one, if the plug-in sets AUTOGRAD."""
    if not getattr(plugin, "AUTOGRAD", False):
        return kernels
    pullback = _PULLBACKS.get(getattr(plugin, "ARRAYS", "numpy"))
    if pullback is None:
        raise InputError('AUTOGRAD needs ARRAYS = "torch" or "jax"')
    found = {}
    for name, kernel in kernels.items():
        found[name] = kernel
        gradient = Target(kernel.target.op, gradient=True)
        if gradient.signature.has_gradient and gradient.name not in kernels:
            if kernel.fills:
                raise InputError(f"AUTOGRAD needs {name} to return its output, not to take `into`")
            found[gradient.name] = _Derivative(
                gradient, kernel.function, True, kernel.names, kernel.takes_all, kernel, pullback
            )
    return found


@dataclass(frozen=True)
class _Derivative(Kernel):
    forward: Kernel
    pullback: Pullback

    def require_parameters(self, case: Case) -> None:
        self.forward.require_parameters(case)

    def bind(self, call: Call, inputs: Mapping[str, Any], /, **extras: Any) -> Callable[..., Any]:
        """Run the forward pass now and return the backward pass, so that only that is timed."""
        signature, target = call.target.signature, Target(call.target.op)
        given = {name: inputs[name] for name in signature.inputs}

        def differentiable_outputs(variables: Named) -> list[Any]:
            # Autograd lets nothing write to a leaf, and a gradient kernel updates no input.
            arrays = given | variables
            arrays |= {name: _copy(arrays[name]) for name in signature.updates.values()}
            returned = self.forward.bind(call, arrays, **extras)()
            named = named_outputs(target, returned) if target.returned else {}
            named |= {output: arrays[name] for output, name in signature.updates.items()}
            return [named[name] for name in signature.output_gradients.values()]

        variables = {name: inputs[name] for name in signature.input_gradients.values()}
        incoming = [inputs[name] for name in signature.output_gradients]
        return self.pullback(differentiable_outputs, variables, incoming)


def _copy(array: Any) -> Any:
    return array.clone() if hasattr(array, "clone") else array  # JAX's arrays are immutable


def _in_torch(
    function: Callable[[Named], list[Any]], variables: Named, incoming: list[Any]
) -> Callable[[], tuple[Any, ...]]:
    import torch

    leaves = {name: tensor.detach().requires_grad_() for name, tensor in variables.items()}
    forward = torch.enable_grad()(function)
    # A graph serves once, as in training, where a backward may use up what its forward saved.
    unused = [forward(leaves)]

    def backward() -> tuple[Any, ...]:
        outputs = unused.pop() if unused else forward(leaves)
        pairs = zip(outputs, incoming, strict=True)
        if tracked := [(out, grad) for out, grad in pairs if getattr(out, "requires_grad", False)]:
            roots, seeds = zip(*tracked, strict=True)
            found = torch.autograd.grad(roots, [*leaves.values()], seeds, allow_unused=True)
            return tuple(map(or_zeros, leaves, found))
        return tuple(or_zeros(name, None) for name in leaves)

    def or_zeros(name: str, gradient: Any) -> Any:
        """Replace a missing gradient by zeros, which may be right. A failure shows the note."""
        if gradient is None:
            print(f"autograd gives {name} no gradient: it is detached, or backward returns None")
        return torch.zeros_like(leaves[name]) if gradient is None else gradient

    return backward


def _in_jax(
    function: Callable[[Named], list[Any]], variables: Named, incoming: list[Any]
) -> Callable[[], tuple[Any, ...]]:
    import jax

    def by_position(*arrays: Any) -> list[Any]:
        return function(dict(zip(variables, arrays, strict=True)))

    _, backward = jax.block_until_ready(jax.vjp(by_position, *variables.values()))
    return lambda: backward(incoming)


_PULLBACKS: dict[str, Pullback] = {"torch": _in_torch, "jax": _in_jax}
