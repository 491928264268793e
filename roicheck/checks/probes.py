"""Calls of the forward on inputs of our choosing, as finite differences need them."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from roicheck.checks.compare import stored_bound
from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.core.model import Index, Target
from roicheck.core.recipes import drawn_grad_out, generator
from roicheck.impls.base import Call, Skip

# Each position of a plane costs a call, so only cases this small get every one.
_MOST_POSITIONS = 1024
_MOST_WORK = 2e9
_BATCH_ELEMENTS = 2**20


class Prober:
    """Sees x as a matrix of planes by positions. No output depends on two planes, so one call
    of the forward measures a slope in each."""

    def __init__(self, trial: Trial, template: Array) -> None:
        """`template` is an x whose error bound covers the probes that will be made."""
        self.op, self.dtype = trial.target.op, trial.case.dtype
        self.rng = generator(trial.seed, "probes")
        self.forward = trial.on(trial.case.with_inputs(x=template), Target(self.op))
        self.expected: Expected = self.forward.answer["out"]
        trial = _with_telling_grad_out(trial)
        # Setting some of grad_out to zero only lowers the gradient's bound, so this one covers it.
        self.covering: Expected = trial.answer["grad_x"]
        self.trial = _without_choices(trial, self.expected)
        self.g = self.trial.case.inputs["grad_out"].astype(np.float64)
        self.shape = template.shape
        view = self.op.planes(trial.case, template)
        self.planes, self.positions = math.prod(view.shape[:2]), math.prod(view.shape[2:])
        self.gradient = self.matrix(self.trial.first.outputs["grad_x"])
        self.own_forward = self.op.name in trial.impl.profile.targets
        self._answered = False

    @property
    def affords_every_position(self) -> bool:
        work = self.positions * self.op.cost(self.trial.case).work
        slow = self.trial.impl.profile.device == "cudasim"
        return self.positions <= _MOST_POSITIONS and work <= _MOST_WORK and not slow

    def unit(self, position: int) -> Array:
        return np.arange(self.positions) == position

    def matrix(self, like_x: Array) -> Array:
        return self.op.planes(self.trial.case, like_x).reshape(self.planes, self.positions)

    def tensor(self, per_plane: Array, per_position: Array) -> Array:
        """Their outer product, in the shape and type of x."""
        x = np.empty(self.shape, self.dtype)
        view = self.op.planes(self.trial.case, x)
        left = per_plane.astype(self.dtype).reshape(view.shape[:2] + (1,) * (view.ndim - 2))
        np.multiply(left, per_position.astype(self.dtype).reshape(view.shape[2:]), out=view)
        return x

    def index(self, plane: int, position: int) -> Index:
        marked = self.tensor(np.arange(self.planes) == plane, self.unit(position))
        return tuple(map(int, np.unravel_index((marked != 0).argmax(), self.shape)))

    def outputs(self, probes: Iterable[Array]) -> Iterator[Array]:
        """The forward of each x, with zero for the outputs that take no part."""
        remaining, zero = iter(probes), np.zeros((), self.dtype)
        size = max(_BATCH_ELEMENTS // (self.planes * self.positions), 1)
        while batch := list(islice(remaining, size)):
            for out in self._forward(batch):
                yield out if self._idle is None else np.where(self._idle, zero, out)

    def _forward(self, xs: list[Array]) -> Iterator[Array]:
        """The implementation's own forward, or the reference's if it has none for this case."""
        target, case, convention = self.forward.target, self.forward.case, self.trial.convention
        if self.own_forward:
            try:
                for outputs in self.trial.impl.probes(Call(target, case, convention), "x", xs):
                    self._answered = True
                    yield outputs["out"]
                return
            except Skip:
                if self._answered:
                    raise
                self.own_forward = False
        yield from (target.compute(case.with_inputs(x=x), convention)["out"] for x in xs)

    @cached_property
    def _idle(self) -> Array | None:
        idle = (self.g == 0) | (self.expected.quirk.where if self.expected.quirk else False)
        return idle if idle.any() else None

    def sums(self, like_out: Array) -> Array:
        return self.op.plane_sums(self.trial.case, like_out).ravel()

    @cached_property
    def reference(self) -> Array:
        target, case = self.trial.target, self.trial.case
        value = self.covering.value
        if self.expected.freedom:
            value = target.answer(case, target.rules(self.trial.convention), full=False)[
                "grad_x"
            ].value
        return self.matrix(value).astype(np.float64, copy=False)

    @cached_property
    def typical_size(self) -> Array:
        """For each plane, the largest element of either gradient."""
        return np.fmax(
            np.abs(self.reference).max(1), np.nan_to_num(np.abs(self.gradient), posinf=0).max(1)
        )

    @cached_property
    def gradient_bound(self) -> Array:
        bound = stored_bound(self.covering, self.dtype, self.trial.first.outputs["grad_x"])
        return np.broadcast_to(0.0, self.gradient.shape) if bound is None else self.matrix(bound)

    @cached_property
    def forward_error(self) -> Array:
        """For each output, the most that the forward's rounding adds to ⟨g, F(template)⟩."""
        bound = stored_bound(self.expected, self.dtype)
        return np.zeros(self.g.shape) if bound is None else np.abs(self.g) * bound

    @cached_property
    def coarse(self) -> float:
        """A relative tolerance, for a kernel whose geometry is not one that the bound describes."""
        eps = float(dtypes.limits(self.dtype).eps)
        return max(math.sqrt(np.finfo(self.trial.case.working).eps), 4 * eps)


def _with_telling_grad_out(trial: Trial) -> Trial:
    """A constant grad_out hides every indexing fault, and a NaN in it hides its whole plane."""
    g = trial.case.inputs["grad_out"]
    if np.isfinite(g).all() and (g.size <= 1 or g.min() != g.max()):
        return trial
    return trial.on(trial.case.with_inputs(grad_out=drawn_grad_out(trial.case, trial.seed)))


def _without_choices(trial: Trial, forward: Expected) -> Trial:
    """An output that has several right values has no one derivative. `reference` judges those."""
    if not forward.freedom:
        return trial
    g = trial.case.inputs["grad_out"].copy()
    g.flat[forward.freedom.elements] = 0
    return trial.on(trial.case.with_inputs(grad_out=g))


def random_sum(errors: Array, total: Callable[[Array], Array]) -> Array:
    """The most that errors of these sizes add up to, when their signs are random.

    By Hoeffding's inequality they pass 7 root sums of squares less than once in 10^10 times.
    """
    plain, peak = total(errors), float(errors.max(initial=0))
    if not peak:
        return plain
    squares = errors / peak
    squares *= squares
    return np.minimum(plain, 7 * peak * np.sqrt(total(squares) + 1e-200))
