"""The hypotheses that an operator lists: conventions, attribute values and known faults."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from typing import Any

from roicheck.checks.diagnosis.evidence import Evidence, Hypothesis
from roicheck.core.hints import Fault
from roicheck.core.model import Case, Operator
from roicheck.mutants.slips import slips
from roicheck.references.compare import compare

AS_IF = "behaves as if "


def listed(evidence: Evidence) -> Iterator[Hypothesis]:
    """The hypotheses that the operator lists, with the likeliest first."""
    yield from _quirks(evidence)
    yield from _conventions(evidence)
    yield from _attribute_values(evidence)
    hints = evidence.target.op.hints
    summaries = {fault.summary for fault in hints.faults}
    other_forms = (fault for fault in hints.variations if fault.summary in summaries)
    yield from by_summary("known fault: ", [*hints.faults, *other_forms])


def variations(evidence: Evidence) -> Iterator[Hypothesis]:
    target = evidence.target
    # A slip moves or scales finite numbers, and makes no NaN of them.
    general = () if evidence.has_wrong_nan else slips(target, evidence.case)
    return by_summary(AS_IF, chain(unlisted(target.op), general))


def unlisted(op: Operator) -> list[Fault]:
    """An operator's variations, apart from those that are other forms of a known fault."""
    summaries = {fault.summary for fault in op.hints.faults}
    return [fault for fault in op.hints.variations if fault.summary not in summaries]


def by_summary(prefix: str, faults: Iterable[Fault]) -> Iterator[Hypothesis]:
    """One hypothesis for each distinct summary, with those faults as its forms.

    Faults in a kernel's store are left out, since they predict no values.
    """
    forms: dict[str, list[Fault]] = {}
    for fault in faults:
        if not fault.store:
            forms.setdefault(fault.summary, []).append(fault)
    for summary, alike in forms.items():
        yield Hypothesis(prefix + summary, tuple(alike), by_freedom=alike[0].by_freedom)


def both(first: Hypothesis, second: Hypothesis) -> Hypothesis | None:
    """The hypothesis that both causes hold, or None if they change the same thing."""
    pairs = (_combined(a, b) for a, b in product(first.faults, second.faults))
    faults = tuple(filter(None, pairs))
    if not faults or first.verdict == second.verdict or (first.conventions and second.conventions):
        return None
    verdict = f"two causes together: {first.verdict}; and {second.verdict}"
    return Hypothesis(verdict, faults, first.conventions or second.conventions)


def _combined(a: Fault, b: Fault) -> Fault | None:
    if a.rules.keys() & b.rules.keys() or (a.only and b.only and a.only != b.only):
        return None
    if a.after and b.after and a.output != b.output:
        return None
    before, after = a.before or b.before, a.after or b.after
    if (prepare := a.before) and (then_prepare := b.before):
        before = lambda case: then_prepare(prepare(case))  # noqa: E731
    if (finish := a.after) and (then_finish := b.after):
        after = lambda case, value: then_finish(case, finish(case, value))  # noqa: E731
    output, spans = a.output or b.output, a.spans_planes or b.spans_planes
    rules = {**a.rules, **b.rules}
    return Fault("", "", "", a.only or b.only, rules, before, after, output, spans_planes=spans)


def _quirks(evidence: Evidence) -> Iterator[Hypothesis]:
    """The conventions whose odd value accounts for every wrong element."""
    target, name, found = evidence.target, evidence.output, evidence.found
    if not name or found.value[found.wrong].any():
        return
    quirk = target.answer(evidence.case, target.rules(evidence.convention))[name].quirk
    if not quirk or (found.wrong & ~quirk.where).any():
        return
    outputs = {output: each.got for output, each in evidence.comparisons.items()}
    conventions = target.op.reference.conventions
    answers = {c: target.answer(evidence.case, target.rules(c)) for c in conventions}
    theirs = [c for c, a in answers.items() if not compare(outputs, name, a[name], True).failed]
    if theirs:
        verdict = (
            f"matches the {' or '.join(theirs)} convention: {quirk.description} hold "
            f"{float(found.got[found.wrong][0]):g}, where the right value is 0"
        )
        yield Hypothesis(verdict, conventions=tuple(theirs), by_freedom=True)


def _conventions(evidence: Evidence) -> Iterator[Hypothesis]:
    reference = evidence.target.op.reference
    for name, convention in reference.conventions.items():
        if convention.summary or name == reference.default_convention:
            verdict = f"matches the {name} convention: {convention.summary or 'the default'}"
            # Under --reference, even the convention in force may differ from what is expected.
            same = Fault("", "", "", before=lambda case: case)
            yield Hypothesis(verdict, (same,), (name,), by_freedom=True)


def _attribute_values(evidence: Evidence) -> Iterator[Hypothesis]:
    signature = evidence.target.op.signature
    for attribute in signature.attributes:
        name = attribute.name
        if name in signature.axis_names:
            continue
        for value in attribute.suspects or attribute.tried:
            fault = Fault("", "", "", before=setting(name, value))
            yield Hypothesis(f"matches {name}={value}", (fault,))


def setting(name: str, value: Any) -> Callable[[Case], Case]:
    return lambda case: case.with_attrs(**{name: value})
