"""Describing a case and collecting its evidence, as soon as its checks have run."""

import re
from dataclasses import replace

import numpy as np

from roicheck.checks.diagnosis import patterns
from roicheck.checks.diagnosis.conclusion import conclude
from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.trial import Trial
from roicheck.core.results import Result
from roicheck.core.variants import VARIANTS

# Larger evidence is not kept: a pass is then forgotten, and a failure is concluded alone.
_KEPT_OF_A_PASS, _KEPT_OF_A_FAILURE = 2**22, 2**25
_OF_VALUES = ("reference", "recorded")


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
    )
    if not result.failed:
        result.evidence = evidence if evidence.nbytes <= _KEPT_OF_A_PASS else None
        return
    result.evidence, result.symptom = evidence, _symptom(result)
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
    if result.status == "timeout":
        return "times out"
    if result.status == "crash":
        return f"crashes: {_general(result.diagnosis[0].strip().splitlines()[-1])}"
    failed = {check.name: check for check in reversed(result.checks) if check.status == "fail"}
    first = failed[result.failures[0]]
    if first.name in VARIANTS:
        return re.sub(r": [\d,]+ of [\d,]+ wrong.*|: \w+ at .*", "", first.message.split("; ")[0])
    if first.code == "malformed":
        return re.sub(r"has shape .*", "has the wrong shape", _general(first.message))
    plain = [c for c in failed.values() if c.name not in (*_OF_VALUES, "finite_difference")]
    if plain:
        return _general(plain[-1].message)
    if first.name == "finite_difference":
        return "the gradient is not the derivative of the forward"
    return "differs from the recorded values" if first.name == "recorded" else ""


def _general(message: str) -> str:
    """The first statement of a message, with N for each number except a source line's."""
    first = re.sub(r", from \w+( at [^:;.]*)?", "", message).split("; ")[0]
    return re.sub(r"(?<![\w.:])\d[\d,]*(\.\d+)?(e[-+]?\d+)?(?<!,)", "N", first)[:200]
