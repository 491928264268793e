"""The search for hypotheses that explain one kernel's failures and agree with its passes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from roicheck.checks.diagnosis import fitting
from roicheck.checks.diagnosis.evidence import Evidence, Hypothesis
from roicheck.checks.diagnosis.fitting import FITTED
from roicheck.checks.diagnosis.hypotheses import (
    AS_IF,
    both,
    by_summary,
    listed,
    unlisted,
    variations,
)
from roicheck.core.hints import Fault

# A cause must reproduce this share of the failures that it can be tried on. The rest is left for
# rounding that differs from the hypothesis's.
_NEARLY_ALL = 0.85
# The passes that a cause may contradict, as a share of the failures that it explains.
_HARDLY_ANY = 0.1
# With fewer distinct errors to reproduce, and fewer passes to agree with, a fit may be chance.
_ENOUGH_MISTAKES = 4
_ENOUGH_PASSES = 10

# Costs are in units of the reference's work, of which 1e9 take about a second. Counting work
# rather than time gives the same diagnosis on every machine.
_BUDGET = 4e9  # for screening, in one search
_CALL = 1e6  # the overhead of one run of the reference
_PER_ELEMENT = 10  # to alter one output element and compare it
_LIGHT = 1e7  # a case up to this cost is cheap enough for any hypothesis
_HEAVY = 2e8  # above this cost, a pass is ignored and a failure is always screened on one element

_EXAMPLES = 3  # the failures that the first stage screens on, and the fewest that pairs need
_PROVEN = 6  # once a hypothesis has explained this many failures, the others are fitted roughly
_MOST_PASSES = 48  # the cheapest passes, on which a hypothesis is scored
_FIRST_OF_PAIRS = 4  # the hypotheses that are tried as the first of a pair
_MOST_RIVALS = 3  # no hypothesis is tried once this many are flawless

Source = Callable[[Evidence], Iterable[Hypothesis]]


@dataclass
class Score:
    """How well a hypothesis accounts for a kernel's cases."""

    hypothesis: Hypothesis
    explained: list[Evidence] = field(default_factory=list)
    missed: int = 0  # failures that the hypothesis does not reproduce
    agreed: int = 0  # passes whose outputs it reproduces
    contradicted: int = 0  # passes whose outputs it does not reproduce

    @property
    def covers(self) -> bool:
        return len(self.explained) >= max(_NEARLY_ALL * (len(self.explained) + self.missed), 1)

    @property
    def is_refuted(self) -> bool:
        return self.contradicted > _HARDLY_ANY * len(self.explained)

    @property
    def is_fitted(self) -> bool:
        return any(fault.kind == FITTED for fault in self.hypothesis.faults)

    @property
    def is_slight(self) -> bool:
        """True if the evidence is too little to rule out a chance fit."""
        if len(self.explained) < 2 and self.is_fitted:
            return True
        mistakes = sum(evidence.weight for evidence in self.explained)
        if self.hypothesis.conventions or mistakes >= _ENOUGH_MISTAKES:
            return False
        return not mistakes or self.agreed < _ENOUGH_PASSES

    @property
    def is_void(self) -> bool:
        """True if the hypothesis fits only constant or unwritten outputs, as most faults could."""
        return self.is_slight and all(e.unwritten or not e.weight for e in self.explained)

    @property
    def is_convincing(self) -> bool:
        return self.covers and not self.is_refuted and not self.is_slight

    @property
    def is_flawless(self) -> bool:
        """True if the hypothesis fits so well that a better one is not worth looking for."""
        return self.is_convincing and self.missed + self.contradicted <= len(self.explained) / 25


