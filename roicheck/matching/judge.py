"""Judging a kernel on the caller's inputs, and then on each probe."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from roicheck.checks.diagnosis.conclusion import conclude, revise_advice
from roicheck.checks.verify import verify
from roicheck.core import dtypes
from roicheck.core.dtypes import Arrays
from roicheck.core.implementation import Capabilities
from roicheck.core.model import Target
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.declare.patterns import acts_as_a_mask
from roicheck.errors import InputError
from roicheck.matching.arguments import Sides
from roicheck.matching.diagnosis import Failure
from roicheck.matching.in_process import InProcess, is_like
from roicheck.matching.operator import Described, describe
from roicheck.matching.probes import VALUES, VIEWS, Redrawing
from roicheck.references.compare import identical
from roicheck.references.estimation.spread import typical
from roicheck.runtime.scratch import parse_scratch

# These probes also bring out an error that any values have, and that a wide bound may have hidden.
_MAGNIFYING = ("signed", "last", "rising")
_LARGE = 0.1  # an error, relative to the largest value, that no float32 bound would have hidden
_MOST_BYTES = 2**27  # of a failure's arrays, beyond which no experiment is made


@dataclass
class Verdict:
    """The results of one set of inputs: the forward's and, if that passes, the gradient's."""

    results: list[Result]
    sides: Sides
    probe: str = ""
    given: str = ""  # what the probe gives the kernel, with {} for `changed`
    changed: str = ""  # the first input that it redraws, or those that it makes views
    drawn: Arrays = field(default_factory=dict)  # the probe's values
    notes: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.results[-1].failed

    @property
    def contrast(self) -> str:
        return f"it is right on the given inputs, but not on {self.given.format(self.changed)}"


@dataclass(frozen=True)
class Judge:
    request: Request
    sides: Sides
    described: Described
    redrawing: Redrawing
    probes: list[str]
    name: str
    scratch: Any
    usual: Arrays = field(default_factory=dict)  # the kernel's outputs on the caller's inputs

    def verdict(self) -> Verdict:
        """The first failure, or else the verdict on the caller's inputs."""
        __tracebackhide__ = True
        impl = InProcess(self.sides, self._capabilities(self.described))
        own = Verdict(self._results(impl), self.sides)
        self.usual.update(impl.outputs)
        for probe in () if own.failed else self.probes:
            attempts = self._viewed(probe) if probe in VIEWS else self._redrawn(probe)
            found = [*attempts]
            if failure := next((each for each in reversed(found) if each.failed), None):
                return failure
            if not any(each.results[0].status == "pass" for each in found):
                reasons = (note for each in found for note in each.results[0].notes)
                if reason := next(reasons, ""):
                    own.notes.append(f"the probe {probe} was left out: {reason}")
                elif probe != "masked":
                    own.notes.append(f"the probe {probe} does not suit the reference or the inputs")
        return own

    def diagnose(self, verdict: Verdict) -> None:
        """Complete the diagnosis of a failure. That of a probe is cut down to one input first."""
        self._isolate(verdict)
        failure, probe = verdict.results[-1], verdict.probe
        if probe in VIEWS:
            failure.evidence = None  # the values are the caller's, so no change to them is why
        if not (probe or failure.gradient) and failure.evidence and failure.evidence.output:
            failure.notes += _same_bits(self.described, failure)
        wrong = self._wrong_values(verdict)
        has_trigger = bool(probe) and _is_trigger(verdict)
        if causes := _staleness(verdict, self.usual) or (wrong.causes() if wrong else []):
            failure.evidence = None
        conclude([*self._own_pass(verdict), failure])
        revise_advice(failure, self._passes_in)
        failure.causes += causes
        failure.diagnosis += causes
        if not failure.causes:
            found = [*islice(self._conditions(wrong), 1)] if wrong else []
            found = found or ([*dict.fromkeys(wrong.places())] if wrong and not has_trigger else [])
            failure.conditions += found or [verdict.contrast] * has_trigger
            failure.diagnosis += found
        if probe:
            failure.diagnosis.insert(0, f"probe {probe}: {verdict.contrast}")
            domain = f" or domains={{{verdict.changed!r}: (low, high)}}" * (probe in VALUES)
            shares = (name for name in verdict.drawn if name in self.redrawing.probabilities)
            failure.notes += [
                *(f"the rows of {name} still sum to 1, as the given ones do" for name in shares),
                f'the error has those as `inputs`, and probes="{probe}" tries no others',
                f'if the kernel is never given such input, say so: probes="no-{probe}"{domain}',
            ]
        failure.notes += self.sides.notes

    def _isolate(self, verdict: Verdict) -> None:
        """Replace a probe's failure by one with new values in a single input, if there is one."""
        first, *others = verdict.drawn or [""]
        for name in verdict.drawn if others else ():
            is_special = name == first or VALUES[verdict.probe].is_for_all
            sides = self.sides.holding(alone := {name: verdict.drawn[name]})
            described = self._in_domain(sides, alone, verdict.probe * is_special)
            if described and (found := self._probed(sides, described)) and found[-1].failed:
                verdict.results, verdict.sides, verdict.drawn = found, sides, alone
                verdict.changed = name
                verdict.given = verdict.given if is_special else "other values in {}"
                return
        verdict.given += " beside new values in the other inputs" * bool(others)

    def _wrong_values(self, verdict: Verdict) -> Failure | None:
        """The failure, if it has wrong values and is small enough for experiments."""
        evidence = verdict.results[-1].evidence
        if not (evidence and evidence.output) or evidence.nbytes > _MOST_BYTES:
            return None
        return Failure(evidence, verdict.sides, self._capabilities(self.described))

    def _own_pass(self, verdict: Verdict) -> list[Result]:
        """The pass on the caller's inputs, with which any cause of a probe's failure must agree."""
        failure, case = verdict.results[-1], self.described.case
        if not (verdict.probe and failure.evidence):
            return []
        impl = InProcess(self.sides, self._capabilities(self.described))
        request = replace(self.request, checks=("reference",))
        own = verify(request, impl, case.op.targets[failure.gradient], case, alone=False)
        return [] if own.failed else [own]

    def _conditions(self, wrong: Failure) -> Iterator[str]:
        """What experiments show, the most telling first. Without probes, none calls the kernel."""
        if not VALUES.keys() & self.probes:
            return iter(())
        case, is_gradient = wrong.evidence.case, wrong.evidence.target.gradient
        # Values that are far too large show in any sum, and ordinary ones if those saturate.
        draws = [self.redrawing.drawn_alone(p, p not in self.probes) for p in ("offset", "signed")]
        others = {name: [each[name] for each in draws] for name in draws[0]}
        for name in case.signature.output_gradients if is_gradient else ():
            others[name] = [dtypes.cast(100 + case.inputs[name], case.inputs[name].dtype)]
        others = {n: each for n, each in others.items() if each[0].shape == case.inputs[n].shape}
        return chain(wrong.needed_attributes(), wrong.unused_parts(others))

    def _passes_in(self, precision: str) -> bool:
        return (
            not replace(self, request=replace(self.request, precision=precision)).verdict().failed
        )

    def _redrawn(self, probe: str) -> Iterator[Verdict]:
        """Try other values. If the reference has no answer to them, try milder ones."""
        for cautiously in (False, True):
            if not (drawn := self.redrawing.drawn(probe, cautiously)):
                return
            sides = self.sides.holding(drawn)
            described = self._in_domain(sides, drawn, probe)
            if described and (found := self._probed(sides, described)):
                given = VALUES[probe].description + " in {}"
                given += ", scaled to the range of the given ones" * cautiously
                yield Verdict(found, sides, probe, given, next(iter(drawn)), drawn)
                return
            if probe == "masked":
                return

    def _viewed(self, probe: str) -> Iterator[Verdict]:
        """Try all arrays as views. If the kernel refuses or fails that, try each alone."""
        names = [*self.sides.arguments.arrays, *self.described.case.signature.output_gradients]
        for some in (names, *([name] for name in names if names[1:])):
            sides = self.sides.viewing(dict.fromkeys(some, VIEWS[probe]))
            if not (found := self._probed(sides, self.described)):
                continue
            given = f"the same values, in a {probe} view of {{}}"
            yield Verdict(found, sides, probe, given, ", ".join(some))
            is_clear = all(result.status == "pass" for result in found)
            if is_clear if some is names else found[-1].failed:
                return

    def _in_domain(self, sides: Sides, drawn: Arrays, probe: str) -> Described | None:
        with suppress(InputError):
            described = describe(self.described.case.op.name, sides, self.described.case)
            usual, now = self.described.outputs, described.outputs
            if probe == "masked":
                name, masked = next(iter(drawn.items()))
                unmasked = sides.holding({name: np.where(np.isinf(masked), 1, masked)})
                before = describe("", unmasked).outputs
                return described if acts_as_a_mask(masked, before, now) else None
            if usual.keys() == now.keys() and _is_as_finite(now, usual):
                return described
        return None

    def _probed(self, sides: Sides, described: Described) -> list[Result]:
        """The results on a probe, or none if it cannot count against the kernel.

        It cannot if a right value is not finite, or the reference as it is would fail there too.
        """
        case, capabilities = described.case, self._capabilities(described)
        kernel = InProcess(sides, capabilities, may_refuse=True)
        itself = InProcess(sides.of_reference(), capabilities, may_refuse=True)
        results = []
        for target in case.op.targets:
            request = self._on_a_probe(target)
            # A view needs no short cut, since its bound is known.
            if not sides.views and is_like(kernel, itself, target, case):
                results.append(Result(target.name, case.id, "", "cpu", self.name, "", "pass"))
                continue
            try:
                result = verify(request, kernel, target, case, alone=False, keep=True)
                if result.failed and verify(request, itself, target, case, diagnose=False).failed:
                    return []
            except InputError:
                return []
            result.loosened = str(self.request.tolerance())
            results.append(result)
            if result.failed and target.gradient:
                right = {name: each.value for name, each in result.evidence.comparisons.items()}
                return results if _is_as_finite(right, {}) else []
            if result.status != "pass":
                break
            conclude([result])
        return results

    def _on_a_probe(self, target: Target) -> Request:
        """The request for a probe, on which a whole output may vanish, as a saturated one does.

        What is left then counts for nothing, if it is lost in the rounding of an ordinary value.
        """
        usual = (self.usual.get(name) for name in target.output_names)
        sizes = [
            float(np.finfo(dtypes.working(array.dtype)).eps) * typical(array)
            for array in usual
            if array is not None and dtypes.is_real(array.dtype)
        ]
        atol = self.request.atol + min(sizes, default=0)
        return replace(self.request, checks=("reference", "memory"), atol=atol)

    def _results(self, impl: InProcess) -> list[Result]:
        __tracebackhide__ = True
        request, case, results = self.request, self.described.case, []
        for target in case.op.targets:
            results.append(result := verify(request, impl, target, case, alone=False, keep=True))
            if result.status != "pass":
                break
            conclude([result])
        return results

    def _capabilities(self, described: Described) -> Capabilities:
        targets = described.case.op.targets
        scratch = parse_scratch(self.scratch, targets)
        return Capabilities(self.name, "cpu", tuple(t.name for t in targets), scratch=scratch)


def _is_as_finite(outputs: Mapping[str, Any], usual: Arrays) -> bool:
    def lost(arrays: Mapping[str, Any]) -> int:
        return sum(int(np.count_nonzero(~np.isfinite(array))) for array in arrays.values())

    return lost(outputs) <= lost(usual)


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
