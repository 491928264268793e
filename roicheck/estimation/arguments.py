"""The arguments of one call, with the arrays among them picked out by name."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from roicheck.errors import InputError
from roicheck.estimation.calling import Function


class Arguments:
    """Arrays may be passed by position or keyword, alone or in lists and tuples."""

    def __init__(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        """They take their names from the parameters of `function`, where it shows any."""
        known = [name for name in _positional(function) if name not in kwargs]
        names = [known[at] if at < len(known) else f"input{at}" for at in range(len(args))]
        self._args, self._kwargs = dict(zip(names, args, strict=True)), kwargs
        leaves = dict(_leaves({**self._args, **kwargs}))
        torch = sys.modules.get("torch")
        tensors = {name: x for name, x in leaves.items() if torch and torch.is_tensor(x)}
        self.kind = "torch" if tensors else "numpy"
        self.arrays = tensors or {k: x for k, x in leaves.items() if isinstance(x, np.ndarray)}
        if not self.arrays:
            raise InputError("none of the inputs is a torch tensor or a NumPy array")

    def call(self, function: Function, /, **arrays: Any) -> Any:
        """Call a function with these in place of the arrays of the same names."""

        def filled(name: str, item: Any) -> Any:
            if type(item) in (list, tuple):
                return type(item)(filled(f"{name}[{at}]", each) for at, each in enumerate(item))
            return arrays.get(name, item)

        return function(
            *(filled(name, item) for name, item in self._args.items()),
            **{name: filled(name, item) for name, item in self._kwargs.items()},
        )


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """None for a built-in function that does not show them."""
    with suppress(TypeError, ValueError):
        return inspect.signature(function).parameters
    return {}


def _positional(function: Function) -> list[str]:
    return [name for name, p in parameters(function).items() if p.kind < p.VAR_POSITIONAL]


def _leaves(items: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, item in items.items():
        if type(item) in (list, tuple):
            yield from _leaves({f"{name}[{at}]": each for at, each in enumerate(item)})
        else:
            yield name, item
