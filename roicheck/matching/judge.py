"""Judging a kernel on the caller's inputs, and then on each probe."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from roicheck.checks.diagnosis.conclusion import conclude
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
from roicheck.matching.in_process import InProcess, alike
from roicheck.matching.operator import Described, describe
from roicheck.matching.probes import VALUES, VIEWS, Redrawing
from roicheck.references.estimation.spread import typical
from roicheck.runtime.scratch import parse_scratch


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
        impl = InProcess(self.sides, self.capabilities(self.described))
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

    def _redrawn(self, probe: str) -> Iterator[Verdict]:
        """Try other values. If the reference has no answer to them, try milder ones."""
        for cautiously in (False, True):
            if not (drawn := self.redrawing.drawn(probe, cautiously)):
                return
            sides = self.sides.holding(drawn)
            described = self.in_domain(sides, drawn, probe)
            if described and (found := self.probed(sides, described)):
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
            if not (found := self.probed(sides, self.described)):
                continue
            given = f"the same values, in a {probe} view of {{}}"
            yield Verdict(found, sides, probe, given, ", ".join(some))
            is_clear = all(result.status == "pass" for result in found)
            if is_clear if some is names else found[-1].failed:
                return

    def in_domain(self, sides: Sides, drawn: Arrays, probe: str) -> Described | None:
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

    def probed(self, sides: Sides, described: Described) -> list[Result]:
        """The results on a probe, or none if it cannot count against the kernel.

        It cannot if a right value is not finite, or the reference as it is would fail there too.
        """
        case, capabilities = described.case, self.capabilities(described)
        kernel = InProcess(sides, capabilities, may_refuse=True)
        itself = InProcess(sides.of_reference(), capabilities, may_refuse=True)
        # A view needs no short cut, since its bound is known.
        results, clear = [], [] if sides.views else alike(kernel, itself, case)
        for target in case.op.targets:
            if target in clear:
                results.append(Result(target.name, case.id, "", "cpu", self.name, "", "pass"))
                continue
            request = self._on_a_probe(target)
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
        return replace(self.request, atol=atol)

    def _results(self, impl: InProcess) -> list[Result]:
        __tracebackhide__ = True
        request, case, results = self.request, self.described.case, []
        for target in case.op.targets:
            results.append(result := verify(request, impl, target, case, alone=False, keep=True))
            if result.status != "pass":
                break
            conclude([result])
        return results

    def capabilities(self, described: Described) -> Capabilities:
        targets = described.case.op.targets
        scratch = parse_scratch(self.scratch, targets)
        return Capabilities(self.name, "cpu", tuple(t.name for t in targets), scratch=scratch)


def _is_as_finite(outputs: Mapping[str, Any], usual: Arrays) -> bool:
    def lost(arrays: Mapping[str, Any]) -> int:
        return sum(int(np.count_nonzero(~np.isfinite(array))) for array in arrays.values())

    return lost(outputs) <= lost(usual)
