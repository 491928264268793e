"""The choices that are a kernel writer's to make, and the arithmetic that follows them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import njit, typeof
from numba.extending import intrinsic, typeof_impl


class Position(IntEnum):
    """Where sample u of m lies in bin p of P."""

    SPACING = 0  # (start + p·step) + (u + ½)·(step / m)
    DIVIDED_LAST = 1  # (start + p·step) + (u + ½)·step / m
    IN_BINS = 2  # start + (p + (u + ½) / m)·step
    IN_SAMPLES = 3  # start + (p·m + u + ½)·(step / m)
    IN_BOXES = 4  # start + (p·m + u + ½) / (P·m)·length


class Division(IntEnum):
    """How a sum becomes a mean."""

    AT_END = 0
    PER_TERM = 1
    RECIPROCAL = 2


class Ties(IntEnum):
    """Which of several equal maxima get the gradient."""

    FIRST = 0
    LAST = 1
    SHARED = 2


class Style(NamedTuple):
    fused: bool = False  # a·b + c is rounded once
    position: Position = Position.SPACING
    multiplied_edges: bool = False  # p·L / P for p·(L / P)
    float64_geometry: bool = False
    lerp: bool = False  # a + f·(b − a) for (1 − f)·a + f·b
    division: Division = Division.AT_END
    backwards: bool = False  # the order of boxes and of terms
    ties: Ties = Ties.FIRST
    first_duplicate: bool = False  # the write that wins in unpool
    level_epsilon: float = 1e-6
    level_thresholds: bool = False  # compare sizes, and take no logarithm

    def geometry_type(self, like):
        return np.float64 if self.float64_geometry or like.itemsize == 8 else np.float32


# Numba would work this type out again at each call, which takes longer than most kernels do.
_STYLE = typeof(Style())
typeof_impl.register(Style, lambda *_: _STYLE)


@intrinsic
def _fma(_context, a, b, c):
    return a(a, b, c), lambda _context, builder, _signature, values: builder.fma(*values)


@njit
def multiply_add(a, b, c, style):
    return _fma(a, b, c) if style.fused else a * b + c


@njit
def ordered(count, style):
    return range(count - 1, -1, -1) if style.backwards else range(0, count, 1)


@njit
def divide(value, count, style):
    real = type(value)
    if style.division == Division.RECIPROCAL:
        return value * (real(1) / real(count))
    return value / real(count)


@njit
def mean(terms, style):
    total = terms.dtype.type(0)
    early = style.division == Division.PER_TERM
    for t in ordered(len(terms), style):
        total += divide(terms[t], len(terms), style) if early else terms[t]
    return total if early else divide(total, len(terms), style)


@njit
def largest(terms):
    best = terms[0]
    for term in terms:
        best = max(best, term)
    return best


@njit
def to_shares(terms, g, maximum, style):
    """Replace each term of a maximum or a mean by its share of the gradient g."""
    if not maximum:
        terms[:] = divide(g, len(terms), style)
        return
    best = largest(terms)
    tied = [t for t in range(len(terms)) if terms[t] == best] or [0]  # none, beside a NaN
    terms[:] = 0
    if style.ties == Ties.SHARED:
        for t in tied:
            terms[t] = g / type(g)(len(tied))
    else:
        terms[tied[0 if style.ties == Ties.FIRST else -1]] = g
