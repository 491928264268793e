"""A 16-bit kernel must be about as accurate as its reference, run eagerly in that type."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from roicheck import Mismatch, assert_matches
from roicheck.commands.gate.baseline import Baseline, Entry
from roicheck.core.results import Check, Result

pytestmark = pytest.mark.filterwarnings("ignore:weak check")


def drawn(*shapes, dtype=torch.bfloat16, draw=torch.randn, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [draw(shape, generator=generator).to(dtype) for shape in shapes]


def attention(q, k, v):
    hidden = torch.ones(len(q), len(k), dtype=torch.bool).triu(1)
    return (q @ k.T / math.sqrt(q.shape[1])).masked_fill(hidden, -math.inf).softmax(-1) @ v


def in_float32(function):
    return lambda *inputs: function(*(x.float() for x in inputs)).to(inputs[0].dtype)


def fused_attention(q, k, v):
    return F.scaled_dot_product_attention(
        q[None, None], k[None, None], v[None, None], is_causal=True
    )[0, 0]


def flash_attention(q, k, v, scale=1.0, gain=1.0, skipped=None):
    scores = q.float() @ k.float().T * (scale / math.sqrt(q.shape[1]))
    hidden = torch.ones(len(q), len(k), dtype=torch.bool).triu(1)
    if skipped:
        hidden[skipped + 1 :, skipped] = True
    scores = scores.masked_fill(hidden, -math.inf)
    powers = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    out = powers.to(v.dtype).float() @ v.float() / powers.sum(-1, keepdim=True)
    return (gain * out).to(v.dtype)


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def split_matmul(a, b, parts=2):
    return sum(p @ q for p, q in zip(a.chunk(parts, 1), b.chunk(parts), strict=True))


def rotated(x, frequencies, narrow=False):
    angles = torch.arange(len(x))[:, None] * frequencies.float()
    return (x * (angles.to(x.dtype) if narrow else angles).float().cos()).to(x.dtype)


def truncated(x):
    return ((x.float() * 1.1).view(torch.int32) & -65536).view(torch.float32).bfloat16()


HEADS = [(80, 16)] * 3
ROWS = [(16, 256), (256,)]
PRODUCT = [(24, 4096), (4096, 24)]

RIGHT = {
    "torch's attention": (fused_attention, attention, HEADS),
    "eager attention": (attention, fused_attention, HEADS),
    "flash attention": (flash_attention, attention, HEADS),
    "flash attention, wide reference": (flash_attention, in_float32(attention), HEADS),
    "torch's attention, wide reference": (fused_attention, in_float32(attention), HEADS),
    "the reference's own bits": (rms_norm, rms_norm, ROWS),
    "one rounding": (in_float32(rms_norm), rms_norm, ROWS),
    "partial sums": (split_matmul, torch.matmul, [(24, 512), (512, 24)]),
    "silu in two steps": (lambda x: x * x.sigmoid(), F.silu, ROWS[:1]),
}
WRONG = {
    "scale 3% off": (partial(flash_attention, scale=1.03), attention, HEADS, torch.randn),
    "2% too large": (partial(flash_attention, gain=1.02), attention, HEADS, torch.randn),
    "one key skipped": (partial(flash_attention, skipped=64), attention, HEADS, torch.randn),
    "32 terms dropped": (lambda a, b: a[:, 32:] @ b[32:], torch.matmul, PRODUCT, torch.rand),
    "norm 2% too large": (in_float32(lambda *x: 1.02 * rms_norm(*x)), rms_norm, ROWS, torch.randn),
    "a loss 2% too large": (lambda x: x.mean() * 1.02, torch.mean, ROWS[:1], torch.rand),
    "a running total": (partial(split_matmul, parts=256), torch.matmul, PRODUCT, torch.randn),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", RIGHT)
def test_a_kernel_as_accurate_as_the_eager_reference_passes(name, dtype):
    kernel, reference, shapes = RIGHT[name]
    inputs = [x.requires_grad_() for x in drawn(*shapes, dtype=dtype)]
    assert not assert_matches(kernel, reference, *inputs, probes="signed, large").loosened


@pytest.mark.parametrize("precision", [None, "bfloat16"])
@pytest.mark.parametrize("name", WRONG)
def test_a_fault_fails_with_or_without_a_precision(name, precision):
    kernel, reference, shapes, draw = WRONG[name]
    with pytest.raises(Mismatch):
        assert_matches(
            kernel, reference, *drawn(*shapes, draw=draw), precision=precision, probes=False
        )


def test_errors_that_are_only_wrong_together_say_so():
    kernel, reference, shapes, draw = WRONG["32 terms dropped"]
    with pytest.raises(Mismatch, match=r"as a whole is 0\.[78]\d% too small"):
        assert_matches(kernel, reference, *drawn(*shapes, draw=draw))


def test_a_step_that_the_reference_keeps_in_float32_may_not_be_narrowed():
    inputs = drawn((512, 8), (8,))
    assert_matches(rotated, rotated, *inputs, probes=False)
    with pytest.raises(Mismatch):
        assert_matches(partial(rotated, narrow=True), rotated, *inputs, probes=False)


def test_a_last_rounding_toward_zero_is_named():
    with pytest.raises(Mismatch, match="rounded toward zero"):
        assert_matches(truncated, lambda x: x * 1.1, *drawn((500,)))


def test_an_overflow_is_not_excused_by_the_same_in_the_reference():
    x, weight = drawn(*ROWS, dtype=torch.float16)
    with pytest.raises(Mismatch, match="loses precision or range"):
        assert_matches(rms_norm, rms_norm, x * 300, weight)


def test_a_numpy_reference_may_round_each_step():
    x = np.random.default_rng(0).standard_normal((8, 64)).astype(np.float16)

    def centred(x):
        return (x - x.mean(-1, keepdims=True)) * np.float16(0.3) + x * x

    assert_matches(centred, centred, x)
    with pytest.raises(Mismatch):
        assert_matches(lambda x: centred(x) * np.float16(1.004), centred, x)


def test_a_precision_is_advised_only_if_every_probe_would_pass():
    a, b = drawn((8, 8192), (8192, 8), dtype=torch.float32, draw=torch.rand)
    with pytest.raises(Mismatch) as failure:
        assert_matches(lambda a, b: a[:, :-8] @ b[:-8], torch.matmul, a, b)
    assert "precision=" not in str(failure.value)
    with pytest.raises(Mismatch, match='precision="bfloat16"'):
        assert_matches(lambda a, b: a.bfloat16().float() @ b, torch.matmul, a[:, :64], b[:64])


def test_errors_are_not_compared_with_a_baseline_of_the_wider_bounds():
    def entry_of(error, coarse):
        check = Check("reference", "out", "pass", error_over_bound=error, coarse=coarse)
        return Result("op", "case", "float32", "cpu", "k", "", "pass", checks=[check])

    def status(before):
        baseline = Baseline({}, {("op", "case"): Entry.of(before)})
        return max(each.exit_status for each in baseline.changes([entry_of(0.5, True)], bool))

    assert status(entry_of(0.02, False)) == 0 and status(entry_of(0.02, True)) == 1
