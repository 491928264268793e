"""How a run's results are arranged on the page."""

from itertools import chain, islice, zip_longest

from roicheck.core.results import Result
from roicheck.report import Report, grouping, text
from roicheck.report.html import heatmaps

# Each picture takes some tenths of a second to draw, and about 100 KB.
MOST_PICTURES = 12


class Outline:
    def __init__(self, report: Report) -> None:
        self.operators = text.by_operator(report.results)
        self.verdict = grouping.overall(report)
        self.problems = grouping.problems(report.results)
        self._numbers = {id(result): number for number, result in enumerate(report.results)}
        # The problems take turns, so that each has a picture before any has two.
        turns = chain.from_iterable(zip_longest(*(problem.results for problem in self.problems)))
        pictures = [(id(r), r.picture) for r in turns if r and r.picture and r.picture.got.size > 1]
        self._drawings = {key: heatmaps.draw(p) for key, p in islice(pictures, MOST_PICTURES)}
        self.drawn, self.drawable = len(self._drawings), len(pictures)

    verdict_of = staticmethod(grouping.verdict_of)

    def anchor(self, result: Result) -> str:
        return f"result-{self._numbers[id(result)]}"

    def drawing(self, result: Result) -> heatmaps.Drawing | None:
        return self._drawings.get(id(result))
