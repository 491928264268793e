"""The functions that `roicheck` exports."""

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any
from unittest import SkipTest
from weakref import WeakKeyDictionary

import numpy as np

from roicheck.checks.verify import verify
from roicheck.commands.session import open_session, plan, targets
from roicheck.core.account import ALL_SKIPPED, INCOMPLETE, NOT_EMULATED
from roicheck.core.model import Case
from roicheck.core.request import Impl, Request
from roicheck.core.results import Result
from roicheck.declare import DECLARED
from roicheck.errors import InputError, Unavailable, unknown
from roicheck.ops import REGISTRY
from roicheck.report.text import explanation, visible
from roicheck.runtime.worker.shared import worker_for

_OPTIONS = {field.name for field in fields(Request)} - {"ops"}
_SELECTING = {"operators", "fixtures", "suite", "cases", "seed", "max_bytes", "max_work"}

# How each case was selected, for its replay command.
_origins: WeakKeyDictionary[Case, Request] = WeakKeyDictionary()


def _request(ops: tuple[str, ...], **options: Any) -> Request:
    """Build a request from Python options. An option that takes several values also takes one."""

    def several(value: Any) -> tuple[Any, ...]:
        is_one = isinstance(value, str) or not isinstance(value, Iterable)
        return (value,) if is_one else tuple(value)

    for op in (op for op in ops if not isinstance(op, str)):
        raise InputError(f"an operator is given by its name, not as {op!r}")
    for name in options.keys() - _OPTIONS:
        raise unknown("option", name, sorted(_OPTIONS))
    if isinstance(options.get("checks"), str):
        options["checks"] = options["checks"].split(",")
    if options.get("dtype") is not None and not isinstance(options["dtype"], str):
        options["dtype"] = np.dtype(options["dtype"]).name
    options |= {name: several(options[name]) for name in options.keys() & {"cases", "checks"}}
    fixtures = tuple(map(Path, several(options.pop("fixtures", ()))))
    operators = tuple(map(_file_of, several(options.pop("operators", _declaring(ops)))))
    return Request(ops, fixtures=fixtures, operators=operators, **options)


def _declaring(ops: tuple[str, ...]) -> list[Path]:
    """The files that have been imported and declare any of these operators, the latest for each."""
    homes = {name: file for file, declarations in DECLARED.items() for name in declarations}
    builtin = {target.name for op in REGISTRY.builtin for target in op.targets}
    names = (op if op in homes else op.removesuffix("_grad") for op in ops if op not in builtin)
    return list(dict.fromkeys(homes[name] for name in names if name in homes))


def _file_of(operators: Any) -> Path:
    """The file of a path, a module or a declared function."""
    is_code = inspect.ismodule(operators) or inspect.isfunction(operators)
    return Path(inspect.getfile(operators) if is_code else operators)


def run(*ops: str, jobs: int | None = 1, **options: Any) -> list[Result]:
    """Verify kernels as `roicheck run` does, with the same options, but `cases` for --case.

    `jobs` is 1 by default, and None chooses as the command does. It has no effect where `impl`
    or `reference` is a function or a module.

    Raises Unavailable where the command exits with 3 and the results would not show why: a named
    operator or check never ran, or every pass was weak. Beside a failure, or where the results are
    skips, that is a warning instead, as are the command's own warnings.
    """
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise InputError(f"jobs must be 1 or more, or None, not {jobs!r}")
    if options.get("operators") and "impl" not in options:
        raise InputError('declared operators have no built-in kernels; pass impl=, or impl="numba"')
    with open_session(_request(ops, **options)) as session:
        results, account = list(session.results(processes=jobs)), session.account
    for result in results:
        account.add(result)
    lacking = [omission for omission in account.omissions if omission.exit_status]
    if account.exit_status == INCOMPLETE and any(o.reason != ALL_SKIPPED for o in lacking):
        raise Unavailable(visible("; ".join(map(str, lacking))))
    _warn([*account.warnings, *map(str, lacking)])
    return results


def _warn(lines: Iterable[str]) -> None:
    for line in lines:
        warnings.warn(visible(line), stacklevel=3)


def cases(*ops: str, **options: Any) -> list[Case]:
    """Cases to parametrise a test over, in a fixed order. str() of one is its id.

    The options are `operators`, `fixtures`, `suite`, `cases`, `seed`, `max_bytes` and `max_work`.
    Raises Unavailable if a named operator has no case, since no test of it would run.
    """
    for name in options.keys() - _SELECTING:
        raise InputError(f"cases() has no option {name}; it takes {', '.join(sorted(_SELECTING))}")
    request = _request(ops, **options)
    jobs = plan(request)
    if lacking := set(ops) - {target.name for target, _ in jobs}:
        raise Unavailable(f"none of the selected cases is of {', '.join(sorted(lacking))}")
    loaded = [entry.load() for entry in {entry.id: entry for _, entry in jobs}.values()]
    _origins.update(dict.fromkeys(loaded, request))
    return loaded


def assert_correct(impl: Impl, op: str, case: Case, **options: Any) -> Result:
    """Verify a kernel on a case. A failure is an AssertionError that holds the diagnosis.

    `impl` is what --impl takes, a module, or the kernel itself. A case that it does not cover
    raises unittest.SkipTest, which pytest reports as a skip.
    """
    __tracebackhide__ = True
    if not isinstance(case, Case):
        raise InputError(f"{case!r} is not one of roicheck.cases()")
    origin = _origins.get(case, Request())
    inherited = {"seed": origin.seed, "operators": origin.operators}
    request = _request((op,), **(inherited | options), impl=impl)
    (target,) = targets(request)
    if case.op.name != target.op.name:
        raise InputError(f"{case} is a case of {case.op}, not of {op}")
    # The operator's file may have been edited since the case was made.
    case = replace(case, op=target.op.without(case.signature.absent))
    replayable = replace(request, fixtures=origin.fixtures, suite=origin.suite)
    worker = worker_for(request)
    _warn(worker.capabilities.warnings)
    if op not in worker.capabilities.targets:
        raise InputError(f"{request.impl_name} has no {op}")
    result = verify(replayable, worker, target, case)
    if result.failed:
        raise AssertionError(f"{result.status}: {op} {visible(case.id)}\n{explanation(result)}")
    if result.is_emulated is False:
        raise Unavailable(NOT_EMULATED)
    if untested := worker.capabilities.untested.get(op):
        raise Unavailable(untested)
    if request.strict and (excuses := result.excused_checks):
        raise Unavailable(visible("; ".join(excuses)))
    if result.status == "skip":
        raise SkipTest(visible("; ".join(result.notes)))
    return result
