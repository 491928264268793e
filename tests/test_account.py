"""What was asked for ends as a verdict or a stated omission, and the exit status follows."""

import json
import random
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import DATA, ROOT, standard

import roicheck

pytestmark = pytest.mark.usefixtures("in_process")

RIGHT = "def unpool(**given): return right('unpool', **given)"
BOTH = "unpool unpool_grad --case simple"
EMPTY_ONLY = """
    def roi_align(**given):
        if len(given["rois"]):
            raise NotImplementedError
        return right("roi_align", **given)
"""
UNPOOL = DATA / "unpool.paddle.h5"


def blocking(ran):
    return [(o["op"], o["unit"]) for o in ran.report["omissions"] if o["exit_status"]]


@pytest.mark.parametrize("command", ["run", "gate"])
def test_a_named_operator_that_the_plugin_lacks_is_in_every_report(cli, plugin, command):
    ran = cli(f"{command} {BOTH} --junit r.xml --markdown r.md --html r.html --impl", plugin(RIGHT))
    assert ran.status == 3
    assert (ran.report["exit_status"], blocking(ran)) == (3, [("unpool_grad", "operator")])
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"
    for text in (ran.text, *(Path(f"r.{kind}").read_text() for kind in ("xml", "md", "html"))):
        assert "unpool_grad: " in text
        assert "kernels.py does not have it" in text
    assert "roicheck: incomplete" in Path("r.md").read_text()


@pytest.mark.parametrize("command", ["run --impl reference", "export --out trip"])
def test_a_named_operator_that_the_fixtures_lack(cli, command):
    ran = cli(f"{command} unpool roi_pool --case dup_2 --fixtures", UNPOOL)
    assert ran.status == 3
    assert "roi_pool: none of the selected cases is of it" in ran.text


def test_a_named_operator_that_the_export_lacks(cli):
    ran = cli("run roi_align_grad unpool --impl", DATA / "export-v1")
    assert ran.status == 3
    assert blocking(ran) == [("unpool", "operator")]


def test_weak_passes_are_enough_only_for_cases_picked_by_name(cli, plugin):
    kernels = plugin(EMPTY_ONLY)
    ran = cli("run --checks reference --impl", kernels)
    assert ran.status == 3
    assert "every pass was weak" in ran.text
    skipped = sum(result["status"] == "skip" for result in ran.results)
    assert sum(o["number"] for o in ran.report["omissions"] if o["unit"] == "case") == skipped
    assert len(ran.out.splitlines()) < 20 < skipped
    assert cli("run --case no_boxes --impl", kernels).status == 0


def test_a_named_check_that_never_ran(cli):
    options = "--case simple --impl reference --checks reference,finite_difference"
    ran = cli(f"run unpool {options}")
    assert ran.status == 3
    assert "finite_difference was asked for, and ran on no case" in ran.text
    assert cli(f"run unpool unpool_grad {options}").status == 0


def test_a_kernel_without_a_case_is_stated_and_passes_if_it_was_not_named(cli, plugin):
    cli("generate unpool --case simple --out cases")
    ran = cli("run --fixtures cases --impl", plugin(RIGHT + "\ndef roi_pool(): ..."))
    assert ran.status == 0
    assert "left out: roi_pool: none of the selected cases is of it" in ran.text


def test_python_gets_no_quietly_short_list(plugin):
    ops = ("unpool", "unpool_grad")
    with pytest.raises(roicheck.Unavailable, match="unpool_grad"):
        roicheck.run(*ops, cases="simple", impl=plugin(RIGHT))
    with pytest.warns(UserWarning, match="unpool_grad"):
        (result,) = roicheck.run(*ops, cases="simple", impl=plugin(RIGHT + " + 1"))
    assert result.status == "fail"
    with pytest.raises(roicheck.Unavailable, match="roi_pool"):
        roicheck.cases("unpool", "roi_pool", fixtures=UNPOOL)


