"""The covering design: a declared operator's cases at real sizes, and with telling values."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from roicheck import InputError
from roicheck.checks import admission
from roicheck.checks.verify import verify
from roicheck.commands.session import open_account, plan
from roicheck.core.covering import pairwise
from roicheck.core.request import Request
from roicheck.runtime.harness import Harness
from tests.helpers import ROOT

OPERATORS = (ROOT / "tests" / "calls" / "sized.py",)


def results(name, kernel, cases, accepts="", **options):
    request = Request((name,), "test", operators=OPERATORS, cases=cases, **options)
    jobs = plan(request)
    plugin = SimpleNamespace(ARRAYS="torch", ACCEPTS=accepts, **{name: kernel})
    impl = Harness(plugin, "test", "cpu")
    return [verify(request, impl, target, entry.load(), diagnose=False) for target, entry in jobs]


def tiles_by_remainder(a, b):
    out = torch.zeros(len(a), b.shape[1])
    down, across = (math.ceil(size / 64) for size in out.shape)
    for program in range(down * across):
        rows, columns = (slice(64 * at, 64 * at + 64) for at in (program % down, program % across))
        out[rows, columns] = a[rows] @ b[:, columns]
    return out


def softmax_after(top):
    return lambda x: (powers := (x - top(x)).exp()) / powers.sum(1, keepdim=True)


def nan_after_a_masked_block(x):
    return x.softmax(1) + (x[:, :32] - x[:, :32].amax(1, keepdim=True)).exp().sum(1, True) * 0


def padded_lanes_capped(x, *, softcap):
    logits = F.pad(x, (0, 1), value=-math.inf)
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    return logits.logsumexp(1) - logits[:, 0]


def ties_away_from_zero(x):
    steps = x / (x.abs().amax(1, keepdim=True) / 127)
    return (steps + steps.sign() / 2).trunc().to(torch.int8)


# Each fault has its operator, its kernel, the cases that show it, and an older case that does not.
FAULTS = {
    "tiles on two axes": ("product", tiles_by_remainder, "m_259_*", "m_1025"),
    "an axis past 4,096": (
        "top_index",
        lambda x: x[:, :4096].argmax(1),
        "width_8195_pos*",
        "width_1025",
    ),
    "an axis past 65,535": (
        "running_sum",
        lambda x: x.cumsum(1) * (x.shape[2] < 65536),
        "width_65539",
        "width_1025",
    ),
    "a late maximum": (
        "shares",
        softmax_after(lambda x: x[:, :32].amax(1, keepdim=True)),
        "width_8195_spiked*",
        "width_1025",
    ),
    "a masked prefix": ("shares", nan_after_a_masked_block, "width_*_masked_x", "width_1025"),
    "an attribute with extremes": (
        "capped_loss",
        padded_lanes_capped,
        "*softcap_30.0_large_negative*",
        "softcap_30.0",
    ),
    "a tie in rounding": ("to_int8", ties_away_from_zero, "halves_values", "awkward"),
    "a tie between blocks": (
        "top_index",
        lambda x: x.shape[1] - 1 - x.flip(1).argmax(1),
        "width_8195_mirrored*",
        "width_1025",
    ),
    "the declared large width": (
        "shares",
        lambda x: x.softmax(1) * (x.shape[1] != 1536),
        "width_1536",
        "width_1025",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_design_shows_a_fault_that_small_cases_hide(fault):
    name, kernel, showing, hiding = FAULTS[fault]
    assert results(name, kernel, (hiding,), "no-all")[0].status == "pass"
    assert all(result.status == "fail" for result in results(name, kernel, (showing,)))


def test_a_plug_in_can_opt_out_of_very_long_axes():
    _, kernel, case, _ = FAULTS["an axis past 65,535"]
    (failure,) = results("running_sum", kernel, (case,))
    assert any('ACCEPTS = "no-many"' in note for note in failure.notes)
    (result,) = results("running_sum", kernel, (case,), "no-many")
    assert result.status == "skip" and not result.is_required


@pytest.mark.parametrize("strict", [False, True])
def test_a_slow_kernel_is_spared_a_heavy_case(strict, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def costing(each, overhead):
        def kernel(x):
            clock.now += overhead + each * x.numel()
            return x.softmax(1)

        return results("shares", kernel, ("rows_65539",), strict=strict)[0]

    slow = costing(1e-3, 0)
    assert slow.status == "skip" and slow.is_too_slow and slow.is_required == strict
    assert costing(1e-6, 1).status == "pass"


def test_the_report_says_what_the_standard_suite_does_not_reach():
    request = Request(("distances",), "test", operators=OPERATORS)
    jobs = plan(request)
    impl = Harness(SimpleNamespace(distances=print), "test", "cpu")
    said = " ".join(map(str, open_account(request, impl.capabilities, jobs).omissions))
    assert "large, which only --suite large runs" in said and "more than 4,096 tokens" in said
    assert max(entry.load().inputs["x"].size for _, entry in jobs) == 1025


def test_a_drawn_case_past_the_limits_is_refused_before_it_is_drawn():
    with pytest.raises(InputError, match=r"distances/large needs 2\.\d+e\+10 bytes.*--max-bytes"):
        results("distances", print, (), suite="large")
    with pytest.raises(InputError, match="--max-work"):
        results("shares", print, ("width_65539",), max_work=1e6)


@pytest.mark.parametrize("seed", range(20))
def test_every_wanted_pair_meets_and_no_other_that_is_not_plain(seed):
    rng = random.Random(seed)
    factors = {name: range(rng.randint(1, 4)) for name in "abcd"}
    settings = [(name, level) for name, levels in factors.items() for level in levels]
    pairs = (pair for pair in itertools.combinations(settings, 2) if pair[0][0] != pair[1][0])
    wanted = {pair for pair in pairs if rng.random() < 0.7}
    rows = list(pairwise(factors, lambda *pair: pair in wanted))
    met = {pair for row in rows for pair in itertools.combinations(row.items(), 2)}
    assert wanted <= met and len(rows) <= len(wanted)
    assert all(0 in (first[1], second[1]) for first, second in met - wanted)


def test_a_quadratic_loop_in_python_gets_no_very_long_axis():
    jobs = plan(Request(("ranks",), "test", operators=OPERATORS, cases=("tokens_*",)))
    sizes = {entry.load().inputs["x"].size for _, entry in jobs}
    assert 259 in sizes and max(sizes) == 1025
