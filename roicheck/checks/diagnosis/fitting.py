"""Hypotheses with a number in them, which is fitted to one case and then tested on the others."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, permutations
from typing import Literal

import numpy as np

from roicheck.checks.diagnosis.evidence import Evidence, Hypothesis
from roicheck.checks.diagnosis.facts import sizes
from roicheck.checks.diagnosis.hypotheses import AS_IF, by_summary, setting
from roicheck.checks.diagnosis.patterns import number, plural
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import affine, with_input

Formula = Callable[[dict[str, float]], float]

FITTED = "fitted"  # the kind of a fault whose number has too many digits to trust on one case
_SAME = 1e-4  # two fitted numbers that are this close, relatively, are one
_ROUGHLY = 1e-2  # how far a rounded number may be from a fitted one
_SECANT_STEPS = 8
_OF_ONE_SIZE: dict[str, Callable[[float], float]] = {
    "{0}": lambda n: n,
    "1/{0}": lambda n: 1 / n,
    "√{0}": math.sqrt,
    "1/√{0}": lambda n: n**-0.5,
    "{0}²": lambda n: n * n,
    "1/{0}²": lambda n: n**-2.0,
    "({0} − 1)/{0}": lambda n: (n - 1) / n,
    "{0}/({0} − 1)": lambda n: n / (n - 1),
    "√(({0} − 1)/{0})": lambda n: math.sqrt((n - 1) / n),
}


@dataclass(frozen=True)
class _Constant:
    """The formula of a plain number."""

    value: float

    def __call__(self, _: dict[str, float]) -> float:
        return self.value


def of_outputs(evidence: Evidence) -> Iterator[Hypothesis]:
    """Hypotheses that alter only the outputs, and so need no run of the reference."""
    faults = chain(_multiples(evidence), _constants(evidence), _truncated_loops(evidence))
    return by_summary(AS_IF, faults)


def of_inputs(evidence: Evidence) -> Iterator[Hypothesis]:
    """Hypotheses that shift or scale an input, or fix or scale an attribute."""
    op, case = evidence.target.op, evidence.case
    if not dtypes.is_real(evidence.found.got.dtype):
        return
    faults: list[Fault] = []
    for attribute in op.signature.attributes:
        name, start = attribute.name, case.attrs[attribute.name]
        if attribute.kind is float and start:
            for value in _solved(evidence, partial(_fixed, name), start, start / 100):
                faults += [_fixed(name, rounded) for rounded in _roundings(value, _ROUGHLY)]
                faults += [_scaled(name, *factor) for factor in _factors(value / start, case)]
    for name in (name for name, tensor in op.signature.inputs.items() if tensor.is_real):
        for shift in _solved(evidence, partial(_shifted, name), 0, 0.01):
            faults += [_shifted(name, rounded) for rounded in _roundings(shift, _ROUGHLY)]
        for value in _solved(evidence, partial(_multiplied_by, name), 1, 0.01):
            faults += [_multiplied(name, *factor) for factor in _factors(value, case)]
    yield from by_summary(AS_IF, faults)


def _fixed(name: str, value: float) -> Fault:
    return Fault("", _kind(value), f"{name} is always {number(value)}", before=setting(name, value))


def _scaled(name: str, words: str, factor: Formula) -> Fault:
    def before(case: Case) -> Case:
        return case.with_attrs(**{name: (case.attrs[name] or 0) * factor(_quantities(case))})

    return Fault("", _kind_of(factor), f"{name} is multiplied by {words}", before=before)


def _shifted(name: str, shift: float) -> Fault:
    before = with_input(name, partial(affine, ..., 1, shift))
    return Fault("", _kind(shift), f"{number(shift)} is added to {name}", before=before)


def _multiplied(name: str, words: str, factor: Formula) -> Fault:
    def before(case: Case) -> Case:
        return with_input(name, partial(affine, ..., factor(_quantities(case)), 0))(case)

    return Fault("", _kind_of(factor), f"{name} is multiplied by {words}", before=before)


def _multiplied_by(name: str, factor: float) -> Fault:
    return _multiplied(name, "", lambda _: factor)


def _solved(
    evidence: Evidence, fault_at: Callable[[float], Fault], start: float, step: float
) -> Iterator[float]:
    """Find by the secant method the number, if any, with which a fault removes the error."""
    assert evidence.output
    got = evidence.found.got.astype(np.float64).ravel()
    at, left = start, got - evidence.found.value.ravel()
    error = np.linalg.norm(left)
    for turn in range(_SECANT_STEPS):
        values = evidence.predict(fault_at(at + step), evidence.convention)
        if not values:
            return
        now = got - values[evidence.output].ravel()
        derivative = (left - now) / step
        at, left, step = at + step, now, float(derivative @ now / (derivative @ derivative))
        if not math.isfinite(step) or (turn > 1 and np.linalg.norm(left) > error / 2):
            return
        if abs(step) < 1e-6 * abs(at):
            break
    if np.linalg.norm(left) < error / 20:
        yield at + step


def _roundings(value: float, within: float = _SAME) -> list[float]:
    """Roundings of `value` that stay `within` that share of it, with the fewest digits first."""
    near = (float(f"{value:.{digits}g}") for digits in (1, 2, 3, 4, 7))
    return [n for n in dict.fromkeys(near) if abs(n - value) <= within * abs(value)]


def _fault(evidence: Evidence, summary: str, after: Callable[[Case, Array], Array]) -> Fault:
    only: Literal["forward", "gradient"] = "gradient" if evidence.target.gradient else "forward"
    return Fault("", "", summary, only, after=after, output=evidence.output)


def _multiples(evidence: Evidence) -> Iterator[Fault]:
    found, name = evidence.found, evidence.output
    informative = found.wrong & (found.value != 0)
    ratios = found.got[informative].astype(np.float64) / found.value[informative]
    ratio = float(np.median(ratios)) if ratios.size else 0.0
    if not ratio or not math.isfinite(ratio) or np.mean(np.abs(ratios / ratio - 1) < 0.01) < 0.5:
        return

    def times(formula: Formula, case: Case, value: Array) -> Array:
        return value * formula(_quantities(case))

    for words, formula in _factors(ratio, evidence.case):
        fault = _fault(evidence, f"{name} is multiplied by {words}", partial(times, formula))
        yield replace(fault, kind=_kind_of(formula))


def _kind(value: float) -> str:
    """FITTED, unless the number is as round as one that a program would hold."""
    return "" if value == float(f"{value:.1g}") or value % 0.25 == 0 else FITTED


def _kind_of(factor: Formula) -> str:
    return _kind(factor.value) if isinstance(factor, _Constant) else ""


def _factors(value: float, case: Case) -> Iterator[tuple[str, Formula]]:
    """The candidates for a factor: constants, and formulas of the sizes and attributes."""
    for constant in _roundings(value):
        yield number(constant), _Constant(constant)
    for words, formula in _formulas(known := _quantities(case)):
        with suppress(ArithmeticError, ValueError):
            if math.isclose(formula(known), value, rel_tol=_SAME):
                yield words, formula


def _quantities(case: Case) -> dict[str, float]:
    floats = {name: value for name, value in case.attrs.items() if type(value) is float}
    return {f"({n})" if " " in n else n: value for n, value in (sizes(case) | floats).items()}


def _formulas(known: dict[str, float]) -> Iterator[tuple[str, Formula]]:
    for words, function in _OF_ONE_SIZE.items():
        for a in known:
            yield words.format(a), partial(lambda f, a, q: f(abs(q[a])), function, a)
    for a, b in permutations(known, 2):
        yield f"{a}/{b}", partial(lambda a, b, q: q[a] / q[b], a, b)
        if a < b:
            yield f"{a}·{b}", partial(lambda a, b, q: q[a] * q[b], a, b)
            yield f"1/({a}·{b})", partial(lambda a, b, q: 1 / (q[a] * q[b]), a, b)


def _constants(evidence: Evidence) -> Iterator[Fault]:
    """Faults that add an offset, replace one value by another, or clamp the output."""
    found, name = evidence.found, evidence.output
    got, right = (array[found.wrong].astype(np.float64) for array in (found.got, found.value))
    offset = float(np.median(got - right))
    if math.isfinite(offset) and np.ptp(got - right) <= abs(offset) / 100:
        for shift in _roundings(offset, _ROUGHLY):
            add = partial(lambda shift, case, value: value + shift, shift)
            fault = _fault(evidence, f"{number(shift)} is added to {name}", add)
            yield replace(fault, kind=_kind(shift))
    if (got != got[0]).any():
        return
    limit, words = float(got[0]), number(got[0])
    if np.ptp(right) == 0:
        old = float(right[0])
        swap = partial(lambda case, value: np.where(value == old, limit, value))
        yield _fault(evidence, f"{name} holds {words} wherever {number(old)} is right", swap)
    if (right < limit).all():
        summary = f"{name} cannot be below {words}, like a maximum that starts there"
        yield from _limited(evidence, summary, partial(np.maximum, limit))
    if (right > limit).all():
        summary = f"{name} cannot be above {words}"
        yield from _limited(evidence, summary, partial(np.minimum, limit))


def _limited(evidence: Evidence, summary: str, clamp: Callable[[Array], Array]) -> Iterator[Fault]:
    """A clamp fault, and its gradient form, in which a clamped output contributes nothing."""
    yield _fault(evidence, summary, lambda case, value: clamp(value))
    op, output = evidence.target.op, evidence.output
    for name in (name for name, of in op.signature.output_gradients.items() if of == output):

        def before(case: Case, name: str = name) -> Case:
            out = evidence.target.compute(case, evidence.convention)[output or ""]
            return case.with_inputs(**{name: case.inputs[name] * (clamp(out) == out)})

        yield Fault("", "", summary, "gradient", before=before)


def _truncated_loops(evidence: Evidence) -> Iterator[Fault]:
    """Faults that leave an output zero or unwritten from some index on."""
    found, name = evidence.found, evidence.output
    assert name
    fill = found.got[evidence.worst]
    if fill != 0 and not evidence.unwritten:
        return
    axes = evidence.target.signature.axes(evidence.case, name)
    for axis, noun in (*enumerate(axes), (None, "element")):
        wrong = found.wrong.ravel() if axis is None else np.moveaxis(found.wrong, axis, 0)
        first = int(wrong.reshape(len(wrong), -1).any(1).argmax())
        for words, stop in _stops(noun, first, len(wrong)):
            after = partial(_filled, axis, stop, fill)
            yield _fault(evidence, f"{name} is not computed for {words}", after)


def _stops(noun: str, first: int, size: int) -> Iterator[tuple[str, Callable[[int], int]]]:
    """The rules by which a loop would stop at `first`, or at zeros just before it."""
    if first == size - 1:
        yield f"the last {noun}", lambda size: max(size - 1, 0)
    for block in (
        2**power for power in range(1, 11) if first - 8 < size >> power << power <= first
    ):
        words = f"the {plural(noun)} after the last full group of {block:,}"
        yield words, partial(lambda block, size: size // block * block, block)
    for cap in dict.fromkeys([1 << max(first.bit_length() - 1, 0), first] if first else []):
        words = f"any {noun} but the first" + f" {cap:,}" * (cap > 1)
        yield words, partial(min, cap)


def _filled(
    axis: int | None, stop: Callable[[int], int], fill: float, case: Case, value: Array
) -> Array:
    value = value.copy()
    along = value.reshape(-1) if axis is None else np.moveaxis(value, axis, 0)
    along[stop(len(along)) :] = fill
    return value
