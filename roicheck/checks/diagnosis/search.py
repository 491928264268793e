"""Finding the suspects that account for one kernel's failures, and for its passes too."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from roicheck.checks.diagnosis import fitting
from roicheck.checks.diagnosis.evidence import Evidence, Suspect
from roicheck.checks.diagnosis.suspects import AS_IF, both, by_summary, listed, unlisted, variations
from roicheck.core.hints import Fault

# A cause must reproduce this share of the failures that it can be tried on, and predict hardly any
# failure that did not happen. The rest is left for rounding that differs from the suspect's.
_NEARLY_ALL, _HARDLY_ANY = 0.85, 0.1
# With fewer mistakes than this to reproduce, and few passes to agree with, a fit may be chance.
_ENOUGH_MISTAKES, _ENOUGH_PASSES = 4, 10

# In units of the reference's work, of which 1e9 take about a second. Counting that rather than
# time gives the same diagnosis on every machine.
_BUDGET, _CALL, _LIGHT, _HEAVY = 4e9, 1e6, 1e7, 2e8
_PER_ELEMENT = 10  # to alter an output and compare it
_WITNESSES, _FIRST_OF_PAIRS, _MOST_RIVALS = 3, 4, 3

Source = Callable[[Evidence], Iterable[Suspect]]


@dataclass
class Support:
    """How a suspect fares on a kernel's cases."""

    suspect: Suspect
    explained: list[Evidence] = field(default_factory=list)
    missed: int = 0  # failures that it does not reproduce
    agreed: int = 0  # passes that it would pass too
    contradicted: int = 0

    @property
    def covers(self) -> bool:
        return len(self.explained) >= max(_NEARLY_ALL * (len(self.explained) + self.missed), 1)

    @property
    def is_refuted(self) -> bool:
        return self.contradicted > _HARDLY_ANY * len(self.explained)

    @property
    def is_slight(self) -> bool:
        mistakes = sum(evidence.weight for evidence in self.explained)
        if self.suspect.conventions or mistakes >= _ENOUGH_MISTAKES:
            return False
        return not mistakes or self.agreed < _ENOUGH_PASSES

    @property
    def is_void(self) -> bool:
        """Whether it reproduces only what almost any fault could: a constant, or nothing."""
        return self.is_slight and all(e.unwritten or not e.weight for e in self.explained)

    @property
    def is_convincing(self) -> bool:
        return self.covers and not self.is_refuted and not self.is_slight

    @property
    def is_flawless(self) -> bool:
        """Whether it is not worth looking for a better one."""
        return self.is_convincing and self.missed + self.contradicted <= len(self.explained) / 25


