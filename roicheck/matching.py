"""`assert_matches`: one call that holds a kernel to a reference, with an estimated bound."""

import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from roicheck.checks.compare import identical
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.results import Check, Result
from roicheck.core.tolerance import Tolerance
from roicheck.errors import InputError
from roicheck.estimation import Estimator
from roicheck.estimation.arguments import Arguments, parameters
from roicheck.estimation.calling import Function, blaming, not_an_output, several
from roicheck.estimation.judging import Estimate, judge
from roicheck.report.text import explanation


def assert_matches(
    kernel: Function,
    reference: Function,
    /,
    *inputs: Any,
    precision: str | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    **attributes: Any,
) -> Result:
    """Assert that a kernel computes what a reference does, as nearly as rounding allows.

        roicheck.assert_matches(my_rms_norm, rms_norm, x, weight, eps=1e-6)

    Both are called as `function(*inputs, **attributes)`, and return one output or a tuple. Each
    output must have the reference's type and shape, and each element must lie within its own
    bound of the reference's float64 value. The bound is estimated by running the reference, on
    the CPU, with imitated rounding errors. Integers, and values that are only moved, must be exact.
    At a threshold or a tie, each legal value passes.

    Every input that requires a gradient has it checked as well, through the kernel's autograd,
    for a random gradient of the outputs. The kernel may change only the inputs that the reference
    changes, and these are checked like outputs. Both get copies, so the caller's tensors, their
    `.grad` and torch's random state are never changed.

    Args:
        kernel: the function under test. What it raises is passed on.
        reference: the same operator, in plain torch or NumPy to match the inputs.
        *inputs: torch tensors on any device, or NumPy arrays, alone or in lists; views keep their
            strides. Anything else is passed as it is.
        precision: "tf32", "float16" or "bfloat16", for a kernel that computes in it on purpose.
            Otherwise even 16-bit tensors are held to float32 arithmetic and one final rounding.
        atol, rtol: widen each bound by atol + rtol·|value|, for a quantised kernel.
        **attributes: keyword arguments for both functions; tensors among them are inputs too.
            To pass one called `precision`, `atol` or `rtol`, bind it with `functools.partial`.

    Returns:
        The `Result`, with a `Check` for each output and gradient.

    Raises:
        AssertionError: the kernel is wrong. The message holds the diagnosis.
        InputError: the arguments are wrong, or the reference raises or draws random numbers.

    Warns:
        UserWarning: a pass says little, as when an output is empty or all zero.
    """
    __tracebackhide__ = True
    tolerance = Tolerance(precision, atol, rtol)
    _require_callable(kernel, reference, tolerance)
    start = time.perf_counter()
    match = _Match(kernel, reference, Arguments(reference, inputs, attributes), tolerance)
    with _surroundings(match.arguments.kind):
        match.run()
    result = match.result
    result.seconds = time.perf_counter() - start
    result.status = "fail" if result.failures else "pass"
    if result.failed:
        raise AssertionError(f"{result.impl} does not match {result.op}\n{explanation(result)}")
    if match.doubts:
        warnings.warn(f"weak check of {result.impl}: {'; '.join(match.doubts)}", stacklevel=2)
    result.notes += [f"weak check: {doubt}" for doubt in match.doubts]
    return result


