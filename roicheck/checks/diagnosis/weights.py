"""The weights that a kernel really applies to make one element, found by probing it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import Call, Crash, Implementation, Malformed
from roicheck.core.model import Case
from roicheck.core.results import Weight
from roicheck.errors import InputError, Skip

_MOST_TERMS, _MOST_CALLS, _MOST_WORK = 20, 160, 2e6

Element = Callable[[Array], float]  # one output element, as a function of one input


def probe(evidence: Evidence, impl: Implementation) -> list[Weight]:
    """The weights behind the worst element, if it is a short weighted sum of one input."""
    target, case, convention = evidence.target, evidence.case, evidence.convention
    if evidence.work > _MOST_WORK or evidence.has_wrong_nan:
        return []

    def kernel(case: Case) -> Arrays:
        return impl.call(Call(target, case, convention)).outputs

    names = target.signature.output_gradients if target.gradient else target.signature.inputs
    for name in (name for name in names if target.signature.tensors[name].is_data):
        own = partial(_element, evidence, name, partial(target.compute, convention=convention))
        found, at, array = evidence.found, evidence.worst, case.inputs[name]
        try:
            right = _weights(own, array, float(found.value[at]))
            theirs = partial(_element, evidence, name, kernel)
            got = right is not None and _weights(theirs, array, float(found.got[at]))
        except (Skip, Crash, Malformed, InputError):
            return []  # a folder of dumps, for one, has only the calls that were exported
        if right is not None and isinstance(got, dict):
            return [
                Weight(name, _index(flat, array), got.get(flat, 0.0), right.get(flat, 0.0))
                for flat in sorted(got.keys() | right.keys())
            ]
    return []


def table(weights: list[Weight]) -> str:
    """Format the weights as one entry of a diagnosis."""
    name = weights[0].input
    places = [f"{name}{list(weight.at)}" for weight in weights]
    width = max(map(len, places))
    rows = (
        f"{place:{width}} {w.got:10.5g} {w.expected:10.5g}"
        + "  differs" * (abs(w.got - w.expected) > 1e-5 * abs(w.expected))
        for place, w in zip(places, weights, strict=True)
    )
    sums = (f"{sum(column):10.5g}" for column in list(zip(*weights, strict=True))[2:])
    heading = f"the weights that make the worst element from {name}:"
    columns = f"{'':{width}} {'kernel':>10} {'right':>10}"
    return "\n".join([heading, columns, *rows, f"{'sum':{width}} {' '.join(sums)}"])


def _index(flat: int, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, array.shape)))


def _element(
    evidence: Evidence, name: str, compute: Callable[[Case], Arrays], value: Array
) -> float:
    assert evidence.output
    outputs = compute(evidence.case.with_inputs(**{name: value}))
    return float(outputs[evidence.output][evidence.worst])


def _weights(element: Element, array: Array, value: float) -> dict[int, float] | None:
    """The nonzero weights by flat index, or None if they do not account for `value`."""
    slack = 1e-2 if array.itemsize == 2 else 1e-4
    if not np.isclose(element(-2 * array), -2 * value, rtol=slack, atol=0):
        return None
    weights: dict[int, float] = {}
    pending = [range(array.size)]
    for _ in range(_MOST_CALLS):
        if not pending or len(weights) > _MOST_TERMS:
            break
        ones = np.zeros(array.size, array.dtype)
        ones[(part := pending.pop()).start : part.stop] = 1
        if response := element(ones.reshape(array.shape)):
            weights |= {part.start: response} if len(part) == 1 else {}
            pending += _halves(part)
    terms = np.array([weight * float(array.flat[flat]) for flat, weight in weights.items()])
    accounts = abs(terms.sum() - value) <= slack * np.abs(terms).sum()
    return weights if accounts and not pending else None


def _halves(part: range) -> Iterator[range]:
    if len(part) > 1:
        yield from (part[: len(part) // 2], part[len(part) // 2 :])
