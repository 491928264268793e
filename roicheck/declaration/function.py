"""From a declared function to an operator, by trying the function on a few small cases."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.model import Case, Convention, Operator, Target
from roicheck.core.recipes import build_case
from roicheck.core.roles import SPARSE, Role
from roicheck.core.stages import MANY
from roicheck.core.tensors import Spec, Tensor
from roicheck.declaration.faults import general_faults
from roicheck.declaration.hooks import Declared
from roicheck.declaration.suite import Drawing, Suite
from roicheck.errors import InputError, Skip, unknown
from roicheck.estimation import Estimator
from roicheck.references.estimated import Estimated, Rules

_ANY = Tensor(grad=False)


@dataclass(frozen=True)
class Declaration:
    name: str
    fields: Mapping[str, Any]
    function: Callable[..., Any]
    arrays: str
    gradient: Callable[..., Any] | None
    cases: Mapping[str, Any]
    large: Mapping[str, Any]

    def __post_init__(self) -> None:
        """What can be refused at once is, so that the error has the line of the declaration."""
        given = [*self.fields["inputs"], *(a.name for a in self.fields["attributes"])]
        _require_parameters(self.function, given)
        _ = self._estimator, self._by_hand, self._workloads

    @cached_property
    def _suite(self) -> Suite:
        return Suite(*(self.fields[name] for name in ("inputs", "attributes", "constraints")))

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self.function, self.arrays, self.gradient, tuple(self.fields["returns"]))

    @cached_property
    def _by_hand(self) -> dict[str, Drawing]:
        if not isinstance(self.cases, Mapping):
            raise InputError('cases must map names to cases, as in {"wide": {"width": 5000}}')
        return {name: self._suite.by_hand(name, given) for name, given in self.cases.items()}

    @cached_property
    def _workloads(self) -> dict[str, Drawing]:
        is_one = not isinstance(self.large, Mapping) or not all(
            isinstance(given, Mapping) for given in self.large.values()
        )
        named = {"large": self.large} if is_one else self.large
        return {name: self._suite.by_hand(name, given) for name, given in named.items()}

    def operator(self, file: Path) -> Operator:
        """Not made by the decorator, since the function may use what its file defines later."""
        stated = self.fields["returns"]
        op = Declared(
            **{**self.fields, "returns": dict.fromkeys(stated, _ANY)},
            name=self.name,
            conventions={"declared": Convention(Rules())},
            cases={},
            workloads=self._workloads or {"large": self._suite.large()},
            faults=(),
            huge={"sparse": self._suite.sparse()},
            file=file,
            reference=Estimated(),
            estimator=self._estimator,
            suite=self._suite,
        )
        op = replace(op, returns=_returns(op, stated))
        if self.gradient:
            op = replace(op, estimator=self._with_gradient(op))
            _require_derivative(op)
        # A size of 0 is no mistake of an operator that has no answer for it, such as a maximum.
        drawn = {n: d for n, d in self._suite.standard().items() if not d.is_empty or _works(op, d)}
        roles = {name: Role(drawing.variants) for name, drawing in drawn.items()}
        roles["sparse"] = SPARSE
        return replace(op, cases=drawn | self._by_hand, roles=roles, faults=general_faults(op))

    def _with_gradient(self, op: Operator) -> Estimator:
        """`gradient` takes the outputs' gradients under the names that kernels do."""
        assert self.gradient
        given = [*op.inputs, *op.output_gradients, *(a.name for a in op.attributes)]
        _require_parameters(self.gradient, given)
        names = {of: name.removeprefix("grad_") for name, of in op.output_gradients.items()}
        return replace(self._estimator, outputs=[names.get(name, name) for name in op.returns])


def _require_parameters(function: Callable[..., Any], given: list[str]) -> None:
    if not callable(function):
        raise InputError(f"a reference must be a function, not {function!r}")
    parameters = inspect.signature(function).parameters
    name = getattr(function, "__name__", "the function")
    for p in parameters.values():
        is_named = p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if is_named and p.default is p.empty and p.name not in given:
            raise InputError(f"{name} takes {p.name}, which is in neither inputs nor attributes")
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for missing in (key for key in given if key not in parameters):
            raise unknown(f"parameter of {name}", missing, parameters)


def _case(op: Declared, *sizes: int) -> Case:
    return build_case(op.name, op, op.suite.drawing(op.suite.cycled(*sizes)), seed=0)


def _works(op: Declared, drawing: Drawing) -> bool:
    try:
        case = build_case(op.name, op, drawing, seed=0)
        for target in op.targets:
            target.compute(case, op.default_convention)
    except (InputError, Skip):
        return False
    return True


def _returns(op: Declared, stated: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
    """An output's axis gets the name of the inputs' axis whose size it has in two trials."""
    cases = [_case(op, 3, 5, 7, 2, 4, 6, 8), _case(op, 4, 2, 3, 5, 6, 7, 9)]
    sizes = [op.measure(case.attrs, case.inputs) for case in cases]
    names = {(sizes[0][axis], sizes[1][axis]): axis for axis in reversed(sizes[0])}
    returns = {}
    for (name, tensor), *specs in zip(stated.items(), *map(op.returned, cases), strict=True):
        pairs = zip(*(spec.shape for spec in specs), strict=False)
        axes = [names.get(pair, f"axis_{at}") for at, pair in enumerate(pairs)]
        returns[name] = tensor or Tensor(axes, _kind(specs[0]))
        if returns[name].is_real != dtypes.is_real(specs[0].dtype):
            raise InputError(
                f"{name} is declared as {returns[name].dtype}, but is {specs[0].dtype}"
            )
    return returns


def _kind(spec: Spec) -> str:
    return "float" if dtypes.is_real(spec.dtype) else "bool" if spec.dtype == np.bool_ else "int"


def _require_derivative(op: Declared) -> None:
    """A mistake in `gradient` would be blamed on every right kernel."""
    case, numerical = _case(op, 2, 3), replace(op, estimator=replace(op.estimator, gradient=None))
    try:
        slopes = Target(numerical, gradient=True).answer(case, Rules(runs=MANY))
    except Skip:
        return
    for name, claimed in Target(op, gradient=True).answer(case, Rules(runs=MANY)).items():
        found = slopes[name]
        excess = np.abs(claimed.value - found.value) - sum(
            e.bound for e in (claimed, found) if e.bound is not None
        )
        if (excess > 0).any():
            at = np.unravel_index(np.nanargmax(excess), excess.shape)
            code = getattr(op.estimator.gradient, "__code__", None)
            raise InputError(
                f"gradient= is not the derivative of {op.name}: {name}{list(map(int, at))} is "
                f"{claimed.value[at]:.7g}, but the slope is {found.value[at]:.7g}",
                f"  {code.co_filename}, line {code.co_firstlineno}" if code else "",
            )
