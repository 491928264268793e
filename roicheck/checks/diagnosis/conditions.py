"""What a kernel's failing cases share that its passing ones lack.

A condition holds in every failing case. It is stated only if so good a split is very unlikely to
be chance, given how many conditions are tried.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from roicheck.checks.diagnosis import facts
from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.diagnosis.patterns import number
from roicheck.core.dtypes import Array
from roicheck.core.model import Case

# Chances are given as powers of ten: 4 is one in 10,000.
_STRONG, _WORTH_A_GUESS = 3.5, 1.0
_SECOND_CLAUSE = 2.5  # what "and" or "or" must gain
_PLAIN = 0.5  # the greatest oddity of a clause that may be joined to another
_MOSTLY = 0.6  # the share of the cases that meet a condition which must fail
_FEW, _MOST_UNUSUAL = 4, 3
_RARE = 1 / 3  # the share of the passing cases that may have what is called unusual
_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256)


class Clause(NamedTuple):
    words: str
    holds: Array  # one bool for each case
    oddity: float = 0.0  # how much less likely the clause is, beforehand, than a plain one
    subject: str = ""


class Condition(NamedTuple):
    words: str
    is_strong: bool


def condition(failures: Sequence[Evidence], passes: Sequence[Evidence]) -> Condition | None:
    if len(passes) < _FEW:
        return None
    failed = np.arange(len(failures) + len(passes)) < len(failures)

    def score(clause: Clause) -> float:
        """How unlikely it is that failures at random would all fall where the clause holds."""
        ways = (math.comb(int(n), len(failures)) for n in (len(failed), clause.holds.sum()))
        return math.log10(next(ways)) - math.log10(next(ways)) - clause.oddity

    clauses = [c for c in _clauses([*failures, *passes]) if 0 < c.holds.sum() < len(failed)]
    needed = sorted((c for c in clauses if c.holds[failed].all()), key=score, reverse=True)
    enough = [c for c in clauses if failed[c.holds].mean() > 0.9 and not c.holds[failed].all()]
    either = (c for c in _joined(enough, " or ", np.logical_or) if c.holds[failed].all())
    ranked = sorted([*needed, *_joined(needed, " and ", np.logical_and), *either], key=score)
    ranked = [c for c in ranked if failed[c.holds].mean() >= _MOSTLY]
    if failed.mean() > _MOSTLY:
        # Some cases can hardly fail. What they happen to share is worth no guess.
        ranked = [c for c in ranked if score(c) >= _STRONG]
    if not ranked or score(best := max(ranked, key=score)) < _WORTH_A_GUESS:
        return None
    # Few cases cannot tell conditions apart, and then the reader should see the others.
    twins = {c.subject: c.words for c in needed[::-1] if np.array_equal(c.holds, best.holds)}
    others = [words for subject, words in twins.items() if subject != best.subject][::-1][:2]
    met = int(best.holds.sum())
    words = f"fails only when {best.words}"
    words += f" (or, in these cases equally, when {' or when '.join(others)})" if others else ""
    words += f": {len(failures)} of the {met} such cases fail" if met > 1 else ": one such case"
    return Condition(f"{words}, and the other {len(failed) - met} pass", score(best) >= _STRONG)


def in_common(failures: Sequence[Evidence], passes: Sequence[Evidence]) -> str:
    """Describe what is unusual about failing cases that are too few to show a condition."""
    if len(failures) > _FEW:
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
    yield from (words for words, holds in case.op.hints.facts(case).items() if np.any(holds))


def _joined(
    clauses: Sequence[Clause], word: str, join: Callable[[Array, Array], Array]
) -> Iterator[Clause]:
    """Join the plain clauses in pairs. Among all clauses, some pair would always fit by chance."""
    plain = sorted((c for c in clauses if c.oddity <= _PLAIN), key=lambda c: c.oddity)
    plainest = {c.holds.tobytes(): c for c in plain[::-1]}
    for a, b in combinations(list(plainest.values())[::-1], 2):
        oddity = a.oddity + b.oddity + _SECOND_CLAUSE
        yield Clause(a.words + word + b.words, join(a.holds, b.holds), oddity)


def _clauses(cases: Sequence[Evidence]) -> Iterator[Clause]:
    def table(of: Callable[[Evidence], Mapping[str, Any]]) -> dict[str, Array]:
        rows = [of(evidence) for evidence in cases]
        shared = (name for name in rows[0] if all(name in row for row in rows))
        return {name: np.array([row[name] for row in rows]) for name in shared}

    own = cases[0].target.op.hints.facts(cases[0].case)
    for name, values in table(lambda e: facts.settings(e.case)).items():
        yield from _of_setting(name, values)
    for words, holds in table(lambda e: facts.flags(e.target, e.case)).items():
        yield Clause(words, holds, 0.0 if words in own else 0.4, words)
        yield Clause(f"it is not so that {words}", ~holds, 1.2, words)
    sizes = table(lambda e: facts.sizes(e.case))
    # An axis whose size is an attribute goes by the attribute's name.
    sizes = dict({v.tobytes(): (name, v) for name, v in reversed(sizes.items())}.values())
    sizes = dict(reversed(sizes.items()))
    for name, values in sizes.items():
        yield from _of_size(name, values, 0.0)
    for (a, first), (b, second) in combinations(sizes.items(), 2):
        yield from _of_two_sizes(a, first, b, second)
    for name, values in table(lambda e: facts.counts(e.target, e.case)).items():
        yield from _of_size(name, values, 0.5)
    for name, values in table(lambda e: facts.magnitudes(e.target, e.case)).items():
        yield from _of_magnitude(name, values)


def _of_setting(name: str, values: Array) -> Iterator[Clause]:
    distinct = list(dict.fromkeys(values.tolist()))
    is_number = values.dtype.kind == "f"
    for value in distinct:
        words = number(value) if is_number else value
        odd = 0.6 * (is_number and value not in (0, 1) and len(distinct) > 2)
        yield Clause(f"{name} is {words}", values == value, odd, name)
        if len(distinct) > 2:
            yield Clause(f"{name} is not {words}", values != value, odd, name)
    if is_number:
        yield Clause(f"{name} is not a power of two", np.frexp(values)[0] != 0.5, 0.3, name)
        for value in distinct:
            yield Clause(f"{name} < {number(value)}", values < value, 0.7, name)
            yield Clause(f"{name} > {number(value)}", values > value, 0.7, name)


def _of_size(name: str, values: Array, oddity: float) -> Iterator[Clause]:
    def clause(words: str, holds: Array, more: float = 0) -> Clause:
        return Clause(f"{name} {words}", holds, oddity + more, name)

    # Limits descend, so that among those that split the cases alike, the tightest is named.
    for limit in (*(2**power for power in range(int(values.max()).bit_length())[::-1]), 0):
        yield clause(f"> {limit:,}", values > limit)
        yield clause(f"≤ {limit:,}", values <= limit, 0.5 * (limit > 0))
    for value in np.unique(values).tolist():
        yield clause(f"is {value:,}", values == value, 0.1 if value <= 1 else 1)
        yield clause(f"> {value:,}", values > value, 1)
        yield clause(f"is not {value:,}", values != value, 1)
    yield clause("< 0", values < 0)
    for block in _BLOCKS:
        rest = values % block > 0
        yield clause("is odd" if block == 2 else f"is not a multiple of {block}", rest, 0.2)
        yield clause("is even" if block == 2 else f"is a multiple of {block}", ~rest, 0.5)
        yield clause(f"> {block} and is not a multiple of it", rest & (values > block), 0.5)
    yield clause("is not a power of two", values & (values - 1) != 0, 0.3)


def _of_two_sizes(a: str, first: Array, b: str, second: Array) -> Iterator[Clause]:
    # Related sizes, such as height and width, are the ones that get mixed up.
    stems = {name.replace("height", "width").rstrip("[0123456789]") for name in (a, b)}
    oddity, subject = 0.0 if len(stems) == 1 else 1.0, f"{a} {b}"
    yield Clause(f"{a} ≠ {b}", first != second, oddity, subject)
    yield Clause(f"{a} > {b}", first > second, oddity + 0.2, subject)
    yield Clause(f"{a} < {b}", first < second, oddity + 0.2, subject)
    yield Clause(f"{a} is not a multiple of {b}", first % np.maximum(second, 1) > 0, 1.3, subject)
    yield Clause(f"{b} is not a multiple of {a}", second % np.maximum(first, 1) > 0, 1.3, subject)


def _of_magnitude(name: str, values: Array) -> Iterator[Clause]:
    powers = {math.floor(math.log10(value)) for value in values if value > 0}
    for power in sorted(powers, reverse=True):
        yield Clause(f"{name} is {10.0**power:g} or more", values >= 10.0**power, 0.4, name)
    for power in sorted(powers):
        limit = 10.0 ** (power + 1)
        yield Clause(f"{name} is below {limit:g}", (values < limit) & (values > 0), 0.5, name)