class Search:
    """A staged search that screens hypotheses on a few failures, and scores those that fit.

    A hypothesis fits a case if the reference, with that fault planted, reproduces the kernel's
    outputs. The stages run from the likeliest to the least likely:

    1. The causes found for the operator's other kernel, and what the operator lists: conventions,
       attribute values and known faults.
    2. Numbers fitted to the outputs, the operator's variations, and slips that any operator can
       have.
    3. Numbers fitted to the inputs and attributes. These need many runs of the reference, so they
       are tried only on cases up to five times `_LIGHT`.
    4. Pairs, if there are at least `_EXAMPLES` failures. The first of a pair is one of the
       `_FIRST_OF_PAIRS` hypotheses that explained some failures, or came closest.

    The first stage screens its hypotheses on the `_EXAMPLES` most informative failures, and each
    later one on one fewer. A hypothesis that fits an example exactly gets a `Score` from the other
    failures, and then, if it explains more of them than it misses, from the cheapest passes. It is
    convincing if:

    - it explains `_NEARLY_ALL` of the failures that it can be tried on;
    - the passes that it contradicts number at most `_HARDLY_ANY` of the failures that it explains;
    - it names a convention, or reproduces `_ENOUGH_MISTAKES` distinct errors, or reproduces at
      least one and agrees with `_ENOUGH_PASSES` passes;
    - it explains a second case, if it holds a fitted number of many digits.

    A convincing hypothesis with at most one miss or contradiction for every 25 failures explained
    is flawless. The search ends with the example that gives the first flawless one. That example's
    other hypotheses are still tried, up to `_MOST_RIVALS` flawless ones, so that causes which the
    cases cannot tell apart are all named.

    Invariants:

    - The search never calls the kernel, and reads no clock.
    - A verdict identifies a hypothesis, and is scored at most once.
    - Screening is charged to `_BUDGET`, and no hypothesis is screened once that is spent. Fitting
      numbers and scoring are not charged; scoring gives up early on a hypothesis that misses too
      many failures.
    """

    def __init__(self, failures: Sequence[Evidence], passes: Sequence[Evidence]) -> None:
        self._failures = sorted(failures, key=lambda e: (e.work, e.case.id))
        self._passes = sorted((e for e in passes if e.work <= _HEAVY), key=lambda e: e.work)
        del self._passes[_MOST_PASSES:]
        self._scores: dict[str, Score] = {}
        self._near: dict[str, tuple[float, Hypothesis]] = {}
        self._budget = _BUDGET

    def run(self, first: Iterable[Hypothesis] = (), until: str = "") -> list[Score]:
        """Return the scores, best first. `first` are hypotheses from the operator's other kernel.

        Once the hypothesis whose verdict is `until` fits, the less likely stages are left out.
        """
        known = list(first)
        stages: tuple[Source, ...] = (
            lambda example: chain(known, listed(example)),
            lambda example: chain(fitting.of_outputs(example), variations(example)),
            lambda example: fitting.of_inputs(example) if example.work <= 5 * _LIGHT else (),
        )
        for rank, stage in enumerate(stages):
            for example in best_examples(self._failures)[: _EXAMPLES - rank]:
                for hypothesis in stage(example):
                    self._try(hypothesis, example)
                if self._flawless or until in self._scores:
                    return self._ranked()
        if len(self._failures) >= _EXAMPLES:
            self._try_pairs()
        return self._ranked()

    @property
    def _flawless(self) -> int:
        return sum(score.is_flawless for score in self._scores.values())

    def _ranked(self) -> list[Score]:
        return sorted(
            self._scores.values(),
            key=lambda s: (not s.is_convincing, s.contradicted - len(s.explained)),
        )

    def _try(self, hypothesis: Hypothesis, example: Evidence) -> None:
        if hypothesis.verdict in self._scores or self._flawless >= _MOST_RIVALS:
            return
        if not self._is_promising(hypothesis, example) or not (fit := example.fit(hypothesis)):
            return
        if fit.exact:
            self._scores[hypothesis.verdict] = self._scored(hypothesis, example)
        elif fit.closeness > self._near.get(hypothesis.verdict, (0.05,))[0]:
            self._near[hypothesis.verdict] = fit.closeness, hypothesis

    def _is_promising(self, hypothesis: Hypothesis, example: Evidence) -> bool:
        """Decide whether to run a hypothesis on an example, and charge the budget if so.

        On a large case, the hypothesis must first explain the worst element on a small part.
        """
        forms = list(example.forms(hypothesis))
        runs = sum(example.needs_reference(*form) for form in forms)
        if runs and example.work > _LIGHT:
            local = all(not (f.before or f.after or f.spans_planes) for f, _ in forms)
            must_narrow = local or example.work > _HEAVY or self._budget < _BUDGET / 2
            if must_narrow and not any(self._mends_worst(example, *form) for form in forms):
                return False
        elif example.work > _HEAVY and not any(self._mends_worst(example, *f) for f in forms):
            return False
        if self._budget <= 0 or not forms:
            return False
        self._budget -= runs * (example.work + _CALL) + len(forms) * _PER_ELEMENT * example.size
        return True

    def _mends_worst(self, example: Evidence, fault: Fault, convention: str) -> bool:
        """True if the fault reproduces the worst element, on a case narrowed to that element."""
        assert example.output
        op = example.target.op
        part, index = op.hints.narrow(example.case, example.output, example.worst)
        if self._budget <= 0:
            return False
        self._budget -= op.reference.cost(part).work + _CALL
        values = example.predict(fault, convention, part)
        return values is not None and example.mends_worst(values, index)

    def _scored(self, hypothesis: Hypothesis, example: Evidence) -> Score:
        """Score a hypothesis that fits `example`. If it is abandoned, the rest count as missed."""
        score = Score(hypothesis)
        for rank, failure in enumerate(sorted(self._failures, key=lambda e: e is not example)):
            if score.missed > 5 + 2 * len(score.explained) or (
                failure.work > _LIGHT and score.missed > len(score.explained)
            ):
                score.missed += len(self._failures) - rank
                return score
            if (fit := failure.fit(hypothesis, len(score.explained) >= _PROVEN)) and fit.exact:
                score.explained.append(failure)
            elif fit and not failure.has_wrong_nan:
                score.missed += 1
        for passed in self._passes if len(score.explained) > score.missed else ():
            if score.is_refuted:
                break
            if fit := passed.fit(hypothesis):
                score.agreed += fit.exact
                score.contradicted += not fit.exact
        return score

    def _try_pairs(self) -> None:
        """Pair each hypothesis that explains some failures, or part of the error, with others."""
        partial = [s.hypothesis for s in self._ranked() if s.explained and not s.is_refuted][:2]
        near = [each for _, each in sorted(self._near.values(), key=lambda pair: -pair[0])]
        for first in [*partial, *near][:_FIRST_OF_PAIRS]:
            light = (failure for failure in best_examples(self._failures) if failure.work <= _LIGHT)
            example = next((e for e in light if not ((fit := e.fit(first)) and fit.exact)), None)
            if self._flawless or not example or not (rest := example.given(first)):
                continue
            own = by_summary(AS_IF, unlisted(example.target.op))
            for second in chain(listed(example), fitting.of_outputs(rest), own):
                is_idle = (example.convention,) in (first.conventions, second.conventions)
                if not (self._flawless or is_idle) and (pair := both(first, second)):
                    self._try(pair, example)


def best_examples(failures: Sequence[Evidence]) -> list[Evidence]:
    """Sort failures with the best examples first: cheap, and unlikely to be fitted by chance."""
    return sorted(
        failures, key=lambda e: (e.work > _LIGHT, e.has_wrong_nan, -min(e.weight, 12), e.work)
    )