class Search:
    """Suspects are screened on a few telling failures, and those that fit are tried on the rest."""

    def __init__(self, failures: Sequence[Evidence], passes: Sequence[Evidence]) -> None:
        self._failures = sorted(failures, key=lambda e: (e.work > _LIGHT, e.case.id))
        self._passes = sorted((e for e in passes if e.work <= _HEAVY), key=lambda e: e.work)
        self._supports: dict[str, Support] = {}
        self._near: dict[str, tuple[float, Suspect]] = {}
        self._budget = _BUDGET

    def run(self, first: Iterable[Suspect] = (), until: str = "") -> list[Support]:
        """The best first. `first` are suspects of the operator's other kernel.

        Once the verdict `until` fits, the less likely stages are left out.
        """
        known = list(first)
        stages: tuple[Source, ...] = (
            lambda witness: chain(known, listed(witness)),
            lambda witness: chain(fitting.of_outputs(witness), variations(witness)),
            lambda witness: fitting.of_inputs(witness) if witness.work <= _LIGHT else (),
        )
        for stage in stages:
            for witness in witnesses(self._failures)[:_WITNESSES]:
                for suspect in stage(witness):
                    self._try(suspect, witness)
                if self._flawless or until in self._supports:
                    return self._ranked()
        if len(self._failures) >= _WITNESSES:
            self._try_pairs()
        return self._ranked()

    @property
    def _flawless(self) -> int:
        return sum(support.is_flawless for support in self._supports.values())

    def _ranked(self) -> list[Support]:
        return sorted(
            self._supports.values(),
            key=lambda s: (not s.is_convincing, s.contradicted - len(s.explained)),
        )

    def _try(self, suspect: Suspect, witness: Evidence) -> None:
        if suspect.verdict in self._supports or self._flawless >= _MOST_RIVALS:
            return
        if not self._is_promising(suspect, witness) or not (fit := witness.fit(suspect)):
            return
        if fit.exact:
            self._supports[suspect.verdict] = self._examined(suspect, witness)
        elif fit.closeness > self._near.get(suspect.verdict, (0.05,))[0]:
            self._near[suspect.verdict] = fit.closeness, suspect

    def _is_promising(self, suspect: Suspect, witness: Evidence) -> bool:
        """On a large case, a suspect must first explain the worst element on a small part."""
        forms = list(witness.forms(suspect))
        runs = sum(witness.needs_reference(*form) for form in forms)
        if runs and witness.work > _LIGHT:
            local = all(not (f.before or f.after or f.spans_planes) for f, _ in forms)
            is_short = local or witness.work > _HEAVY or self._budget < _BUDGET / 2
            if is_short and not any(self._mends_worst(witness, *form) for form in forms):
                return False
        elif witness.work > _HEAVY and not any(self._mends_worst(witness, *f) for f in forms):
            return False
        if self._budget <= 0 or not forms:
            return False
        self._budget -= runs * (witness.work + _CALL) + len(forms) * _PER_ELEMENT * witness.size
        return True

    def _mends_worst(self, witness: Evidence, fault: Fault, convention: str) -> bool:
        assert witness.output
        op = witness.target.op
        part, index = op.hints.narrow(witness.case, witness.output, witness.worst)
        if self._budget <= 0:
            return False
        self._budget -= op.reference.cost(part).work + _CALL
        values = witness.predict(fault, convention, part)
        return values is not None and witness.mends_worst(values, index)

    def _examined(self, suspect: Suspect, witness: Evidence) -> Support:
        support = Support(suspect)
        for rank, failure in enumerate(sorted(self._failures, key=lambda e: e is not witness)):
            if support.missed > 5 + 2 * len(support.explained) or (
                failure.work > _LIGHT and support.missed > len(support.explained)
            ):
                support.missed += len(self._failures) - rank
                return support
            if (fit := failure.fit(suspect)) and fit.exact:
                support.explained.append(failure)
            elif fit and not failure.has_strays:
                support.missed += 1
        for passed in self._passes if len(support.explained) > support.missed else ():
            if support.is_refuted:
                break
            if fit := passed.fit(suspect):
                support.agreed += fit.exact
                support.contradicted += not fit.exact
        return support

    def _try_pairs(self) -> None:
        """A suspect that explains some failures, or some of the error, with any other."""
        partial = [s.suspect for s in self._ranked() if s.explained and not s.is_refuted][:2]
        near = [suspect for _, suspect in sorted(self._near.values(), key=lambda pair: -pair[0])]
        for first in [*partial, *near][:_FIRST_OF_PAIRS]:
            light = (failure for failure in witnesses(self._failures) if failure.work <= _LIGHT)
            witness = next((e for e in light if not ((fit := e.fit(first)) and fit.exact)), None)
            if self._flawless or not witness or not (rest := witness.given(first)):
                continue
            own = by_summary(AS_IF, unlisted(witness.target.op))
            for second in chain(listed(witness), fitting.of_outputs(rest), own):
                is_idle = (witness.convention,) in (first.conventions, second.conventions)
                if not (self._flawless or is_idle) and (pair := both(first, second)):
                    self._try(pair, witness)


def witnesses(failures: Sequence[Evidence]) -> list[Evidence]:
    """The cheapest of those on which few wrong suspects will fit by chance."""
    return sorted(
        failures, key=lambda e: (e.work > _LIGHT, e.has_strays, -min(e.weight, 12), e.work)
    )
