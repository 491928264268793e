"""What a kernel's failing cases share that its passing ones lack.

A condition holds in every failing case. It is stated only if so good a split is very unlikely to
be chance, given how many conditions are tried, and with every rival that splits nearly as well.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from roicheck.checks.diagnosis import facts
from roicheck.checks.diagnosis.clauses import Clause, clauses
from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.core.dtypes import Array
from roicheck.core.model import Case

# Chances are given as powers of ten: 4 is one in 10,000.
_STRONG, _WORTH_A_GUESS = 3.5, 1.0
_CONFIRMED = 2.0  # enough, if an experiment that undoes the condition also undoes the failure
_SECOND_CLAUSE = 2.5  # what "and" or "or" must gain
_MARGIN = 1.0  # a condition that is this near to the best one is its rival
_PLAIN = 0.5  # the greatest oddity of a clause that may be joined to another
_MOSTLY = 0.6  # where this share of the cases fail, a weak condition is left out
_FEW, _MOST_UNUSUAL, _MOST_RIVALS = 4, 3, 2
_CLEAR = (2.5, 30)  # errors, over their bounds, below which failures may be left aside
_RARE = 1 / 3  # the share of the passing cases that may have what is called unusual


class Condition(NamedTuple):
    words: str
    is_strong: bool
    is_settled: (
        bool  # True if it is strong, has no rival, and nearly every case that meets it fails
    )


def condition(
    failures: Sequence[Evidence], passes: Sequence[Evidence], nearby: Sequence[Evidence] = ()
) -> Condition | None:
    """The best condition. `nearby` are experiments, which weigh as cases do but are not counted.

    If all of the failures have none, the few with the smallest errors are left aside.
    """
    found = _condition("fails", failures, passes, nearby)
    for limit in () if found and found.is_strong else _CLEAR:
        clear, others = (_beyond(limit, each) for each in (failures, nearby))
        if _MOSTLY * len(failures) < len(clear) < len(failures):
            far = _condition("is clearly wrong", clear, passes, others)
            if far and far.is_strong:
                return far
    return found


def _beyond(limit: float, cases: Sequence[Evidence]) -> list[Evidence]:
    """The cases, without those whose values are wrong by less than `limit` times their bounds."""
    return [e for e in cases if not e.output or e.found.error_over_bound >= limit]


def _condition(
    verb: str, failures: Sequence[Evidence], passes: Sequence[Evidence], nearby: Sequence[Evidence]
) -> Condition | None:
    if len(passes) < _FEW:
        return None
    cases = [*failures, *passes, *nearby]
    failed = np.array([True] * len(failures) + [bool(e.output) for e in (*passes, *nearby)])
    telling = failed | _could_show(failures, cases)
    count = int(failed.sum())

    def score(clause: Clause) -> float:
        """How unlikely it is that failures at random would all fall where the clause holds."""
        ways = (math.comb(int(mask.sum()), count) for mask in (telling, telling & clause.holds))
        return math.log10(next(ways)) - math.log10(next(ways)) - clause.oddity

    ranked = sorted(_needed([*clauses(cases)], failed), key=score, reverse=True)
    if not ranked or (top := score(ranked[0])) < _WORTH_A_GUESS:
        return None
    best, *rivals = _distinct([c for c in ranked if score(c) >= top - _MARGIN])
    share = failed[best.holds].mean()
    # Values can make a small error show without being its trigger.
    is_founded = not best.is_of_values or 2 * sum(e.is_gross for e in failures) > len(failures)
    is_confirmed = not best.holds[len(failures) + len(passes) :].all()
    is_strong = (
        top >= (_CONFIRMED if is_confirmed else _STRONG)
        and is_founded
        and len(rivals) <= _MOST_RIVALS
    )
    if not is_strong and failed.mean() > _MOSTLY:
        return None  # some cases can hardly fail, and what they happen to share is worth no guess
    others = " or when ".join(rival.words for rival in rivals[:_MOST_RIVALS])
    words = f"{verb} only when {best.words}" + f" (or, about as likely, when {others})" * bool(
        others
    )
    counts = _counts(len(failures), best.holds[: len(failures) + len(passes)], len(nearby))
    return Condition(f"{words}: {counts}", is_strong, is_strong and not rivals and share > 0.9)


def _could_show(failures: Sequence[Evidence], cases: Sequence[Evidence]) -> Array:
    """Tell for each case whether it has enough outputs for a fault that spoils only a few."""
    rate = max(e.wrong_count / e.size if e.output else 1 for e in failures)
    least = min(1 / rate, *(e.size for e in failures if e.output)) if rate < 1 else 0
    return np.array([not least or evidence.size >= least for evidence in cases])


def _needed(every: list[Clause], failed: Array) -> list[Clause]:
    """The clauses, and pairs of them, that hold in every failing case."""
    every = [c for c in every if 0 < c.holds.sum() < len(failed)]
    needed = [c for c in every if c.holds[failed].all()]
    enough = [c for c in every if failed[c.holds].mean() > 0.9 and not c.holds[failed].all()]
    either = (c for c in _joined(enough, " or ", np.logical_or) if c.holds[failed].all())
    return [*needed, *_joined(needed, " and ", np.logical_and), *either]


def _distinct(near: list[Clause]) -> list[Clause]:
    """The best clause about each set of subjects, unless one that is about fewer does as well."""
    first = {clause.subjects: clause for clause in reversed(near)}
    kept = (c for c in near if first[c.subjects] is c)
    return [c for c in kept if not any(other < c.subjects for other in first)]


def _counts(failing: int, holds: Array, experiments: int) -> str:
    met = int(holds.sum())
    such = f"{failing} of {met} such cases fail" if met > 1 else "one such case fails"
    more = f"; {experiments} variations of a failing case were tried too" * bool(experiments)
    return f"{such}, and none of the {len(holds) - met} without that{more}"


def in_common(failures: Sequence[Evidence], passes: Sequence[Evidence]) -> str:
    """Describe what is unusual about failing cases that are too few to show a condition.

    A built-in operator's cases were each made for one thing. A declared one's are combinations,
    whose parts only experiments can tell apart.
    """
    if len(failures) > _FEW or failures[0].case.op.file:
        return ""
    first, *others = (list(_unusual(evidence.case)) for evidence in failures)
    shared = [words for words in first if all(words in other for other in others)]
    seen = Counter(words for evidence in passes for words in _unusual(evidence.case))
    rare = sorted(
        (words for words in shared if seen[words] <= _RARE * len(passes)), key=lambda w: seen[w]
    )
    subject = "every failing case" if others else "the failing case"
    return f"in {subject}, {', '.join(rare[:_MOST_UNUSUAL])}" if rare else ""


def _unusual(case: Case) -> Iterator[str]:
    for attribute in case.signature.attributes:
        if attribute.default not in (None, value := case.attrs.get(attribute.name)):
            yield f"{attribute.name} is {value}"
    sizes = facts.sizes(case)
    yield from (f"{name} is 1" for name in ("height", "width") if sizes.get(name) == 1)
    yield from (words for words, holds in facts.own(case).items() if holds)


def _joined(
    some: Sequence[Clause], word: str, join: Callable[[Array, Array], Array]
) -> Iterator[Clause]:
    """Join the plain clauses in pairs. Among all clauses, some pair would always fit by chance."""
    plain = sorted((c for c in some if c.oddity <= _PLAIN), key=lambda c: c.oddity)
    plainest = {(c.subjects, c.holds.tobytes()): c for c in plain[::-1]}
    for a, b in combinations(list(plainest.values())[::-1], 2):
        oddity, subjects = a.oddity + b.oddity + _SECOND_CLAUSE, a.subjects | b.subjects
        is_of_values = a.is_of_values or b.is_of_values
        yield Clause(
            a.words + word + b.words, join(a.holds, b.holds), oddity, subjects, is_of_values
        )
