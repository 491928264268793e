"""The three judges, each with its default settings and in this process."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Literal

import torch

import roicheck
from roicheck.commands.session import Session, open_account, plan, runnable
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import RoicheckError
from roicheck.runtime.harness import Harness
from tools.score.kernel import Kernel
from tools.score.proof import outputs

_DRAWS = 5


@dataclass(frozen=True)
class Verdict:
    """A judge's answer. "undecided" neither catches a wrong kernel nor accepts a right one."""

    status: Literal["pass", "fail", "undecided"]
    failures: list[Result] = field(default_factory=list)
    reason: str = ""  # why the judge could not decide


def allclose(kernel: Kernel) -> Verdict:
    """Compare with the eager reference on five draws of the example, as KernelBench does."""
    tolerance = 1e-4 if kernel.dtype == torch.float32 else 1e-2
    launch = kernel.launcher()
    for call in map(kernel.example_call, range(_DRAWS)):
        expected = outputs(kernel, kernel.problem.reference, call, {})
        for got, right in zip(outputs(kernel, launch, call, {}), expected, strict=True):
            if not torch.allclose(got, right, atol=tolerance, rtol=tolerance):
                return Verdict("fail")
    return Verdict("pass")


def assert_matches(kernel: Kernel) -> Verdict:
    """Call `roicheck.assert_matches` on the first draw of the example."""
    problem, call = kernel.problem, kernel.example_call()
    options: dict[str, Any] = {**call.attributes, "domains": problem.domains}
    try:
        with warnings.catch_warnings(action="ignore"):
            inputs = call.inputs.values()
            roicheck.assert_matches(kernel.launcher(), problem.reference, *inputs, **options)
    except roicheck.Mismatch as error:
        return Verdict("fail", [error.result])
    except RoicheckError as error:
        return Verdict("undecided", reason=str(error))
    return Verdict("pass")


def run(kernel: Kernel) -> Verdict:
    """Run the operator's standard suite in the kernel's type, as `roicheck run` does."""
    name = kernel.problem.name
    dtype = None if kernel.dtype == torch.float32 else str(kernel.dtype).removeprefix("torch.")
    request = Request((kernel.target,), kernel.name, operators=(kernel.problem.file,), dtype=dtype)
    plugin = {name: kernel.launcher(), "ARRAYS": "torch", "AUTOGRAD": kernel.is_gradient}
    try:
        jobs = plan(request)
        impl = Harness(SimpleNamespace(**plugin), kernel.name, "cpu")
        account = open_account(request, impl.capabilities, jobs)
        results = list(Session(request, impl, runnable(jobs, impl.capabilities), account).results())
    except RoicheckError as error:
        return Verdict("undecided", reason=str(error))
    for result in results:
        account.add(result)
    if failures := [result for result in results if result.failed]:
        return Verdict("fail", failures)
    if account.exit_status:
        return Verdict("undecided", reason="; ".join(map(str, account.omissions)))
    return Verdict("pass")


JUDGES: dict[str, Callable[[Kernel], Verdict]] = {
    judge.__name__: judge for judge in (allclose, assert_matches, run)
}
