"""Building an operator from a declared function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np

from roicheck.core import trees
from roicheck.core.hints import Hints
from roicheck.core.model import Operator, Target
from roicheck.core.signature import Signature
from roicheck.core.strategies import build_case, generator
from roicheck.core.tensors import Tensor
from roicheck.core.variants import SPARSE, Role
from roicheck.declare import modules
from roicheck.declare.design import Design
from roicheck.declare.forecast import Forecast
from roicheck.declare.generator import SampleGenerator
from roicheck.declare.reference import DeclaredReference
from roicheck.declare.samples import DeclaredSamples
from roicheck.declare.signature import DeclaredSignature
from roicheck.declare.suite import Suite
from roicheck.declare.trials import Trials
from roicheck.errors import InputError, Refused, Skip, unknown
from roicheck.mutants.declared import general_faults
from roicheck.references.estimated import Named, Rules
from roicheck.references.estimation import MANY

Function = Callable[..., Any]


@dataclass(frozen=True)
class Declaration:
    name: str
    fields: Mapping[str, Any]
    function: Function
    arrays: str
    gradient: Function | None
    draw: Function | None
    cases: Mapping[str, Any]
    large: Mapping[str, Any]

    def __post_init__(self) -> None:
        """Validate the declaration now, so that an error points to the line of the decorator."""
        if self.arrays not in ("torch", "numpy"):
            raise unknown("kind of arrays", self.arrays, ("torch", "numpy"))
        if self.gradient and self.arrays == "torch":
            raise InputError("gradient= is for NumPy references; a torch one has autograd")
        if self.draw is not None and not callable(self.draw):
            raise InputError(f"draw= must be a function, not {self.draw!r}")
        _require_parameters(self._function, [*self._arguments, *self._attributes])
        _ = self._by_hand, self._workloads

    @property
    def _arguments(self) -> list[str]:
        """The names of the function's tensor arguments."""
        homes = {name: path[0] for path, name in trees.leaves(self.fields["nested"])}
        return list(dict.fromkeys(homes.get(name, name) for name in self.fields["inputs"]))

    @property
    def _attributes(self) -> list[str]:
        return [attribute.name for attribute in self.fields["attributes"]]

    @cached_property
    def _function(self) -> Function:
        if modules.is_module(self.function):
            return modules.functional(self.function, self._arguments, self._attributes)
        return self.function

    @cached_property
    def _suite(self) -> Suite:
        declared = (self.fields[name] for name in ("inputs", "attributes", "constraints"))
        return Suite(*declared, joint=self.draw)  # type: ignore[misc]

    @cached_property
    def _by_hand(self) -> dict[str, SampleGenerator]:
        if not isinstance(self.cases, Mapping):
            raise InputError('cases must map names to cases, as in {"wide": {"width": 5000}}')
        return {name: self._suite.by_hand(name, given) for name, given in self.cases.items()}

    @cached_property
    def _workloads(self) -> dict[str, SampleGenerator]:
        is_one = not isinstance(self.large, Mapping) or not all(
            isinstance(given, Mapping) for given in self.large.values()
        )
        named = {"large": self.large} if is_one else self.large
        return {name: self._suite.by_hand(name, given) for name, given in named.items()}

    def operator(self, file: Path) -> Operator:
        """Build the operator. The decorator cannot: the function may use names defined later."""
        stated, suite = self.fields["returns"], self._suite
        bare = Signature(**{**self.fields, "returns": {}})
        reference = DeclaredReference(_by_name(bare, self._function, list(stated)), self.arrays)
        signature = DeclaredSignature(**{**self.fields, "returns": {}}, reference=reference)
        op = Operator(self.name, signature, reference, file=file)
        trials = Trials(op, suite, reference)
        op = replace(op, signature=replace(signature, inputs=self._inputs(trials)))
        op = replace(op, signature=replace(op.signature, returns=trials.returns(op, stated)))
        if self.gradient:
            given = [*self._arguments, *op.signature.output_gradients, *self._attributes]
            _require_parameters(self.gradient, given)
            gradient = _gradients_by_name(op.signature, self.gradient)
            numerical = op
            op = replace(op, reference=DeclaredReference(reference.function, self.arrays, gradient))
            _require_derivative(op, numerical, self.gradient, suite, trials.first)
        drawn = suite.standard()
        samples = DeclaredSamples(
            cases=drawn | self._by_hand,
            workloads=self._workloads or {"large": suite.large()},
            huge={"sparse": suite.sparse()},
            roles={name: Role(s.variants) for name, s in drawn.items()} | {"sparse": SPARSE},
            name=self.name,
            suite=suite,
            reference=reference,
            design=Design(op, suite, Forecast(op, suite, reference), self._workloads),
        )
        return replace(op, samples=samples, hints=Hints(faults=general_faults(op)))

    def _inputs(self, trials: Trials) -> dict[str, Tensor]:
        """The inputs, marked by trial as drawn together or as updated buffers of a module."""
        inputs = dict(self.fields["inputs"])
        for name in trials.first.together(generator(0, ""))[0] if self.draw else ():
            inputs[name] = replace(inputs[name], values=self.draw)
        if modules.is_module(self.function):
            for name in trials.written & modules.declared_state(self.function).keys():
                inputs[name] = replace(inputs[name], inplace=True)
        return inputs


