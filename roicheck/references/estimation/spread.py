"""Deriving one output's bound and other legal values from its noisy evaluations."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from roicheck.core.chunks import magnitudes, spans
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected, Freedom, Options, Scatter
from roicheck.references.estimation.alternatives import Alternatives, Reordering, ranges
from roicheck.references.estimation.formats import FACTOR, FLOAT32, Format
from roicheck.references.estimation.noise import REACH

_SAMPLE = 2**16
# A ratio this large between errors, with none in between, splits an output into two groups.
_GAP = 2**10
# The root mean square of a real rounding to a narrow format, over that of the format's noise.
_REAL = 3.3
# The standard deviations that one rounding error is allowed. The worst of many gets more.
_DEVIATIONS = 6
_NEIGHBOURS = 1 / 2  # the share of its row's root mean square error that any element may have


class Jumps(NamedTuple):
    """The elements that one evaluation moved by more than rounding could, and where to."""

    element: Array
    seen: Array


class Spread:
    """Running sums over the noisy evaluations of one output.

    Each pair of evaluations moves an element smoothly, or makes it jump. The smooth departures give
    the bound: FACTOR times the sum of their root mean square over REACH, one rounding of the
    value, the median error of the output, and the underflow. Elements whose errors lie a ratio of
    _GAP below the rest take their own group's median. A jump of more than half the bound becomes
    another legal value, and never widens the bound.

    Where results are stored in a narrow format, a second Spread holds the coarse runs. They give
    the size of each element's error, of which the bound gets a few times more.
    """

    def __init__(self, value: Array, rounding: Format) -> None:
        self.shape, self.value = value.shape, value.reshape(-1)
        self.unit = rounding.unit
        self.is_real = value.dtype == np.float64
        # The Euclidean norm of each element's smooth departures.
        self.norm = np.zeros(value.size if self.is_real else 0)
        self.pairs = 0
        self.jumps: list[Jumps] = []
        self.tied = False
        self.gain = 0.0  # the Euclidean norm of the factors by which the runs scaled the output
        self.coarse: Spread | None = None
        self.eager_error: Array | None = None

    @property
    def has_moved(self) -> bool:
        return bool(self.norm.any()) or (self.coarse is not None and self.coarse.has_moved)

    def add_pair(self, up: Array, down: Array) -> None:
        """Take two evaluations whose noise was equal and opposite.

        Where the output is smooth, they depart from the value equally and oppositely. Where one
        crossed a threshold, the other still shows the smooth part, and their sum is the jump.
        """
        up, down = up.reshape(-1), down.reshape(-1)
        if not self.is_real:
            self.jumps += [self._differing(up), self._differing(down)]
            return
        self.pairs += 1
        if self.unit > FLOAT32.unit:
            self.gain = math.hypot(self.gain, self._gain_of((up - down) / 2))
        few = _sample(self.value.size)
        usual = typical(np.fmin(*(np.abs(run[few] - self.value[few]) for run in (up, down))))
        jumped = [np.empty(0, np.intp)]
        for part in spans(self.value.size):
            value = self.value[part]
            rise, fall = up[part] - value, down[part] - value
            smooth = np.fmin(np.abs(rise), np.abs(fall))
            smooth[~np.isfinite(smooth)] = 0
            self.norm[part] = np.hypot(self.norm[part], smooth) if self.pairs > 1 else smooth
            rounding = np.abs(value) * (FACTOR * self.unit)
            room = (smooth + usual) * (FACTOR / REACH) + rounding
            jumped.append(part.start + np.flatnonzero(~(np.abs(rise + fall) <= room)))
        at = np.concatenate(jumped)
        value = self.value[at]
        for far, near in ((up[at], down[at]), (down[at], up[at])):
            is_smooth = np.abs(far - value) < np.abs(near - value)
            smooth = np.nan_to_num(value - near, posinf=0, neginf=0)
            # Noise can leave a function's domain, but NaN is no answer where there is a number.
            keep = ~is_smooth & _differ(far, value) & ~np.isnan(far)
            self.jumps.append(Jumps(at[keep], (far - smooth)[keep]))

    def add_untied(self, run: Array) -> bool:
        """Take an evaluation that settled ties in some order. True if that changed anything."""
        jumps = self._differing(run.reshape(-1))
        if self.is_real:
            value = self.value[jumps.element]
            noise = self.unit * (np.abs(value) + typical(self.value))
            keep = ~(np.abs(jumps.seen - value) <= noise) | np.isinf(value)
            jumps = Jumps(jumps.element[keep], jumps.seen[keep])
        self.jumps.append(jumps)
        self.tied |= bool(len(jumps.element))
        return bool(len(jumps.element))

    def add_coarse(self, coarse: "Spread", eager: Array | None) -> None:
        """Take the coarse runs, and any evaluation in the inputs' own dtypes."""
        self.coarse = coarse
        self.jumps += coarse.jumps
        if eager is not None and self.is_real:
            self.eager_error = np.nan_to_num(eager.reshape(-1) - self.value, posinf=0, neginf=0)
        elif eager is not None:
            self.jumps.append(self._differing(eager.reshape(-1)))

    def exact(self, sorted_axes: Collection[tuple[int, int]]) -> Expected:
        """The expectation, with no bound, for an output that is only moved, chosen or counted."""
        element, seen = self._joined(self.jumps)
        freedom: Freedom | None = None
        axes = [axis for rank, axis in sorted_axes if rank == len(self.shape) and not self.is_real]
        if len(element) and len(axes) == 1 and self._never_repeats(axes[0]):
            freedom = Reordering(element, seen, shape=self.shape, axis=axes[0])
        elif len(element) and self._keeps_total(self.jumps, 0):
            freedom = Alternatives(element, seen, seen, keeps_total=True)
        return Expected(
            self.value.reshape(self.shape),
            freedom=freedom or (Options(element, seen) if len(element) else None),
        )

    def bounded(self, underflow: float, is_gradient: bool) -> Expected:
        """The expectation, with a bound, for a computed output. This uses up the running sums.

        A gradient may lie between its alternatives, as a subgradient does.
        """
        bound = self._deviations()
        median = self._medians(bound, self.unit, sure=FACTOR)
        for part in spans(bound.size):
            own = bound[part] + self.unit * magnitudes(self.value[part])
            bound[part] = FACTOR * (own + median(own) + underflow)
        if scatter := self._scatter():
            bound += scatter.reach * scatter.size.reshape(-1)

        jumps = []
        for at, seen in self.jumps:
            keep = ~(np.abs(seen - self.value[at]) <= bound[at] / 2)
            jumps.append(Jumps(at[keep], seen[keep]))
        element, seen = self._joined(jumps)
        freedom = None
        if len(element):
            unit = self.coarse.unit / 4 if scatter and self.coarse else self.unit
            margin = bound[element] + 2 * FACTOR * unit * np.abs(seen)
            legal = ranges(element, seen, margin, self.value[element], between=is_gradient)
            keeps_total = self._keeps_total(jumps, bound[np.unique(element)].sum())
            freedom = Alternatives(*legal, keeps_total)
        value = self.value.reshape(self.shape)
        return Expected(value, bound.reshape(self.shape), freedom, scatter=scatter)

    def _deviations(self) -> Array:
        """Turn the running sums into each element's standard deviation, in place."""
        self.norm /= REACH * max(self.pairs, 1) ** 0.5
        return self.norm

    def _medians(self, errors: Array, unit: float, sure: float) -> Callable[..., Array]:
        """A function that gives the median error of the group that an error belongs to.

        The function takes the errors, and optionally a least result for those of the upper group.
        Without the median, a kernel would fail wherever the reference happens not to round.
        """
        median, few = typical(errors), _sample(errors.size)
        errors, sizes = errors[few], np.abs(self.value[few])
        # A value without one sure digit is what is left of terms that cancel. Like a zero, it
        # neither lowers the median nor makes a group.
        is_sure = sizes > sure * errors
        median = max(median, typical(errors[is_sure]))
        gap, lower = _lower_group((errors + unit * sizes)[is_sure])
        return lambda own, least=0: np.where(
            (own > 0) & (own < gap), min(lower, median), np.maximum(median, least)
        )

    def _scatter(self) -> Scatter | None:
        """The size of the errors that narrow formats cause, or None if they cause none."""
        if not (coarse := self.coarse):
            return None
        size = coarse._deviations() * _REAL
        gain = coarse.gain * _REAL / (REACH * max(coarse.pairs, 1) ** 0.5)
        if self.eager_error is not None:
            np.maximum(size, np.abs(self.eager_error), out=size)
            gain = max(gain, abs(self._gain_of(self.eager_error)) / 3)
        if not size.any():
            return None
        rounding = coarse.unit * _REAL
        # Other formulas cancel in other places, so an element may be as far off as its neighbours.
        lines = np.sqrt(np.square(size).reshape(-1, self.shape[-1] if self.shape else 1).mean(1))
        usual = np.repeat(np.maximum(lines, typical(lines)), size.size // lines.size) * _NEIGHBOURS
        own = size + rounding * np.abs(self.value)
        size = np.maximum(size, self._medians(size, rounding, sure=1)(own, usual))
        reach = _DEVIATIONS + 2 * math.sqrt(2 * math.log(size.size))
        # A kernel may round one factor of the whole output, such as a scale, by half a step.
        return Scatter(size.reshape(self.shape), reach, _DEVIATIONS * gain + REACH * coarse.unit)

    def _gain_of(self, error: Array) -> float:
        """The factor of the values that fits an error best."""
        value, error = (np.nan_to_num(a, posinf=0, neginf=0) for a in (self.value, error))
        weights = value / np.abs(value).max(initial=0)
        return float(np.nan_to_num(np.vdot(weights, error) / np.vdot(weights, value)))

    def _differing(self, run: Array) -> Jumps:
        at = np.flatnonzero(_differ(run, self.value))
        return Jumps(at, run[at])

    def _joined(self, jumps: list[Jumps]) -> Jumps:
        nothing = Jumps(np.empty(0, np.intp), self.value[:0])
        return Jumps(*map(np.concatenate, zip(nothing, *jumps, strict=True)))

    def _never_repeats(self, axis: int) -> bool:
        """True if the values along an axis were distinct in every evaluation."""
        for at, seen in self.jumps:
            run = self.value.copy()
            run[at] = seen
            if not np.diff(np.sort(run.reshape(self.shape), axis), axis=axis).all():
                return False
        return True

    def _keeps_total(self, jumps: list[Jumps], slack: float) -> bool:
        moved = (float(seen.sum()) - float(self.value[at].sum()) for at, seen in jumps)
        return self.tied and all(abs(change) <= slack for change in moved)


def typical(values: Array) -> float:
    """The median size of the elements that are finite and not zero, from a sample; or 0."""
    values = values.reshape(-1)
    for candidates in (values[_sample(values.size)], values):
        sizes = np.abs(candidates[(candidates != 0) & np.isfinite(candidates)])
        if len(sizes):
            middle = (len(sizes) - 1) // 2
            return float(np.partition(sizes, middle)[middle])
    return 0.0


def _lower_group(errors: Array) -> tuple[float, float]:
    """Where a group of far smaller errors ends, and its median; or zeros if there is none.

    Scores that a mask has put at −1e9 must not lend their rounding to the others.
    """
    errors = np.sort(errors[(errors > 0) & np.isfinite(errors)])
    fewest = 4  # to call a group
    gaps = fewest + np.flatnonzero(errors[fewest:] > _GAP * errors[fewest - 1 : -1])
    if not len(gaps):
        return 0.0, 0.0
    return float(errors[gaps[-1] - 1] * _GAP**0.5), float(errors[gaps[-1] // 2])


def _sample(size: int) -> Array | slice:
    # Sample at random, since a fixed stride could keep to one column.
    return slice(None) if size <= _SAMPLE else np.random.default_rng(0).integers(size, size=_SAMPLE)


def _differ(a: Array, b: Array) -> Array:
    return (a != b) & ((a == a) | (b == b))
