"""Facts about a case: its sizes, its attributes, and the properties of its input values."""

import math
from collections.abc import Iterator

import numpy as np

from roicheck.checks.diagnosis.patterns import plural
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.model import Case, Target

_EXTENTS = {"row": "height", "column": "width", "slice": "depth"}
_SAMPLE = 2**16


def sizes(case: Case) -> dict[str, int]:
    """The integer attributes, and the size of each named axis."""
    found = {}
    for attribute in case.signature.attributes:
        name, value = attribute.name, case.attrs.get(attribute.name)
        if type(value) is int:
            found[name] = value
        elif type(value) is tuple and not attribute.informative:
            found |= {f"{name}[{at}]": each for at, each in enumerate(value)}
    for axis, size in case.op.samples.sizes(case).items():
        found[axis if case.op.file else _size_of(axis)] = size
    return found


def _size_of(axis: str) -> str:
    *qualifiers, last = axis.replace("_", " ").split()
    if last in _EXTENTS and qualifiers != ["bin"]:
        return " ".join([*qualifiers, _EXTENTS[last]])
    return f"the number of {plural(' '.join([*qualifiers, last]))}"


def counts(target: Target, case: Case) -> dict[str, int]:
    """The number of elements in each tensor, and in one of its planes."""
    shapes = {name: case.inputs[name].shape for name in target.signature.inputs}
    shapes |= {name: spec.shape for name, spec in target.signature.outputs(case).items()}
    found = {f"the size of {name}": math.prod(s) for name, s in shapes.items() if len(s) > 1}
    planes = {name: shape[2:] for name, shape in shapes.items() if len(shape) > 3}
    return found | {f"the size of a plane of {name}": math.prod(s) for name, s in planes.items()}


def settings(case: Case) -> dict[str, object]:
    """The dtype, the attributes that are not sizes, and whether each optional input is given."""
    named = (a.name for a in case.signature.attributes if a.kind not in (int, tuple))
    optional = (name for name, tensor in case.op.whole.signature.inputs.items() if tensor.optional)
    given = {name: "given" if name in case.inputs else "absent" for name in optional}
    return {name: case.attrs.get(name) for name in named} | given | {"the type": case.dtype.name}


def magnitudes(target: Target, case: Case) -> dict[str, float]:
    found = {}
    for name in target.inputs:
        values = _sample(case.inputs[name])
        largest = np.max(np.abs(values), where=np.isfinite(values), initial=0)
        found[f"the largest magnitude in {name}"] = float(largest)
    return found


def flags(target: Target, case: Case) -> dict[str, bool]:
    """The operator's own facts, followed by the generic facts of each input."""
    found = {words: bool(np.any(holds)) for words, holds in case.op.hints.facts(case).items()}
    for name in target.inputs:
        is_real = dtypes.is_real(case.inputs[name].dtype)
        properties = _properties(_sample(case.inputs[name]), is_real, case.inputs[name].ndim)
        found |= {f"{name} {words}": bool(holds) for words, holds in properties}
    return found


def _sample(array: Array) -> Array:
    return array.ravel()[:: 1 + array.size // _SAMPLE].astype(np.float64)


def _properties(values: Array, is_real: bool, rank: int) -> Iterator[tuple[str, object]]:
    yield "has a negative value", (values < 0).any()
    yield "has no positive value", values.size and not (values > 0).any()
    yield "has a zero", (values == 0).any()
    yield "has equal values", len(np.unique(values)) < 0.99 * values.size
    if is_real:
        yield "has an infinity", np.isinf(values).any()
        yield "has a NaN", np.isnan(values).any()
        yield "has a value that is not a whole number", (values % 1 > 0).any()
    elif rank == 1:
        yield "is not sorted", (np.diff(values) < 0).any()
        yield "is not all zero", values.any()
