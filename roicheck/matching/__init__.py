"""`assert_matches`: one call as an operator with one case, which `verify` judges as any other."""

import re
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import InputError, Mismatch, Unavailable
from roicheck.host import environment
from roicheck.host.heap import kept_pages
from roicheck.matching.arguments import Arguments, Sides, parameters
from roicheck.matching.conclusion import diagnose
from roicheck.matching.judge import Judge, Verdict
from roicheck.matching.operator import Described, describe
from roicheck.matching.probes import Domain, Redrawing, chosen
from roicheck.references.estimation.calling import Function
from roicheck.report.text import explanation

# Finite differences would step outside whatever domain the inputs have.
_CHECKS = ("reference", "memory", "repeat")
_LARGE_BYTES = 2**22
_KEPT_HEAP = 100  # times the size of the inputs, which a heap that keeps its pages can reach


def assert_matches(
    kernel: Function,
    reference: Function,
    /,
    *inputs: Any,
    precision: str | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    scratch: str | Iterable[str] = (),
    probes: bool | str | Iterable[str] = True,
    domains: Mapping[str, Domain] | None = None,
    **attributes: Any,
) -> Result:
    """Assert that a kernel computes what a reference does, as nearly as rounding allows.

        roicheck.assert_matches(my_rms_norm, rms_norm, x, weight, eps=1e-6)

    Both are called as `function(*inputs, **attributes)`, and return arrays or None, alone or in
    tuples and dicts. Each output must have the reference's type and shape, and each element must
    lie within its own bound of the reference's float64 value. The bound is estimated by running the
    reference, on the CPU, with imitated rounding errors. Integers, and values that are only moved,
    must be exact. At a threshold or a tie, each legal value passes.

    Every input that requires a gradient has it checked as well, through the kernel's autograd,
    for a random gradient of the outputs. The inputs that the reference writes to are checked like
    outputs. The kernel is called several times, and must give the same answer each time.

    Then come the probes: other floating values at the same shapes, such as signed, very large and
    tied ones, and the same values in views. A probe counts only where the reference itself is
    finite and right.

    Either side may be an `nn.Module`. Its parameters are matched by name, get random values, and
    have their gradients checked. The caller's tensors and modules, their `.grad` and torch's random
    state are left as they were.

    Args:
        kernel: the function or module under test. What it raises is passed on.
        reference: the same operator, in plain torch or NumPy to match the inputs.
        *inputs: torch tensors on any device, or NumPy arrays, alone or in tuples, lists and dicts;
            views keep their strides. Anything else is passed as it is.
        precision: "tf32", "float16" or "bfloat16", for a kernel that computes in it on purpose.
            16-bit tensors need none: the kernel must be about as accurate as the reference is.
        atol, rtol: widen each bound by atol + rtol·|value|, for a quantised kernel.
        scratch: the inputs that the kernel may overwrite, by the reference's names for them, as in
            "logits, grad_out".
        probes: False for none, or their names, as in "signed, views" or "no-offset".
        domains: the values that the probes may give an input, by the reference's name for it: a
            range (low, high), a function of a NumPy generator and the shape, or None to keep them.
        **attributes: keyword arguments for both functions; tensors among them are inputs too.
            To pass one that has the name of an option above, bind it with `functools.partial`.

    Returns:
        The `Result`, with a `Check` for each output and gradient.

    Raises:
        Mismatch: the kernel is wrong. This AssertionError holds the diagnosis and the inputs.
        InputError: the arguments are wrong, or the reference raises or draws random numbers.
        Unavailable: a wrong kernel could have passed too, as when the output is empty or all zero,
            or inputs require a gradient and the reference gives none.

    Warns:
        UserWarning: the check of one output among several says little.
    """
    __tracebackhide__ = True
    start = time.perf_counter()
    _require_callable(kernel=kernel, reference=reference)
    request = Request(impl=kernel, checks=_CHECKS, precision=precision, atol=atol, rtol=rtol)
    options = {"scratch": scratch, "probes": probes is not True, "domains": domains is not None}
    _require_no_clash(reference, [*request.tolerance().given, *filter(options.get, options)])
    arguments = Arguments(reference, inputs, attributes)
    with _surroundings(arguments), _heap_for(arguments):
        sides = _sides(kernel, reference, arguments)
        described = describe(_name(reference), sides)
        redrawing = _redrawing(sides, {} if domains is None else domains)
        judge = Judge(
            request,
            sides,
            described,
            redrawing,
            chosen(probes, redrawing.has_masks),
            _name(kernel),
            scratch,
        )
        if (verdict := judge.verdict()).failed:
            diagnose(judge, verdict)
    weak = [line for each in verdict.results for line in _why_weak(each)]
    result = _merged(verdict, described)
    result.seconds = time.perf_counter() - start
    loosened = request.tolerance().given.items()
    result.notes[:0] = [f"the bound is loosened by {name}={value!r}" for name, value in loosened]
    if result.failed:
        text = re.sub(r"--precision (\w+)", r'precision="\1"', explanation(result))
        raise Mismatch(
            f"{result.impl} does not match {result.op}\n{text}", result, verdict.sides.arrays
        )
    if unchecked := [*weak, *_unchecked_gradient(described)]:
        raise Unavailable(f"{result.impl} was not really checked: {'; '.join(unchecked)}")
    doubts = list(_doubts(described))
    result.notes += [f"weak check: {doubt}" for doubt in doubts]
    doubts += [f"{check.output}: {check.message}" for check in result.checks if check.vacuous]
    if doubts:
        warnings.warn(f"weak check of {result.impl}: {'; '.join(doubts)}", stacklevel=2)
    return result


