"""How a run's results are arranged on the page."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from roicheck.report import Report, text
from roicheck.report.html import heatmaps
from roicheck.results import Result

# Each takes some tenths of a second to draw, and about 100 KB.
MOST_PICTURES = 12


class Problem(NamedTuple):
    """The failures of one operator that look alike, the clearest first."""

    op: str
    title: str
    waived: bool
    results: list[Result]


class Outline:
    def __init__(self, report: Report) -> None:
        self.operators = text.by_operator(report.results)
        blocked = any(finding.exit_status for finding in report.findings)
        self.verdict = "fail" if blocked else self.verdict_of(report.results)
        self.problems = _problems([result for result in report.results if result.failed])
        self._numbers = {id(result): number for number, result in enumerate(report.results)}
        # Taken in turns, so that every problem has a picture before any has two.
        turns = chain.from_iterable(zip_longest(*(problem.results for problem in self.problems)))
        pictures = [(id(r), r.picture) for r in turns if r and r.picture and r.picture.got.size]
        self._drawings = {key: heatmaps.draw(p) for key, p in islice(pictures, MOST_PICTURES)}
        self.drawn, self.drawable = len(self._drawings), len(pictures)

    @staticmethod
    def verdict_of(results: Sequence[Result]) -> str:
        if any(result.failed and not result.waived for result in results):
            return "fail"
        verdicts = set(map(text.verdict, results))
        return next((verdict for verdict in ("waived", "pass") if verdict in verdicts), "skip")

    def anchor(self, result: Result) -> str:
        return f"result-{self._numbers[id(result)]}"

    def drawing(self, result: Result) -> heatmaps.Drawing | None:
        return self._drawings.get(id(result))


def _problems(failed: list[Result]) -> list[Problem]:
    """Those with a cause come first, and then the commonest."""
    counts = Counter((result.op, cause) for result in failed for cause in result.causes)
    groups: dict[tuple[str, str, bool], list[Result]] = {}
    for result in sorted(failed, key=lambda result: len(result.causes)):
        # Several causes can fit one case; the likeliest is the one that fits most others.
        cause = max(result.causes, key=lambda cause: counts[result.op, cause], default=None)
        groups.setdefault((result.op, cause or _symptom(result), result.waived), []).append(result)
    problems = [Problem(*key, results) for key, results in groups.items()]
    return sorted(problems, key=lambda p: (p.waived, not p.results[0].causes, -len(p.results)))


def _symptom(result: Result) -> str:
    stopped = {"crash": "crashes", "timeout": "times out"}
    return stopped.get(result.status) or f"fails {', '.join(result.failures) or 'a check'}"
