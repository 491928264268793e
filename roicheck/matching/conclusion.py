"""Completing the diagnosis of a failure of `assert_matches`, on the inputs or on a probe."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from roicheck.checks.diagnosis.conclusion import conclude, revise_advice
from roicheck.checks.verify import verify
from roicheck.core import dtypes
from roicheck.core.dtypes import Arrays
from roicheck.core.results import Result
from roicheck.matching.diagnosis import Failure
from roicheck.matching.in_process import InProcess
from roicheck.matching.judge import Judge, Verdict
from roicheck.matching.operator import Described
from roicheck.matching.probes import VALUES, VIEWS
from roicheck.references.compare import identical

# These probes also bring out an error that any values have, and that a wide bound may have hidden.
_MAGNIFYING = ("signed", "last", "rising")
_LARGE = 0.1  # an error, relative to the largest value, that no float32 bound would have hidden
_MOST_BYTES = 2**27  # of a failure's arrays, beyond which no experiment is made


def diagnose(judge: Judge, verdict: Verdict) -> None:
    """Complete the diagnosis of a failure. That of a probe is cut down to one input first."""
    _isolate(judge, verdict)
    failure, probe = verdict.results[-1], verdict.probe
    if probe in VIEWS:
        failure.evidence = None  # the values are the caller's, so no change to them is why
    if not (probe or failure.gradient) and failure.evidence and failure.evidence.output:
        failure.notes += _same_bits(judge.described, failure)
    wrong = _wrong_values(judge, verdict)
    has_trigger = bool(probe) and _is_trigger(verdict)
    if causes := _staleness(verdict, judge.usual) or (wrong.causes() if wrong else []):
        failure.evidence = None
    conclude([*_own_pass(judge, verdict), failure])
    revise_advice(failure, partial(_passes_in, judge))
    failure.causes += causes
    failure.diagnosis += causes
    if not failure.causes:
        found = [*islice(_conditions(judge, wrong), 1)] if wrong else []
        found = found or ([*dict.fromkeys(wrong.places())] if wrong and not has_trigger else [])
        failure.conditions += found or [verdict.contrast] * has_trigger
        failure.diagnosis += found
    if probe:
        failure.diagnosis.insert(0, f"probe {probe}: {verdict.contrast}")
        domain = f" or domains={{{verdict.changed!r}: (low, high)}}" * (probe in VALUES)
        shares = (name for name in verdict.drawn if name in judge.redrawing.probabilities)
        failure.notes += [
            *(f"the rows of {name} still sum to 1, as the given ones do" for name in shares),
            f'the error has those as `inputs`, and probes="{probe}" tries no others',
            f'if the kernel is never given such input, say so: probes="no-{probe}"{domain}',
        ]
    failure.notes += judge.sides.notes


def _isolate(judge: Judge, verdict: Verdict) -> None:
    """Replace a probe's failure by one with new values in a single input, if there is one."""
    first, *others = verdict.drawn or [""]
    for name in verdict.drawn if others else ():
        is_special = name == first or VALUES[verdict.probe].is_for_all
        sides = judge.sides.holding(alone := {name: verdict.drawn[name]})
        described = judge.in_domain(sides, alone, verdict.probe * is_special)
        if described and (found := judge.probed(sides, described)) and found[-1].failed:
            verdict.results, verdict.sides, verdict.drawn = found, sides, alone
            verdict.changed = name
            verdict.given = verdict.given if is_special else "other values in {}"
            return
    verdict.given += " beside new values in the other inputs" * bool(others)


def _wrong_values(judge: Judge, verdict: Verdict) -> Failure | None:
    """The failure, if it has wrong values and is small enough for experiments."""
    evidence = verdict.results[-1].evidence
    if not (evidence and evidence.output) or evidence.nbytes > _MOST_BYTES:
        return None
    return Failure(evidence, verdict.sides, judge.capabilities(judge.described))


def _own_pass(judge: Judge, verdict: Verdict) -> list[Result]:
    """The pass on the caller's inputs, with which any cause of a probe's failure must agree."""
    failure, case = verdict.results[-1], judge.described.case
    if not (verdict.probe and failure.evidence):
        return []
    impl = InProcess(judge.sides, judge.capabilities(judge.described))
    request = replace(judge.request, checks=("reference",))
    own = verify(request, impl, case.op.targets[failure.gradient], case, alone=False)
    return [] if own.failed else [own]


def _conditions(judge: Judge, wrong: Failure) -> Iterator[str]:
    """What experiments show, the most telling first. Without probes, none calls the kernel."""
    if not VALUES.keys() & judge.probes:
        return iter(())
    case, is_gradient = wrong.evidence.case, wrong.evidence.target.gradient
    # Values that are far too large show in any sum, and ordinary ones if those saturate.
    draws = [judge.redrawing.drawn_alone(p, p not in judge.probes) for p in ("offset", "signed")]
    others = {name: [each[name] for each in draws] for name in draws[0]}
    for name in case.signature.output_gradients if is_gradient else ():
        others[name] = [dtypes.cast(100 + case.inputs[name], case.inputs[name].dtype)]
    others = {n: each for n, each in others.items() if each[0].shape == case.inputs[n].shape}
    return chain(wrong.needed_attributes(), wrong.unused_parts(others))


def _passes_in(judge: Judge, precision: str) -> bool:
    return not replace(judge, request=replace(judge.request, precision=precision)).verdict().failed


def _is_trigger(verdict: Verdict) -> bool:
    """True if a probe's values bring the fault about, and do not merely make it show."""
    evidence = verdict.results[-1].evidence
    if not (evidence and evidence.output):
        return True
    found = evidence.found
    if not np.isfinite(found.got).all():
        return True
    if verdict.probe not in _MAGNIFYING:
        return evidence.is_gross or not found.is_coarse
    is_large = found.max_error > _LARGE * np.abs(found.value).max()
    return bool(is_large) and not found.is_coarse and verdict.probe != "last"


def _staleness(failure: Verdict, earlier: Arrays) -> list[str]:
    """The cause of a failure whose wrong output is the one that the caller's inputs had."""
    evidence = failure.results[-1].evidence
    if not (failure.probe in VALUES and evidence and (name := evidence.output) in earlier):
        return []
    cause = (
        f"it returns the earlier result, as if {' and '.join(failure.drawn)} were cached or ignored"
    )
    return [cause] * identical(evidence.found.got, earlier[name])


def _same_bits(described: Described, failure: Result) -> list[str]:
    found = failure.evidence.comparisons
    own = {name: dtypes.as_parts(array) for name, array in described.outputs.items()}
    if not all(identical(found[name].got, own[name]) for name in found):
        return []
    return [
        f"the reference returns the same bits in {failure.dtype}: it loses precision or range "
        "there, or its result depends on the type"
    ]
