"""Naming a cause: another convention, another attribute or a known fault that gives this output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from roicheck.checks.compare import Comparison, compare
from roicheck.checks.trial import Trial
from roicheck.core.faults import faults_of
from roicheck.core.model import Case, Fault, Index
from roicheck.errors import InputError

# Past this much work for the reference, a suspect is tried on all of a case only after it has
# explained the worst element on a small part, and only a few are.
_HEAVY_WORK = 2e8
_HEAVY_TRIES = 2
_SMALL = 0.05


class Suspect(NamedTuple):
    verdict: str
    rules: Any
    fault: Fault = Fault("", "", "")
    # Whether it treats each element as it would in any smaller case that holds the element.
    local: bool = True


def causes(trial: Trial, name: str) -> list[str]:
    """The suspects that reproduce the whole of every output."""
    found, op = trial.comparisons[name], trial.target.op
    assert found.worst is not None
    heavy = op.cost(trial.case).work > _HEAVY_WORK
    whole, narrow = (trial.case, found.worst), op.narrow(trial.case, name, found.worst)

    def promising(*groups: Iterator[Suspect]) -> Iterator[Suspect]:
        for suspect in chain(*groups):
            part = narrow if suspect.local or heavy else whole
            if _explains(trial, suspect, name, found, *part):
                yield suspect

    def confirmed(suspects: Iterator[Suspect], most: int) -> list[str]:
        return list(islice((s.verdict for s in suspects if _reproduces(trial, s)), most))

    # Almost anything can make a tiny output all zero, so that confirms only a convention.
    others = (_flipped_attributes(trial), _known_faults(trial)) if found.got.any() else ()
    if quirk := _quirk(trial, name, found):
        return quirk
    if heavy:
        return confirmed(islice(promising(_conventions(trial), *others), _HEAVY_TRIES), 1)
    # Conventions that agree on this case would all match; the first of them says it.
    # Each is tried in full, since it may allow a value that is not its first choice.
    return confirmed(_conventions(trial), 1) + confirmed(promising(*others), 2)


def precision(trial: Trial) -> list[str]:
    """The finest lower precision under which the kernel would pass, as a hint."""
    if trial.target.op.cost(trial.case).work > _HEAVY_WORK or trial.oracle.tolerance.precision:
        return []
    for name, types in (("tf32", "TF32 or float16"), ("bfloat16", "bfloat16")):
        oracle = replace(trial.oracle, tolerance=replace(trial.oracle.tolerance, precision=name))
        found = replace(trial, oracle=oracle).compare(trial.first.outputs).values()
        # A bound that is as large as the values would explain anything.
        if all(
            not c.failed and c.max_error <= _SMALL * np.abs(c.value).max(initial=0) for c in found
        ):
            return [
                f"{types} arithmetic would explain errors of this size; "
                f"if the kernel uses it on purpose, pass --precision {name}"
            ]
    return []


def _quirk(trial: Trial, name: str, found: Comparison) -> list[str]:
    """The conventions whose odd value accounts for every wrong element."""
    quirk = trial.answer[name].quirk
    if not quirk or (found.wrong & ~quirk.where).any():
        return []
    theirs = {}
    for convention in trial.target.op.conventions:
        expected = trial.target.answer(trial.case, trial.target.rules(convention))[name]
        if not compare(trial.first.outputs, name, expected, tolerant=True).failed:
            theirs[convention] = float(found.got[found.wrong][0])
    if not theirs:
        return []
    return [
        f"matches the {' or '.join(theirs)} convention: {quirk.description} hold "
        f"{next(iter(theirs.values())):g}, where the right value is 0"
    ]


def _conventions(trial: Trial) -> Iterator[Suspect]:
    op = trial.target.op
    for name, convention in op.conventions.items():
        is_in_force = name == trial.convention and not trial.oracle.other
        if not is_in_force and (convention.summary or name == op.default_convention):
            verdict = f"matches the {name} convention: {convention.summary or 'the default'}"
            yield Suspect(verdict, trial.target.rules(name))


def _flipped_attributes(trial: Trial) -> Iterator[Suspect]:
    rules = trial.target.rules(trial.convention)
    for attribute in trial.target.op.attributes:
        is_size = attribute.name in trial.target.op.axis_names
        for value in () if is_size else attribute.suspects or attribute.tried:
            if value != trial.case.attrs[attribute.name]:
                change = Fault("", "", "", before=_setting(attribute.name, value))
                verdict = f"matches {attribute.name}={value}"
                yield Suspect(verdict, rules, change, local=not attribute.orders_axes)


def _known_faults(trial: Trial) -> Iterator[Suspect]:
    rules = trial.target.rules(trial.convention)
    for fault in faults_of(trial.target):
        if not fault.store:
            local = not (fault.before or fault.after or fault.spans_planes)
            yield Suspect(f"known fault: {fault.summary}", rules, fault, local)


def _setting(name: str, value: Any) -> Callable[[Case], Case]:
    return lambda case: case.with_attrs(**{name: value})


def _explains(
    trial: Trial, suspect: Suspect, name: str, found: Comparison, case: Case, index: Index
) -> bool:
    """Whether the suspect comes much nearer than the reference to the worst element."""
    assert found.worst is not None
    if suspect.fault.before and not _affordable(case, suspect.fault):
        return False
    try:
        values = suspect.fault.answer(trial.target, case, suspect.rules, full=False)[name].value
    except InputError:
        return False  # a user's reference refuses what the suspect makes of the inputs
    if values.shape != trial.target.outputs(case)[name].shape:
        return False
    value = values[index]
    got, right, value = float(found.got[found.worst]), float(found.value[found.worst]), float(value)
    if not np.isfinite(got - right):
        return got == value or (np.isnan(got) and np.isnan(value))
    return abs(got - value) <= min(abs(got - right) / 2, max(abs(got), abs(right)) / 100)


def _affordable(case: Case, fault: Fault) -> bool:
    """Another scale or sampling ratio can make a case take many times as long."""
    assert fault.before
    with np.errstate(all="ignore"):
        changed = case.op.cost(fault.before(case))
    return changed.work + changed.scratch <= max(_HEAVY_WORK, 8 * sum(case.op.cost(case)))


def _reproduces(trial: Trial, suspect: Suspect) -> bool:
    answer = suspect.fault.answer(trial.target, trial.case, suspect.rules)
    outputs = trial.first.outputs
    return not any(compare(outputs, name, answer[name], tolerant=True).failed for name in outputs)
