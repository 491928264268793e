"""Each way in which the gate fails, and each in which it must not."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import h5py
import pytest
from helpers import DATA

from roicheck.commands.gate.speed import Slowdown

pytestmark = pytest.mark.usefixtures("in_process")

GATE = "gate --fixtures cases --baseline base.json --impl kernels.py"
RIGHT = "def roi_align(**given): return right('roi_align', **given)"
WRONG = RIGHT + " * (1 + (len(given['rois']) == 1))"
WAIVER = '[[waivers]]\nop = "roi_align"\ncase = "simple"\nreason = "known"\n'


@pytest.fixture
def recorded(cli, plugin):
    plugin(RIGHT)
    cli("generate roi_align --case simple --case negative --out cases")
    assert cli(f"{GATE} --update").status == 0


def found(ran):
    return ran.status, [finding["kind"] for finding in ran.report["findings"]]


@pytest.mark.worker
def test_an_unchanged_kernel_passes_and_records_the_same_file(cli, recorded):
    before = Path("base.json").read_bytes()
    assert found(cli(GATE)) == (0, [])
    cli(f"{GATE} --update --case simple")
    assert Path("base.json").read_bytes() == before


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (WRONG, ["new failure"]),
        ("def roi_align(**given): raise NotImplementedError", ["now skipped"] * 2),
        ("def unpool(): ...", ["vanished"] * 2),
    ],
)
def test_a_worse_kernel_fails(cli, plugin, recorded, source, expected):
    plugin(source)
    assert found(cli(GATE)) == (1, expected)


def test_a_waiver_leaves_the_other_checks_gated(cli, plugin, recorded):
    plugin(
        "def roi_align(**given): out = right('roi_align', **given); given['x'][:] = 0; return out"
    )
    Path("roicheck.toml").write_text('[[waivers]]\nop = "*"\ncheck = "memory"\nreason = "known"')
    assert cli(f"{GATE} --update --force").status == 0
    assert found(cli(GATE)) == (0, [])
    assert found(cli(f"{GATE} --checks memory")) == (1, ["now skipped"] * 2)


def test_the_gate_notices_that_it_tests_something_else(cli, recorded):
    assert cli("gate --fixtures cases --baseline base.json").status == 2
    assert found(cli(f"{GATE} --convention paddle")) == (1, ["convention changed"] * 2)
    Path("base.json").write_text(Path("base.json").read_text().replace('"cpu"', '"cuda"'))
    assert found(cli(GATE)) == (1, ["device changed"])


def test_an_error_that_grew_inside_its_bound_fails(cli, plugin, recorded):
    plugin(f"ACCEPTS = 'many, no-all'\n{RIGHT}")
    assert cli(f"{GATE} --update --force").status == 0
    plugin("""
        ACCEPTS = "many, no-all"
        def roi_align(call, **given):
            if call.padding:
                return right("roi_align", **given)
            expected = call.target.answer(call.case, call.target.rules("mnn"))["out"]
            return (expected.value + 0.6 * expected.bound).astype(np.float32)
    """)
    ran = cli(GATE)
    assert {result["status"] for result in ran.results} == {"pass"}
    assert (ran.status, set(found(ran)[1])) == (1, {"error grew"})


def test_changes_to_the_fixtures_are_named(cli, recorded):
    with h5py.File("cases/roi_align.h5", "a") as file:
        file["simple"].attrs["atol"] = 0.5
    assert found(cli(GATE)) == (0, ["fixture changed"])
    with h5py.File("cases/roi_align.h5", "a") as file:
        del file["simple"], file["negative/expected"]
    assert found(cli(GATE)) == (1, ["vanished", "fixture changed", "now skipped"])


def test_a_failure_is_recorded_only_with_a_waiver(cli, plugin, recorded):
    before = Path("base.json").read_bytes()
    plugin(WRONG)
    assert found(cli(f"{GATE} --update")) == (1, ["not recorded"])
    assert Path("base.json").read_bytes() == before
    Path("roicheck.toml").write_text(WAIVER + 'check = "memory"')
    assert cli(GATE).status == 1
    Path("roicheck.toml").write_text(WAIVER)
    assert found(cli(f"{GATE} --update")) == (1, ["new failure", "not recorded"])
    assert found(cli(f"{GATE} --update --force")) == (0, ["new failure", "recorded"])
    assert [result["waived"] for result in cli(GATE).results] == [False, True]
    plugin(RIGHT)
    assert found(cli(GATE)) == (0, ["stale waiver"])
    assert found(cli(f"{GATE} --update")) == (0, ["stale waiver", "now passes", "recorded"])


@pytest.mark.parametrize(
    ("source", "words", "kind"),
    [
        ("def unpool(**given): return right('unpool', **given)", "--fixtures more", "vanished"),
        (RIGHT + " if len(given['rois']) > 1 else skip()", "", "now skipped"),
        (RIGHT, "--checks reference", "now skipped"),
        (RIGHT, "--atol 0.001", "bounds changed"),
    ],
)
def test_an_update_drops_or_weakens_a_record_only_with_force(
    cli, plugin, recorded, source, words, kind
):
    cli("generate unpool --case simple --out more")
    before = Path("base.json").read_bytes()
    plugin(f"def skip(): raise NotImplementedError\n{source}")
    status, kinds = found(cli(f"{GATE} {words} --update"))
    assert (status, kinds[0], kinds[-1]) == (1, kind, "not recorded")
    assert Path("base.json").read_bytes() == before
    assert found(cli(f"{GATE} {words} --update --force")) == (0, [*kinds[:-1], "recorded"])
    assert Path("base.json").read_bytes() != before


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "there is no kernel to gate"),
        ("--baseline new.json --update", "there is no kernel to gate"),
        ("--impl kernels.py --against ./kernels.py", "--against is kernels.py itself"),
        ("--impl kernels.py --against kernels", "--against is kernels.py itself"),
    ],
)
def test_a_gate_that_could_not_fail_is_refused(cli, plugin, words, said):
    plugin(RIGHT)
    ran = cli(f"gate {words}")
    assert (ran.status, said in ran.err) == (2, True)


def test_junit_counts_a_new_failure_once(cli, plugin, recorded):
    plugin(WRONG)
    assert found(cli(f"{GATE} --junit r.xml")) == (1, ["new failure"])
    suites = ElementTree.parse("r.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("2", "1")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: None,
        lambda text: text[:-20],
        lambda text: "[]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"pass"', "3"),
        lambda text: text.replace('"memory": null', '"memory": "x"'),
    ],
)
def test_a_missing_or_damaged_baseline_is_no_pass(cli, damage):
    if text := damage((DATA / "baseline-v1.json").read_text()):
        Path("base.json").write_text(text)
    ran = cli("gate --baseline base.json")
    assert (ran.status, ran.err.count("\n")) == (2, 1)


def test_a_version_1_baseline_opens(cli):
    shutil.copy(DATA / "baseline-v1.json", "base.json")
    fixture = DATA / "unpool.paddle.h5"
    assert found(
        cli("gate --baseline base.json --impl reference --case dup_2 --fixtures", fixture)
    ) == (0, [])


def test_a_missing_gpu_is_no_pass(cli, without_gpu):
    assert cli("gate --impl numba --device cuda").status == 3


def test_settings_come_from_a_file_and_the_command_line_wins(cli, recorded, monkeypatch):
    settings = (
        'impl = "kernels.py"\nfixtures = "cases"\nbaseline = "base.json"\ncase = ["simple"]\n'
    )
    table = f"\ufeff[tool.roicheck]\n{settings}threshold = {{ default = 5, roi_align = 20 }}\n"
    Path("pyproject.toml").write_text(table, newline="\r\n")
    assert [result["case"] for result in cli("gate").results] == ["roi_align/simple"]
    monkeypatch.chdir("cases")
    ran = cli("gate --config ../pyproject.toml --case negative")
    assert (ran.status, [result["case"] for result in ran.results]) == (0, ["roi_align/negative"])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("basline = 'b.json'", "did you mean 'baseline'"),
        ("update = true", "unknown key 'update'"),
        ("force = true", "unknown key 'force'"),
        ("seed = 1.5", "not a valid integer"),
        ("device = ['cpu']", "device cannot be"),
        ("threshold = 0.1", "is a percentage"),
        ("seed =", "line 1"),
        ("", "has no settings"),
        ("[tool.roichek]", "did you mean 'tool.roicheck'"),
        ("[[waivers]]\nop = 'roi_align'", "needs its reason"),
        (WAIVER + "check = 'memroy'", "did you mean 'memory'"),
    ],
)
def test_wrong_settings(cli, settings, said):
    Path("roicheck.toml").write_text(settings + "\n")
    ran = cli("gate --impl reference")
    assert ran.status == 2
    assert said in ran.err


def clocked(seconds):
    """A plug-in with its worker's clock under our control, so that no test depends on speed."""
    return f"""
        import itertools, types
        from roicheck.runtime import memory
        ticks = itertools.accumulate(itertools.cycle({seconds}))
        memory.time = types.SimpleNamespace(perf_counter=lambda: next(ticks))
        {RIGHT}
    """