def test_warnings_about_the_plugin_are_in_every_report(cli, monkeypatch):
    from roicheck.runtime import offline

    plain = offline.capabilities
    monkeypatch.setattr(
        offline, "capabilities", lambda *a: replace(plain(*a), warnings=("a typo",))
    )
    ran = cli("run --junit r.xml --markdown r.md --html r.html --impl", DATA / "export-v1")
    assert (ran.status, ran.report["warnings"]) == (0, ["a typo"])
    for text in (ran.text, *(Path(f"r.{kind}").read_text() for kind in ("xml", "md", "html"))):
        assert "a typo" in text


def test_notes_that_differ_only_in_a_count_are_one(cli):
    ran = cli("run psroi_pool --impl reference --convention torchvision --checks reference")
    noted = {note for result in ran.results for note in result["notes"] if "differs" in note}
    assert ran.text.count("differs from the default") == 1 < len(noted)


@pytest.mark.parametrize("seed", range(3))
def test_status_0_needs_a_pass_for_each_named_operator_and_no_failure(seed):
    from roicheck.core.account import Account
    from roicheck.core.request import Request

    rng = random.Random(seed)
    for _ in range(200):
        named = tuple(rng.sample("abc", rng.randint(0, 2)))
        events = [
            (rng.choice("abc"), rng.choice(["pass"] * 5 + ["weak", "skip", "fail"]))
            for _ in range(rng.randint(0, 6))
        ]
        account = Account(Request(ops=named))
        for op, verdict in events:
            account.omit(op, "case", "why") if verdict == "skip" else account.count(op, verdict)
        passed, weak, failed = (
            {op for op, v in events if v == w} for w in ("pass", "weak", "fail")
        )
        complete = passed and passed >= {*named, *weak}
        assert account.exit_status == (1 if failed else 0 if complete else 3), (named, events)


def test_a_kernel_under_another_name_is_an_error(cli, plugin):
    ran = cli("run --case simple --impl", plugin(f"{RIGHT}\ndef unpool_backward(**given): ..."))
    assert ran.status == 2 and "did you mean 'unpool_grad'?" in ran.text
    helper = plugin(f"{RIGHT}\ndef _unpool_backward(**given): ...")
    assert cli("run --case simple --impl", helper).status == 0


def test_a_mistyped_c_kernel_is_an_error(cli):
    source = (ROOT / "examples/roi_align.c").read_text()
    Path("typo.c").write_text(source.replace("KERNEL(roi_align_grad)", "KERNEL(roi_align_gard)"))
    ran = cli("run --case simple --impl typo.c")
    assert ran.status == 2 and "did you mean 'roi_align_grad'?" in ran.text


def test_a_function_that_refuses_every_case_leaves_the_run_incomplete(cli, plugin):
    kernels = plugin(f"{RIGHT}\ndef unpool_grad(**given): raise NotImplementedError")
    ran = cli("run --checks reference --impl", kernels)
    assert ran.status == 3 and "unpool_grad: every case was skipped" in ran.text


def test_a_built_in_kernel_that_was_only_imported_is_not_the_users(cli, plugin):
    kernels = plugin("from roicheck.kernels import unpool")
    assert cli("run unpool --case simple --impl", kernels).status == 2


def test_a_built_in_kernel_can_be_named_directly():
    from roicheck import kernels

    (case,) = roicheck.cases("unpool", cases="simple")
    for impl in (kernels.unpool, kernels):
        assert roicheck.assert_correct(impl, "unpool", case).status == "pass"


def test_a_port_is_held_to_the_convention_of_its_source(cli, plugin):
    def following(convention):
        return plugin(f"""
            CONVENTION = "{convention}"
            def psroi_pool(call, **given):
                return call.target.compute(call.case, "{convention}")["out"]
        """)

    made = cli("generate psroi_pool --case halves --out model.h5 --from", following("openvino"))
    assert made.status == 0
    run = "run psroi_pool --fixtures model.h5 --checks reference"
    ran = cli(f"{run} --impl", following("paddle"))
    assert (ran.status, ran.results[0]["convention"]) == (1, "openvino")
    assert cli(f"{run} --convention paddle --impl", following("paddle")).status == 0


