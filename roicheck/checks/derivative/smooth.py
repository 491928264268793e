"""Finite differences of any function: central ones, along a few random directions.

The step has to be wide for the difference to stand out from float32's rounding, so the function
may curve within it. Unless the difference clearly agrees as it is, the reference measures by how
much: in float64 it can take both that step and a tiny one. What the wide one adds is subtracted
from the kernel's difference.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from roicheck.checks.derivative.forward import Forward
from roicheck.checks.derivative.slopes import STEPS, Slopes, random_sum, verdict
from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays, Index
from roicheck.core.expected import Answer
from roicheck.core.model import Case, Target
from roicheck.core.results import Check
from roicheck.errors import Skip
from roicheck.references.compare import stored_bound

_DIRECTIONS = 2
_ONE_DIRECTION_WORK = 1e7
_TINY_STEP = 2.0**-20
# The share of its bound within which a plain difference needs no correction.
_CLEAR = 0.2


def check(forward: Forward) -> Check:
    differences, trial = _Differences(forward), forward.trial
    is_dear = forward.op.reference.cost(trial.case).work > _ONE_DIRECTION_WORK
    count = 1 if is_dear else _DIRECTIONS
    steps = (STEPS / STEPS.max()).astype(np.float32)
    slopes = [
        differences.along(forward.rng.choice(steps, forward.point.shape)) for _ in range(count)
    ]
    found = verdict(forward, slopes, differences.index_of, lambda *_: differences.likeliest())
    agrees = not (trial.comparisons[forward.output].failed or differences.strayed)
    if found.status == "fail" and agrees:
        if not np.isfinite([(each.claimed, each.measured) for each in slopes]).all():
            raise Skip(f"the forward or its gradient overflows {trial.case.dtype}")
        if forward.op.reference.allows_surrogate_gradient:
            raise Skip("the reference's own gradient is not the derivative of its forward")
    return found


class _Differences:
    """Outputs are held as one vector, each element times its gradient: ⟨grad_out, out⟩ unsummed."""

    def __init__(self, forward: Forward) -> None:
        self.forward, self.trial, self.point = forward, forward.trial, forward.point
        self.target = Target(forward.op)
        # Tensors of a fixed type may round more coarsely than the case's own.
        case = self.trial.case
        arrays = (
            self.point,
            *(case.inputs[name] for name in forward.op.signature.output_gradients),
        )
        self.eps = max(self.trial.eps, *(float(dtypes.limits(a.dtype).eps) for a in arrays))
        self.step = 2.0 ** round(math.log2(self.eps) / 3)
        self.comparison = self.trial.comparisons[forward.output]
        self.strayed = False  # whether the forward was seen to depart from the reference

    def index_of(self, plane: int, position: int) -> Index:
        return tuple(map(int, np.unravel_index(position, self.point.shape)))

    def likeliest(self) -> Slopes | None:
        """The element farthest from the reference, if it fails by itself."""
        if (index := self.comparison.worst) is None:
            return None
        direction = np.zeros(self.point.shape, np.float32)
        direction[index] = 1
        # A folder of dumps has only the probes that were exported.
        with contextlib.suppress(Skip):
            found, position = self.along(direction), int(direction.argmax())
            ahead, behind = (float(end[index]) for end in self._ends(direction))
            if found.ratios[0] > 1:
                parts = (found.claimed, found.measured, found.bound)
                claimed, measured, bound = (part / (ahead - behind) for part in parts)
                return Slopes(claimed, measured, np.abs(bound), position)
        return None

    def along(self, direction: Array) -> Slopes:
        outputs, claimed, doubt = self._probe(direction)
        measured = self._difference(outputs).sum()
        for rounding in self._roundings():
            bound = doubt + 2 * rounding * self._magnifier
            if abs(claimed - measured) <= _CLEAR * bound < np.inf:
                return _single(claimed, measured, bound)
        return self._corrected(self._ends(direction), outputs, claimed, doubt, bound)

    def _probe(self, direction: Array) -> tuple[list[Arrays], float, float]:
        """The outputs at both ends, the difference that the gradient claims, and its error."""
        ends, centre = self._ends(direction), self.forward.centre
        outputs = list(self.forward.outputs(ends if centre.outputs else [*ends, self.point]))
        centre.outputs = centre.outputs or outputs.pop()
        move = np.subtract(*ends, dtype=np.float64)
        terms = self.comparison.got * move
        return outputs, terms.sum(), self._gradient_error(move, terms)

    def _corrected(
        self, ends: list[Array], outputs: list[Arrays], claimed: float, doubt: float, bound: float
    ) -> Slopes:
        """With the function's curve between the ends taken off the kernel's difference."""
        move = np.subtract(*ends, dtype=np.float64)
        slope, kink = self._true_slope(move)
        wide = self._reference(self.trial.case, ends[0]) - self._reference(self.trial.case, ends[1])
        if not np.isfinite(slope + kink + wide.sum()):
            raise Skip("the reference is not finite around these inputs")
        own = self._difference(outputs)
        measured, doubt, bound = slope + (own - wide).sum(), doubt + kink, bound + kink
        del wide
        if abs(claimed - measured) <= bound:
            return _single(claimed, measured, bound)
        # The ends may have other bounds than the middle, or lie on a threshold.
        judged = [
            self.forward.trial_at(end).compare(out) for end, out in zip(ends, outputs, strict=True)
        ]
        for found in judged:
            doubt += self._error({name: c.bound for name, c in found.items()}) * self._magnifier
        if not any(c.failed for found in judged for c in found.values()):
            ahead, behind = (self._weighted({n: c.value for n, c in f.items()}) for f in judged)
            return _single(claimed, slope + (own - (ahead - behind)).sum(), doubt)
        self.strayed = True
        middle = self._weighted(self.forward.centre.outputs or {})
        bend = sum(map(self._weighted, outputs)) - 2 * middle
        coarse = self.forward.coarse * random_sum(np.abs(self.comparison.got * move))
        return _single(claimed, own.sum(), doubt + float(coarse + random_sum(np.abs(bend))))

    def _difference(self, outputs: list[Arrays]) -> Array:
        return self._weighted(outputs[0]) - self._weighted(outputs[1])

    def _ends(self, direction: Array) -> list[Array]:
        """Each element moves in proportion to itself, so it keeps its sign, and stays in range."""
        declared = self.forward.op.signature.inputs[self.forward.input].values
        low, high = (-np.inf, np.inf) if declared is None or callable(declared) else declared
        point = self.point.astype(dtypes.working(self.point.dtype), copy=False)
        step, limits = point * direction * self.step, (np.fmin(point, low), np.fmax(point, high))
        return [dtypes.cast(np.clip(point + s, *limits), self.point.dtype) for s in (step, -step)]

    def _true_slope(self, move: Array) -> tuple[float, float]:
        """The reference's, and how far a kink lets it be from that."""
        if self.trial.reference.has_proven_gradient:
            # Its gradient is known to be right. Differences would let two kinks hide each other.
            return float((self.comparison.value * move).sum()), 0.0
        real = [name for name, tensor in self.forward.op.signature.inputs.items() if tensor.is_real]
        case = self.trial.case
        case = case.with_inputs(**{name: case.inputs[name].astype(np.float64) for name in real})
        point, scale = case.inputs[self.forward.input], _TINY_STEP / self.step
        right = self._reference(case, point + scale * move)
        left = self._reference(case, point - scale * move)
        middle = self._reference(case, point)
        right, left = np.subtract(right, middle, out=right), np.subtract(middle, left, out=left)
        del case, point, middle
        return (right + left).sum() / (2 * scale), np.abs(right - left).sum() / (2 * scale)

    def _gradient_error(self, move: Array, terms: Array) -> float:
        expected = self.trial.answer[self.forward.output]
        error = self.eps * np.abs(terms).sum()
        if self.comparison.bound is not None:
            error += random_sum(self.comparison.bound * np.abs(move))
        if expected.freedom:
            error += np.abs((self.comparison.value - expected.value) * move).sum()
        return float(np.nan_to_num(error, posinf=0))

    @property
    def _magnifier(self) -> float:
        """With float64 tensors the reference rounds as the kernel does, over a shorter step."""
        is_float64 = self.trial.case.dtype == np.float64
        return (
            1
            + (1 if self.trial.reference.has_proven_gradient else self.step / _TINY_STEP)
            * is_float64
        )

    def _roundings(self) -> Iterator[float]:
        """What the forward's rounding may add to one end: at the least, and then in all."""
        centre = self.forward.centre
        if centre.least_rounding is None:
            centre.least_rounding = self._rounding(self.forward.trial_at(self.point).least_answer())
        if centre.least_rounding:
            yield centre.least_rounding
        if centre.rounding is None:
            centre.rounding = self._rounding(self.forward.trial_at(self.point).answer)
        yield centre.rounding

    def _rounding(self, answer: Answer | None) -> float:
        if answer is None:
            return 0.0
        inputs, gradients = (
            self.trial.case.inputs,
            self.forward.op.signature.output_gradients.items(),
        )
        return self._error({of: stored_bound(answer[of], inputs[g].dtype) for g, of in gradients})

    def _error(self, bounds: dict[str, Array | None]) -> float:
        given = {name: np.zeros(()) if bound is None else bound for name, bound in bounds.items()}
        return float(random_sum(np.abs(self._weighted(given))))

    def _reference(self, case: Case, value: Array) -> Array:
        rules = self.target.rules(self.trial.convention)
        answer = self.target.answer(case.with_inputs(**{self.forward.input: value}), rules, False)
        return self._weighted({name: expected.value for name, expected in answer.items()})

    def _weighted(self, outputs: Arrays) -> Array:
        parts = [
            np.multiply(self.trial.case.inputs[gradient], outputs[name], dtype=np.float64).ravel()
            for gradient, name in self.forward.op.signature.output_gradients.items()
        ]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _single(claimed: float, measured: float, bound: float) -> Slopes:
    return Slopes(*np.array([[claimed], [measured], [bound]], np.float64))
