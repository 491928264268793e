"""Where the wrong elements lie, over all of a kernel's failing cases."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.diagnosis.patterns import plural
from roicheck.core.dtypes import Array, Shape

_STRONG = 4.0  # a chance of one in 10,000
_INDEPENDENT = 4  # the wrong elements of a case go together, so only a few count
_MOST = 2

Region = tuple[str, str]  # its subject (an axis, a fact or the value), and its description


def shared(failures: Sequence[Evidence]) -> list[str]:
    """The regions that hold every wrong element, if that is unlikely to be chance."""
    if len(failures) < 2:
        return []
    first, *others = (dict(_regions(evidence)) for evidence in failures)
    scores = Counter({r: s + sum(o.get(r, -math.inf) for o in others) for r, s in first.items()})
    best: dict[str, str] = {}
    for (subject, words), score in scores.most_common():
        if score >= _STRONG:
            best.setdefault(subject, f"wrong only {words}")
    wrong = {evidence.output for evidence in failures}
    names = failures[0].target.whole.output_names
    if len(failures) >= _INDEPENDENT and len(names) > 1:
        compared = [pair for evidence in failures for pair in evidence.comparisons.items()]
        spoilt = [name for name in names if any(n == name and c.failed for n, c in compared)]
        if any(name not in spoilt for name, _ in compared):
            best = {"": f"wrong only in {' and '.join(spoilt)}"} | best
    return list(best.values())[: _MOST if len(wrong) == 1 else int("" in best)]


def _regions(evidence: Evidence) -> Iterator[tuple[Region, float]]:
    """The regions that hold all of a case's wrong elements, each with how unlikely that is."""
    found, op = evidence.found, evidence.target.op
    assert evidence.output
    # An element that should be zero and is zero is no evidence that its region works.
    informative = found.wrong | (found.value != 0)

    def scored(subject: str, regions: dict[str, Array], hit: Array, seen: Array) -> Iterator:
        for words, inside in regions.items():
            if not (hit & ~inside).any():
                share = (seen & inside).sum() / seen.sum()
                yield (subject, words), -math.log10(share) * min(hit.sum(), _INDEPENDENT)

    for axis, name in enumerate(op.signature.axes(evidence.case, evidence.output)):
        others = tuple(other for other in range(found.wrong.ndim) if other != axis)
        hit, seen = (np.asarray(mask.any(others)) for mask in (found.wrong, informative))
        regions = _along(name, len(hit), bool(op.file))
        if 2 * hit.sum() < seen.sum():
            # A short axis is all tail, so a fault in the tail would spoil most of it.
            regions = {words: inside for words, inside in regions.items() if not inside.all()}
        yield from scored(name, regions, hit, seen)
    for words, holds in () if evidence.target.gradient else op.hints.facts(evidence.case).items():
        if (inside := np.asarray(holds)).ndim and _spans(inside.shape, found.wrong.shape):
            # Elements that share an entry of the fact go together.
            along = [axis for axis, size in enumerate(inside.shape) if size != 1]
            others = tuple(axis for axis in range(found.wrong.ndim) if axis not in along)
            hit, seen = (np.asarray(mask.any(others)) for mask in (found.wrong, informative))
            yield from scored("fact", {f"where {words}": inside.reshape(hit.shape)}, hit, seen)
    signs = {"negative": found.value < 0, "positive": found.value > 0, "zero": found.value == 0}
    regions = {f"where the right value is {words}": inside for words, inside in signs.items()}
    yield from scored("value", regions, found.wrong, informative | (found.got != 0))


def _spans(fact: Shape, output: Shape) -> bool:
    leading = output[: len(fact)]
    return len(fact) == len(leading) and all(
        a in (1, b) for a, b in zip(fact, leading, strict=True)
    )


def _along(name: str, size: int, is_declared: bool) -> dict[str, Array]:
    """The regions of an axis. A built-in operator's axis is named for one entry, as in "box"."""
    at = np.arange(size)
    one, several, along = (
        ("index", "indices", f" along {name}") if is_declared else (name, plural(name), "")
    )
    regions = {
        f"in the first {one}": at == 0,
        f"in the last {one}": at == size - 1,
        f"in the first and the last {one}": (at == 0) | (at == size - 1),
        f"after the first {one}": at > 0,
        f"before the last {one}": at < size - 1,
        f"in odd {several}": at % 2 == 1,
        f"in even {several}": at % 2 == 0,
    }
    for block in (2**power for power in range(16, 0, -1)):
        regions[f"from {one} {block:,} on"] = at >= block
    for block in (2**power for power in range(1, 9)):
        tail = at >= size // block * block
        regions[f"in the {several} after the last full group of {block}"] = tail
    return {words + along: inside for words, inside in regions.items()}
