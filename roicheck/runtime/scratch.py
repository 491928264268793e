"""How a kernel says which of its inputs it may overwrite."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from roicheck.core.model import Target
from roicheck.errors import InputError, unknown


def parse_scratch(declared: Any, targets: Sequence[Target]) -> dict[str, frozenset[str]]:
    """Parse SCRATCH into the inputs that each kernel may overwrite.

    `declared` is a list of names, as in "x, grad_out", or a map from kernels to such lists. The
    entry of an operator holds for its gradient too.
    """
    found: dict[str, set[str]] = {target.name: set() for target in targets}
    for key, words in declared.items() if isinstance(declared, Mapping) else [(None, declared)]:
        chosen = [target for target in targets if key in (None, target.name, target.op.name)]
        if key and not chosen:
            raise unknown("kernel in SCRATCH", str(key), found)
        # A name may be meant for a gradient that this run does not have.
        possible = [each for target in chosen for each in target.op.targets]
        for word in _words(words):
            if word != "grad_out" and not any(target.inputs_called(word) for target in possible):
                known = (name for target in possible for name in target.inputs)
                raise unknown("input to use as scratch", word, known)
            for target in chosen:
                found[target.name].update(target.inputs_called(word))
    return {name: frozenset(inputs) for name, inputs in found.items() if inputs}


def _words(names: Any) -> list[str]:
    if isinstance(names, str):
        return names.replace(",", " ").split()
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise InputError('scratch must name inputs, as in "x, grad_out"')
    return list(names)
