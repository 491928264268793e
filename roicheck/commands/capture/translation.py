"""Translating a framework's call into a case."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from roicheck.core.limits import Limits
from roicheck.core.model import Case
from roicheck.errors import Skip
from roicheck.fixtures.dumped import assemble
from roicheck.ops import OPERATORS

Values = dict[str, Any]  # a call's attributes, inputs, `out` and gradients, by name


@dataclass(frozen=True)
class Translation:
    """The mapping from one of a framework's operators to one of ours."""

    op: str
    names: Mapping[str, str]  # our name for each of theirs that differs
    # Brings the renamed values to our form, in place, or raises Skip. It may set another "op".
    adjust: Callable[[Values], None] = lambda values: None

    def case(self, id: str, theirs: Values, conventions: tuple[str, ...], limits: Limits) -> Case:
        """Build the case, under the first of `conventions` that the operator has, if any."""
        names = {**self.names, **{f"grad_{a}": f"grad_{b}" for a, b in self.names.items()}}
        values = {names.get(name, name): value for name, value in theirs.items()}
        values["op"] = self.op
        self.adjust(values)
        op = OPERATORS[values["op"]]
        attrs = {a.name: values[a.name] for a in op.signature.attributes if a.name in values}
        arrays = {name: values[name] for name in op.signature.tensors if name in values}
        convention = next((name for name in conventions if name in op.reference.conventions), None)
        return replace(assemble(id, op, attrs, arrays, limits), convention=convention)


def require(covered: bool, otherwise: str) -> None:
    if not covered:
        raise Skip(otherwise)
