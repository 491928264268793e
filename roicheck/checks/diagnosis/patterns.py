"""Patterns in the places and the values of one case's wrong elements."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.implementation import poison_value
from roicheck.core.results import Picture
from roicheck.references.compare import Comparison, errors

# With fewer wrong elements than this, any pattern may be chance.
SMALL_ERRORS, WRONG_VALUES = "small errors", "wrong values"

_ENOUGH = 3
_SAMPLE = 100_000
_SMALL = 0.02  # an error, relative to the largest value


def plural(noun: str) -> str:
    return noun + {"x": "es", "s": ""}.get(noun[-1:], "s")


def number(value: float) -> str:
    return f"{float(value):.7g}".replace("-", "−", int(value < 0))


def places(found: Comparison, axes: tuple[str, ...]) -> Iterator[str]:
    wrong = found.wrong
    if np.count_nonzero(wrong) < 2:
        return
    # An element that should be zero and is zero is no evidence that its row or channel works.
    informative = wrong | (found.value != 0)
    for axis, name in enumerate(axes):
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        hit, seen = np.flatnonzero(wrong.any(others)), np.flatnonzero(informative.any(others))
        if len(hit) < len(seen) and (text := _subset(name, hit, seen, wrong.shape[axis])):
            yield f"only {text} wrong"
    inner = (..., slice(1, -1), slice(1, -1))
    if axes[-2:] == ("row", "column") and informative[inner].any() and not wrong[inner].any():
        yield "only the border of the map is wrong"


def _subset(name: str, hit: Array, seen: Array, size: int) -> str | None:
    several = plural(name)
    first, last = int(hit[0]), int(hit[-1])
    if first == last:
        return f"the last {name} is" if last == size - 1 else f"{name} {first} is"
    if np.array_equal(hit, seen[(seen >= first) & (seen <= last)]):
        return f"{several} {first} {'and up' if last == seen[-1] else f'to {last}'} are"
    stride = int(np.gcd.reduce(np.diff(hit)))
    if stride > 1 and len(hit) >= _ENOUGH:
        return f"{several} {first}, {first + stride}, {first + 2 * stride}, … are"
    return f"{several} {', '.join(map(str, hit))} are" if len(hit) <= 4 and len(seen) > 8 else None


class Pattern(NamedTuple):
    words: str
    may_be_rounding: bool = False  # rounding gives no common value, ratio or offset


def values(found: Comparison) -> Pattern | None:
    """What the wrong values have in common, if anything."""
    got, wanted = found.got[found.wrong], found.value[found.wrong]
    if (dtypes.bits(got) == dtypes.bits(poison_value("nan", got.dtype))).all():
        return Pattern(
            "every wrong element holds the poison: it was never written, or comes from outside"
        )
    if np.isnan(got).all():
        return Pattern("every wrong element is NaN")
    if not got.any():
        return Pattern(
            "every wrong element is zero" if found.got.any() else "the output is all zero"
        )
    if len(got) > 1 and (got == got[0]).all() and (wanted != wanted[0]).any():
        return Pattern(f"every wrong element is {number(got[0])}")
    if len(got) >= _ENOUGH and np.isfinite(got).all() and np.isfinite(wanted).all():
        bound = np.zeros(len(got)) if found.bound is None else found.bound[found.wrong]
        if np.ptp(wanted := wanted.astype(np.float64, copy=False)):
            return _relation(got, wanted, bound, found.max_error)
    return None


def category(found: Comparison) -> str:
    """The category of an error, by which failures without a cause are grouped."""
    got, wanted = (array[found.wrong].astype(np.float64) for array in (found.got, found.value))
    if not np.isfinite(got).all():
        return "wrong values, with NaN or infinity among them"
    if not got.any():
        return "zeros in place of the right values"
    largest = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=0)
    return SMALL_ERRORS if found.max_error <= _SMALL * largest else WRONG_VALUES


def _relation(got: Array, wanted: Array, bound: Array, max_error: float) -> Pattern | None:
    """Detect a constant ratio or offset, a permutation, or a loss of precision."""
    # Each rule is guessed from a sample, and tried on the sample before all the elements.
    few, every = slice(None, None, 1 + len(got) // _SAMPLE), slice(None)
    ratio = np.median(np.where(wanted[few] != 0, got[few] / wanted[few], 1))
    offset = np.median(got[few] - wanted[few])

    def follows(rule: Callable[[Array], Array], scale: float = 1) -> bool:
        def holds(at: slice) -> bool:
            # Rounding may blur the rule, but never by much of the error that it is to explain.
            blur = np.minimum(1e-6 * np.abs(got[at]), np.abs(got[at] - wanted[at]) / 10)
            return bool((np.abs(got[at] - rule(wanted[at])) <= scale * bound[at] + blur).all())

        return holds(few) and holds(every)

    relative = max_error / np.abs(wanted).max()
    if abs(ratio - 1) > 1e-5 and follows(lambda right: right * ratio, abs(ratio)):
        return Pattern(f"every wrong element is {ratio:.6g} times the right value")
    if abs(offset) > 4 * bound.max() and follows(lambda right: right + offset):
        return Pattern(f"every wrong element is off by {offset:+.6g}")
    if relative <= _SMALL:
        narrow = np.dtype(np.float32 if got.itemsize == 8 else np.float16)
        fits = got.itemsize > 2 and (dtypes.cast(got, narrow) == got).all()
        words = f"the errors are small, at most {relative:.1e} of the largest value"
        return Pattern(words + (f", and every wrong value fits in {narrow}" if fits else ""), True)
    if len(got) <= _SAMPLE:
        # Any two samples of one distribution agree, once sorted, to about its width over √n.
        room = min(bound.max(), max_error / (10 * len(got) ** 0.5))
        if (np.abs(np.sort(got) - np.sort(wanted)) <= room).all():
            return Pattern("the values are right, but in the wrong places", True)
    return None


def picture(found: Comparison, title: str, axes: tuple[str, ...], outlines: Array) -> Picture:
    assert found.worst is not None
    if missing := max(2 - found.got.ndim, 0):
        lift = (None,) * missing
        bound = None if found.bound is None else np.asarray(found.bound)[lift]
        worst = (0,) * missing + found.worst
        row = replace(found, got=found.got[lift], value=found.value[lift], bound=bound, worst=worst)
        return picture(row, title, ("",) * missing + axes, outlines)
    plane = found.worst[:-2]
    bound = None if found.bound is None else found.bound[plane]
    _, ratio = errors(found.got[plane], found.value[plane], bound)
    # A large plane is cut to the part around its worst element.
    top, left = (max(at - 256, 0) for at in found.worst[-2:])
    part = slice(top, top + 512), slice(left, left + 512)
    got, value = (array[plane][part].astype(np.float64) for array in (found.got, found.value))
    where = "".join(f", {name} {at}" for name, at in zip(axes, plane, strict=False))
    return Picture(title + where, axes[-2:], (top, left), got, value, ratio[part].copy(), outlines)
