"""Slips with attributes and tensors, which follow from a signature. Only diagnosis tries them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, permutations
from typing import Any, Literal

import numpy as np

from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case, Target
from roicheck.core.tensors import Tensor
from roicheck.core.validation import revalidate
from roicheck.mutants import indexing
from roicheck.mutants.alterations import (
    Change,
    Move,
    affine,
    gather,
    rounded_to,
    scatter,
    with_attrs,
    with_input,
)

_NUMBERS: dict[type, dict[str, Change]] = {
    int: {"{} + 1": lambda v: v + 1, "{} − 1": lambda v: v - 1, "2·{}": lambda v: 2 * v},
    float: {
        "1/{}": lambda v: 1 / v,
        "{}²": lambda v: v * v,
        "√{}": math.sqrt,
        "2·{}": lambda v: 2 * v,
        "{}/2": lambda v: v / 2,
        "1 − {}": lambda v: 1 - v,
        "−{}": lambda v: -v,
        "{} cut to a whole number": lambda v: float(int(v)),
    },
    bool: {"the opposite of {}": lambda v: not v},
    tuple: {
        "{} in reverse order": lambda v: v[::-1],
        "the first value of {} on every axis": lambda v: v[:1] * len(v),
        "the last value of {} on every axis": lambda v: v[-1:] * len(v),
        "0 for {}": lambda v: (0,) * len(v),
        "1 for {}": lambda v: (1,) * len(v),
    },
}


_NARROWINGS: dict[str, Change] = {
    "rounded to float32": lambda a: a.astype(np.float32),
    "rounded to float16": lambda a: a.astype(np.float16),
    "rounded to float16's precision": partial(rounded_to, 11),
    "rounded to bfloat16": partial(rounded_to, 8),
}
_ROUNDINGS: dict[str, Change] = {
    "truncated to whole numbers": np.trunc,
    "rounded down to whole numbers": np.floor,
    "rounded to whole numbers": np.rint,
}
_SIGNS: dict[str, Change] = {
    "replaced by its absolute value": np.abs,
    "clamped at 0 from below": lambda a: np.maximum(a, 0),
}
# Each affine slip has a factor and a shift.
_AFFINE: dict[str, tuple[float, float]] = {
    "1 too large": (1, 1),
    "1 too small": (1, -1),
    "0.5 too large": (1, 0.5),
    "0.5 too small": (1, -0.5),
    "negated": (-1, 0),
    "doubled": (2, 0),
    "halved": (0.5, 0),
    "ignored, and taken for 0": (0, 0),
    "ignored, and taken for 1": (0, 1),
}
_ANGLES = {"taken for degrees": (math.pi / 180, 0.0), "turned into degrees": (180 / math.pi, 0.0)}
_MOST_COLUMNS = 6


def slips(target: Target, case: Case) -> Iterator[Fault]:
    inputs = [name for name in target.inputs if name not in target.signature.input_gradients]
    return chain(
        _of_attributes(case),
        *(_of_output(target, case, name) for name in target.output_names),
        *(_of_input(case, name) for name in inputs),
        _swapped_inputs(case),
    )


def _of_attributes(case: Case) -> Iterator[Fault]:
    def fault(summary: str, **sources: tuple[str, Change]) -> Fault:
        def change(attrs: Attrs) -> Attrs:
            given = ((name, attrs[of], f) for name, (of, f) in sources.items())
            return {name: value if value is None else f(value) for name, value, f in given}

        return Fault("", "", summary, before=with_attrs(change))

    def same(value: Any) -> Any:
        return value

    attributes = [a for a in case.signature.attributes if not a.informative]
    alike = [(a.name, b.name) for a, b in permutations(attributes, 2) if a.kind is b.kind]
    for a, b in alike:
        if a < b:
            yield fault(f"{a} and {b} are swapped", **{a: (b, same), b: (a, same)})
        yield fault(f"{b} is used in place of {a}", **{a: (b, same)})
    for attribute in attributes:
        name = attribute.name
        for words, change in _NUMBERS.get(attribute.kind, {}).items():
            yield fault(f"it uses {words.format(name)}", **{name: (name, change)})
        usual = (False, True) if attribute.kind is bool else attribute.choices
        for value in dict.fromkeys([*usual, attribute.default]):
            if value is not None:
                fixed = partial(lambda value, _: value, value)
                yield fault(f"{name} is always {value}", **{name: (name, fixed)})
        for old, new in permutations(attribute.choices if len(attribute.choices) > 2 else (), 2):
            mistaken = partial(lambda old, new, value: new if value == old else value, old, new)
            yield fault(f"{name}={old} is taken for {new}", **{name: (name, mistaken)})


def _of_output(target: Target, case: Case, name: str) -> Iterator[Fault]:
    only: Literal["forward", "gradient"] = "gradient" if target.gradient else "forward"
    fault = partial(Fault, "", "", only=only, output=name)
    axes = target.signature.axes(case, name)
    for words, move in indexing.moves(axes, target.outputs(case)[name].shape):
        yield fault(f"{name} is written {words}", after=partial(_gathered, move))
    for kind, words, change in _changes(target.signature.tensors[name]):
        after = partial(lambda f, case, value: f(value), change)
        yield replace(fault(f"{name} is {words}", after=after), kind=kind)


def _changes(tensor: Tensor) -> Iterator[tuple[str, str, Change]]:
    """The kind of fault, the words and the function of each change to a floating tensor."""
    for words, change in (_NARROWINGS | _ROUNDINGS | _SIGNS).items() if tensor.is_real else ():
        yield "precision" * (words in _NARROWINGS), words, change


def _gathered(move: Move, case: Case, value: Array) -> Array:
    return gather(move, value)


def _of_input(case: Case, name: str) -> Iterator[Fault]:
    signature = case.signature
    tensor = signature.tensors[name]
    axes = signature.axes(case, name)
    shape = case.inputs[name].shape
    gradient = next((g for g, of in signature.input_gradients.items() if of == name), None)
    only: Literal["gradient"] | None = None if name in signature.inputs else "gradient"

    def forms(summary: str, change: Change, adjoint: Change | None = None) -> Iterator[Fault]:
        """Yield a slip in reading the input, and one that also writes its gradient that way."""
        before = with_input(name, change)
        if gradient and adjoint:
            after = partial(lambda case, value: adjoint(value))
            yield Fault("", "", summary, "gradient", before=before, after=after, output=gradient)
        yield Fault("", "", summary, only, before=before)

    for words, move in chain(indexing.moves(axes, shape), indexing.strides(axes)):
        there, back = partial(gather, move), partial(scatter, move)
        yield from forms(f"{name} is indexed {words}", there, back)
    for kind, words, change in _changes(tensor):
        yield from (replace(each, kind=kind) for each in forms(f"{name} is {words}", change))
    for part, columns in _parts(name, tensor.dimensions):
        for words, (factor, shift) in (_AFFINE | (_ANGLES if part != name else {})).items():
            if tensor.is_real or (factor in (0, 1) and shift % 1 == 0):
                there, back = (partial(affine, columns, factor, by) for by in (shift, 0))
                yield from forms(f"{part} is {words}", there, back)


def _parts(name: str, dimensions: tuple[str | int, ...]) -> Iterator[tuple[str, Any]]:
    """Yield the whole tensor and, if its last axis holds a few coordinates, groups of columns."""
    yield name, ...
    width = dimensions[-1] if dimensions else None
    if isinstance(width, int) and 1 < width <= _MOST_COLUMNS:
        groups = [[column] for column in range(width)]
        for group in groups + [[0, 1], [2, 3], [0, 2], [1, 3]] * (width >= 4):
            yield f"{name}[…, {' and '.join(map(str, group))}]", (..., group)


def _swapped_inputs(case: Case) -> Iterator[Fault]:
    def swap(a: str, b: str, case: Case) -> Case:
        return revalidate(case.with_inputs(**{a: case.inputs[b], b: case.inputs[a]}))

    for (a, first), (b, second) in combinations(case.signature.inputs.items(), 2):
        if (first.dimensions, first.dtype) == (second.dimensions, second.dtype):
            yield Fault("", "", f"{a} and {b} are swapped", before=partial(swap, a, b))
