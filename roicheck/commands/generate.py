"""Making fixtures: cases with the outputs of the reference, or of any other implementation."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from roicheck.checks.verify import prepare
from roicheck.core.dtypes import Arrays, Shape
from roicheck.core.implementation import Crash, Implementation, Malformed
from roicheck.core.limits import Limits
from roicheck.core.model import Case, Operator, Spec
from roicheck.core.request import Request
from roicheck.core.strategies import build_case
from roicheck.core.validation import parse_attributes
from roicheck.errors import InputError, RoicheckError, Skip
from roicheck.fixtures.suites import Entry


class RecordingFailed(RoicheckError):
    exit_status = 1


def invent(
    op: Operator, name: str, shape: Shape, count: int, attrs: Mapping[str, Any], request: Request
) -> Case:
    """One random case of a given size."""
    if op.signature.inputs[op.signature.leading_input].dtype == "float" and not shape:
        raise InputError(f"a case of {op.name} needs --shape")
    limits = Limits(request.max_bytes, request.max_work)
    limits.admit_bytes("the case", Spec(shape, np.dtype(np.float64)).nbytes + 64 * count)
    invented = op.samples.invent(shape, count, parse_attributes(op, attrs))
    dtype = "float64" if request.dtype == "float64" else "float32"

    def built(**changes: Any) -> Case:
        return build_case(
            name, op, lambda rng: replace(invented(rng), dtype=dtype, **changes), request.seed
        )

    limits.admit(built(grad_values=None))
    return built()


def recordings(
    request: Request, impl: Implementation, entries: Iterable[Entry]
) -> tuple[list[Case], list[str]]:
    """The cases that an implementation covers, and why it skips each of the others."""
    cases, skipped = [], []
    for entry in entries:
        try:
            cases.append(record(request, impl, entry.load()))
        except Skip as reason:
            skipped.append(f"{entry.id}: {reason}")
    return cases, skipped


def record(request: Request, impl: Implementation, case: Case) -> Case:
    """The case with an implementation's outputs. Raises Skip if it gives no output."""
    directions = case.op.targets[: 1 + case.has_output_gradients]
    inputs: Arrays = {}
    expected: Arrays = {}
    reason = None
    for target in directions:
        try:
            trial = prepare(request, impl, target, replace(case, expected={}))
            inputs |= trial.case.inputs
            expected |= trial.first.outputs
        except Skip as skip:
            reason = reason or skip  # the forward's, since a gradient may just be missing
        except (Crash, Malformed) as problem:
            raise RecordingFailed(f"{target.name} {case.id} failed:", str(problem)) from None
    if not expected:
        raise Skip(str(reason))
    capabilities = impl.capabilities
    source = f"{capabilities.name} {capabilities.version}".strip() + f", {capabilities.device}"
    return Case(case.id, case.op, trial.case.attrs, inputs, expected, trial.convention, source)
