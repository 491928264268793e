"""What a kernel receives and fills, in words that suit any language.

Axes of one name may differ in size where an operator computes its own shapes, so sizes are read off
the standard cases: two that are equal in every case are one size, and share a name.
"""

import keyword
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from roicheck.core.attributes import Attribute
from roicheck.core.dtypes import complex_of
from roicheck.core.model import Case, Spec, Target
from roicheck.core.strategies import build_case
from roicheck.errors import InputError

Values = tuple[int | None, ...]  # a size in each case, or None where its array is absent


class Argument(NamedTuple):
    """An input or an output."""

    name: str
    shape: tuple[str, ...]  # names of sizes or of attributes, or numbers
    dtype: str  # in a float32 case
    meaning: str
    new_sizes: dict[str, int]  # the sizes to read from this array, with their axes
    is_optional: bool
    is_updated: bool  # in place, by this kernel

    @property
    def description(self) -> str:
        shape = f"{self.dtype + ' ' if self.dtype != 'float32' else ''}({', '.join(self.shape)})"
        remarks = [
            self.meaning,
            "may be absent" * self.is_optional,
            "update it in place" * self.is_updated,
        ]
        return "; ".join(filter(None, [shape, *remarks]))


@dataclass(frozen=True)
class Signature:
    target: Target
    inputs: list[Argument]
    outputs: list[Argument]
    attributes: list[Attribute]
    assumed: dict[str, Any]  # attributes for whose other values the axes are in another order

    @property
    def arrays(self) -> list[Argument]:
        return self.inputs + self.outputs

    def task(self, spelled: Callable[[Argument], str] = attrgetter("name")) -> list[str]:
        """The lines of the comment that says what is left to write."""
        outputs = ", ".join(map(spelled, self.outputs))
        updated = ", ".join(spelled(array) for array in self.inputs if array.is_updated)
        tasks = [f"write every element of {outputs}"] * bool(outputs)
        tasks += [f"update {updated} in place"] * bool(updated)
        lines = [f"TODO: {', and '.join(tasks)}."]
        if outputs:
            where = "in an output" if updated else "there"
            lines.append(f"What arrives {where} is poison, not zeros.")
        return lines

    def convention_lines(self, comment: str, statement: str) -> str:
        """The lines on conventions, commented out: naming one lets a framework's quirks pass."""
        op = self.target.op
        hint = f"To follow a framework, name one of: {', '.join(op.reference.conventions)}."
        lines = (hint, statement.format(op.reference.default_convention))
        return "" if op.file else "\n" + "".join(f"{comment} {line}\n" for line in lines)


def signature_of(target: Target) -> Signature:
    op = target.op
    cases = [
        build_case(name, op, strategy, seed=0, compact=True)
        for name, strategy in op.suite("standard").items()
    ]
    attributes = [attribute for attribute in op.signature.attributes if not attribute.informative]
    assumed = {a.name: a.default for a in attributes if a.orders_axes}
    cases = [case for case in cases if all(case.attrs[k] == v for k, v in assumed.items())]
    cases.sort(key=lambda case: bool(case.signature.absent))
    if not cases or cases[0].signature.absent:
        raise InputError(f"no standard case of {op.name} has every tensor; add one with cases=")
    cases = [case for case in cases if _ranks(case).items() <= _ranks(cases[0]).items()]
    arrays, inputs = _arguments(target, cases), len(target.inputs)
    return Signature(target, arrays[:inputs], arrays[inputs:], attributes, assumed)


def _ranks(case: Case) -> dict[str, int]:
    return {name: len(spec.shape) for name, spec in case.signature.outputs(case).items()}


def _arguments(target: Target, cases: list[Case]) -> list[Argument]:
    tensors = target.signature.tensors
    specs = [_specs(target.on(case), case) for case in cases]
    # A size is known by the values that it takes, case by case.
    names: dict[Values, str] = {
        tuple(case.attrs[attribute.name] for case in cases): attribute.name
        for attribute in target.signature.attributes
        if attribute.kind is int
    }
    arguments, taken = [], {*tensors, *cases[0].attrs}
    # Sizes are read from the arrays that are always there, where those have them.
    for array, spec in sorted(specs[0].items(), key=lambda a: tensors[a[0]].optional):
        axes = target.signature.axes(cases[0], array)
        shapes = (each[array].shape if array in each else (None,) * len(axes) for each in specs)
        sizes = [_known(values, names) for values in zip(*shapes, strict=True)]
        new_sizes = {}
        for axis, values in enumerate(sizes):
            if len(set(values) - {None}) == 1:
                names[values] = str(values[0])
            elif values not in names:
                name = axes[axis].replace(" ", "_") if target.op.file else _plural(axes[axis])
                name = name if name.isidentifier() else f"{array}_{axis}"  # such as 2*width
                name += "_" * keyword.iskeyword(name)
                prefix = "num" if name == array else array
                names[values] = f"{prefix}_{name}" if name in taken | {*names.values()} else name
                new_sizes[names[values]] = axis
        shape = tuple(names[values] for values in sizes)
        tensor = tensors[array]
        is_updated = array in target.updates.values()
        dtype = (complex_of(spec.dtype) if tensor.is_complex else spec.dtype).name
        shape = shape[:-1] if tensor.is_complex else shape
        arguments.append(
            Argument(array, shape, dtype, tensor.meaning, new_sizes, tensor.optional, is_updated)
        )
    return sorted(arguments, key=lambda argument: list(specs[0]).index(argument.name))


def _known(values: Values, known: Iterable[Values]) -> Values:
    """The known size that has these values wherever their array is present, or else the values."""

    def agrees(other: Values) -> bool:
        return all(value in (None, theirs) for value, theirs in zip(values, other, strict=True))

    return next(filter(agrees, known), values)


def _specs(target: Target, case: Case) -> dict[str, Spec]:
    signature, inputs = case.signature, case.inputs
    specs = {name: Spec(inputs[name].shape, inputs[name].dtype) for name in signature.inputs}
    if target.gradient:
        outputs = signature.outputs(case)
        specs |= {name: outputs[of] for name, of in signature.output_gradients.items()}
    specs = {name: specs[name] for name in target.inputs}
    return specs | {name: target.outputs(case)[name] for name in target.returned}


def _plural(axis: str) -> str:
    stem = re.sub(r"(?<=[^aeiou])y$", "ie", axis.replace(" ", "_"))
    return stem + ("es" if axis.endswith("x") else "s")
