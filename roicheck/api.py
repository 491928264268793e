"""The functions that `roicheck` exports."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any
from unittest import SkipTest
from weakref import WeakKeyDictionary

import numpy as np

from roicheck.checks.verify import verify
from roicheck.commands.session import open_session, plan, targets
from roicheck.core.model import Case
from roicheck.core.request import Impl, Request
from roicheck.core.results import Result
from roicheck.errors import InputError, unknown
from roicheck.impls.worker.shared import worker_for
from roicheck.ops import target_named
from roicheck.report.text import explanation, visible

_OPTIONS = {field.name for field in fields(Request)} - {"ops"}
_SELECTING = {"fixtures", "suite", "cases", "seed", "max_bytes", "max_work"}

# How each case was selected, for its replay command.
_origins: WeakKeyDictionary[Case, Request] = WeakKeyDictionary()


def _request(ops: tuple[str, ...], **options: Any) -> Request:
    """Options as Python callers write them: one value, or any sequence, where several may go."""

    def several(value: Any) -> tuple[Any, ...]:
        return (value,) if isinstance(value, str | Path) else tuple(value)

    for name in options.keys() - _OPTIONS:
        raise unknown("option", name, sorted(_OPTIONS))
    if isinstance(options.get("checks"), str):
        options["checks"] = options["checks"].split(",")
    if options.get("dtype") is not None and not isinstance(options["dtype"], str):
        options["dtype"] = np.dtype(options["dtype"]).name
    options |= {name: several(options[name]) for name in options.keys() & {"cases", "checks"}}
    fixtures = tuple(map(Path, several(options.pop("fixtures", ()))))
    return Request(ops, fixtures=fixtures, **options)


def run(*ops: str, **options: Any) -> list[Result]:
    """What `roicheck run` does. The options have its names, but `cases` for --case."""
    with open_session(_request(ops, **options)) as session:
        return list(session.results())


def cases(*ops: str, **options: Any) -> list[Case]:
    """Cases to parametrise a test over, in a fixed order. str() of one is its id.

    The options are `fixtures`, `suite`, `cases`, `seed`, `max_bytes` and `max_work`.
    """
    for name in options.keys() - _SELECTING:
        raise InputError(f"cases() has no option {name}; it takes {', '.join(sorted(_SELECTING))}")
    request = _request(ops, **options)
    loaded = [entry.load() for entry in {entry.id: entry for _, entry in plan(request)}.values()]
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
    origin, target = _origins.get(case, Request()), target_named(op)
    if case.op is not target.op:
        raise InputError(f"{case} is a case of {case.op}, not of {op}")
    request = _request((op,), **{"seed": origin.seed, **options}, impl=impl)
    targets(request)
    replayable = replace(request, fixtures=origin.fixtures, suite=origin.suite)
    worker = worker_for(request)
    if op not in worker.profile.targets:
        raise InputError(f"{request.impl_name} has no {op}")
    result = verify(replayable, worker, target, case)
    if result.failed:
        raise AssertionError(f"{result.status}: {op} {visible(case.id)}\n{explanation(result)}")
    if result.status == "skip":
        raise SkipTest(visible("; ".join(result.notes)))
    return result
