"""Correct kernels pass every check, however they round, order their sums and break ties.

Each seed draws the standard suite afresh. Every pair of styles is held to the reference on every
case, and the pairs share out the cases for the other checks. ROICHECK_TEST_SEEDS=200 is the
thorough run, in which each pair gets every check on every case.
"""

import os
from functools import cache

import pytest
from helpers import sweep
from rewrites import FORWARDS, GRADIENTS, plugin
from rewrites.style import Division, Position, Style, Ties

from roicheck.checks.verify import verify
from roicheck.core.request import CHECKS, Request
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness

PLAIN = Style()
FUSED = Style(
    fused=True,
    position=Position.DIVIDED_LAST,
    division=Division.RECIPROCAL,
    ties=Ties.LAST,
    first_duplicate=True,
    level_epsilon=0.0,
)
REORDERED = Style(
    position=Position.IN_BINS,
    multiplied_edges=True,
    lerp=True,
    division=Division.PER_TERM,
    backwards=True,
    ties=Ties.SHARED,
    level_thresholds=True,
)
FUSED_LERP = Style(fused=True, position=Position.IN_SAMPLES, lerp=True, level_epsilon=1e-8)
WIDE = Style(float64_geometry=True, position=Position.IN_BOXES, backwards=True, level_epsilon=5e-7)

# The styles of the forward and of the gradient.
PAIRS = {
    "fused": (FUSED, FUSED),
    "reordered": (REORDERED, REORDERED),
    "wide_then_plain": (WIDE, PLAIN),
    "plain_then_fused_lerp": (PLAIN, FUSED_LERP),
    "fused_lerp_then_wide": (FUSED_LERP, WIDE),
}
SEEDS = range(int(os.environ.get("ROICHECK_TEST_SEEDS", len(PAIRS))))
TURNS = 1 if "ROICHECK_TEST_SEEDS" in os.environ else len(PAIRS)
# Its 16 million elements take as long as a whole operator, and another seed shows nothing new.
FIRST_SEED_ONLY = "unpool/index_past_24_bits"


def alarms(pair, seed, dtype=None, targets=tuple(k.__name__ for k in FORWARDS + GRADIENTS)):
    impl = Harness(plugin(*PAIRS[pair]), pair, "cpu")

    @cache
    def suite(op):
        is_first = seed == 0 and dtype is None
        entries = sweep(op, seed, with_design=not dtype)
        return [entry.load() for entry in entries if is_first or entry.id != FIRST_SEED_ONLY]

    def request(number, case):
        comes_once = dtype or case.id.partition("/")[2] not in case.op.samples.cases
        is_due = comes_once or case.variants or number % TURNS == seed % TURNS
        return Request(seed=seed, dtype=dtype, checks=CHECKS if is_due else ("reference",))

    found = []
    for target in map(TARGETS.get, targets):
        cases = enumerate(suite(target.op))
        results = [verify(request(number, case), impl, target, case) for number, case in cases]
        skipped = [r.case for r in results if r.status == "skip" and not r.is_too_slow]
        # Only a case that overflows a 16-bit type is left out.
        assert len(skipped) <= (len(results) / 10 if dtype else 0), f"{target.name}: {skipped}"
        found += [f"{r.op} on {r.case}: {'; '.join(r.diagnosis)}" for r in results if r.failed]
    return found


def pair_for(seed):
    return list(PAIRS)[seed % len(PAIRS)]


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed}-{pair_for(seed)}")
def test_correct_kernels_pass(seed):
    found = alarms(pair_for(seed), seed)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_legal_answer_may_be_rounded_to_16_bits(dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    found = alarms("fused", 0, dtype, targets=["psroi_pool", "roi_pool_grad"])
    assert not found, "\n".join(found)
