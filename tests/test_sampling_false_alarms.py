"""Correct kernels of the sampling operators pass every check, however they round.

Each seed draws the standard suite afresh. ROICHECK_TEST_SEEDS=100 is the thorough run.
"""

import os

import pytest
from helpers import sweep
from rewrites.interpolating import KERNELS, plugin
from rewrites.style import Division, Position, Style

from roicheck.checks.verify import verify
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.request import Request
from roicheck.ops import OPERATORS
from roicheck.runtime.harness import Harness

STYLES = (
    Style(fused=True, lerp=True, position=Position.IN_BOXES),
    Style(backwards=True, division=Division.PER_TERM),
    Style(float64_geometry=True, position=Position.IN_BOXES, backwards=True),
    Style(lerp=True),
    Style(fused=True),
)
SEEDS = range(int(os.environ.get("ROICHECK_TEST_SEEDS", 2)))
each_operator = pytest.mark.parametrize("op", [OPERATORS[k.__name__] for k in KERNELS], ids=str)


def alarms(op, cases, seed, **options):
    forward, gradient = (STYLES[(2 * seed + turn) % len(STYLES)] for turn in (0, 1))
    impl, request = Harness(plugin(forward, gradient), "test", "cpu"), Request(seed=seed, **options)
    results = [verify(request, impl, target, case) for case in cases for target in op.targets]
    skipped = [r.case for r in results if r.status == "skip" and not r.is_too_slow]
    # A case may overflow a 16-bit type, or have no element to put a NaN in.
    assert len(skipped) <= (len(results) / 10 if options else 0), skipped
    return [f"{r.op} on {r.case}: {'; '.join(r.diagnosis)}" for r in results if r.failed]


def suite(op, seed, with_design=False):
    return [entry.load() for entry in sweep(op, seed, with_design)]


@each_operator
@pytest.mark.parametrize("seed", SEEDS)
def test_correct_kernels_pass(op, seed):
    found = alarms(op, suite(op, seed, with_design=True), seed)
    assert not found, "\n".join(found)


@each_operator
def test_on_drawn_cases(op):
    found = alarms(op, draw_cases(op, seed=2, count=10 * len(SEEDS)), 2, checks=("reference",))
    assert not found, "\n".join(found)


@each_operator
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_in_other_types(op, dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    found = alarms(op, suite(op, 0), 0, dtype=dtype, checks=("reference",))
    assert not found, "\n".join(found)


@each_operator
def test_a_factor_of_zero_may_pass_a_nan_on(op):
    """Only a few cases get the check in a run, but a user's fixture can be like any."""
    found = alarms(op, suite(op, 0), 0, checks=("nonfinite",))
    assert not found, "\n".join(found)
