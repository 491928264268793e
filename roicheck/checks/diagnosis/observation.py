"""Describing a case and collecting its evidence, as soon as its checks have run."""

from dataclasses import replace

import numpy as np

from roicheck.checks.diagnosis import patterns
from roicheck.checks.diagnosis.conclusion import conclude
from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.trial import Trial
from roicheck.core.results import Result
from roicheck.core.variants import VARIANTS
from roicheck.errors import symptom_of

# Larger evidence is not kept: a pass loses its outputs, or is forgotten,
# and a failure is concluded alone.
_KEPT_OF_A_PASS, _KEPT_OF_A_FAILURE = 2**22, 2**25
_OF_VALUES = ("reference", "recorded")
_OF_CHECK = {
    "finite_difference": "the gradient is not the derivative of the forward",
    "recorded": "differs from the recorded values",
}


def observe(trial: Trial, result: Result, keep: bool = False) -> None:
    """Describe a failure, and leave the evidence for `conclude`. `keep` allows any size."""
    compared = [c for c in result.checks if c.name in _OF_VALUES and c.max_error is not None]
    evidence = Evidence(
        trial.target,
        replace(trial.case, expected={}),
        trial.convention,
        trial.comparisons if compared else {},
        ambiguous=sum({check.output: check.ambiguous for check in compared}.values()),
        unwritten=any(check.code == "unwritten" for check in result.checks),
        tolerance=trial.tolerance if trial.has_own_reference and trial.follows_reference else None,
    )
    if not result.failed:
        if evidence.nbytes > _KEPT_OF_A_PASS:
            evidence.comparisons = {}  # the case alone still counts for conditions
        result.evidence = evidence if evidence.nbytes <= _KEPT_OF_A_PASS else None
        return
    result.evidence, result.symptom = evidence, result.symptom or _symptom(result)
    if name := evidence.output:
        op, found = trial.target.op, evidence.found
        axes = op.signature.axes(trial.case, name)
        with np.errstate(all="ignore"):
            result.diagnosis += patterns.places(found, axes)
            if pattern := patterns.values(found):
                result.diagnosis.append(pattern.words)
            result.symptom = result.symptom or patterns.category(found)
            evidence.may_be_rounding = not pattern or pattern.may_be_rounding
        outlines = op.hints.outlines(trial.case, name, evidence.worst)
        result.picture = patterns.picture(found, name, axes, outlines)
    if evidence.nbytes > _KEPT_OF_A_FAILURE and not keep:
        conclude([result])


def _symptom(result: Result) -> str:
    """Summarise a failure without this case's numbers. Merely wrong values give an empty string."""
    failed = [check for check in result.checks if check.status == "fail"]
    if (first := failed[0]).name in VARIANTS:
        return symptom_of(first.message, f"it fails on {VARIANTS[first.name]}")
    return next(
        filter(None, (symptom_of(c.message) for c in failed)), _OF_CHECK.get(first.name, "")
    )
