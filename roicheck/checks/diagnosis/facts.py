"""Facts about a case: its sizes, its attributes, and what its operator says of it."""

import math

import numpy as np

from roicheck.checks.diagnosis.patterns import plural
from roicheck.core.model import Case, Target

_EXTENTS = {"row": "height", "column": "width", "slice": "depth"}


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


def own(case: Case) -> dict[str, bool]:
    """The operator's own facts."""
    return {words: bool(np.any(holds)) for words, holds in case.op.hints.facts(case).items()}
