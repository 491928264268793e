"""Calls of the forward with one input replaced, as finite differences need them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import Call
from roicheck.core.model import Target
from roicheck.core.strategies import drawn_output_gradients, generator
from roicheck.errors import Skip

_BATCH_ELEMENTS = 2**20


@dataclass
class Primal:
    """The forward at the case's own inputs. It is expensive, so all inputs' checks share it."""

    outputs: Arrays | None = None
    # The most that rounding adds to ⟨grad_out, out⟩, by the cheap bound and by the full bound.
    least_rounding: float | None = None
    rounding: float | None = None


class Forward:
    """The forward as a function of one input: the implementation's own, or else the reference."""

    def __init__(self, trial: Trial, input: str, output: str, primal: Primal) -> None:
        """`trial` is the gradient's trial, and `output` names the gradient of `input`."""
        self.primal = primal
        self.trial = _with_informative_gradients(trial)
        self.input, self.output = input, output
        self.op, self.point = trial.target.op, trial.case.inputs[input]
        self.case = self.op.reference.linear_part(self.trial.case, input)
        self.rng = generator(trial.seed, "probes")
        self.is_own = self.op.name in trial.impl.capabilities.targets
        self._answered = False

    def trial_at(self, value: Array) -> Trial:
        return self.trial.on(self.case.with_inputs(**{self.input: value}), Target(self.op))

    def outputs(self, values: Iterable[Array]) -> Iterator[Arrays]:
        remaining, size = iter(values), max(_BATCH_ELEMENTS // self.point.size, 1)
        while batch := list(islice(remaining, size)):
            yield from self._batch(batch)

    def _batch(self, values: list[Array]) -> Iterator[Arrays]:
        if self.is_own:
            call = Call(Target(self.op), self.case, self.trial.convention)
            try:
                for outputs in self.trial.impl.probes(call, self.input, values):
                    self._answered = True
                    yield outputs
                return
            except Skip:
                if self._answered:
                    raise
                self.is_own = False
        yield from (self.trial_at(value).right_outputs() for value in values)

    @property
    def coarse(self) -> float:
        """A relative tolerance, for a forward that the reference's bound does not describe."""
        case = self.trial.case
        eps = float(dtypes.limits(case.dtype).eps)
        return max(math.sqrt(np.finfo(case.working).eps), 4 * eps)


def _with_informative_gradients(trial: Trial) -> Trial:
    """Redraw a grad_out that is constant or not finite.

    A constant grad_out hides every indexing fault, and a NaN in it hides its whole plane.
    """
    given = (trial.case.inputs[name] for name in trial.target.signature.output_gradients)
    if all(np.isfinite(g).all() and (g.size <= 1 or g.min() != g.max()) for g in given):
        return trial
    return trial.on(trial.case.with_inputs(**drawn_output_gradients(trial.case, trial.seed)))
