"""Cases and in-process verification, for tests that do not need a worker."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from roicheck.checks.verify import verify
from roicheck.core.request import Request
from roicheck.core.strategies import build_case
from roicheck.core.validation import make_case
from roicheck.fixtures.suites import generated
from roicheck.ops import OPERATORS, TARGETS
from roicheck.runtime.harness import Harness

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"

X = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
XP = X + 100 * np.arange(8, dtype=np.float32).reshape(1, 8, 1, 1)


def run_script(name, *arguments):
    """Run one of the scripts beside the tests in a process of its own."""
    command = [sys.executable, ROOT / "tests" / name, *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def standard(case_id, seed=0):
    op, name = case_id.split("/")
    return build_case(
        case_id, OPERATORS[op], OPERATORS[op].samples.standard[name], seed, compact=True
    )


def sweep(op, seed, with_design):
    """The standard cases for a slow kernel.

    Unless the run is thorough, only the first seed has the design's cases, and only the light ones.
    """

    def is_wanted(entry):
        is_quick = seed == 0 and not op.samples.role_of(entry.id).is_heavy
        is_listed = entry.id.partition("/")[2] in op.samples.cases
        return is_listed or (with_design and (is_quick or "ROICHECK_TEST_SEEDS" in os.environ))

    return list(filter(is_wanted, generated("standard", [op], seed)))


def box_case(op, x, boxes, bins=(1, 1), grad_out=None, **attrs):
    inputs = {"x": x, "rois": np.array(boxes), "batch_index": np.zeros(len(boxes), int)}
    if grad_out is not None:
        inputs["grad_out"] = np.array(grad_out).reshape(len(boxes), -1, *bins)
    attrs |= {"pooled_height": bins[0], "pooled_width": bins[1]}
    return make_case("test/case", OPERATORS[op], attrs, inputs)


def answer(name, case, convention=None):
    target = TARGETS[name]
    outputs = tuple(
        target.compute(case, convention or target.op.reference.default_convention).values()
    )
    return outputs if len(outputs) > 1 else outputs[0]


def judge(name, case, kernel, forward=None, diagnose=True, **options):
    """The result for a kernel that is given the case, or for a constant output."""

    def wrap(function):
        return lambda call, **_: function(call.case) if callable(function) else function

    kernels = {name: wrap(kernel)} | ({case.op.name: wrap(forward)} if forward else {})
    impl = Harness(SimpleNamespace(ACCEPTS="no-all", **kernels), "test", "cpu")
    return verify(Request(**options), impl, TARGETS[name], case, diagnose)


def accepts(name, case, output, **options):
    result = judge(name, case, output, diagnose=False, checks=("reference",), **options)
    assert result.checks[0].max_error is not None, "the values were not compared"
    return result.status == "pass"
