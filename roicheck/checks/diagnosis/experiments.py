"""Experiments on a failing case of a declared operator, which change one thing at a time.

In a suite, things go together: a case with large values has them in every input, and few cases have
a very long axis. So the smallest failing case is made plainer step by step, and each step that
still fails is kept. Every case on the way is more evidence for `conditions`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.trial import Trial
from roicheck.core.implementation import Crash, Implementation, Malformed
from roicheck.core.model import Case
from roicheck.core.strategies import generator
from roicheck.core.validation import normal, revalidate
from roicheck.declare import values
from roicheck.errors import InputError, Skip
from roicheck.references.compare import compare

_MOST_CASES, _HALVINGS = 16, 4
_BUDGET = 4e8  # the reference's work, over all of the cases
_CLEAR = 8  # an error of this many times a first estimate of the bound needs no better one

Change = Callable[[Case], Case]


def neighbours(example: Evidence, impl: Implementation) -> list[Evidence]:
    """The evidence of cases near a failing one."""
    found: list[Evidence] = []

    def step(change: Change) -> bool:
        nonlocal example
        if len(found) >= _MOST_CASES or sum(each.work for each in found) > _BUDGET:
            return False
        with suppress(InputError, Skip, Crash, Malformed):
            found.append(tried := _tried(example, revalidate(change(example.case)), impl))
            example = tried if tried.output else example
            return example is tried
        return False

    sizes = example.case.op.samples.sizes(example.case)
    for change in _plainer(example.case):
        step(change)
    for axis in sorted(sizes, key=lambda axis: -sizes[axis]):
        # What shows the fault may lie in either half.
        for _ in range(_HALVINGS if sizes[axis] > 3 else 0):
            if not any(step(partial(_halved, axis, is_last)) for is_last in (False, True)):
                break
    impl.printed()
    return found


def _plainer(case: Case) -> Iterator[Change]:
    """Changes to ordinary values in one input, and to another value of one attribute."""
    for name, tensor in case.signature.inputs.items():
        if tensor.is_real and not callable(tensor.values):
            yield partial(_ordinary, name)
    for attribute in case.signature.attributes:
        for value in [v for v in attribute.tried if v != case.attrs[attribute.name]][:1]:
            yield partial(Case.with_attrs, **{attribute.name: value})


def _ordinary(name: str, case: Case) -> Case:
    tensor, sizes = case.signature.inputs[name], case.signature.measure(case.attrs, case.inputs)
    drawn = values.draw(name, tensor, generator(0, f"ordinary {name}"), sizes, "ordinary")
    return case.with_inputs(**{name: normal(name, tensor, drawn, case.dtype)})


def _halved(axis: str, is_last: bool, case: Case) -> Case:
    size = case.op.samples.sizes(case)[axis]
    if size <= 3:
        raise Skip("the axis is short already")
    kept = size // 2 | 1
    return case.op.samples.keep(case, axis, range(size - kept, size) if is_last else range(kept))


def _tried(like: Evidence, case: Case, impl: Implementation) -> Evidence:
    assert like.tolerance
    target = like.target.on(case)
    trial = Trial(impl, target, case, like.convention, case.op.reference, tolerance=like.tolerance)
    outputs = trial.first.outputs
    found = {name: compare(outputs, name, trial.answer[name]) for name in outputs}
    if 1 < max(each.error_over_bound for each in found.values()) < _CLEAR:
        found = trial.comparisons
    return replace(like, target=target, case=case, comparisons=found)
