"""The GPU check's plan, and what it makes of steps that fail, hang or never start."""

import json
import os
import sys

from click.testing import CliRunner

from roicheck.ops import OPERATORS, TARGETS
from tools.gpu_check import ROOT, TESTS, Plan, Runner, main
from tools.gpu_summary import Step, exit_status, summary, table


def steps_of(plan):
    return [*plan.main_job(), *plan.checks(), *plan.benchmarks()]


def test_every_kernel_is_checked_and_timed_and_a_rehearsal_uses_no_gpu(tmp_path):
    steps = steps_of(Plan(list(OPERATORS.values()), (), False, tmp_path))
    assert len({step.log for step in steps}) == len(steps)
    for group in ("standard suite", "large suite", "compute-sanitizer", "bench"):
        commands = [step.command for step in steps if step.group == group]
        assert all("cuda" in command for command in commands)
        assert {word for command in commands for word in command} >= TARGETS.keys()
    rehearsed = steps_of(Plan(list(OPERATORS.values()), (), True, tmp_path))
    assert not any("cuda" in step.command for step in rehearsed)


def test_the_clock_and_the_emulator_have_steps_of_their_own(tmp_path):
    plan = Plan(list(OPERATORS.values()), (), False, tmp_path)
    assert [*plan.main_job()][-1].command[-1] == "tests/test_device_clock.py"
    tests = [step.command[-1] for step in plan.checks() if step.group == "GPU tests"]
    assert "tests/emulator" in tests
    assert all((ROOT / path).exists() for paths in TESTS.values() for path in paths)


def test_it_goes_on_after_a_failure_and_ends_in_time(tmp_path):
    scripts = {
        "fails": "echo why; exit 1",
        "faults": "echo '========= Invalid __global__ write'",
        "hangs": "sleep 100",
        "passes": "true",
    }
    steps = [Step("step", name, tmp_path, ["sh", "-c", text]) for name, text in scripts.items()]
    late = Step("step", "late", tmp_path, [sys.executable])
    runner = Runner(6, dict(os.environ))
    runner.phase(steps, jobs=1, ends=10)
    runner.phase([late], jobs=1, ends=0)
    assert [step.verdict for step in steps] == ["FAILED", "FAILED", "stopped", "ok"]
    assert steps[0].log.read_text().endswith("\nwhy\n")
    assert [exit_status(some) for some in (steps, steps[2:], [late], steps[3:])] == [1, 3, 3, 0]
    assert "step, fails: FAILED; see step-fails.log" in summary("GPU", [*steps, late], 1)


def test_the_table_marks_a_bound_and_a_void_time(tmp_path):
    def measured(seconds, *notes, speedup=None):
        fields = {"seconds": seconds, "launch_seconds": 1e-4, "speedup": speedup, "notes": notes}
        return fields | {"status": "pass" if seconds else "fail", "void": not seconds}

    against = {"a": measured(3e-4, "an upper bound", speedup=3), "b": measured(None)}
    result = {"op": "op", "case": "op/big", "floor_seconds": 5e-5, "against": against}
    step = Step("bench", "op", tmp_path, [])
    step.report.write_text(json.dumps({"results": [result | measured(1e-4)]}))
    row = table("GPU", [step]).splitlines()[-1]
    assert row == "| op | `big` | 100 | 100 | 50 | 2.00 | a ≤ 300, 3.00×; b void |"


def test_without_a_gpu_it_is_no_pass(tmp_path, without_gpu):
    assert CliRunner().invoke(main, ["--out", str(tmp_path)]).exit_code == 3
