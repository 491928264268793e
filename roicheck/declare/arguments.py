"""Converting the arguments of `@operator` to the fields of a Signature."""

import keyword
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roicheck.core import trees
from roicheck.core.attributes import Attribute
from roicheck.core.tensors import Size, Tensor, axes_of
from roicheck.errors import InputError, unknown

# Kernels get the first three on request, and fixtures store the rest beside a case's attributes.
_RESERVED = ("into", "device", "call", "op", "convention", "source", "atol", "format", "version")


def fields(inputs: Any, outputs: Any, attributes: Any, sizes: Any) -> dict[str, Any]:
    """The fields of a Signature. An output that is only named has None for its Tensor."""
    if not isinstance(inputs, Mapping) or not inputs:
        raise InputError('inputs must map names to tensors, as in {"x": Tensor("rows width")}')
    nested = {
        name: trees.mapped(lambda path, _: trees.joined(path), tree, (name,))
        for name, tree in inputs.items()
        if isinstance(tree, Mapping | tuple | list)
    }
    flat = [(trees.joined(path), tensor) for path, tensor in trees.leaves(inputs)]
    if not isinstance(outputs, Mapping):
        names = outputs.replace(",", " ").split() if isinstance(outputs, str) else list(outputs)
        _require_distinct(names)
        outputs = dict.fromkeys(names)
    for name, tensor in (*flat, *(item for item in outputs.items() if item[1] is not None)):
        if not isinstance(tensor, Tensor):
            raise InputError(f'{name} must be a Tensor, as in Tensor("rows width"), not {tensor!r}')
        if tensor.inplace and name in outputs:
            raise InputError(f"{name} is an output; inplace=True is for the input that is updated")
    if all(tensor.optional for _, tensor in flat):
        raise InputError("at least one input must not be optional")
    if isinstance(attributes, Mapping):
        attributes = [_attribute(*item) for item in attributes.items()]
    if not all(isinstance(attribute, Attribute) for attribute in attributes):
        raise InputError('attributes must map names to values, as in {"eps": [1e-6, 1e-2]}')
    tensors = [name for name, _ in flat] + [*outputs]
    tensors += [f"updated_{name}" for name, tensor in flat if tensor.inplace]
    gradients = [f"grad_{name}" for name in dict.fromkeys([*tensors, "out"])]
    _require_distinct([*tensors, *nested, *(a.name for a in attributes), *gradients])
    return {
        "inputs": dict(flat),
        "nested": nested,
        "returns": dict(outputs),
        "attributes": tuple(attributes),
        "constraints": _constraints(sizes, axes_of(dict(flat)), attributes),
    }


def _require_distinct(names: Sequence[Any]) -> None:
    for name, count in Counter(names).items():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"{name!r} cannot be the name of an argument")
        if name in _RESERVED:
            raise InputError(f"the name {name} has another use in roicheck; choose a different one")
        if count > 1:
            raise InputError(f"{name} names two of the inputs, outputs, gradients and attributes")


def _attribute(name: str, given: Any) -> Attribute:
    listed = list(given) if isinstance(given, list | range) else [given]
    values: list[Any] = [v.item() if isinstance(v, np.generic) else v for v in listed]
    if None in values[1:]:
        raise InputError(f"None can only be the first value of {name}, its default")
    types = {tuple if type(v) is list else type(v) for v in values if v is not None}
    types = {float} if types == {int, float} else types
    if len(types) != 1 or not types <= {int, float, bool, str, tuple}:
        raise InputError(
            f"{name} needs a list of values of one kind: numbers, bools, strings, or tuples of "
            f"whole numbers; not {given!r}"
        )
    (kind,) = types
    if kind is tuple and not all(isinstance(n, int) for value in values for n in value or ()):
        raise InputError(f"to try several values of {name}, put them in a list, not a tuple")
    parse = Attribute(name, kind).parse
    values = [None if value is None else parse(value) for value in values]
    choices = tuple(value for value in values if isinstance(value, str))
    optional = values[0] is None
    return Attribute(name, kind, values[0], optional=optional, choices=choices, tried=tuple(values))


def _constraints(sizes: Any, axes: list[str], attributes: Sequence[Attribute]) -> dict[str, Size]:
    if not isinstance(sizes, Mapping):
        raise InputError('sizes must map axes to limits, as in {"width": Size(multiple=2)}')
    constraints = {axis: _size(axis, given) for axis, given in sizes.items()}
    multiples = [size.multiple for size in constraints.values() if isinstance(size.multiple, str)]
    integers = [a.name for a in attributes if type(a.default) is int]
    for axis in (*constraints, *(name for name in multiples if name not in integers)):
        if axis not in axes:
            raise unknown("axis", axis, axes)
    return constraints


def _size(axis: str, given: Any) -> Size:
    if isinstance(given, Size):
        return given
    if callable(given):
        return Size(equals=given)
    if not isinstance(given, int | list | range):
        raise InputError(f"the sizes of {axis} must be a Size, a number or a list, not {given!r}")
    return Size(one_of=(given,) if isinstance(given, int) else tuple(given))
