"""What a waiver excuses, and what --update keeps."""

import json
from pathlib import Path

import pytest

from roicheck.checks.inputs import sizes
from roicheck.commands.gate.judge import Gate

pytestmark = pytest.mark.usefixtures("in_process")

GATE = "gate roi_align --case simple --case negative --impl kernels.py --baseline base.json"
WAIVER = '[[waivers]]\nop = "roi_align"\ncase = "*"\nreason = "the driver rounds"\n'
TIMED = "gate unpool --impl reference --baseline base.json --checks reference --budget 0"


def kernel(simple="", others=""):
    """A plug-in that runs a statement of its own in the case `simple`, and one in the others."""
    return f"""
        def roi_align(**given):
            out = right("roi_align", **given)
            if len(given["rois"]) == 1:
                {simple or "pass"}
            else:
                {others or "pass"}
            return out
    """


KNOWN = "out *= 1.01"


@pytest.fixture
def waived(cli, plugin):
    Path("roicheck.toml").write_text(WAIVER)
    plugin(kernel(KNOWN))
    assert cli(f"{GATE} --update").status == 0


def cases():
    return json.loads(Path("base.json").read_text())["cases"]


@pytest.mark.parametrize(
    "worse",
    [
        kernel(KNOWN, "out += 1"),
        kernel(KNOWN + "; given['x'][:] = 0"),
        kernel("out *= np.nan"),
    ],
    ids=["another case", "another check", "a far larger error"],
)
def test_a_waiver_covers_only_what_was_recorded(cli, plugin, waived, worse):
    plugin(worse)
    assert cli(GATE).status == 1
    assert cli(f"{GATE} --update").status == 1
    assert cli(f"{GATE} --update --force").status == 0
    assert cli(GATE).status == 0


@pytest.mark.worker
def test_a_crash_needs_a_waiver_that_names_it(cli, plugin, waived):
    plugin(kernel(KNOWN, "os.kill(os.getpid(), signal.SIGKILL)"))
    ran = cli(f"{GATE} --update")
    assert ran.status == 1
    assert 'check = "crash"' in ran.text
    Path("roicheck.toml").write_text(WAIVER * 2 + 'check = "crash"')
    assert cli(GATE).status == 1
    assert cli(f"{GATE} --update --force").status == 0


def test_a_baseline_that_lists_no_failures_keeps_its_waivers_and_markdown_gives_reasons(
    cli, waived
):
    baseline = json.loads(Path("base.json").read_text())
    baseline.pop("waived", None)
    Path("base.json").write_text(json.dumps(baseline))
    assert cli(f"{GATE} --markdown r.md").status == 0
    assert "the driver rounds" in Path("r.md").read_text()


def test_a_red_gate_groups_its_new_failures_under_their_cause(cli, plugin):
    command = (
        "gate roi_align --case channels* --checks reference --baseline b.json --impl kernels.py"
    )
    plugin(kernel())
    cli(f"{command} --update")
    plugin(kernel("out *= 2", "out *= 2"))
    ran = cli(f"{command} --markdown r.md")
    assert len(ran.report["findings"]) > 3
    for text in (ran.text, Path("r.md").read_text()):
        assert text.count("new failure") == 1
        assert text.index("replay") < text.index("new failure")


def test_update_refuses_to_forget_the_implementation_or_a_named_operator(cli, waived):
    before = Path("base.json").read_bytes()
    assert cli("gate roi_align --case simple --baseline base.json --update").status == 2
    assert cli(f"{GATE} roi_align_grad --update").status == 3
    assert Path("base.json").read_bytes() == before


def test_an_update_without_times_keeps_them_with_their_hardware(cli):
    cli(f"{TIMED} --case simple --update --times")
    baseline = json.loads(Path("base.json").read_text())
    baseline["environment"]["processor"] = "another"
    Path("base.json").write_text(json.dumps(baseline))
    assert cli(f"{TIMED} --case simple --update").status == 0
    assert json.loads(Path("base.json").read_text()) == baseline
    ran = cli(f"{TIMED} --case awkward --update --times")
    assert (ran.status, "times dropped" in ran.text) == (1, True)
    assert json.loads(Path("base.json").read_text()) == baseline


def test_times_that_were_called_for_and_not_taken(cli):
    cli(f"{TIMED} --case simple --update --times")
    ran = cli(f"{TIMED.replace('unpool', 'unpool_grad')} --case simple --times")
    assert ran.status == 3
    assert "unpool_grad, 1 timing: the baseline has no time" in ran.text
    assert cli(f"{TIMED} --case simple --against", "").status == 2


def test_an_update_keeps_what_another_recorded_meanwhile(cli, monkeypatch):
    command = "gate --case simple --impl reference --checks reference --baseline base.json --update"
    judge = Gate.judge

    def overtaken(*arguments):
        monkeypatch.setattr(Gate, "judge", judge)
        assert cli(command, "roi_pool").status == 0
        return judge(*arguments)

    monkeypatch.setattr(Gate, "judge", overtaken)
    assert cli(command, "unpool").status == 0
    assert [case["op"] for case in cases()] == ["roi_pool", "unpool"]


def test_a_waiver_of_one_inexact_element_does_not_cover_them_all(cli, plugin):
    def gated(damage, *flags):
        plugin(f"""
            def unpool(**given):
                out = right("unpool", **given)
                {damage}
                return out
        """)
        return cli("gate unpool --case awkward --impl kernels.py --baseline base.json", *flags)

    Path("roicheck.toml").write_text(WAIVER.replace("roi_align", "unpool"))
    assert gated("out.flat[0] += 1", "--update").status == 0
    assert gated("out.flat[:2] += 1").status == 0
    ran = gated("out += 1")
    assert (ran.status, "from 1 wrong element(s) to" in ran.text) == (1, True)


def test_a_machine_too_slow_for_many_does_not_fail_the_gate(cli, monkeypatch):
    gate = "gate unpool --impl numba --case simple --baseline base.json"
    assert cli(f"{gate} --update").status == 0
    assert "many" in cases()[0]["checks"]
    monkeypatch.setattr(sizes, "_MOST_SECONDS", 0)
    ran = cli(gate)
    assert (ran.status, "too slow" in ran.text) == (0, True)
    assert (cli(f"{gate} --update").status, "many" in cases()[0]["checks"]) == (0, True)


def test_a_kernel_that_starts_to_refuse_many_fails_the_gate(cli, plugin):
    source = """
        ACCEPTS = "many, no-all"
        def unpool(x, **given):
            if max(x.shape) > {}:
                raise NotImplementedError
            return right("unpool", x=x, **given)
    """
    gate = "gate --case simple --baseline base.json --impl"
    assert cli(gate, plugin(source.format(10**9)), "--update").status == 0
    ran = cli(gate, plugin(source.format(100)), "--update")
    assert (ran.status, "no longer run: many" in ran.text) == (1, True)
