"""Testing the cases: does each known fault fail on at least one of them?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from roicheck.checks.verify import prepare, verify
from roicheck.commands.session import plan, targets
from roicheck.core.dtypes import as_parts
from roicheck.core.expected import Answer
from roicheck.core.hints import Fault, Store
from roicheck.core.implementation import Call, digest
from roicheck.core.model import Case, Target
from roicheck.core.request import CHECKS, Request
from roicheck.core.results import Score
from roicheck.core.variants import ORDINARY, VARIANTS
from roicheck.errors import InputError, Skip
from roicheck.fixtures import suites
from roicheck.mutants.input_variants import InputFault, input_faults
from roicheck.mutants.kernels import faults_of
from roicheck.runtime.harness import Harness

# A change this small may be rounding.
_NO_CHANGE = 1e-4
# The digests of each case's right outputs, which every fault is compared with.
_right_digests: WeakKeyDictionary[Case, dict[tuple[Request, Target], str]] = WeakKeyDictionary()


def faulty(target: Target, fault: Fault) -> object:
    """A plug-in that is the reference but for one fault."""

    def kernel(state: dict[Any, Any], call: Call, into: Any, **given: Any) -> None:
        case = fault.as_read(call.case, given) if isinstance(fault, InputFault) else call.case
        answer = fault.answer(target, case, target.rules(call.convention), full=False)
        results = target.rounded(case if call.padding else call.case, answer)
        filled = into if isinstance(into, tuple) else (into,)
        buffers = dict(zip(target.returned, filled, strict=True))
        buffers |= {output: given[name] for output, name in target.updates.items()}
        (result, buffer), *others = ((a, as_parts(buffers[name])) for name, a in results.items())
        for other, its_buffer in others:
            its_buffer[...] = other
        if fault.store:
            fixed = (name for name in call.target.inputs if name not in target.updates.values())
            inputs = {name: as_parts(given[name]) for name in fixed}
            fault.store(Store(result, buffer, inputs, state))
        else:
            buffer[...] = result

    # An input variant is tried only where a fault of that variant names it.
    return SimpleNamespace(ACCEPTS="many, huge, no-all", **{target.name: partial(kernel, {})})


def survey(request: Request) -> list[tuple[Target, Fault, list[Case]]]:
    """Each fault to plant, with the cases that might catch it, the cheapest first."""
    cases: dict[Target, list[Case]] = {target: [] for target in targets(request) if request.ops}
    for target, entry in plan(request):
        cases.setdefault(target, []).append(entry.load())
    for found in cases.values():
        found.sort(key=lambda case: case.op.reference.cost(case).work)
    faults = {target: _planted(request, target, found) for target, found in cases.items()}
    return [(target, fault, found) for target, found in cases.items() for fault in faults[target]]


def _planted(request: Request, target: Target, cases: list[Case]) -> list[Fault]:
    """The known faults, and those of the input variants that the request's checks could catch."""
    is_narrowed = request.dtype or request.cases or request.suite != "standard"
    has_all = set(CHECKS) <= set(request.checks) and not is_narrowed
    variants = {*request.checks, *(VARIANTS.keys() - {*ORDINARY} if has_all else ())}
    if has_all and not request.fixtures:
        variants.add("many")
    if request.suite == "huge":
        variants.add("huge")
    # Not every operator can be padded.
    tried = [case for case in cases if case.variants & {*ORDINARY}]
    padded = [padding for case in tried for padding in case.op.samples.paddings(case)]
    if not any(padding.is_often_long for padding in padded):
        variants.discard("many")
    if not padded:
        variants.discard("huge")
    known = () if request.suite == "huge" else _harmful(target)
    return [*known, *(fault for fault in input_faults(target) if fault.kind in variants)]


def _harmful(target: Target) -> Iterator[Fault]:
    """A target's known faults, less those that change no value in any of its standard cases."""
    faults = faults_of(target)
    rules = target.rules(target.op.reference.default_convention)
    doubtful = [fault for fault in faults if fault.may_be_harmless]
    for entry in suites.generated("standard", [target.op], seed=0) if doubtful else ():
        with suppress(Skip):
            right = target.answer(case := entry.load(), rules, full=False)
            doubtful = [f for f in doubtful if not _changes(f, target, case, rules, right)]
    return (fault for fault in faults if fault not in doubtful)


def _changes(fault: Fault, target: Target, case: Case, rules: Any, right: Answer) -> bool:
    if fault.store:
        return fault.shows_on(case, next(iter(right.values())).value)
    try:
        wrong = target.rounded(case, fault.answer(target, case, rules, full=False))
    except InputError:
        return False
    rounded = target.rounded(case, right)
    pairs = ((wrong[name].astype(float), array.astype(float)) for name, array in rounded.items())
    return not all(np.allclose(a, b, _NO_CHANGE, _NO_CHANGE, equal_nan=True) for a, b in pairs)


def score(request: Request, target: Target, fault: Fault, cases: list[Case]) -> Score:
    missed = Score(target.name, fault.name, fault.kind, fault.summary)
    if isinstance(fault, InputFault):
        return _score_variant(request, target, fault, cases) or missed

    cases = list(filter(fault.may_show_on, cases))

    def failures(checks: tuple[str, ...], case: Case) -> tuple[str, ...]:
        # A new plug-in each time, so that the case catches the fault when run alone.
        impl = Harness(faulty(target, fault), fault.name, "cpu")
        result = verify(replace(request, checks=checks), impl, target, case, diagnose=False)
        return tuple(result.failures)

    # Most faults show in the values. Finite differences cost the most, and are rarely needed.
    cheap = tuple(name for name in request.checks if name != "finite_difference")
    slow = tuple(name for name in request.checks if name not in cheap)
    of_values = ("reference",) if "reference" in cheap and not fault.store else ()
    for tried, among, reported in (
        (of_values, _affected(request, target, fault, cases), cheap),
        (cheap, cases, cheap),
        (slow, cases, slow),
    ):
        if tried and (case := next((case for case in among if failures(tried, case)), None)):
            return replace(missed, case=case.id, checks=failures(reported, case))
    return missed


def _affected(request: Request, target: Target, fault: Fault, cases: list[Case]) -> Iterator[Case]:
    """Leave out the cases in which a fault changes no bit, at far less cost than verifying them."""
    impl = Harness(faulty(target, fault), fault.name, "cpu")
    for case in cases:
        with suppress(Skip, InputError):
            trial = prepare(request, impl, target, case)
            rules = trial.target.rules(trial.convention)
            wrong = fault.answer(trial.target, trial.case, rules, full=False)
            known, key = _right_digests.setdefault(case, {}), (request, target)
            known[key] = known.get(key) or digest(trial.right_outputs())
            if digest(trial.target.rounded(trial.case, wrong)) == known[key]:
                continue
        yield case


def _score_variant(
    request: Request, target: Target, fault: InputFault, cases: list[Case]
) -> Score | None:
    """Score an input variant's fault, by its own check alone, on cases that a run would try."""
    impl = Harness(faulty(target, fault), fault.name, "cpu")
    named = (fault.kind,)
    for case in cases:
        is_tried = fault.kind in (*request.checks, *case.variants)
        if is_tried and verify(replace(request, checks=named), impl, target, case, False).failed:
            return Score(target.name, fault.name, fault.kind, fault.summary, case.id, named)
    return None
