"""A failing run on the terminal, which must be read at a glance."""

import pytest

from roicheck.core.account import Account
from roicheck.core.results import Result
from roicheck.report import Report, terminal


def result(op, case, cause=None):
    found = Result(op, case, "float32", "cpu", "mine.py", "", "fail" if cause else "pass")
    if cause:
        found.causes, found.replay = [cause], f"roicheck run --case {case}"
        found.diagnosis = [*(f"evidence {line}" for line in range(8)), cause]
    return found


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(results, verbose=False):
        monkeypatch.setenv("COLUMNS", "80")
        terminal.show(Report(results=results, account=Account(), environment={}), verbose)
        return capsys.readouterr().out

    return show


def test_each_cause_is_shown_once_with_its_replay_and_all_fit_on_a_screen(shown):
    causes = [f"known fault: number {number}" for number in range(4)]
    text = shown([result("nms", f"{cause[-1]}/{n}", cause) for cause in causes for n in range(20)])
    assert [text.count(cause) for cause in causes] == [1] * 4
    assert (text.count("replay: "), text.count("the same cause in 19 more cases")) == (4, 4)
    assert "evidence 7" in text
    assert len(text.splitlines()) <= 40


def test_verbose_shows_every_failure_in_full(shown):
    assert shown([result("nms", str(n), f"cause {n}") for n in range(9)], True).count("ce 7") == 9


def test_passing_operators_do_not_push_a_failure_off_the_screen(shown):
    passes = [result(f"op{number}", "simple") for number in range(30)]
    assert "op29" in shown(passes)
    text = shown([result("nms", "simple", "a cause"), *passes])
    assert "op29" not in text
    assert "30 others all 30/30" in " ".join(text.split())


def test_a_condition_that_several_problems_share_is_said_once(shown):
    results = [result("nms", str(number), "a cause") for number in range(5)]
    for found in results:
        found.causes, found.symptom = [], f"symptom {found.case}"
        found.conditions = found.diagnosis[-1:] = ["fails only when k > 32"]
    text = shown(results)
    assert (text.count("k > 32"), text.count("FAIL nms"), "symptom 4" in text) == (1, 5, True)


def test_a_failure_that_no_column_shows_is_named_under_the_table(shown):
    crashed = result("nms", "simple")
    crashed.status = "crash"
    assert "Failures that no column shows: crash." in shown([crashed])
