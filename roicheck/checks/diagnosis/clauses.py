"""The clauses from which a condition is built: statements that are true or false of each case."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from roicheck.checks.diagnosis import facts
from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.diagnosis.patterns import number
from roicheck.core.dtypes import Array

_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256)


class Clause(NamedTuple):
    words: str
    holds: Array  # one bool for each case
    oddity: float  # how much less likely the clause is than a plain one, as a power of ten
    subjects: frozenset[str]  # the axes, inputs and attributes that it is about
    is_of_values: bool = False  # True if it is about the numbers in an input


def clauses(cases: Sequence[Evidence]) -> Iterator[Clause]:
    def table(of: Callable[[Evidence], Mapping[Any, Any]]) -> dict[Any, Array]:
        rows = [of(evidence) for evidence in cases]
        shared = (name for name in rows[0] if all(name in row for row in rows))
        return {name: np.array([row[name] for row in rows]) for name in shared}

    for name, values in table(lambda e: facts.settings(e.case)).items():
        yield from _of_setting(name, values)
    for words, holds in table(lambda e: facts.own(e.case)).items():
        yield Clause(words, holds, 0.0, frozenset([words]))
        yield Clause(_negated(words), ~holds, 1.2, frozenset([words]))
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
    for (name, words), values in table(lambda e: e.contents).items():
        found = _of_flag(words, values) if values.dtype == bool else _of_magnitude(words, values)
        yield from (Clause(*each, frozenset([name]), True) for each in found)


def _of_setting(name: str, values: Array) -> Iterator[Clause]:
    def clause(words: str, holds: Array, oddity: float) -> Clause:
        return Clause(f"{name} {words}", holds, oddity, frozenset([name]))

    distinct = list(dict.fromkeys(values.tolist()))
    is_number = values.dtype.kind == "f"
    for value in distinct:
        words = number(value) if is_number else value
        odd = 0.6 * (is_number and value not in (0, 1) and len(distinct) > 2)
        yield clause(f"is {words}", values == value, odd)
        if len(distinct) > 2:
            yield clause(f"is not {words}", values != value, odd)
    if is_number:
        yield clause("is not a power of two", np.frexp(values)[0] != 0.5, 0.3)
        for value in distinct:
            yield clause(f"< {number(value)}", values < value, 0.7)
            yield clause(f"> {number(value)}", values > value, 0.7)


def _of_size(name: str, values: Array, oddity: float) -> Iterator[Clause]:
    def clause(words: str, holds: Array, more: float = 0) -> Clause:
        return Clause(f"{name} {words}", holds, oddity + more, frozenset([name]))

    # Of the limits that split the cases alike, the first is named: it leaves out no failing size.
    limits = [0, *(2**power for power in range(int(values.max()).bit_length()))]
    for limit in limits:
        yield clause(f"> {limit:,}", values > limit)
    for limit in reversed(limits):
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
    # Related sizes, such as height and width or heads and kv_heads, are the ones that get mixed up.
    stems = {re.sub(r"^[^\W_]+_|\[\d+]$", "", name.replace("height", "width")) for name in (a, b)}
    oddity, subjects = 0.0 if len(stems) == 1 else 0.5, frozenset([a, b])
    yield Clause(f"{a} ≠ {b}", first != second, oddity + 0.1, subjects)
    for (x, xs), (y, ys) in ((a, first), (b, second)), ((b, second), (a, first)):
        # Where one size is never the less, "exceeds" says more than "differs".
        yield Clause(f"{x} > {y}", xs > ys, oddity + 0.2 * (xs < ys).any(), subjects)
        yield Clause(f"{x} is not a multiple of {y}", xs % np.maximum(ys, 1) > 0, 1.3, subjects)


def _of_flag(words: str, holds: Array) -> Iterator[tuple[str, Array, float]]:
    yield words, holds, 0.4
    yield _negated(words), ~holds, 1.2


def _negated(words: str) -> str:
    if " has no " in words:
        return words.replace(" has no ", " has some ")
    return f"it is not so that {words}"


def _of_magnitude(name: str, values: Array) -> Iterator[tuple[str, Array, float]]:
    powers = {math.floor(math.log10(value)) for value in values if value > 0}
    limits = [10.0 ** (power + 1) for power in sorted(powers)]
    for limit in limits:
        yield f"{name} is {limit:g} or more", values >= limit, 0.4
    for limit in (10.0**power for power in sorted(powers, reverse=True)):
        yield f"{name} is below {limit:g}", (values < limit) & (values > 0), 0.5
