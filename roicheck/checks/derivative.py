"""The finite-difference check: is the gradient the derivative of the kernel's own forward?"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roicheck.checks.compare import compare
from roicheck.checks.probes import Prober, random_sum
from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.results import Check
from roicheck.impls.base import Skip

_DIRECTIONS = 4
# Whole numbers keep an exact case exact, and several sizes keep two equal errors from cancelling.
_STEPS = np.array([-7, -6, -5, -4, 4, 5, 6, 7], float)
_OUR_ROUNDING = 8 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Slopes:
    """One derivative in each plane, as the gradient claims it and as the forward shows it."""

    claimed: Array
    measured: Array
    bound: Array
    position: int | None = None  # where the probe moved a single element of each plane
    direction: Array | None = None

    @cached_property
    def errors(self) -> Array:
        return np.fmin(np.abs(self.claimed - self.measured), np.inf)  # NaN becomes infinite

    @cached_property
    def ratios(self) -> Array:
        return np.where(self.errors > 0, np.fmin(self.errors / self.bound, np.inf), 0)


def finite_difference(trial: Trial) -> list[Check]:
    if not trial.target.gradient:
        return []
    x, linear = trial.case.inputs["x"], trial.target.op.is_linear(trial.case)
    _ = trial.first
    if not x.size:
        return [Check("finite_difference", "grad_x", "skip", message="x is empty")]
    with np.errstate(all="ignore"):
        prober = Prober(trial, np.full_like(x, _STEPS.max()) if linear else x)
        if _overflows(prober, linear):
            return [
                Check("finite_difference", "grad_x", "skip", message=f"it would overflow {x.dtype}")
            ]
        slopes = list(_of_linear(prober) if linear else _of_maximum(prober))
        return [_record(prober, slopes)]


def _overflows(prober: Prober, linear: bool) -> bool:
    largest = float(dtypes.limits(prober.dtype).max) * 0.9
    arrays = [prober.covering.value] + ([] if linear else [prober.trial.case.inputs["x"]])
    return any(max(float(array.max()), -float(array.min())) > largest for array in arrays)


def _of_linear(prober: Prober) -> Iterator[Slopes]:
    """The forward is linear, so its slope along u is its value at u: no small step is needed."""
    if prober.affords_every_position:
        yield from _at_positions(prober, range(prober.positions))
        return
    bound = random_sum(prober.gradient_bound, lambda errors: errors.sum(1)) * 2 * _STEPS.max()
    bound += random_sum(prober.forward_error, prober.sums)
    bound += _OUR_ROUNDING * _STEPS.max() * prober.sums(np.abs(prober.g))
    for _ in range(_DIRECTIONS):
        direction = prober.rng.choice(_STEPS, prober.positions)
        yield _along(prober, direction, bound)


def _signs(prober: Prober, probes: int) -> Array:
    """A sign for each probe and plane, which exposes a forward that reads the wrong plane."""
    return prober.rng.integers(0, 2, (probes, prober.planes)) * 2 - 1


def _at_positions(prober: Prober, positions: Sequence[int]) -> Iterator[Slopes]:
    signs = _signs(prober, len(positions))
    outputs = prober.outputs(map(prober.tensor, signs, map(prober.unit, positions)))
    for position, sign, out in zip(positions, signs, outputs, strict=True):
        terms = prober.g * out
        measured, size = sign * prober.sums(terms), prober.sums(np.abs(terms))
        bound = 2 * prober.gradient_bound[:, position] + _OUR_ROUNDING * size
        if prober.dtype.itemsize == 2:
            rounding = dtypes.final_rounding(np.abs(out.astype(np.float64)), prober.dtype)
            bound += prober.sums(np.abs(prober.g) * rounding)
        strays = np.abs(measured - prober.reference[:, position]) > bound
        if strays.any():
            bound += strays * prober.coarse * np.fmax(size, prober.typical_size)
        yield Slopes(prober.gradient[:, position].astype(np.float64), measured, bound, position)


def _along(prober: Prober, direction: Array, bound: Array) -> Slopes:
    (signs,) = _signs(prober, 1)
    (out,) = prober.outputs([prober.tensor(signs, direction)])
    measured = signs * prober.sums(prober.g * out)
    strays = np.abs(measured - prober.reference @ direction) > bound
    if strays.any():
        bound = bound + strays * prober.coarse * prober.typical_size * np.linalg.norm(direction)
    claimed = np.array([row.astype(np.float64) @ direction for row in prober.gradient])
    return Slopes(claimed, measured, bound, direction=direction)


def _of_maximum(prober: Prober) -> Iterator[Slopes]:
    """Each output is a maximum of linear functions, which gives two tests that no tie can upset."""
    x, g = prober.trial.case.inputs["x"], prober.g
    (out,) = prober.outputs([x])
    peak = float(np.abs(x).max()) or 1.0
    size = prober.sums(np.abs(g)) * peak
    strays = prober.sums(compare({"out": out}, "out", prober.expected).wrong * (g != 0) * 1.0) > 0
    noise = prober.sums(prober.forward_error) + (_OUR_ROUNDING + strays * prober.coarse) * size
    # Scaling x scales the output, so ⟨g, F(x)⟩ = ⟨grad_x, x⟩.
    values, out = prober.matrix(x).astype(np.float64), out.astype(np.float64)
    bound = 2 * noise + (prober.gradient_bound * np.abs(values)).sum(1)
    yield Slopes((prober.gradient * values).sum(1), prober.sums(g * out), bound)
    if not prober.affords_every_position:
        return
    # Each output is convex, so its slope lies between its two one-sided differences.
    info = dtypes.limits(prober.dtype)
    step = max(2.0 ** np.floor(np.log2(peak / 32)), float(info.tiny))
    noise = (2 * noise + float(info.eps) * 2 * size) / step + _OUR_ROUNDING * size / peak
    steps = np.full(prober.planes, step)
    moves = (prober.tensor(steps, prober.unit(position)) for position in range(prober.positions))
    outputs = prober.outputs(probe for move in moves for probe in (x + move, x - move))
    for position, (raised, lowered) in enumerate(zip(outputs, outputs, strict=True)):
        ahead, behind = g * (raised - out), g * (out - lowered)
        low, high = (prober.sums(pick(ahead, behind)) / step for pick in (np.minimum, np.maximum))
        claimed = prober.gradient[:, position].astype(np.float64)
        bound = noise + 2 * prober.gradient_bound[:, position]
        yield Slopes(claimed, np.clip(np.nan_to_num(claimed), low, high), bound, position)


def _locate(prober: Prober, failed: Slopes, plane: int) -> Slopes | None:
    """An element of a failing plane that fails by itself. The likeliest is tried first."""
    likeliest = np.fmin(np.abs(prober.gradient[plane] - prober.reference[plane]), np.inf).argmax()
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


def _record(prober: Prober, slopes: list[Slopes]) -> Check:
    ratios, errors = np.max([s.ratios for s in slopes], 1), np.max([s.errors for s in slopes], 1)
    # Of two failures, one that names an element is the more useful.
    located = (ratios > 1) & [s.position is not None for s in slopes]
    worst = slopes[np.lexsort((-errors, -ratios, ~located))[0]]
    ratio, max_error, plane = float(ratios.max()), float(errors.max()), int(worst.ratios.argmax())
    if ratio > 1 and worst.direction is not None:
        # A folder of dumps has only the probes that were exported.
        with contextlib.suppress(Skip):
            worst = _locate(prober, worst, plane) or worst
    index = None if worst.position is None else prober.index(plane, worst.position)
    vacuous = ratio <= 1 and not any(np.any(np.abs(s.measured) > s.bound) for s in slopes)
    message = "every slope is within its bound of zero" if vacuous else ""
    if ratio > 1:
        forward = "its own forward" if prober.own_forward else "the reference's forward"
        place = prober.trial.name_of("grad_x", index or prober.index(plane, 0))
        what = place if index else f"summed along a probe of the plane that starts with {place}, it"
        message = (
            f"the gradient is not the derivative of {forward}: {what} is "
            f"{worst.claimed[plane]:.9g}, but the slope is {worst.measured[plane] + 0.0:.9g} "
            f"± {worst.bound[plane]:.2g}"
        )
    freedom = prober.expected.freedom
    return Check(
        "finite_difference",
        "grad_x",
        "fail" if ratio > 1 else "pass",
        max_error,
        ratio,
        index if ratio else None,
        freedom.count if freedom else 0,
        vacuous,
        message,
    )