class _Match:
    """One comparison, which stops at the first stage that fails."""

    def __init__(
        self, kernel: Function, function: Function, arguments: Arguments, tolerance: Tolerance
    ) -> None:
        self.kernel, self.function = kernel, function
        self.arguments, self.tolerance = arguments, tolerance
        self.reference = Estimator(partial(self._call, function), arguments.kind)
        self.backend = self.reference.backend
        self.inputs = {name: self.backend.to_numpy(x) for name, x in arguments.arrays.items()}
        self.updated: list[str] = []  # the inputs that the reference changes in place
        self.doubts: list[str] = []
        real = [array.dtype for array in self.inputs.values() if dtypes.is_real(array.dtype)]
        self.result = Result(
            op=_name(function),
            case="",
            dtype=(real or [array.dtype for array in self.inputs.values()])[0].name,
            device=str(next(iter(arguments.arrays.values())).device),
            impl=_name(kernel),
            convention="",
            shapes={name: array.shape for name, array in self.inputs.items()},
            notes=[f"the bound is loosened by {k}={v!r}" for k, v in tolerance.given.items()],
        )

    def run(self) -> None:
        __tracebackhide__ = True
        theirs, differentiable = self._call_reference()
        given = self._replicas()
        outputs = self._call(self.kernel, **given)
        self._check_unchanged(given, self.inputs)
        if not self._check_forms(outputs, theirs):
            return
        got = dict(zip(theirs, map(self.backend.to_numpy, outputs), strict=True))
        self._check_values(got, partial(self.reference.forward, self.inputs, {}))
        if self.result.failures:
            if self.result.failures == ["reference"] and all(
                identical(got[name], theirs[name]) for name in got
            ):
                self.result.notes.append(
                    f"the reference returns the same bits in {self.result.dtype}: it loses "
                    "precision or range there, or its result depends on the type"
                )
            return
        leaves = {name: x for name, x in given.items() if getattr(x, "requires_grad", False)}
        if differentiable and (count := self.backend.other_leaves(outputs, leaves.values())):
            self.doubts.append(
                f"the gradients of {count} tensor(s) that are not inputs, such as a module's "
                "parameters, were not checked; pass them in, as with torch.func.functional_call"
            )
        if leaves and not differentiable:
            self.doubts.append("no gradient was checked, since the reference has none")
        elif leaves:
            self._check_gradients(leaves, {at: outputs[at] for at in differentiable}, list(got))
            self._check_unchanged(given, self.inputs)

    def _call(self, function: Function, /, **arrays: Any) -> list[Any]:
        __tracebackhide__ = True
        return self._outputs(self.arguments.call(function, **arrays), arrays)

    def _outputs(self, returned: Any, arrays: Mapping[str, Any]) -> list[Any]:
        """An input that the reference updates counts as one more output."""
        outputs = [] if returned is None and self.updated else several(returned)
        return outputs + [arrays[name] for name in self.updated]

    def _replicas(self) -> dict[str, Any]:
        return {name: self.backend.replica(x) for name, x in self.arguments.arrays.items()}

    def _call_reference(self) -> tuple[dict[str, Array], list[int]]:
        """Its outputs by name, in the inputs' own types, and the positions that have a gradient."""
        given = self._replicas()
        with blaming(self.function), np.errstate(all="ignore"):
            returned = self.arguments.call(self.function, **given)
        self.updated = self._changed(given, self.inputs)
        outputs = self._outputs(returned, given)
        for item in outputs or [None]:
            if not self.backend.is_array(item):
                raise not_an_output(item, "an array of its inputs' kind")
        count = len(outputs) - len(self.updated)
        names = ["out"] if count == 1 else [f"out{at}" for at in range(count)]
        names += [f"updated {name}" for name in self.updated]
        return (
            dict(zip(names, map(self.backend.to_numpy, outputs), strict=True)),
            [at for at, item in enumerate(outputs) if getattr(item, "requires_grad", False)],
        )

    def _check_forms(self, outputs: list[Any], theirs: Mapping[str, Array]) -> bool:
        if len(outputs) != len(theirs):
            self._fail("reference", "out", f"{len(outputs)} output(s), expected {len(theirs)}")
            return False
        problems = {
            name: self._wrong_form(output, own)
            for output, (name, own) in zip(outputs, theirs.items(), strict=True)
        }
        for name in filter(problems.get, problems):
            self._fail("reference", name, problems[name])
        return not any(problems.values())

    def _wrong_form(self, output: Any, own: Array) -> str:
        if not self.backend.is_array(output):
            return f"got {type(output).__name__}, expected an array like the inputs"
        got, dtype = (
            self.backend.to_numpy(output),
            self.reference.kernel_type(own.dtype, self.inputs),
        )
        if got.dtype not in (dtype, own.dtype):
            return f"type is {got.dtype}, expected {dtype}"
        return f"shape is {got.shape}, expected {own.shape}" if got.shape != own.shape else ""

    def _check_values(self, got: Mapping[str, Array], estimate: Estimate) -> None:
        checks, diagnosis = judge(got, estimate, self.tolerance)
        self.result.checks += checks
        self.result.diagnosis += diagnosis
        self.doubts += [f"{check.output}: {check.message}" for check in checks if check.vacuous]

    def _check_gradients(
        self, leaves: Mapping[str, Any], outputs: Mapping[int, Any], names: list[str]
    ) -> None:
        __tracebackhide__ = True
        import torch

        for at in (at for at, output in outputs.items() if not output.requires_grad):
            problem = "it has no gradient, but the reference's has"
            remedy = "give the kernel a backward pass, or detach that output in the reference"
            self._fail("reference", names[at], f"{problem}; {remedy}")
        if self.result.failures:
            return
        # Not the first stream of a small seed, from which callers draw their inputs.
        rng, drawn, given = np.random.default_rng([0, 1, 2]), {}, {}
        for at, output in outputs.items():
            dtype = self.backend.to_numpy(output).dtype
            drawn[at] = dtypes.cast(rng.standard_normal(output.shape), dtype)
            given[f"grad_{names[at]}"] = self.backend.to_torch(drawn[at]).to(output.device)
        gradients = torch.autograd.grad(
            [*outputs.values()], [*leaves.values()], [*given.values()], materialize_grads=True
        )
        self._check_unchanged(given, dict(zip(given, drawn.values(), strict=True)))
        got = {
            f"grad_{k}": self.backend.to_numpy(g) for k, g in zip(leaves, gradients, strict=True)
        }
        self._check_values(got, partial(self.reference.backward, self.inputs, {}, drawn, [*leaves]))

    def _changed(self, given: Mapping[str, Any], before: Mapping[str, Array]) -> list[str]:
        now = {name: self.backend.to_numpy(array) for name, array in given.items()}
        return [name for name in now if not identical(now[name], before[name])]

    def _check_unchanged(self, given: Mapping[str, Any], before: Mapping[str, Array]) -> None:
        for name in self._changed(given, before):
            if name not in self.updated:
                self._fail("memory", name, "the kernel changed this input; the reference does not")

    def _fail(self, check: str, name: str, message: str) -> None:
        self.result.checks.append(Check(check, name, "fail", message=message))
        self.result.diagnosis.append(f"{name}: {message}")


def _require_callable(kernel: Function, reference: Function, tolerance: Tolerance) -> None:
    for role, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            kind = type(function).__name__
            raise InputError(f"the {role} must be a function, not its result or another {kind}")
    unbound = parameters(reference).keys() - getattr(reference, "keywords", {}).keys()
    for name in unbound & tolerance.given.keys():
        raise InputError(
            f"{name}= would loosen the bound, but the reference has a parameter of that name too; "
            "bind that one with functools.partial"
        )


@contextmanager
def _surroundings(kind: str) -> Iterator[None]:
    """With gradients on, wherever the caller stands, and torch's random state put back after."""
    if kind != "torch":
        yield
        return
    import torch

    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        yield


def _name(function: Function) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)
