"""Turning the evidence of a whole run into each failure's cause, guess or condition."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from roicheck.checks.diagnosis import experiments, patterns, places, precision, weights
from roicheck.checks.diagnosis.conditions import condition, in_common
from roicheck.checks.diagnosis.evidence import Evidence, Hypothesis
from roicheck.checks.diagnosis.search import Score, Search, best_examples
from roicheck.core.implementation import Implementation
from roicheck.core.results import Result
from roicheck.core.variants import VARIANTS

_MOST_BYTES = 2**29  # of evidence that waits for the end of a run
_MOST_CAUSES, _MOST_GUESSES, _PROBED = 3, 2, 3
# The seconds of one call, beyond which a hundred probes or a dozen experiments would be felt.
_SLOW_CALL, _VERY_SLOW_CALL = 0.02, 1.0
_DECIMAL = re.compile(r"\d+\.\d+")


def concluded(results: Iterable[Result], impl: Implementation | None = None) -> Iterator[Result]:
    """Pass results on as they come, and complete their diagnoses when the last has gone by.

    An operator's passes are kept only until the next operator begins, unless it has failed.
    """
    waiting: list[Result] = []
    failed: set[str] = set()
    held = 0
    try:
        for result in results:
            if waiting and (last := waiting[-1]).operator not in (result.operator, *failed):
                held -= sum(map(_release, _of(waiting, last.operator)))
            if result.failed:
                failed.add(result.operator)
            if result.evidence and held + result.evidence.nbytes > _MOST_BYTES:
                conclude([result])
            held += result.evidence.nbytes if result.evidence else 0
            waiting.append(result)
            yield result
    except BaseException:
        impl = None  # the implementation may be why the run stopped
        raise
    finally:
        conclude(waiting, impl)


def conclude(results: Sequence[Result], impl: Implementation | None = None) -> None:
    """Fill in the causes, guesses and conditions of the failures, and release the evidence.

    If `impl` is given, each kernel without a cause is also probed for the weights of one failure.
    """
    for name in dict.fromkeys(result.operator for result in results if result.failed):
        own = _of(results, name)
        # A waived defect is not the one that a new failure has.
        for waived in {result.waived for result in own if result.failed}:
            with np.errstate(all="ignore"):
                _conclude([r for r in own if not r.failed or r.waived == waived], impl)
    for result in results:
        _release(result)


def points_to(result: Result, cause: str) -> bool:
    """True if an unconcluded failure would name this cause, if only as a guess."""
    if not ((evidence := result.evidence) and evidence.output):
        return False
    with np.errstate(all="ignore"):
        scores = Search([evidence], []).run(until=cause)
    named = _Kernel([], [], scores).best or scores[:_MOST_GUESSES]
    return any(score.hypothesis.verdict == cause and not score.is_void for score in named)


def revise_advice(result: Result, passes: Callable[[str], bool]) -> None:
    """Advise the finest precision under which other inputs pass too, or else none."""
    if not (old := result.advised_precision):
        return
    new = next(filter(passes, precision.from_on(old)), "")
    result.guesses.remove(precision.advice(old))
    result.diagnosis.remove(_GUESS.format(precision.advice(old)))
    result.advised_precision = new
    if new:
        result.guesses.append(precision.advice(new))
        result.diagnosis.append(_GUESS.format(precision.advice(new)))


def _of(results: Iterable[Result], operator: str) -> list[Result]:
    return [result for result in results if result.operator == operator]


def _release(result: Result) -> int:
    evidence, result.evidence = result.evidence, None
    return evidence.nbytes if evidence else 0


@dataclass
class _Kernel:
    """The results of a forward or of a gradient."""

    failures: list[Result]
    passes: list[Evidence]
    scores: list[Score] = field(default_factory=list)

    @property
    def wrong(self) -> list[Evidence]:
        """The evidence of the failures that have wrong values."""
        return [r.evidence for r in self.failures if r.evidence and r.evidence.output]

    @property
    def compared_passes(self) -> list[Evidence]:
        return [evidence for evidence in self.passes if evidence.comparisons]

    @property
    def is_stale(self) -> bool:
        """True if the kernel keeps state, so that which cases fail depends on their order."""
        return any(check.code == "stale" for result in self.failures for check in result.checks)

    @property
    def best(self) -> list[Score]:
        """The best convincing hypothesis, and those that the cases cannot tell from it."""
        found = [score for score in self.scores if score.is_convincing]
        ties = (s for s in found if {*s.explained} == {*found[0].explained})
        distinct: dict[str, Score] = {}
        for score in (s for s in ties if s.contradicted == found[0].contradicted):
            # A fitted number comes in several roundings, the shortest first.
            verdict = score.hypothesis.verdict
            distinct.setdefault(_DECIMAL.sub("", verdict) if score.is_fitted else verdict, score)
        return list(distinct.values())[:_MOST_CAUSES]

    def fits(self, result: Result) -> list[str]:
        """The best causes that fit a result. One too large to keep already has its own."""
        if not result.evidence:
            return result.causes
        return [s.hypothesis.verdict for s in self.best if result.evidence in s.explained]


def _conclude(results: list[Result], impl: Implementation | None) -> None:
    failing = {r.op for r in results if r.failed and not _fails_only_variants(r)}
    kernels = [_kernel(results, op) for op in sorted(failing)]
    hypotheses: list[Hypothesis] = []
    for kernel in kernels:
        if kernel.wrong and not kernel.is_stale:
            kernel.scores = Search(kernel.wrong, kernel.compared_passes).run(hypotheses)
            hypotheses = [score.hypothesis for score in kernel.best]
    # A right gradient is not the derivative of a wrong forward, and that is no second failure.
    forward_fails = any(result.op in failing and not result.gradient for result in results)
    for kernel in kernels:
        for result in filter(_fails_only_differences, kernel.failures if forward_fails else ()):
            result.symptom = _FOLLOWS
            result.diagnosis.append(_FOLLOWS)
        kernel.failures = [result for result in kernel.failures if result.symptom != _FOLLOWS]
    total = sum(len(kernel.failures) for kernel in kernels)
    common = [_common_causes(kernel) for kernel in kernels]
    leads = sum(max(counts.values(), default=0) for counts in common) > total / 2
    for kernel, counts in zip(kernels, common, strict=True):
        _state(kernel, counts if leads else Counter(), total, impl)
        if impl and not (leads and counts):
            _probe(kernel, impl)
    wrong = {kernel.failures[0].op for kernel in kernels if kernel.wrong}
    for result in results:
        if (
            result.op in wrong
            and _fails_only_variants(result)
            and _codes(result) == {"wrong_values"}
        ):
            result.symptom = _PERHAPS_THE_SAME
            # This takes the place of the advice on how to opt out, which could hide the fault.
            result.diagnosis = [_PERHAPS_THE_SAME, *result.diagnosis[: len(result.failures)]]


_FOLLOWS = "the gradient is right, but it is not the derivative of the forward, which is wrong"
_PERHAPS_THE_SAME = "other kinds of input fail too, perhaps from the same fault"


def _fails_only_differences(result: Result) -> bool:
    compared = any(check.name == "reference" and check.status == "pass" for check in result.checks)
    return compared and result.failures == ["finite_difference"]


def _fails_only_variants(result: Result) -> bool:
    """True if only input variants fail. Such a failure states its own condition."""
    return result.failed and set(result.failures) <= set(VARIANTS)


def _counts_as_pass(result: Result) -> bool:
    """True if the values were right on the case as it is."""
    is_excused = _fails_only_differences(result) or _fails_only_variants(result)
    return result.status == "pass" or is_excused


def _is_located(result: Result) -> bool:
    """True if the only failure is a violation that the emulator has traced to a line."""
    return _codes(result) == {"violation"}


def _codes(result: Result) -> set[str]:
    return {check.code for check in result.checks if check.status == "fail"}


def _has_values(result: Result) -> bool:
    return any(
        c.max_error is not None for c in result.checks if c.name in ("reference", "recorded")
    )


def _kernel(results: Sequence[Result], op: str) -> _Kernel:
    own = [result for result in results if result.op == op]
    failures = [r for r in own if r.failed and not _fails_only_variants(r)]
    passed = (r for r in own if _counts_as_pass(r) and not r.weak)
    return _Kernel(failures, [r.evidence for r in passed if r.evidence and _has_values(r)])


def _common_causes(kernel: _Kernel) -> Counter[str]:
    """The causes that fit most of this kernel's failures, each with how many it fits."""
    counts = Counter(cause for result in kernel.failures for cause in kernel.fits(result))
    return Counter({cause: n for cause, n in counts.items() if n > len(kernel.failures) / 2})


