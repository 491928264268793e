"""Finite differences of a linear function. Its slope along u is its value at u: no small step."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from roicheck.checks.derivative.forward import Forward
from roicheck.checks.derivative.planes import Prober
from roicheck.checks.derivative.slopes import OUR_ROUNDING, STEPS, Slopes, random_sum, verdict
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.results import Check
from roicheck.errors import Skip

_DIRECTIONS = 4


def check(forward: Forward) -> Check:
    prober = Prober(forward, np.full_like(forward.point, STEPS.max()))
    prober.require_headroom()
    slopes = list(_slopes(prober))
    return verdict(forward, slopes, prober.index, partial(_locate, prober), prober.ambiguous)


def _slopes(prober: Prober) -> Iterator[Slopes]:
    if prober.affords_every_position:
        yield from _at_positions(prober, range(prober.positions))
        return
    bound = random_sum(prober.gradient_bound, lambda errors: errors.sum(1)) * 2 * STEPS.max()
    bound += random_sum(prober.forward_error, prober.sums)
    bound += OUR_ROUNDING * STEPS.max() * prober.sums(np.abs(prober.g))
    for _ in range(_DIRECTIONS):
        direction = prober.forward.rng.choice(STEPS, prober.positions)
        yield _along(prober, direction, bound)


def _signs(prober: Prober, probes: int) -> Array:
    """A sign for each probe and plane, which exposes a forward that reads the wrong plane."""
    return prober.forward.rng.integers(0, 2, (probes, prober.planes)) * 2 - 1


def _at_positions(prober: Prober, positions: Sequence[int]) -> Iterator[Slopes]:
    signs = _signs(prober, len(positions))
    outputs = prober.outputs(map(prober.tensor, signs, map(prober.unit, positions)))
    for position, sign, out in zip(positions, signs, outputs, strict=True):
        terms = prober.g * out
        measured = sign * prober.sums(terms)
        size = prober.sums(np.abs(terms, out=terms))
        bound = 2 * prober.gradient_bound[:, position] + OUR_ROUNDING * size
        if prober.dtype.itemsize == 2:
            rounding = dtypes.final_rounding(np.abs(out.astype(np.float64)), prober.dtype)
            bound += prober.sums(np.abs(prober.g) * rounding)
        strays = np.abs(measured - prober.reference[:, position]) > bound
        if strays.any():
            bound += strays * prober.forward.coarse * np.fmax(size, prober.typical_size)
        yield Slopes(prober.gradient[:, position].astype(np.float64), measured, bound, position)


def _along(prober: Prober, direction: Array, bound: Array) -> Slopes:
    (signs,) = _signs(prober, 1)
    (out,) = prober.outputs([prober.tensor(signs, direction)])
    measured = signs * prober.sums(prober.g * out)
    strays = np.abs(measured - prober.reference @ direction) > bound
    if strays.any():
        bound = bound + strays * prober.forward.coarse * prober.typical_size * np.linalg.norm(
            direction
        )
    claimed = np.array([row.astype(np.float64) @ direction for row in prober.gradient])
    return Slopes(claimed, measured, bound, direction=direction)


def _locate(prober: Prober, failed: Slopes, plane: int) -> Slopes | None:
    """An element of a failing plane that fails by itself. The likeliest is tried first."""
    likeliest = np.fmin(np.abs(prober.gradient[plane] - prober.reference[plane]), np.inf).argmax()
    # A folder of dumps has only the probes that were exported.
    with contextlib.suppress(Skip):
        for position in (lambda: int(likeliest), lambda: _bisect(prober, failed, plane)):
            (found,) = _at_positions(prober, [position()])
            if found.ratios[plane] > 1:
                return found
    return None


def _bisect(prober: Prober, failed: Slopes, plane: int) -> int:
    """Halve a direction that fails until one position is left."""
    assert failed.direction is not None
    only, claims = np.arange(prober.planes) == plane, prober.gradient[plane].astype(np.float64)
    residual, low, high = (failed.claimed - failed.measured)[plane], 0, prober.positions
    while high - low > 1:
        middle, half = (low + high) // 2, np.zeros(prober.positions)
        half[low:middle] = failed.direction[low:middle]
        (out,) = prober.outputs([prober.tensor(only, half)])
        part = claims @ half - prober.sums(prober.g * out)[plane]
        if abs(part) >= abs(residual - part) or np.isnan(part):
            residual, high = part, middle
        else:
            residual, low = residual - part, middle
    return low