def _sides(kernel: Function, reference: Function, arguments: Arguments) -> Sides:
    if arguments.library != "torch":
        return Sides(kernel, reference, arguments)
    from roicheck.matching.modules import sides_for

    return sides_for(kernel, reference, arguments)


def _redrawing(sides: Sides, domains: Mapping[str, Domain]) -> Redrawing:
    names = [*sides.arguments.arrays, *sides.parameters]
    arrays = {name: sides.backend.to_numpy(sides.arrays[name]) for name in names}
    return Redrawing(arrays, sides.parameters, domains)


def _merged(verdict: Verdict, described: Described) -> Result:
    """One result for both directions."""
    results, result = verdict.results, verdict.results[-1]
    result.op, result.gradient = described.case.op.name, False
    result.case, result.convention = verdict.probe, ""
    result.device = str(next(iter(verdict.sides.arrays.values())).device)
    notes = (*(note for each in results for note in each.notes), *verdict.notes)
    checks = (check for each in results for check in each.checks)
    result.notes = list(dict.fromkeys(notes))
    result.checks = [c for c in checks if c.name == "reference" or c.status == "fail"]
    return result


def _why_weak(result: Result) -> list[str]:
    """The reasons why a pass is weak, unless the values of some output were really checked."""
    of_values = [check for check in result.checks if check.name == "reference"]
    is_weak = all(check.vacuous for check in of_values)
    return [f"{check.output}: {check.message}" for check in of_values if is_weak]


def _doubts(described: Described) -> Iterator[str]:
    if described.unchecked:
        yield (
            f"the gradients of {described.unchecked} tensor(s) that are not inputs were not "
            "checked; pass them in, pass their module itself as the kernel or the reference, or "
            "freeze them"
        )


def _unchecked_gradient(described: Described) -> Iterator[str]:
    signature = described.case.signature
    if signature.has_gradient:
        yield from _doubts(described)
    has_floats = any(tensor.is_real for tensor in signature.returns.values())
    if signature.input_gradients and has_floats and not signature.has_gradient:
        yield "no gradient was checked, since the reference has none; pass detached inputs"


def _require_callable(**sides: Function) -> None:
    for role, function in sides.items():
        if not callable(function):
            given = type(function).__name__
            raise InputError(f"the {role} must be a function, not its result or another {given}")


def _require_no_clash(reference: Function, options: list[str]) -> None:
    unbound = parameters(reference).keys() - getattr(reference, "keywords", {}).keys()
    for name in unbound & set(options):
        raise InputError(
            f"{name}= is an option of assert_matches, but the reference has a parameter of that "
            "name too; bind that one with functools.partial"
        )


@contextmanager
def _surroundings(arguments: Arguments) -> Iterator[None]:
    """Enable gradients whatever the caller's mode, and restore torch's random state afterwards."""
    if arguments.library != "torch":
        yield
        return
    import torch

    gpus = list({tensor.device for tensor in arguments.arrays.values() if tensor.is_cuda})
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(gpus):
        yield


def _heap_for(arguments: Arguments) -> AbstractContextManager[None]:
    """Keep the heap's pages for large inputs, if the machine has room for the gaps that leaves."""
    size = sum(array.nbytes for array in arguments.arrays.values())
    is_worth_it = size > _LARGE_BYTES and size * _KEPT_HEAP < environment.free_memory() / 2
    return kept_pages() if is_worth_it else nullcontext()


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)
