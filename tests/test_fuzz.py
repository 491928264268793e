"""Finding failures, and shrinking them."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from processes import ENVIRONMENT

import roicheck
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.implementation import digest
from roicheck.core.validation import revalidate
from roicheck.ops import OPERATORS

MINIMUM_WHEN_ALIGNED = """
    from dataclasses import replace
    def roi_align_grad(call, **given):
        return call.target.compute(call.case, "paddle")["grad_x"]
"""


def test_a_short_run_finds_nothing_in_the_built_in_kernels(cli):
    ran = cli("fuzz --cases 300 --seed 1")
    assert (ran.status, ran.report["environment"]["fuzzed"]) == (0, {"pass": 300})


def test_a_seed_draws_the_same_cases():
    def drawn(seed):
        return [
            digest(case.inputs, case.attrs) for case in draw_cases(OPERATORS["roi_align"], seed, 9)
        ]

    assert drawn(1) == drawn(1)
    assert not set(drawn(1)) & set(drawn(2))


@pytest.mark.parametrize("op", OPERATORS.values(), ids=str)
def test_every_cut_of_a_case_is_a_valid_case(op):
    for case in draw_cases(op, 0, 15):
        for dimension, size in op.samples.sizes(case).items():
            if size > 1 and not (dimension.startswith("bin") and case.attrs.get("aligned")):
                assert (
                    op.samples.sizes(revalidate(op.samples.keep(case, dimension, range(1, size))))[
                        dimension
                    ]
                    == size - 1
                )


def test_a_failure_is_shrunk_saved_and_replayed(cli, plugin):
    ran = cli("fuzz --cases 40 --jobs 2 --out found --impl", plugin(MINIMUM_WHEN_ALIGNED))
    assert ran.status == 1
    assert "matches the paddle convention" in ran.text
    cases = roicheck.cases(fixtures="found")
    assert len(cases) == len(ran.results)
    assert all(len(case.inputs["rois"]) == 1 and case.inputs["x"].size <= 4 for case in cases)
    assert cli(ran.results[0]["replay"].removeprefix("roicheck ")).status == 1


def test_a_crash_is_shrunk(cli, plugin):
    kernels = plugin("""
        def temporal_shift(**given):
            if given["seg_num"] > 2:
                os.abort()
            return right("temporal_shift", **given)
    """)
    assert cli("fuzz --cases 6 --out found --impl", kernels).results[0]["status"] == "crash"
    (case,) = roicheck.cases(fixtures="found")
    assert case.inputs["x"].shape == (3, 1, 1, 1)


@pytest.mark.usefixtures("in_process")
def test_run_shrinks_a_case_from_a_fixture(cli, plugin):
    kernels = plugin("""
        def roi_align(**given):
            out = right("roi_align", **given)
            out[:, 16:] = 0
            return out
    """)
    cli("generate roi_align --case channels_33 --out mine")
    ran = cli("run --fixtures mine --checks reference --shrink small --impl", kernels)
    assert (ran.status, ran.text.count("for any channel but the first 16")) == (1, 2)
    (case,) = roicheck.cases(fixtures="small")
    # With fewer channels, it would look like another fault: a last partial block that is dropped.
    assert (case.inputs["x"].shape, len(case.inputs["rois"])) == ((1, 32, 1, 1), 1)


def test_the_cases_of_a_seed_depend_on_no_other_package_and_on_no_batch(cli, plugin, tmp_path):
    kernels = plugin("""
        def temporal_shift(x, **given):
            print(x.shape, given["shift_ratio"], file=open("seen", "a"))
            return right("temporal_shift", x=x, **given)
    """)
    (tmp_path / "hypothesis.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "roicheck", "fuzz", "--checks", "reference", "--impl", kernels]
    subprocess.run([*command, "--cases", "3"], check=True, env=ENVIRONMENT)
    first = list(dict.fromkeys((tmp_path / "seen").read_text().splitlines()))
    assert first == [
        "(0, 110, 2, 4) 0.36",
        "(9, 2, 2, 30) 0.125",
        "(15, 3, 2, 1) 0.3333333333333333",
    ]
    (tmp_path / "seen").unlink()
    cli("fuzz --cases 9 --jobs 2 --checks reference --impl", kernels)
    assert set(first) < set((tmp_path / "seen").read_text().splitlines())


def test_a_clean_run_has_a_junit_test_for_each_operator(cli):
    ran = cli("fuzz unpool roi_pool --impl reference --cases 10 --junit clean.xml")
    tests = ElementTree.parse("clean.xml").findall(".//testcase")
    assert ran.status == 0
    assert sorted(test.get("classname") for test in tests) == [
        "roicheck.roi_pool",
        "roicheck.unpool",
    ]


@pytest.mark.parametrize(
    ("covered", "said"),
    [("False", "every case was skipped"), ("not x.size", "every pass was weak")],
)
def test_an_operator_that_was_never_really_tried_is_not_green(cli, plugin, covered, said):
    kernels = plugin(f"""
        def unpool(**given): return right("unpool", **given)
        def temporal_shift(x, **given):
            if not ({covered}):
                raise NotImplementedError
            return x.copy()
    """)
    ran = cli("fuzz unpool temporal_shift --cases 30 --impl", kernels)
    assert ran.status == 3
    assert f"temporal_shift: {said}" in ran.text


def test_a_named_operator_that_gets_no_turn_is_not_green(cli):
    ran = cli("fuzz roi_pool unpool --impl reference --cases 1")
    assert ran.status == 3
    assert "unpool: the search ended before its turn" in ran.text


def test_a_killed_fuzzing_process_is_no_verdict(cli, plugin):
    ran = cli("fuzz --impl", plugin("def unpool(x): os.kill(os.getppid(), signal.SIGKILL)"))
    assert (ran.status, ran.results) == (3, [])
    assert "a fuzzing process was killed" in ran.text