def _state(kernel: _Kernel, common: Counter[str], total: int, impl: Implementation | None) -> None:
    # A cause that fits every failure has said all that a condition would.
    is_explained = len(kernel.failures) in common.values()
    faults = [fault for score in kernel.best for fault in score.hypothesis.faults]
    may_be_precision = not is_explained or any(fault.kind == "precision" for fault in faults)
    lower = precision.advised(kernel.failures) if may_be_precision else ""
    # If a precision explains most cases, the few that pass only have wider bounds.
    is_inaccurate = lower and len(kernel.failures) > len(kernel.passes)
    conditions, doubtful = ([], []) if is_explained or is_inaccurate else _conditions(kernel, impl)
    narrow = [] if common else precision.in_float32(kernel.failures)
    # Under one condition, small errors are the mild cases of the large ones.
    has_large = conditions and any(r.symptom == patterns.WRONG_VALUES for r in kernel.failures)
    for result in kernel.failures:
        if _is_located(result):
            continue
        if has_large and result.symptom == patterns.SMALL_ERRORS:
            result.symptom = patterns.WRONG_VALUES
        fits = kernel.fits(result)
        old = {*result.causes, *map(_GUESS.format, result.guesses)}
        result.causes = [cause for cause in fits if cause in common]
        if not result.causes:
            suspects = _suspects(kernel, result, total) if result.evidence else {}
            found = [f"{cause} ({doubt})" for cause, doubt in suspects.items()] or fits
            result.suspect = result.suspect or next(iter(suspects or fits), "")
            result.guesses = [*(result.guesses + found)[:_MOST_GUESSES], *doubtful, *narrow]
        if lower:
            result.advised_precision = lower
            result.guesses.append(precision.advice(lower))
        result.conditions = conditions
        kept = (line for line in result.diagnosis if line not in old)
        guesses = map(_GUESS.format, result.guesses)
        result.diagnosis = [*kept, *result.causes, *conditions, *guesses]


