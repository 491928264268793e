"""The score's kernels are what their labels say, and its command counts and grades rightly."""

import re

import pytest
from click.testing import CliRunner

from roicheck.core.results import Check, Result

torch = pytest.importorskip("torch")

from tools.score.__main__ import main  # noqa: E402
from tools.score.kernel import kernels  # noqa: E402
from tools.score.labels import FAMILIES, grade  # noqa: E402
from tools.score.proof import is_plainly_off  # noqa: E402

DEVELOPMENT, HELD_OUT = kernels("development"), kernels("held_out")
ALL = DEVELOPMENT + HELD_OUT
WRONG = [kernel for kernel in ALL if kernel.label]
RIGHT = [kernel for kernel in ALL if not kernel.label]


def test_every_wrong_kernel_is_off_on_its_witness():
    assert not [kernel.name for kernel in WRONG if not is_plainly_off(kernel, kernel.witness)]


def test_right_kernels_hold_on_the_witnesses_against_their_operator():
    for kernel in RIGHT:
        others = (other for other in WRONG if other.target == kernel.target)
        witnesses = [other.example | other.witness for other in others if other.witness]
        for settings in [{}, *witnesses]:
            assert not is_plainly_off(kernel, settings), (kernel.name, settings)


def test_labels_name_what_their_operator_has():
    for kernel in WRONG:
        problem = kernel.problem
        names = {*problem.axes, *problem.defaults, *problem.inputs}
        names |= {f"grad_{name}" for name in (*problem.inputs, "out") if kernel.is_gradient}
        assert kernel.label.when <= names, kernel.name
        for family, name in kernel.label.causes:
            assert family in FAMILIES and name in ("", *names), kernel.name


def test_the_set_is_large_and_a_third_is_kept_aside():
    assert len({kernel.name for kernel in ALL}) == len(ALL) >= 100
    assert len({kernel.problem.name for kernel in ALL}) >= 25
    assert len(HELD_OUT) / len(ALL) == pytest.approx(1 / 3, abs=0.02)
    assert {k.problem.name for k in HELD_OUT} - {k.problem.name for k in DEVELOPMENT}


@pytest.mark.parametrize("part", [DEVELOPMENT, HELD_OUT], ids=["development", "held_out"])
def test_each_part_has_the_same_spread(part):
    families = {kernel.family for kernel in ALL}
    assert len(families) == 9
    assert {kernel.family for kernel in part if kernel.label} == families
    assert {kernel.family for kernel in part if not kernel.label} == families
    assert sum(not k.label for k in part) / len(part) == pytest.approx(1 / 3, abs=0.03)
    assert sum(k.dtype.itemsize == 2 for k in part) / len(part) == pytest.approx(0.22, abs=0.05)
    assert {bool(kernel.label) for kernel in part if kernel.is_gradient} == {False, True}


def failure(*, causes=(), conditions=(), check="reference", message=""):
    checks = [Check(check, "out", "fail", message=message)]
    told = {"causes": [*causes], "conditions": [*conditions], "checks": checks}
    return Result("", "", "", "", "", "", "fail", **told)


LEAVES_OUT = "known fault: the sum over {} leaves out the last one"
ROUNDED = "known fault: the inputs are rounded to bfloat16"
ONLY = "fails only when {}: 8 of the 8 such cases fail, and the other 32 pass"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (failure(), "none"),
        (failure(causes=[LEAVES_OUT.format("k")]), "right"),
        (failure(causes=[LEAVES_OUT.format("m")]), "wrong"),
        (failure(causes=[ROUNDED]), "wrong"),
        (failure(causes=[ROUNDED, LEAVES_OUT.format("k")]), "right"),
        (failure(causes=[f"{LEAVES_OUT.format('k')}; and {ROUNDED}"]), "wrong"),
        (failure(causes=[ROUNDED], conditions=[ONLY.format("k > 32")]), "wrong"),
        (failure(conditions=[ONLY.format("k > 32 and is not a multiple of it")]), "right"),
        (failure(conditions=[ONLY.format("k exceeds n")]), "right"),
        (failure(conditions=[ONLY.format("lhs.shape[1] > 32")]), "right"),
        (failure(conditions=[ONLY.format("the size of lhs > 4,096")]), "right"),
        (failure(conditions=[ONLY.format("lhs has a negative value")]), "wrong"),
        (failure(conditions=[ONLY.format("k > 32 and m is odd")]), "wrong"),
        (failure(conditions=[ONLY.format("k > 32 and m > 1")]), "right"),
        (failure(conditions=[ONLY.format("m is 2 (or, equally, when k > 32)")]), "right"),
        (failure(conditions=["wrong only in the last m"]), "none"),
        (failure(check="strided", message="it ignores the strides of lhs"), "wrong"),
    ],
)
def test_a_diagnosis_is_graded_against_the_label(result, expected):
    (kernel,) = (kernel for kernel in WRONG if kernel.name == "matmul/split_k_remainder")
    assert grade(kernel.label, kernel.problem, [result]) == expected


def scored(*arguments):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False, env={"COLUMNS": "200"})
    return done.exit_code, re.sub(r" +", " ", done.output)


def test_the_command_counts_each_judges_verdicts():
    status, text = scored("matmul/row_major_assumed", "argmax/two_stages", "--verbose")
    assert status == 0
    assert " allclose 0 of 1 (0%) 0 of 1 " in text
    assert " run 1 of 1 (100%) 0 of 1 1 of 1 (100%) 0 " in text
    assert re.search(r" assert_matches \d of 1 \(\d+%\) 0 of 1 ", text)
    assert "run: diagnosed" in text


def test_a_name_that_fits_no_kernel_is_refused():
    status, text = scored("no_such_kernel")
    assert status == 2
    assert "no kernel's name holds no_such_kernel" in text
