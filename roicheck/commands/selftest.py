"""Testing the cases: does each known fault fail on at least one of them?"""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from roicheck.checks.verify import verify
from roicheck.commands.session import plan
from roicheck.core.faults import faults_of
from roicheck.core.model import Case, Fault, Store, Target
from roicheck.core.request import Request
from roicheck.core.results import Score
from roicheck.impls.base import Call
from roicheck.impls.harness import Harness
from roicheck.ops import target_named


def faulty(target: Target, fault: Fault) -> object:
    """A plug-in that is the reference but for one fault."""

    def kernel(state: dict[Any, Any], call: Call, into: Any, **given: Any) -> None:
        answer = fault.answer(target, call.case, target.rules(call.convention), full=False)
        first, *others = target.rounded(call.case, answer).values()
        first_into, *others_into = into if isinstance(into, tuple) else (into,)
        for buffer, result in zip(others_into, others, strict=True):
            buffer[...] = result
        if fault.store:
            fault.store(
                Store(first, first_into, {name: given[name] for name in target.inputs}, state)
            )
        else:
            first_into[...] = first

    return SimpleNamespace(**{target.name: partial(kernel, {})})


def survey(request: Request) -> list[tuple[Target, Fault, list[Case]]]:
    """Each fault to plant, with the cases that might catch it, the cheapest first."""
    cases: dict[Target, list[Case]] = {target_named(name): [] for name in request.ops}
    for target, entry in plan(request):
        cases.setdefault(target, []).append(entry.load())
    for found in cases.values():
        found.sort(key=lambda case: case.op.cost(case).work)
    return [
        (target, fault, found) for target, found in cases.items() for fault in faults_of(target)
    ]


def score(request: Request, target: Target, fault: Fault, cases: list[Case]) -> Score:
    missed = Score(target.name, fault.name, fault.kind, fault.summary)
    # Finite differences cost the most and are rarely the only check to fail, so they go last.
    cheap = tuple(name for name in request.checks if name != "finite_difference")
    dear = tuple(name for name in request.checks if name not in cheap)
    for checks in filter(None, (cheap, dear)):
        for case in cases:
            # A new plug-in for each case, so that the case catches the fault when run alone.
            impl = Harness(faulty(target, fault), fault.name, "cpu")
            result = verify(replace(request, checks=checks), impl, target, case, diagnose=False)
            if result.failed:
                return replace(missed, case=case.id, checks=tuple(result.failures))
    return missed