_GUESS = "a guess: {}"


def _suspects(kernel: _Kernel, result: Result, total: int) -> dict[str, str]:
    """The hypotheses that fit this failure and many others, each with the reason for doubt."""
    found = {}
    for score in kernel.scores:
        explained = len(score.explained)
        # A framework may well have several defects, each in a few cases.
        is_sound = not (score.is_refuted or score.is_slight)
        is_common = explained > len(kernel.wrong) / (6 if is_sound else 3)
        if result.evidence in score.explained and is_common and not score.is_void:
            doubt = f"it fits {explained} of {total} failures"
            if score.is_refuted:
                doubt += ", but would also fail cases that pass"
            elif score.is_fitted and explained == 1:
                doubt = "the number is fitted to this one case"
            elif score.is_slight:
                doubt = "too few values are wrong to be sure"
            found[score.hypothesis.verdict] = doubt
            if score.is_fitted:
                break  # the next would be the same number, with more digits
    return found


def _conditions(kernel: _Kernel, impl: Implementation | None) -> tuple[list[str], list[str]]:
    """The well-founded conditions, and any condition that is only a guess."""
    unexplained = [result for result in kernel.failures if not _is_located(result)]
    failures = [result.evidence for result in unexplained if result.evidence]
    if not failures or len(failures) < len(unexplained) or kernel.is_stale:
        return [], []
    regions = places.shared(kernel.wrong) if len(kernel.wrong) == len(failures) else []
    found = condition(failures, kernel.passes)
    if not (found and found.is_settled) and (nearby := _nearby(kernel, impl)):
        found = condition(failures, kernel.passes, nearby)
    if found and found.is_strong:
        return [found.words, *regions], []
    shared = in_common(failures, kernel.passes) if len(kernel.passes) > len(failures) else ""
    return [*regions, *filter(None, [shared])], [found.words] if found else []


def _nearby(kernel: _Kernel, impl: Implementation | None) -> list[Evidence]:
    """Experiment on the smallest failure, if a declared operator fails on a minority of cases."""
    quick = [r.evidence for r in kernel.failures if (r.seconds or 0) < _VERY_SLOW_CALL]
    usable = [e for e in kernel.wrong if e in quick and e.tolerance and e.case.op.file]
    if not (impl and impl.capabilities.is_live and usable) or len(kernel.passes) < len(usable):
        return []
    return experiments.neighbours(min(usable, key=lambda e: e.work), impl)


def _probe(kernel: _Kernel, impl: Implementation) -> None:
    quick = {r.evidence: r for r in kernel.failures if (r.seconds or 0) < _SLOW_CALL}
    for evidence in best_examples([e for e in kernel.wrong if e in quick])[:_PROBED]:
        if found := weights.probe(evidence, impl):
            quick[evidence].weights = found
            quick[evidence].diagnosis.append(weights.table(found))
            break
    impl.printed()
