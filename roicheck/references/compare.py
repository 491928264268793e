"""Comparing an output with what the reference allows, element by element."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from roicheck.core import dtypes
from roicheck.core.chunks import spans
from roicheck.core.dtypes import Array, Index
from roicheck.core.expected import Expected, Scatter, difference
from roicheck.core.results import Check
from roicheck.references.together import excess


@dataclass(frozen=True)
class Comparison:
    got: Array
    value: Array  # for each element, the legal value that is nearest to `got`
    bound: Array | None
    wrong: Array
    max_error: float
    error_over_bound: float
    worst: Index | None
    tolerated: int = 0  # elements that pass only as a framework's quirk
    is_coarse: bool = False  # True if the bound allows for rounding to a narrow format on the way
    together: str = ""  # what is wrong, if the errors are only too large together

    @property
    def failed(self) -> bool:
        return self.error_over_bound > 1

    def shown(self, at: Index) -> tuple[str, str]:
        """An element and its right value, with digits enough to tell them apart."""
        if self.got.dtype.kind in "iu" and self.value.dtype.kind in "iu":
            return str(self.got[at]), str(self.value[at])
        digits = 17 if self.got.itemsize == 8 else 9
        return f"{float(self.got[at]):.{digits}g}", f"{float(self.value[at]):.{digits}g}"

    def as_check(self, name: str, output: str, ambiguous: int, message: str) -> Check:
        """Make a Check of the comparison. `message` says what is wrong, or why a pass is weak."""
        return Check(
            name,
            output,
            "fail" if self.failed else "pass",
            self.max_error,
            self.error_over_bound,
            self.worst,
            ambiguous,
            vacuous=bool(message) and not self.failed,
            message=message,
            wrong=int(np.count_nonzero(self.wrong)) if self.failed else 0,
            code="wrong_values" if self.failed else "weak" if message else "",
            coarse=self.is_coarse,
        )


def compare(
    outputs: Mapping[str, Array], name: str, expected: Expected, tolerant: bool = False
) -> Comparison:
    """Compare one output with its expectation. `tolerant` accepts the convention's quirk."""
    got, value, tolerated = outputs[name], expected.value, 0
    got = expected.order(got, outputs) if expected.order else got
    bound = stored_bound(expected, got.dtype, got)
    if tolerant and expected.quirk:
        shown = expected.quirk.shown_by(got) & (got != 0)
        got, tolerated = np.where(shown, np.zeros((), got.dtype), got), int(shown.sum())
    if expected.freedom:
        at, value = expected.freedom.elements, value.copy()
        room = np.zeros(len(at)) if bound is None else bound.flat[at]
        with np.errstate(all="ignore"):
            wide = got.flat[at].astype(value.dtype)
            value.flat[at] = expected.freedom.nearest(wide, value.flat[at], room, outputs)
    found = replace(measure(got, value, bound, expected.signed_zeros), tolerated=tolerated)
    if expected.scatter and bound is not None:
        found = _together(replace(found, is_coarse=True), bound, expected.scatter)
    if expected.sequential and found.failed:
        return replace(found, worst=tuple(map(int, np.argwhere(found.wrong)[0])))
    return found


def _together(found: Comparison, bound: Array, scatter: Scatter) -> Comparison:
    """The comparison, which fails if the errors are too large together."""
    if not (joint := excess(found.got, found.value, bound, scatter)):
        return found
    if found.failed:
        return replace(found, wrong=found.wrong | joint.wrong)
    worst = np.where(joint.wrong, errors(found.got, found.value, bound)[1], -1).argmax()
    at = tuple(map(int, np.unravel_index(worst, bound.shape)))
    return replace(
        found, wrong=joint.wrong, error_over_bound=joint.ratio, worst=at, together=joint.words
    )


def stored_bound(expected: Expected, dtype: np.dtype, got: Array | None = None) -> Array | None:
    """The bound once the result is stored in a tensor of this dtype."""
    if expected.bound is None or dtype.itemsize != 2:
        return expected.bound
    size = np.abs(expected.value) + expected.bound
    if expected.freedom and got is not None:
        # Another legal value may be larger than the first, and so round more coarsely.
        at = expected.freedom.elements
        chosen = np.nan_to_num(got.flat[at].astype(np.float64), posinf=0, neginf=0)
        size.flat[at] = np.maximum(size.flat[at], np.abs(chosen))
    return expected.bound + dtypes.final_rounding(size, dtype)


def measure(
    got: Array, value: Array, bound: Array | None, signed_zeros: bool = False
) -> Comparison:
    wrong, value = np.zeros(got.shape, bool), np.asarray(value, order="C")
    max_error, worst, worst_at = 0.0, (0.0, 0.0), None
    flat = got.ravel()
    for part in spans(0 if identical(got, value) else got.size):
        room = None if bound is None else bound.ravel()[part]
        error, ratio = errors(flat[part], value.ravel()[part], room, signed_zeros)
        wrong.reshape(-1)[part] = ratio > 1
        at = int(np.where(ratio == ratio.max(), error, -1).argmax())
        max_error = max(max_error, float(error.max()))
        if (ratio[at], error[at]) > worst:
            worst, worst_at = (float(ratio[at]), float(error[at])), part.start + at
    index = None if worst_at is None else tuple(map(int, np.unravel_index(worst_at, got.shape)))
    return Comparison(got, value, bound, wrong, max_error, worst[0], index)


def errors(
    got: Array, value: Array, bound: Array | None, signed_zeros: bool = False
) -> tuple[Array, Array]:
    """Each element's error, and that over its bound. A NaN out of place is infinitely wrong."""
    with np.errstate(all="ignore"):
        actual, wanted = got.astype(np.float64), value.astype(np.float64, copy=False)
        error = difference(got, value) if got.dtype.kind in "iu" else np.abs(actual - wanted)
        odd = ~np.isfinite(error)
        if odd.any():
            same = (actual == wanted) | (np.isnan(actual) & np.isnan(wanted))
            if bound is not None and dtypes.is_real(got.dtype):
                overflows = np.abs(wanted) + bound > float(dtypes.limits(got.dtype).max)
                same |= overflows & (actual == np.copysign(np.inf, wanted))
            error = np.where(odd, np.where(same, 0, np.inf), error)
        ratio = np.where(error > 0, np.inf if bound is None else np.fmin(error / bound, np.inf), 0)
    if signed_zeros:
        ratio[(wanted == 0) & np.signbit(wanted) & ~np.signbit(actual)] = np.inf
    return error, ratio


def identical(a: Array, b: Array) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(dtypes.bits(a), dtypes.bits(b)))
