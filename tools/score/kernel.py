"""A right or a wrong kernel, and the launcher that all kernels share."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from tools.score import tiles
from tools.score.labels import Label
from tools.score.problem import Call, Problem, Settings

Function = Callable[..., Any]


@dataclass(frozen=True)
class Kernel:
    """A kernel's body computes in float32, and its launcher loads and stores `dtype`.

    A body that takes `grad_out` is a backward kernel, and the reference serves as its forward.
    """

    problem: Problem
    body: Function
    dtype: torch.dtype
    example: Settings  # what differs from the problem's example call
    label: Label | None = None  # None if the kernel is right
    witness: Settings = field(default_factory=dict)  # what differs from the kernel's example call
    source: str = ""  # a public report of a fault with the same cause

    @property
    def target(self) -> str:
        return self.problem.name + "_grad" * self.is_gradient

    @property
    def name(self) -> str:
        return f"{self.target}/{self.body.__name__}"

    @property
    def family(self) -> str:
        return self.body.__module__.rpartition(".")[2]

    @property
    def is_gradient(self) -> bool:
        return "grad_out" in inspect.signature(self.body).parameters

    def example_call(self, seed: int = 0) -> Call:
        call = self.problem.call({**self.problem.example, **self.example}, self.dtype, seed)
        for name, tensor in call.inputs.items():
            tensor.requires_grad_(self.is_gradient and self.problem.inputs[name].has_gradient)
        return call

    def launcher(self) -> Function:
        """The kernel as a user has it: a function like the reference, which has not yet run."""
        tiles.CACHE.clear()
        problem, signature = self.problem, inspect.signature(self.problem.reference)

        def launch(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            tensors = {name: given[name] for name in problem.inputs}
            floats = (name for name, tensor in problem.inputs.items() if tensor.dtype == "float")
            if any(tensors[name].dtype != self.dtype for name in floats):
                raise TypeError(f"the kernel is built for {self.dtype}")
            if any(tensor.numel() == 0 for tensor in tensors.values()):
                return self.computed(problem.reference, given)  # there is no grid to launch
            if self.is_gradient:
                return _Differentiable.apply(self, given, *tensors.values())
            return self.computed(self.body, given)

        launch.__name__ = self.body.__name__
        return launch

    def computed(self, function: Function, arguments: Settings) -> Any:
        loaded = {name: cast(value, torch.float32) for name, value in arguments.items()}
        return cast(function(**loaded), self.dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, given: Settings, *tensors: torch.Tensor) -> Any:
        ctx.kernel, ctx.given = kernel, given
        return kernel.computed(kernel.problem.reference, given)

    @staticmethod
    def backward(ctx: Any, grad_out: torch.Tensor) -> Any:
        kernel = ctx.kernel
        found = kernel.computed(kernel.body, {**ctx.given, "grad_out": grad_out})
        gradients, declared = iter(as_tuple(found)), kernel.problem.inputs.values()
        return None, None, *(next(gradients) if each.has_gradient else None for each in declared)


def cast(value: Any, dtype: torch.dtype) -> Any:
    """Cast a floating tensor, or those of a tuple. Anything else stays as it is."""
    if isinstance(value, tuple):
        return tuple(cast(each, dtype) for each in value)
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value


def as_tuple(outputs: Any) -> tuple[torch.Tensor, ...]:
    return tuple(outputs) if isinstance(outputs, tuple) else (outputs,)


def right(
    problem: Problem, dtype: torch.dtype = torch.float32, *, example: Settings | None = None
) -> Callable[[Function], Kernel]:
    return lambda body: Kernel(problem, body, dtype, example or {})


def wrong(
    problem: Problem,
    dtype: torch.dtype = torch.float32,
    *,
    cause: str,
    when: str = "",
    example: Settings | None = None,
    witness: Settings | None = None,
    source: str = "",
) -> Callable[[Function], Kernel]:
    """Make a wrong kernel of the body below. `Label` explains `cause` and `when`."""
    label = Label.parse(cause, when)
    return lambda body: Kernel(problem, body, dtype, example or {}, label, witness or {}, source)


def kernels(part: str) -> list[Kernel]:
    """The kernels of "development" or of "held_out"."""
    package = importlib.import_module(f"tools.score.{part}")
    names = (f"{package.__name__}.{each.name}" for each in pkgutil.iter_modules(package.__path__))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return [value for value in values if isinstance(value, Kernel)]