@pytest.mark.parametrize(
    ("new", "options", "expected"),
    [
        ([1.05], "", (0, ["speed"])),
        ([1.3], "", (4, ["slower", "speed"])),
        ([1.3], "--threshold roi_align=50", (0, ["speed"])),
        ([0.3, 3, 1.2, 5, 0.2], "", (0, ["inconclusive", "speed"])),
    ],
)
@pytest.mark.worker
def test_speed_against_another_implementation(cli, plugin, new, options, expected):
    plugin(clocked([1.0]), "old.py")
    plugin(clocked(new))
    command = "gate roi_align --case simple --checks reference --impl kernels.py --against old.py"
    assert found(cli(f"{command} --budget 0 {options}")) == expected


@pytest.mark.worker
def test_stored_times_gate_only_when_asked_and_on_the_same_hardware(cli, plugin):
    command = "gate roi_align --case simple --checks reference --impl kernels.py --baseline b.json"
    plugin(clocked([1.0]))
    cli(f"{command} --update --times")
    plugin(clocked([1.25]))
    assert found(cli(command)) == (0, [])
    assert found(cli(f"{command} --times")) == (4, ["slower", "speed"])
    baseline = json.loads(Path("b.json").read_text())
    baseline["environment"]["processor"] = "another"
    Path("b.json").write_text(json.dumps(baseline))
    assert found(cli(f"{command} --times")) == (0, ["not timed"])


def test_slower_needs_both_the_threshold_and_the_rank_test():
    slowdowns = [Slowdown(1.02, 1.2, 1.4), Slowdown(0.9, 1.2, 1.4), Slowdown(1.02, 1.05, 1.08)]
    assert [slowdown.verdict(1.1) for slowdown in slowdowns] == ["slower", "inconclusive", "level"]


@pytest.mark.worker
def test_bench_reports_ratios_and_voids_a_wrong_side(cli, plugin):
    plugin(clocked([1.0]))
    plugin(clocked([3.0]), "slow.py")
    plugin(WRONG, "wrong.py")
    command = "bench roi_align --suite standard --case simple --budget 0 --html b.html"
    ran = cli(f"{command} --impl kernels.py --against slow.py --against wrong.py")
    (result,) = ran.results
    assert (ran.status, result["seconds"], result["bytes"]) == (0, 1, 4 * (20 + 4 + 1 + 4))
    assert result["floor_seconds"] > 0
    assert result["against"]["slow.py"]["speedup"] == 3
    assert [result["against"]["wrong.py"][key] for key in ("void", "seconds", "speedup")] == [
        True,
        None,
        None,
    ]
    assert cli(f"{command} --impl wrong.py").status == 1
