"""An `nn.Module` as a function of its parameters and buffers. Nothing here imports torch."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.tensors import Tensor
from roicheck.references.estimation import backend

Module = Any
_TABLES = ("_parameters", "_buffers")


def is_module(item: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch) and isinstance(item, sys.modules["torch"].nn.Module)


def _plain(module: Module) -> Module:
    return getattr(module, "_orig_mod", module)  # torch.compile wraps the module


def parameters(module: Module) -> dict[str, Any]:
    return dict(_plain(module).named_parameters())


def state(module: Module) -> dict[str, Any]:
    """The parameters and then the buffers, by name. A tensor with two names has its first."""
    return parameters(module) | dict(_plain(module).named_buffers())


def saved_state(module: Module) -> dict[str, Any]:
    """The state less the buffers that a module computes for itself, and so does not save."""
    saved = _plain(module).state_dict(keep_vars=True)
    return {name: tensor for name, tensor in state(module).items() if name in saved}


def random_values(rng: Generator, array: Array, is_parameter: bool) -> Array:
    """Random values for a parameter, or for a buffer that still holds one number throughout.

    A fresh module has ones and zeros, which a kernel could ignore. Where the old values all have
    one sign, as those of a variance do, the new ones have it too.
    """
    old = dtypes.as_parts(array)
    if not dtypes.is_real(old.dtype) or not old.size:
        return array
    if not is_parameter and (old.size == 1 or old.min() != old.max() or not np.isfinite(old).all()):
        return array
    has_one_sign = (old > 0).all() or (old < 0).all()
    signs = np.sign(old).astype(float) if has_one_sign else rng.choice([-1.0, 1.0], old.shape)
    scale = math.prod(array.shape[1:]) ** -0.5  # so that a layer keeps the size of its input
    new = dtypes.cast(signs * rng.uniform(0.5, 1.5, old.shape) * scale, old.dtype)
    return dtypes.as_complex(new) if array.dtype.kind == "c" else new


@contextmanager
def preserved(module: Module) -> Iterator[None]:
    """Put back whatever attributes, parameters and buffers are assigned within the block."""
    owners = [vars(owner) for owner in module.modules()]
    tables = owners + [owner[name] for owner in owners for name in _TABLES]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, contents in zip(tables, before, strict=True):
            for name in table.keys() - contents.keys():
                del table[name]
            for name, item in contents.items():
                table[name] = item


@contextmanager
def swapped(module: Module, tensors: Mapping[str, Any]) -> Iterator[None]:
    """Have a module use these tensors in place of its own, and copies of its other buffers.

    If it assigns a new tensor to one of these names, the values are stored in the tensor given.
    """
    own, trained = state(module), parameters(module)
    stand_ins = {id(own[name]): tensor for name, tensor in tensors.items()}
    stand_ins |= {id(t): t.clone() for n, t in own.items() if n not in (*tensors, *trained)}
    with preserved(module):
        for table in (vars(owner)[name] for owner in module.modules() for name in _TABLES):
            for name, tensor in list(table.items()):
                table[name] = stand_ins.get(id(tensor), tensor)
        yield
        after = state(module)
        for name, tensor in tensors.items():
            if after.get(name, tensor) is not tensor and after[name].shape == tensor.shape:
                tensor.copy_(after[name].detach())


def identifier(name: str) -> str:
    """The name of a parameter as an input: fc_weight for fc.weight, layer_0_bias for 0.bias."""
    return re.sub(r"\W", "_", f"layer_{name}" if name[0].isdigit() else name)


def declared_state(module: Module) -> dict[str, Tensor]:
    """The inputs that a module adds to a declaration."""
    declared, trained = {}, parameters(module)
    for name, tensor in saved_state(module).items():
        array = backend("torch").to_numpy(tensor).copy()
        dtype = "float" if dtypes.is_real(array.dtype) else array.dtype.name
        values = partial(_drawn, array, name in trained)
        declared[identifier(name)] = Tensor(array.shape, dtype, values, tensor.requires_grad)
    return declared


def _drawn(array: Array, is_parameter: bool, rng: Generator, shape: Shape) -> Array:
    return random_values(rng, array, is_parameter)


def functional(
    module: Module, inputs: Iterable[str], attributes: Iterable[str]
) -> Callable[..., Any]:
    """A function that takes a module's state by name, beside the arguments of its `forward`.

    An input that `forward` does not name is passed by position.
    """
    own, inputs = {identifier(name): name for name in state(module)}, list(inputs)
    known = inspect.signature(_plain(module).forward).parameters
    by_position = [name for name in inputs if name not in own and name not in known]

    def call(**given: Any) -> Any:
        tensors = {own[name]: given.pop(name) for name in inputs if name in own}
        positional = [given.pop(name) for name in by_position]
        with swapped(module, {name: t for name, t in tensors.items() if t is not None}):
            return module(*positional, **given)

    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    names = [*inputs, *map(identifier, parameters(module))]
    names += [name for name in attributes if takes_all or name in known]
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    signature = inspect.Signature([*map(keyword, dict.fromkeys(names))])
    vars(call).update(__signature__=signature, __wrapped__=_plain(module).forward)
    call.__name__ = type(_plain(module)).__name__
    return call
