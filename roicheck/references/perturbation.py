"""A bound for an opaque operator, from how its outputs respond to disturbed inputs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.expected import Answer, Either, Expected, Options, Scatter
from roicheck.core.model import Case, Target
from roicheck.core.strategies import generator
from roicheck.core.tolerance import PRECISIONS
from roicheck.errors import Skip

_RUNS, _FEW_RUNS, _MANY_ELEMENTS = 6, 2, 2**20
_STEP = 2.0**-10
# A coordinate goes through several roundings, or through a division that is two steps off.
_COORDINATE_ROUNDINGS = 4
# A departure of more than this share of an element's terms is a jump, not a smooth change.
_JUMP = 1e-2
_EXACT_BITS = 16  # a coordinate with no more significant bits is exactly representable
_LOW_ROUNDINGS = 4  # of a 16-bit type, allowed to each term
_DEVIATIONS = 10  # the standard deviations that those roundings stand for
_GAIN = 1.5  # steps of a 16-bit type, by which a whole output may be too large or too small

Compute = Callable[[Case], Arrays]


def lowered(
    answer: Answer, compute: Compute, target: Target, case: Case, precision: str | None
) -> Answer:
    """The answer with room for a kernel that computes in a lower precision, if one is given."""
    if not precision:
        return answer
    error = _LOW_ROUNDINGS * PRECISIONS[precision]
    with np.errstate(all="ignore"):
        loosened = disturbed(
            answer, compute, target, case, error, False, partial(_rounded, precision)
        )
        return {name: _scattered(loosened[name], answer[name], precision) for name in answer}


def _scattered(loosened: Expected, strict: Expected, precision: str) -> Expected:
    """Bound together the errors that the lower precision is allowed."""
    if loosened.bound is None or loosened is strict:
        return loosened
    room = loosened.bound - (0 if strict.bound is None else strict.bound)
    size = np.nan_to_num(room / _DEVIATIONS, posinf=0)
    return replace(loosened, scatter=Scatter(size, _DEVIATIONS, _GAIN * PRECISIONS[precision]))


def _rounded(precision: str, array: Array) -> Array:
    """Round an array to a lower precision. Only float16 has a narrower range than float32."""
    if precision != "float16":
        fraction, exponent = np.frexp(array)
        step = PRECISIONS[precision] / 2
        return np.ldexp(np.round(fraction / step) * step, exponent)
    if (np.isinf(rounded := array.astype(np.float16)) & np.isfinite(array)).any():
        raise Skip("its values overflow float16, the precision that was asked for")
    return rounded


def disturbed(
    answer: Answer,
    compute: Compute,
    target: Target,
    case: Case,
    error: float,
    exact_geometry: bool,
    rounded: Callable[[Array], Array] | None = None,
) -> Answer:
    """The answer with room for a relative `error` in each term of each element.

    A value that `compute` jumps to when the coordinates move by a rounding error is legal too, as
    is its answer to inputs that are `rounded`. With `exact_geometry`, exactly representable
    coordinates allow no jump.
    """
    disturbances = _Disturbances(target, case)
    real = [name for name in answer if target.signature.tensors[name].is_real]
    squares = {name: np.zeros(answer[name].value.shape) for name in real}
    for other in map(compute, disturbances.of_values()):
        for name in real:
            squares[name] += _departure(other[name], answer[name]) ** 2
    sizes = {n: _term_sizes(squares[n], answer[n], disturbances) for n in real}
    bounds = {name: error * sizes[name] for name in real}
    for other in map(compute, disturbances.of_coordinates(exact_too=True)):
        for name in real:
            moved = _departure(other[name], answer[name])
            bounds[name] += moved * (moved <= _JUMP * sizes[name])
    loosened = answer | {name: answer[name].widened(bounds[name]) for name in real}
    cases = [*disturbances.of_coordinates(exact_too=not exact_geometry)]
    for other in map(compute, cases + ([disturbances.applied(rounded)] if rounded else [])):
        loosened |= {name: _with_jumps(loosened[name], other[name]) for name in real}
    return loosened


class _Disturbances:
    def __init__(self, target: Target, case: Case) -> None:
        self.case = case
        signature, reference = target.signature, target.op.reference
        self.runs = _RUNS if reference.cost(case).work < 100 * _MANY_ELEMENTS else _FEW_RUNS
        dtype = case.dtype if dtypes.is_real(case.dtype) else case.working
        self.step = max(_STEP, 8 * float(dtypes.limits(dtype).eps))
        self.floats = [name for name in target.inputs if signature.tensors[name].is_data]
        self.coordinates = [n for n in target.inputs if signature.tensors[n].dtype == "coordinate"]
        # A maximum's inputs stay fixed: another winner would take the whole gradient elsewhere.
        sources = signature.input_gradients.values() if target.gradient else ()
        self.fixed = [name for name in sources if reference.dependence(case, name) == "maximum"]

    def of_values(self) -> Iterator[Case]:
        rng, names = generator(0, "values"), [n for n in self.floats if n not in self.fixed]
        for _ in range(self.runs if names else 0):
            yield self._changed(names, lambda a: a * (1 + self.step * rng.uniform(-1, 1, a.shape)))

    def of_coordinates(self, exact_too: bool) -> Iterator[Case]:
        """Yield cases with the coordinates moved all up, all down, and then each at random."""
        rng, eps = generator(0, "coordinates"), float(np.finfo(self.case.working).eps)

        def nudged(array: Array, run: int) -> Array:
            signs = (1, -1)[run] if run < 2 else rng.choice((1, -1), array.shape)
            moves = exact_too | (np.ldexp(np.frexp(array)[0], _EXACT_BITS) % 1 != 0)
            return array + signs * moves * _COORDINATE_ROUNDINGS * eps * (np.abs(array) + 1)

        for run in range(self.runs if self.coordinates else 0):
            yield self._changed(self.coordinates, lambda array, run=run: nudged(array, run))  # type: ignore[misc]

    def applied(self, change: Callable[[Array], Array]) -> Case:
        return self._changed(self.floats, change)

    def _changed(self, names: list[str], change: Callable[[Array], Array]) -> Case:
        given = {name: self.case.inputs[name] for name in names}
        changed = {n: dtypes.cast(change(a.astype(np.float64)), a.dtype) for n, a in given.items()}
        return self.case.with_inputs(**changed)


def _departure(other: Array, expected: Expected) -> Array:
    return np.nan_to_num(np.abs(np.subtract(other, expected.value, dtype=np.float64)), posinf=0)


def _term_sizes(squares: Array, expected: Expected, disturbances: _Disturbances) -> Array:
    """Estimate the size of each element's terms.

    A few runs can underrate an element, so each that has terms also gets the typical size.
    """
    # Uniform noise has a third of the variance of its largest value.
    sizes = np.sqrt(3 * squares / disturbances.runs) / disturbances.step
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    return sizes + (sizes > 0) * typical + np.nan_to_num(np.abs(expected.value), posinf=0)


def _with_jumps(expected: Expected, other: Array) -> Expected:
    assert expected.bound is not None
    jumped = np.flatnonzero(_departure(other, expected) > expected.bound)
    if not jumped.size:
        return expected
    bound, values = expected.bound.copy(), other.flat[jumped].astype(np.float64)
    # The other value may be a sum where the first was nothing, and so have no room of its own.
    typical = np.median(bound[bound > 0]) if bound.any() else 0
    bound.flat[jumped] = np.maximum(bound.flat[jumped], typical)
    options = Options(jumped, values)
    freedom = Either(expected.freedom, options) if expected.freedom else options
    return replace(expected, bound=bound, freedom=freedom)
