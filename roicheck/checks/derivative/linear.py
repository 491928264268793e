"""Finite differences of a linear function.

The directional derivative along u is the function's value at u, so no small step is needed.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from roicheck.checks.derivative.directional import (
    OUR_ROUNDING,
    STEPS,
    DirectionalDerivatives,
    random_sum,
    verdict,
)
from roicheck.checks.derivative.forward import Forward
from roicheck.checks.derivative.planes import FiniteDifferences
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.results import Check
from roicheck.errors import Skip

_DIRECTIONS = 4


def check(forward: Forward) -> Check:
    fd = FiniteDifferences(forward, np.full_like(forward.point, STEPS.max()))
    fd.require_headroom()
    derivatives = list(_derivatives(fd))
    return verdict(forward, derivatives, fd.index, partial(_locate, fd), fd.ambiguous)


def _derivatives(fd: FiniteDifferences) -> Iterator[DirectionalDerivatives]:
    if fd.affords_every_position:
        yield from _at_positions(fd, range(fd.positions))
        return
    bound = random_sum(fd.gradient_bound, lambda errors: errors.sum(1)) * 2 * STEPS.max()
    bound += random_sum(fd.forward_error, fd.sums)
    bound += OUR_ROUNDING * STEPS.max() * fd.sums(np.abs(fd.g))
    for _ in range(_DIRECTIONS):
        direction = fd.forward.rng.choice(STEPS, fd.positions)
        yield _along(fd, direction, bound)


def _signs(fd: FiniteDifferences, probes: int) -> Array:
    """A sign for each probe and plane, which exposes a forward that reads the wrong plane."""
    return fd.forward.rng.integers(0, 2, (probes, fd.planes)) * 2 - 1


def _at_positions(
    fd: FiniteDifferences, positions: Sequence[int]
) -> Iterator[DirectionalDerivatives]:
    signs = _signs(fd, len(positions))
    outputs = fd.outputs(map(fd.tensor, signs, map(fd.unit, positions)))
    for position, sign, out in zip(positions, signs, outputs, strict=True):
        terms = fd.g * out
        measured = sign * fd.sums(terms)
        size = fd.sums(np.abs(terms, out=terms))
        bound = 2 * fd.gradient_bound[:, position] + OUR_ROUNDING * size
        if fd.dtype.itemsize == 2:
            rounding = dtypes.final_rounding(np.abs(out.astype(np.float64)), fd.dtype)
            bound += fd.sums(np.abs(fd.g) * rounding)
        departs = np.abs(measured - fd.reference[:, position]) > bound
        if departs.any():
            bound += departs * fd.forward.coarse * np.fmax(size, fd.typical_size)
        claimed = fd.gradient[:, position].astype(np.float64)
        yield DirectionalDerivatives(claimed, measured, bound, position)


def _along(fd: FiniteDifferences, direction: Array, bound: Array) -> DirectionalDerivatives:
    (signs,) = _signs(fd, 1)
    (out,) = fd.outputs([fd.tensor(signs, direction)])
    measured = signs * fd.sums(fd.g * out)
    departs = np.abs(measured - fd.reference @ direction) > bound
    if departs.any():
        length = np.linalg.norm(direction)
        bound = bound + departs * fd.forward.coarse * fd.typical_size * length
    claimed = np.array([row.astype(np.float64) @ direction for row in fd.gradient])
    return DirectionalDerivatives(claimed, measured, bound, direction=direction)


def _locate(
    fd: FiniteDifferences, failed: DirectionalDerivatives, plane: int
) -> DirectionalDerivatives | None:
    """Find an element of a failing plane that fails by itself, trying the likeliest first."""
    likeliest = np.fmin(np.abs(fd.gradient[plane] - fd.reference[plane]), np.inf).argmax()
    # A folder of dumps has only the probes that were exported.
    with contextlib.suppress(Skip):
        for position in (lambda: int(likeliest), lambda: _bisect(fd, failed, plane)):
            (found,) = _at_positions(fd, [position()])
            if found.ratios[plane] > 1:
                return found
    return None


def _bisect(fd: FiniteDifferences, failed: DirectionalDerivatives, plane: int) -> int:
    """Halve a direction that fails until one position is left."""
    assert failed.direction is not None
    only = np.arange(fd.planes) == plane
    claims = fd.gradient[plane].astype(np.float64)
    residual, low, high = (failed.claimed - failed.measured)[plane], 0, fd.positions
    while high - low > 1:
        middle, half = (low + high) // 2, np.zeros(fd.positions)
        half[low:middle] = failed.direction[low:middle]
        (out,) = fd.outputs([fd.tensor(only, half)])
        part = claims @ half - fd.sums(fd.g * out)[plane]
        if abs(part) >= abs(residual - part) or np.isnan(part):
            residual, high = part, middle
        else:
            residual, low = residual - part, middle
    return low
