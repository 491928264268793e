"""Probing many planes of an input at once, for the linear method and the one for a maximum."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from roicheck.checks.derivative.forward import Forward
from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Index
from roicheck.core.expected import Expected
from roicheck.errors import Skip
from roicheck.references.compare import stored_bound

# Each position of a plane costs a call, so only cases this small get every one.
_MOST_POSITIONS = 1024
_MOST_WORK = 2e9


class FiniteDifferences:
    """Finite differences of an input that is seen as a matrix of planes by positions.

    The operator has one output, and no element of it depends on two planes. So one call of the
    forward measures a directional derivative in every plane.
    """

    def __init__(self, forward: Forward, template: Array) -> None:
        """`template` is a value of the input whose error bound covers the probes to be made."""
        self.forward, self.op = forward, forward.op
        self.shape, self.dtype = template.shape, template.dtype
        ((self.grad_out, self.out),) = self.op.signature.output_gradients.items()
        self.expected: Expected = forward.trial_at(template).answer[self.out]
        # Setting some of grad_out to zero only lowers the gradient's bound, so this one covers it.
        self.covering: Expected = forward.trial.answer[forward.output]
        self.trial = self._without_choices(forward.trial)
        self.g = self.trial.case.inputs[self.grad_out].astype(np.float64)
        view = self._planes(template)
        self.planes, self.positions = math.prod(view.shape[:2]), math.prod(view.shape[2:])
        self.gradient = self.matrix(self.trial.first.outputs[forward.output])

    def _without_choices(self, trial: Trial) -> Trial:
        """Zero grad_out wherever the output has several right values, and so no one derivative.

        The `reference` check judges those elements.
        """
        if not self.expected.freedom:
            return trial
        g = trial.case.inputs[self.grad_out].copy()
        g.flat[self.expected.freedom.elements] = 0
        return trial.on(trial.case.with_inputs(**{self.grad_out: g}))

    def _planes(self, array: Array) -> Array:
        return self.op.reference.planes(self.trial.case, self.forward.input, array)

    def require_headroom(self, *arrays: Array) -> None:
        largest = float(dtypes.limits(self.dtype).max) * 0.9
        for array in (self.covering.value, *arrays):
            if max(float(array.max()), -float(array.min())) > largest:
                raise Skip(f"it would overflow {self.dtype}")

    @property
    def ambiguous(self) -> int:
        return self.expected.freedom.count if self.expected.freedom else 0

    @property
    def affords_every_position(self) -> bool:
        work = self.positions * self.op.reference.cost(self.trial.case).work
        return self.positions <= _MOST_POSITIONS and work <= _MOST_WORK

    def unit(self, position: int) -> Array:
        return np.arange(self.positions) == position

    def matrix(self, like_input: Array) -> Array:
        return self._planes(like_input).reshape(self.planes, self.positions)

    def tensor(self, per_plane: Array, per_position: Array) -> Array:
        """The outer product of the two vectors, in the shape and dtype of the input."""
        x = np.empty(self.shape, self.dtype)
        view = self._planes(x)
        left = per_plane.astype(self.dtype).reshape(view.shape[:2] + (1,) * (view.ndim - 2))
        np.multiply(left, per_position.astype(self.dtype).reshape(view.shape[2:]), out=view)
        return x

    def index(self, plane: int, position: int) -> Index:
        marked = self.tensor(np.arange(self.planes) == plane, self.unit(position))
        return tuple(map(int, np.unravel_index((marked != 0).argmax(), self.shape)))

    def outputs(self, probes: Iterable[Array]) -> Iterator[Array]:
        """The forward of each probe, with zero for the outputs that take no part."""
        for outputs in self.forward.outputs(probes):
            out = outputs[self.out]
            yield out if self._idle is None else np.where(self._idle, np.zeros((), out.dtype), out)

    @cached_property
    def _idle(self) -> Array | None:
        idle = (self.g == 0) | (self.expected.quirk.where if self.expected.quirk else False)
        return idle if idle.any() else None

    def sums(self, like_out: Array) -> Array:
        return self.op.reference.plane_sums(self.trial.case, self.forward.input, like_out).ravel()

    @cached_property
    def reference(self) -> Array:
        target, case = self.trial.target, self.trial.case
        value = self.covering.value
        if self.expected.freedom:
            answer = target.answer(case, target.rules(self.trial.convention), full=False)
            value = answer[self.forward.output].value
        return self.matrix(value).astype(np.float64, copy=False)

    @cached_property
    def typical_size(self) -> Array:
        """The largest element of each plane, in the kernel's gradient or the reference's."""
        claimed = np.nan_to_num(np.abs(self.gradient), posinf=0)
        return np.fmax(np.abs(self.reference).max(1), claimed.max(1))

    @cached_property
    def gradient_bound(self) -> Array:
        got = self.trial.first.outputs[self.forward.output]
        bound = stored_bound(self.covering, self.dtype, got)
        return np.broadcast_to(0.0, self.gradient.shape) if bound is None else self.matrix(bound)

    @cached_property
    def forward_error(self) -> Array:
        """The most that the forward's rounding of each output adds to ⟨g, F(template)⟩."""
        bound = stored_bound(self.expected, self.dtype)
        return np.zeros(self.g.shape) if bound is None else np.abs(self.g) * bound