def _by_name(signature: Signature, function: Function, names: Sequence[str]) -> Function:
    """Wrap a function to take flat inputs and return outputs by name, as `Estimated` needs."""

    @wraps(function)
    def named(**given: Any) -> Named:
        returned = function(**signature.arguments(given))
        try:
            return trees.by_name(returned, names)
        except ValueError as error:
            wanted = ", ".join(names) or "nothing"
            raise InputError(
                f"the reference returned {error}, but outputs= names {wanted}"
            ) from None

    return named


def _gradients_by_name(signature: Signature, gradient: Function) -> Function:
    """Wrap `gradient` to return a dict by name.

    `gradient` returns one array for each input that has a gradient, or for each floating input.
    """
    real = [f"grad_{name}" for name, tensor in signature.inputs.items() if tensor.is_real]

    @wraps(gradient)
    def named(**given: Any) -> Named:
        absent = dict.fromkeys(signature.output_gradients)
        returned = gradient(**signature.arguments(absent | given))
        present = [name for name, of in signature.input_gradients.items() if of in given]
        count = sum(1 for _ in trees.leaves(returned))
        for names in (present, list(signature.input_gradients), real):
            if count == len(names):
                return trees.by_name(returned, names)
        wanted = ", ".join(signature.input_gradients.values())
        raise InputError(f"gradient= returned {count} array(s), but must return one for {wanted}")

    return named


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


def _require_derivative(
    op: Operator, numerical: Operator, gradient: Function, suite: Suite, fallback: SampleGenerator
) -> None:
    """Check `gradient` by finite differences: a mistake in it would fail every right kernel."""
    try:
        case = build_case(op.name, op, suite.sampler(suite.cycled(2, 3)), seed=0)
    except Refused:
        case = build_case(op.name, op, fallback, seed=0)
    target = Target(op, gradient=True)
    numerical_case = replace(case, op=numerical.without(case.signature.absent))
    try:
        derivatives = target.answer(numerical_case, Rules(runs=MANY))
    except Skip:
        return
    for name, claimed in target.answer(case, Rules(runs=MANY)).items():
        found = derivatives[name]
        bound = sum(e.bound for e in (claimed, found) if e.bound is not None)
        excess = np.abs(claimed.value - found.value) - bound
        if (excess > 0).any():
            at = np.unravel_index(np.nanargmax(excess), excess.shape)
            code = getattr(inspect.unwrap(gradient), "__code__", None)
            raise InputError(
                f"gradient= is not the derivative of {op.name}: {name}{list(map(int, at))} is "
                f"{claimed.value[at]:.7g}, but the slope is {found.value[at]:.7g}",
                f"  {code.co_filename}, line {code.co_firstlineno}" if code else "",
            )
