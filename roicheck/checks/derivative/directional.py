"""The directional derivatives that each method measures, and the verdict on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roicheck.checks.derivative.forward import Forward
from roicheck.core.dtypes import Array, Index
from roicheck.core.results import Check

# Integer steps keep an exact case exact, and several sizes keep two equal errors from cancelling.
STEPS = np.array([-7, -6, -5, -4, 4, 5, 6, 7], float)
# By Hoeffding's inequality, errors pass this many root sums of squares under once in 10^10 times.
_ROOTS = 7
OUR_ROUNDING = 8 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class DirectionalDerivatives:
    """One directional derivative per plane, as the gradient claims it and the forward shows it."""

    claimed: Array
    measured: Array
    bound: Array
    position: int | None = None  # set if the probe moved only this element of each plane
    direction: Array | None = None

    @cached_property
    def errors(self) -> Array:
        return np.fmin(np.abs(self.claimed - self.measured), np.inf)  # NaN becomes infinite

    @cached_property
    def ratios(self) -> Array:
        return np.where(self.errors > 0, np.fmin(self.errors / self.bound, np.inf), 0)


Locate = Callable[[DirectionalDerivatives, int], DirectionalDerivatives | None]


def verdict(
    forward: Forward,
    derivatives: Sequence[DirectionalDerivatives],
    index_of: Callable[[int, int], Index],
    locate: Locate = lambda failed, plane: None,
    ambiguous: int = 0,
) -> Check:
    """Turn the measured derivatives into a check.

    `index_of` maps a plane and a position to an index. `locate` narrows a failure to one element.
    """
    ratios = np.max([d.ratios for d in derivatives], 1)
    errors = np.max([d.errors for d in derivatives], 1)
    # Of two failures, one that names an element is the more useful.
    located = (ratios > 1) & [d.position is not None for d in derivatives]
    worst = derivatives[np.lexsort((-errors, -ratios, ~located))[0]]
    ratio, max_error, plane = float(ratios.max()), float(errors.max()), int(worst.ratios.argmax())
    if ratio > 1 and worst.position is None:
        worst = locate(worst, plane) or worst
    index = None if worst.position is None else index_of(plane, worst.position)
    weak = ratio <= 1 and not any(np.any(np.abs(d.measured) > d.bound) for d in derivatives)
    message = "every slope is within its bound of zero" if weak else ""
    if ratio > 1:
        what = forward.trial.name_of(forward.output, index_of(plane, worst.position or 0))
        if index is None:
            over = f"the plane that starts with {what}" if len(worst.bound) > 1 else forward.output
            what = f"summed along a probe of {over}, it"
        whose = "its own" if forward.is_own else "the reference's"
        message = (
            f"the gradient is not the derivative of {whose} forward: {what} is "
            f"{worst.claimed[plane]:.9g}, but the slope is {worst.measured[plane] + 0.0:.9g} "
            f"± {worst.bound[plane]:.2g}"
        )
    return Check(
        "finite_difference",
        forward.output,
        "fail" if ratio > 1 else "pass",
        max_error,
        ratio,
        index if ratio else None,
        ambiguous,
        weak,
        message,
        code="not_the_derivative" if ratio > 1 else "weak" if weak else "",
    )


def random_sum(errors: Array, total: Callable[[Array], Array] = np.sum) -> Array:
    """The most that errors of these sizes add up to, when their signs are random."""
    plain, peak = total(errors), float(errors.max(initial=0))
    if not peak:
        return plain
    squares = errors / peak
    squares *= squares
    return np.minimum(plain, _ROOTS * peak * np.sqrt(total(squares) + 1e-200))


def random_sum_of_pieces(pieces: Iterable[Array]) -> float:
    """`random_sum` of errors that come a piece at a time."""
    plain = root = 0.0
    for errors in pieces:
        if peak := errors.max():
            plain += errors.sum()
            root = np.hypot(root, peak * np.sqrt(np.square(errors / peak).sum()))
    return float(np.minimum(plain, _ROOTS * root))