def test_a_port_is_shrunk_and_replayed_under_the_convention_of_its_source(cli, plugin):
    source = """
        CONVENTION = "{0}"
        def psroi_pool(call, **given):
            return call.target.compute(call.case, "{0}")["out"]
    """
    model = plugin(source.format("openvino"))
    cli("generate psroi_pool --case halves --out model.h5 --from", model)
    port = plugin(source.format("paddle"))
    ran = cli("run --fixtures model.h5 --checks reference --shrink small --impl", port)
    (small,) = Path("small").iterdir()
    (original,), (shrunk,) = (roicheck.cases(fixtures=path) for path in ("model.h5", small))
    assert shrunk.inputs["x"].size < original.inputs["x"].size
    replay = ran.text.rpartition("replay: roicheck ")[2].splitlines()[0]
    assert str(small) in replay and cli(replay).status == 1


def test_a_port_keeps_its_sources_convention_in_another_dtype_and_in_an_export(cli, plugin):
    source = """
        CONVENTION = "{0}"
        def psroi_pool(call, **given):
            return call.target.compute(call.case, "{0}")["out"]
    """
    model = plugin(source.format("openvino"))
    cli("generate psroi_pool --case halves --out model.h5 --from", model)
    port, options = plugin(source.format("paddle")), "--checks reference --dtype float64"
    cli(f"run --fixtures model.h5 {options} --save kept --impl", port)
    assert cli(f"run --fixtures kept {options} --impl", port).status == 1

    def judged(*more, **changes):
        cli(f"export psroi_pool --fixtures model.h5 {options} --out trip --force", *more)
        manifest = Path("trip/manifest.json")
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
        return cli("run --impl trip").results[0]["convention"]

    assert judged() == "openvino"
    assert judged("--convention", "torchvision") == "torchvision"
    assert judged(revision=3) == "paddle"


def test_our_own_record_of_dumped_inputs_sets_no_convention(cli):
    case = standard("psroi_pool/halves")
    np.savez("dump.npz", **case.inputs, **case.attrs)
    assert cli("generate psroi_pool --inputs dump.npz --out model.h5").status == 0
    (recorded,) = roicheck.cases(fixtures="model.h5")
    assert recorded.convention and not recorded.is_from_a_program


@pytest.mark.worker
def test_a_kernel_that_keeps_hanging_is_given_up(cli, plugin):
    kernels = plugin("def unpool(**given): time.sleep(60)")
    ran = cli("run --timeout 0.2 --jobs 1 --impl", kernels)
    statuses = [result["status"] for result in ran.results]
    assert ran.status == 1 and statuses[:3] == ["timeout"] * 3 and set(statuses[3:]) == {"skip"}


def test_a_long_error_is_shortened(cli, plugin):
    kernels = plugin("def unpool(**given): raise ValueError(('x' * 5000 + chr(10)) * 1000)")
    (result,) = cli("run --case simple --impl", kernels).results
    assert "ValueError: xxx" in result["diagnosis"][0] and len(result["diagnosis"][0]) < 100_000


def test_intact_guard_bands_alone_are_no_pass(cli, plugin):
    kernels = plugin("PRECISION = 'float16'\ndef roi_align(into, **given): into[...] = 1")
    assert cli("run roi_align --case huge_values --impl", kernels).status == 3


def test_generate_names_an_operator_of_which_it_recorded_nothing(cli, plugin):
    ran = cli("generate unpool roi_pool --case simple --out golden --from", plugin(RIGHT))
    assert (ran.status, "not written: roi_pool" in ran.text) == (3, True)
    assert [path.name for path in Path("golden").iterdir()] == ["unpool.h5"]


def test_an_empty_impl_is_refused(cli):
    ran = cli("run unpool --impl", "")
    assert (ran.status, "--impl is empty" in ran.text) == (2, True)


def test_the_replay_of_a_forward_names_only_checks_that_it_has(cli):
    forward, gradient = cli(f"run {BOTH} --checks reference,finite_difference").results
    assert forward["replay"].endswith("--checks reference")
    assert gradient["replay"].endswith("--checks reference,finite_difference")


def test_cases_of_none_of_a_plug_ins_operators_are_said_to_be_so(cli):
    ran = cli(f"run --impl {ROOT}/examples/buggy_roi_align.py --case nms/simple")
    assert (ran.status, "none of the selected cases is of it" in ran.text) == (3, True), ran.text
