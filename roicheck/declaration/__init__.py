"""Declaring an operator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from roicheck.core.attributes import Attribute
from roicheck.core.model import Convention, Fault, Operator
from roicheck.core.specs import Recipe
from roicheck.core.tensors import Size, Tensor


def operator(
    *,
    name: str,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    attributes: Sequence[Attribute] = (),
    sizes: Mapping[str, Size] | None = None,
    conventions: Mapping[str, Convention],
    cases: Mapping[str, Recipe],
    large: Mapping[str, Recipe],
    faults: Sequence[Fault],
) -> Callable[[type[Operator]], Any]:
    """Declare an operator, whose hooks are the class that this decorates."""
    return lambda hooks: hooks(
        name=name,
        inputs=inputs,
        returns=outputs,
        attributes=tuple(attributes),
        constraints=sizes or {},
        conventions=conventions,
        cases=cases,
        workloads=large,
        faults=faults,
    )
