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

from roicheck.checks.derivative.directional import (
    STEPS,
    DirectionalDerivatives,
    random_sum,
    random_sum_of_pieces,
    verdict,
)
from roicheck.checks.derivative.forward import Forward
from roicheck.core import dtypes
from roicheck.core.chunks import chunks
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
    differences, trial = _CentralDifferences(forward), forward.trial
    is_expensive = forward.op.reference.cost(trial.case).work > _ONE_DIRECTION_WORK
    count = 1 if is_expensive else _DIRECTIONS
    steps = (STEPS / STEPS.max()).astype(np.float32)
    derivatives = [
        differences.along(forward.rng.choice(steps, forward.point.shape)) for _ in range(count)
    ]
    found = verdict(forward, derivatives, differences.index_of, lambda *_: differences.likeliest())
    agrees = not (trial.comparisons[forward.output].failed or differences.departed)
    if found.status == "fail" and agrees:
        if not np.isfinite([(each.claimed, each.measured) for each in derivatives]).all():
            raise Skip(f"the forward or its gradient overflows {trial.case.dtype}")
        if forward.op.reference.allows_surrogate_gradient:
            raise Skip("the reference's own gradient is not the derivative of its forward")
    return found


class _CentralDifferences:
    """Central differences of ⟨grad_out, out⟩, whose terms are held unsummed in one vector."""

    def __init__(self, forward: Forward) -> None:
        self.forward, self.trial, self.point = forward, forward.trial, forward.point
        self.target = Target(forward.op)
        self.signature = forward.op.signature
        # Tensors of a fixed type may round more coarsely than the case's own.
        case = self.trial.case
        arrays = (self.point, *(case.inputs[name] for name in self.signature.output_gradients))
        self.eps = max(self.trial.eps, *(float(dtypes.limits(a.dtype).eps) for a in arrays))
        self.step = 2.0 ** round(math.log2(self.eps) / 3)
        self.comparison = self.trial.comparisons[forward.output]
        self.departed = False  # whether the forward was seen to depart from the reference

    def index_of(self, plane: int, position: int) -> Index:
        return tuple(map(int, np.unravel_index(position, self.point.shape)))

    def likeliest(self) -> DirectionalDerivatives | None:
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
                return DirectionalDerivatives(claimed, measured, np.abs(bound), position)
        return None

    def along(self, direction: Array) -> DirectionalDerivatives:
        outputs, claimed, doubt = self._probe(direction)
        measured = sum(
            (np.multiply(g, ahead, dtype=float) - np.multiply(g, behind, dtype=float)).sum()
            for g, ahead, behind in self._beside_gradients(*outputs)
        )
        for rounding in self._roundings():
            bound = doubt + 2 * rounding * self._magnifier
            if abs(claimed - measured) <= _CLEAR * bound < np.inf:
                return _single(claimed, measured, bound)
        return self._corrected(self._ends(direction), outputs, claimed, doubt, bound)

    def _probe(self, direction: Array) -> tuple[list[Arrays], float, float]:
        """The outputs at both ends, the difference that the gradient claims, and its error."""
        ends, primal = self._ends(direction), self.forward.primal
        outputs = list(self.forward.outputs(ends if primal.outputs else [*ends, self.point]))
        primal.outputs = primal.outputs or outputs.pop()
        return outputs, *self._claim(ends)

    def _claim(self, ends: list[Array]) -> tuple[float, float]:
        """The difference between the ends that the gradient claims, and its error."""
        found, expected = self.comparison, self.trial.answer[self.forward.output]
        claimed = error = 0.0
        for ahead, behind, got in chunks(*ends, found.got):
            terms = got * np.subtract(ahead, behind, dtype=float)
            claimed, error = claimed + terms.sum(), error + self.eps * np.abs(terms).sum()
        if found.bound is not None:
            error += random_sum_of_pieces(
                bound * np.abs(np.subtract(ahead, behind, dtype=float))
                for ahead, behind, bound in chunks(*ends, found.bound)
            )
        if expected.freedom:
            error += np.abs((found.value - expected.value) * np.subtract(*ends, dtype=float)).sum()
        return claimed, float(np.nan_to_num(error, posinf=0))

    def _corrected(
        self, ends: list[Array], outputs: list[Arrays], claimed: float, doubt: float, bound: float
    ) -> DirectionalDerivatives:
        """Compare again, with the function's curvature taken off the kernel's difference."""
        move = np.subtract(*ends, dtype=np.float64)
        derivative, kink = self._true_derivative(move)
        wide = self._reference(self.trial.case, ends[0]) - self._reference(self.trial.case, ends[1])
        if not np.isfinite(derivative + kink + wide.sum()):
            raise Skip("the reference is not finite around these inputs")
        own = self._difference(outputs)
        measured, doubt, bound = derivative + (own - wide).sum(), doubt + kink, bound + kink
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
            return _single(claimed, derivative + (own - (ahead - behind)).sum(), doubt)
        self.departed = True
        middle = self._weighted(self.forward.primal.outputs or {})
        bend = sum(map(self._weighted, outputs)) - 2 * middle
        coarse = self.forward.coarse * random_sum(np.abs(self.comparison.got * move))
        return _single(claimed, own.sum(), doubt + float(coarse + random_sum(np.abs(bend))))

    def _difference(self, outputs: list[Arrays]) -> Array:
        return self._weighted(outputs[0]) - self._weighted(outputs[1])

    def _ends(self, direction: Array) -> list[Array]:
        """The two ends of a step. Each element moves in proportion to itself, within its range."""
        declared = self.signature.inputs[self.forward.input].values
        point = self.point.astype(dtypes.working(self.point.dtype), copy=False)
        step = point * direction * self.step
        ends = [point + step, point - step]
        if not (declared is None or callable(declared)):
            limits = np.fmin(point, declared[0]), np.fmax(point, declared[1])
            ends = [np.clip(end, *limits) for end in ends]
        return [dtypes.cast(end, self.point.dtype) for end in ends]

    def _true_derivative(self, move: Array) -> tuple[float, float]:
        """The reference's directional derivative along `move`, and its uncertainty at kinks."""
        if self.trial.reference.has_proven_gradient:
            # Use the proven gradient, since differences would let two kinks hide each other.
            return float((self.comparison.value * move).sum()), 0.0
        real = [name for name, tensor in self.signature.inputs.items() if tensor.is_real]
        case = self.trial.case
        case = case.with_inputs(**{name: case.inputs[name].astype(np.float64) for name in real})
        point, scale = case.inputs[self.forward.input], _TINY_STEP / self.step
        right = self._reference(case, point + scale * move)
        left = self._reference(case, point - scale * move)
        middle = self._reference(case, point)
        right, left = np.subtract(right, middle, out=right), np.subtract(middle, left, out=left)
        del case, point, middle
        return (right + left).sum() / (2 * scale), np.abs(right - left).sum() / (2 * scale)

    @property
    def _magnifier(self) -> float:
        """The factor on the rounding error that allows for the reference's own rounding.

        On float64 tensors the reference rounds as the kernel does, perhaps over a shorter step.
        """
        is_float64 = self.trial.case.dtype == np.float64
        ratio = 1 if self.trial.reference.has_proven_gradient else self.step / _TINY_STEP
        return 1 + ratio * is_float64

    def _roundings(self) -> Iterator[float]:
        """The most that the forward's rounding adds to one end, by the cheap and the full bound."""
        primal = self.forward.primal
        if primal.least_rounding is None:
            primal.least_rounding = self._rounding(self.forward.trial_at(self.point).least_answer())
        if primal.least_rounding:
            yield primal.least_rounding
        if primal.rounding is None:
            primal.rounding = self._rounding(self.forward.trial_at(self.point).answer)
        yield primal.rounding

    def _rounding(self, answer: Answer | None) -> float:
        if answer is None:
            return 0.0
        inputs = self.trial.case.inputs
        gradients = self.signature.output_gradients.items()
        return self._error({of: stored_bound(answer[of], inputs[g].dtype) for g, of in gradients})

    def _error(self, bounds: dict[str, Array | None]) -> float:
        given = {name: bound for name, bound in bounds.items() if bound is not None}
        pieces = self._beside_gradients(given)
        return random_sum_of_pieces(np.abs(np.multiply(*pair, dtype=float)) for pair in pieces)

    def _beside_gradients(self, *outputs: Arrays) -> Iterator[list[Array]]:
        """Matching pieces of each output's gradient, and of that output in each of `outputs`."""
        for gradient, name in self.signature.output_gradients.items():
            if name in outputs[0]:
                yield from chunks(self.trial.case.inputs[gradient], *(o[name] for o in outputs))

    def _reference(self, case: Case, value: Array) -> Array:
        rules = self.target.rules(self.trial.convention)
        answer = self.target.answer(case.with_inputs(**{self.forward.input: value}), rules, False)
        return self._weighted({name: expected.value for name, expected in answer.items()})

    def _weighted(self, outputs: Arrays) -> Array:
        parts = [
            np.multiply(self.trial.case.inputs[gradient], outputs[name], dtype=np.float64).ravel()
            for gradient, name in self.signature.output_gradients.items()
        ]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _single(claimed: float, measured: float, bound: float) -> DirectionalDerivatives:
    return DirectionalDerivatives(*np.array([[claimed], [measured], [bound]], np.float64))
