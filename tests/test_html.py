"""The HTML report, from records made by hand."""

import base64
import importlib
import io
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

from roicheck.core.account import Account, Finding
from roicheck.core.results import Benchmark, Check, Measurement, Picture, Result
from roicheck.errors import Unavailable
from roicheck.references.compare import errors
from roicheck.report import BenchReport, Report, html
from roicheck.report.html import bars, heatmaps, outline

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

HOSTILE = '<script>"&\x1b[31m\x00\u202e$\\frac{$\udcff'
SPELLED_OUT = '<script>"&\\x1b[31m\\x00\\u202e$\\frac{$\\udcff'
CAUSE = "known fault: the gradient overwrites"


class Page(HTMLParser):
    """What a browser makes of a report."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]


def result(status="pass", case="roi_align/simple", **fields):
    return Result("roi_align_grad", case, "float32", "cpu", "mine.py", "mnn", status, **fields)


def failure(*causes, **fields):
    lines = ["reference: 3 of 12 wrong", *causes]
    checks = [Check("reference", "grad_x", "fail", 1.0, 1e6)]
    return result("fail", diagnosis=lines, causes=list(causes), checks=checks, **fields)


def picture(got, expected, boxes=(), origin=(0, 0)):
    got, expected = np.atleast_2d(np.float64(got), np.float64(expected))
    _, ratio = errors(got, expected, np.full(got.shape, 1e-6))
    boxes = np.reshape(np.float64(boxes), (-1, 4))
    return Picture("grad_x, image 0", ("row", "column"), origin, got, expected, ratio, boxes)


def account(results, findings):
    made = Account()
    made.findings += findings
    for entered in results:
        made.add(entered)
    return made


def render(*results, findings=()):
    return html.render(Report(results, {"python": "3.11"}, account(results, findings)))


def benchmark(ours, *against, floor=0.001):
    return Benchmark(
        "roi_align", "roi_align/box_head", "float32", "cpu", 10**6, floor, ours, [*against]
    )


@pytest.mark.parametrize(
    ("results", "findings", "headline"),
    [
        ([result(), result("skip")], [], "Passed"),
        ([result(), failure()], [], "Failed"),
        ([result("crash")], [], "Failed"),
        ([result("timeout")], [], "Failed"),
        ([result(), failure(waived=True)], [], "Passed, with waivers"),
        ([result("skip")], [], "Nothing ran"),
        ([], [], "Nothing ran"),
        ([result()], [Finding("unpool", "a", "slower", "by 30%", 4)], "Failed"),
        ([result()], [Finding("unpool", "a", "remark", "passes now")], "Passed"),
    ],
)
def test_headline(results, findings, headline):
    source = render(*results, findings=findings)
    assert f"<h1>{headline}</h1>" in source
    assert all(finding.message in source for finding in findings)


def test_a_failure_is_shown_in_full_and_needs_nothing_else():
    failed = failure(CAUSE, notes=["saved as a.h5"], replay="roicheck run --case a")
    source = render(replace(failed, picture=picture([1, 0], [1, 2])))
    page = Page(source)
    assert f"<strong>{CAUSE}</strong>" in source
    assert all(line in page.text for line in [*failed.diagnosis, *failed.notes, failed.replay])
    assert [uri[:22] for uri in page.values("src")] == ["data:image/png;base64,"]
    assert not re.search(r"<script|<link|https?:|url\(|@import", source)


def test_every_case_has_a_link_to_one_place():
    results = [result(), result(), result("skip"), failure(), failure(CAUSE), result("crash")]
    page = Page(render(*results))
    places = page.values("id")
    assert len(places) == len(set(places)) == len(results) + 1
    assert set(page.values("href")) == {f"#{place}" for place in places}


def test_failures_are_grouped_by_their_commonest_cause():
    results = [failure(), failure("chance", CAUSE), failure(CAUSE), result("crash")]
    problems = outline.Outline(Report(results, {})).problems
    assert [problem.title for problem in problems] == [CAUSE, "fails reference", "crashes"]
    assert problems[0].results == [results[2], results[1]]


def test_pictures_are_capped_and_shared_among_causes(monkeypatch):
    monkeypatch.setattr(outline, "MOST_PICTURES", 2)
    plane = picture([1, 0], [1, 2])
    rare = failure("a rare cause", picture=replace(plane, title="the rare plane"))
    page = Page(render(*(failure(CAUSE, case=f"c{i}", picture=plane) for i in range(300)), rare))
    assert len(page.values("src")) == 2
    assert all(part in page.text for part in ["2 of 301 failures", "the rare plane", "c299"])


def test_names_and_messages_stay_text():
    plane = replace(picture([1, 0], [1, 2]), title=HOSTILE, axes=("$\\frac{$", "$\\frac{$\x00"))
    failed = failure(HOSTILE, case=HOSTILE, notes=[HOSTILE], replay=HOSTILE, picture=plane)
    findings = [Finding(HOSTILE, HOSTILE, HOSTILE, HOSTILE, 1)]
    measured = Measurement(HOSTILE, "pass", 1.0, notes=[HOSTILE])
    for source in (
        html.render(Report([failed], {HOSTILE: HOSTILE, "impl": HOSTILE}, account([], findings))),
        html.render_bench(BenchReport([replace(benchmark(measured, measured), case=HOSTILE)], {})),
    ):
        assert source.replace("\n", "").isprintable()
        assert "<script" not in source
        assert SPELLED_OUT in Page(source).text


@pytest.mark.parametrize(
    ("plane", "said"),
    [
        (picture([np.nan, np.inf, -np.inf, 1e30], [1, 2, 3, 4]), "Magenta is NaN"),
        (picture([[-1.7e308], [1e-320]], [[1.7e308], [0]], [-1e30, 0, 1e30, 1]), "dashed"),
        (picture(np.inf, 0, origin=(700, 0)), "Only a part"),
        (picture(np.eye(300), np.zeros((300, 300)), [[0, 0, 9, 9]] * 500), "of 500 boxes"),
    ],
    ids=["not finite", "extreme", "one element", "many boxes"],
)
def test_awkward_planes(plane, said):
    with matplotlib.rc_context({"text.usetex": True}):  # a user's settings must not matter
        drawing = heatmaps.draw(plane)
    assert said in drawing.caption
    pixels = imread(io.BytesIO(base64.b64decode(drawing.uri.split(",")[1])))
    is_magenta = (pixels[..., [0, 2]] > 0.8).all(-1) & (pixels[..., 1] < 0.3)
    assert is_magenta.any() == np.isnan(plane.got).any()


def test_bars_share_a_scale_that_void_times_do_not_set():
    chart = bars.chart(
        benchmark(
            Measurement("ours", "pass", 0.002, (0.0019, 0.0021)),
            Measurement("slow", "pass", 0.008, (0.007, 0.010)),
            Measurement("fast", "pass", 0.001, (0.001, 0.001)),
            Measurement("close", "pass", 0.0022, (0.002, 0.003)),
            Measurement("wrong", "fail", 5.0),
        )
    )
    assert chart.floor == 10
    assert chart.bars[1].interval == (70, 100)
    assert [(bar.length, bar.comparison) for bar in chart.bars] == [
        (20, "2.0× the floor"),
        (80, "4.00× slower"),
        (10, "2.00× faster"),
        (22, "too close to tell"),
        (100, ""),
    ]


def test_bench_marks_what_was_not_timed_fairly():
    benchmarks = [
        benchmark(
            Measurement("ours", "fail", 0.1),
            Measurement("peer", "pass", 0.2),
            Measurement("absent", "skip"),
        ),
        benchmark(Measurement("ours", "crash"), floor=None),
    ]
    text = Page(html.render_bench(BenchReport(benchmarks, {}))).text
    assert all(mark in text for mark in ["void: wrong output", "void: crash", "skipped"])
    assert "slower" not in text


@pytest.mark.parametrize("package", ["jinja2", "matplotlib"])
def test_a_missing_package_names_the_extra(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, html.__name__)
    with pytest.raises(Unavailable, match=rf"{package} is not installed.*\.\[html\]"):
        importlib.import_module(html.__name__)
