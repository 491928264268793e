"""The JSON report."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from roicheck.core.account import Account
from roicheck.core.results import Measurement
from roicheck.report import BenchReport, Report, ScoreReport

VERSION = 1
_FIELDS = (
    *("op", "case", "dtype", "device", "impl", "convention", "status", "waived", "seconds"),
    *("loosened", "diagnosis", "notes", "shapes", "replay"),
    *("headline", "causes", "conditions", "guesses"),
)


def render(report: Report) -> str:
    results = [
        {name: getattr(result, name) for name in _FIELDS}
        | {"weights": [weight._asdict() for weight in result.weights]}
        | {"checks": list(map(asdict, result.checks))}
        for result in report.results
    ]
    return document(report.environment, results=results, **_account(report.account))


def render_scores(report: ScoreReport) -> str:
    results = list(map(asdict, report.scores))
    return document(report.environment, results=results, **_account(report.account))


def render_bench(report: BenchReport) -> str:
    def times(measured: Measurement) -> dict[str, Any]:
        names = ("seconds", "interval", "launch_seconds")
        shown = {name: getattr(measured, name) for name in names}
        timed = dict.fromkeys(shown) if measured.void else shown
        about = {
            "impl": measured.impl,
            "status": measured.status,
            "void": measured.void,
            "notes": measured.notes,
        }
        return about | timed | {"samples": len(measured.samples)}

    results = [
        {
            name: getattr(benchmark, name)
            for name in ("op", "case", "dtype", "device", "bytes", "floor_seconds")
        }
        | times(benchmark.ours)
        | {
            "against": {
                s.impl: times(s) | {"speedup": benchmark.speedup(s)} for s in benchmark.against
            }
        }
        for benchmark in report.benchmarks
    ]
    return document(report.environment, results=results, **_account(report.account))


def _account(account: Account) -> dict[str, Any]:
    return {
        "findings": [finding._asdict() for finding in account.findings],
        "omissions": [omission._asdict() for omission in account.omissions],
        "warnings": account.warnings,
        "exit_status": account.exit_status,
    }


def document(environment: Mapping[str, Any], **parts: Any) -> str:
    content = _strict({"version": VERSION, "environment": environment, **parts})
    return json.dumps(content, indent=1) + "\n"


def _strict(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
