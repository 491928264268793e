"""Correct kernels, written in other ways than their references, pass; planted faults fail.

ROICHECK_TEST_SEEDS=100 tries more seeds. Each seed has its own sizes and kind of values.
"""

import math
import os
from functools import partial

import numpy as np
import pytest

from roicheck.matching import assert_matches

torch = pytest.importorskip("torch")
F = torch.nn.functional

SEEDS = range(int(os.environ.get("ROICHECK_TEST_SEEDS", 2)))
LOG2E = math.log2(math.e)
VALUES = {
    "ordinary": lambda x: x,
    "short": lambda x: (x * 4).round() / 4,
    "negative": lambda x: -x.abs() - 3,
    "large": lambda x: x * 30,
    "tiny": lambda x: x * 1e-6,
    "offset": lambda x: x + 100,
    "constant": lambda x: x * 0 + 0.1,
}

pytestmark = pytest.mark.filterwarnings("ignore:weak check")


def draw(seed, axes, values):
    rng = np.random.default_rng(seed)
    sizes = {"m": rng.integers(2, 6), "n": rng.choice([7, 33, 129, 300]), "k": rng.integers(3, 18)}
    shapes = [[int(sizes.get(axis, axis)) for axis in each] for each in axes.split()]
    first, *rest = (torch.from_numpy(rng.standard_normal(shape, "f")) for shape in shapes)
    return [x.requires_grad_() for x in (VALUES[values](first), *rest)]


def naive_sum(x):
    total = 0
    for column in x.unbind(-1):
        total = total + column
    return total[..., None]


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * weight


def rms_norm_dividing(x, weight, eps=1e-5):
    return weight * x / torch.sqrt(naive_sum(x * x) * (1 / x.shape[-1]) + eps)


def layer_norm(x, weight):
    return F.layer_norm(x, weight.shape, weight)


def welford(x, weight, correction=0):
    mean = squares = 0
    for count, column in enumerate(x.unbind(-1), 1):
        step = column - mean
        mean = mean + step * (1 / count)
        squares = squares + step * (column - mean)
    scale = torch.rsqrt(squares / (count - correction) + 1e-5)[:, None]
    return (x - mean[:, None]) * scale * weight


def softmax(x):
    return x.softmax(-1)


def online_softmax(x, rescale=True):
    top, total = torch.full((len(x), 1), -math.inf), 0
    for block in x.split(4, -1):
        higher = torch.maximum(top, block.detach().amax(-1, keepdim=True))
        total = total * (torch.exp(top - higher) if rescale else 1)
        total, top = total + torch.exp(block - higher).sum(-1, keepdim=True), higher
    return torch.exp(x - top) / total


def softmax_by_exp2(x, log2e=LOG2E):
    powers = torch.exp2(x * log2e - x.detach().amax(-1, keepdim=True) * log2e)
    return powers * (1 / naive_sum(powers))


def blocked_matmul(a, b, rounded=lambda x: x):
    return sum(rounded(p) @ rounded(q) for p, q in zip(a.split(16, 1), b.split(16), strict=True))


def attention(q, k, v):
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def flash_attention(q, k, v, rounded=lambda x: x):
    top, total, out = torch.full((len(q), 1), -math.inf), 0, 0
    for keys, values in zip(k.split(16), v.split(16), strict=True):
        scores = (q * (LOG2E / math.sqrt(q.shape[1]))) @ keys.T
        higher = torch.maximum(top, scores.detach().amax(-1, keepdim=True))
        powers, shrink, top = torch.exp2(scores - higher), torch.exp2(top - higher), higher
        total = total * shrink + powers.sum(-1, keepdim=True)
        out = out * shrink + rounded(powers) @ values
    return out / total


def silu_dividing(x):
    small = torch.exp2(-x.abs() * LOG2E)
    return x * torch.where(x < 0, small, 1) / (1 + small)


def silu_clamped(x):
    return x / (1 + torch.exp(-x.clamp(min=-40)))


def mlp(x, first, second):
    return (x @ first).relu() @ second


def grid_sample(x, grid, **options):
    options = {"align_corners": False, **options}
    return F.grid_sample(x[None, None], grid[None] / 2, **options)[0, 0]


def bilinear_taps(x, grid):
    height, width = x.shape
    across = grid[..., 0] * (width / 4) + (width - 1) / 2
    down = grid[..., 1] * (height / 4) + (height - 1) / 2
    left, top = across.detach().floor(), down.detach().floor()
    padded = F.pad(x, (1, 1, 1, 1))

    def row(y):
        y = (y + 1).clamp(0, height + 1).long()
        a, b = (padded[y, (left + step).clamp(0, width + 1).long()] for step in (1, 2))
        return a + (across - left) * (b - a)

    return torch.lerp(row(top), row(top + 1), down - top)


def cross_entropy(x):
    return F.cross_entropy(x, torch.arange(len(x)))


def half(x):
    return x + (x.half().float() - x).detach()


def with_gradient_times(factor, x):
    return x.detach() + (x - x.detach()) * factor


# The kernel, its reference, and the axes of each input.
CORRECT = {
    "rms_norm, dividing": (rms_norm_dividing, rms_norm, "mn n"),
    "layer_norm, Welford": (welford, layer_norm, "mn n"),
    "layer_norm, fused": (layer_norm, layer_norm, "mn n"),
    "softmax, online": (online_softmax, softmax, "mn"),
    "softmax, exp2": (softmax_by_exp2, softmax, "mn"),
    "softmax, logsumexp": (lambda x: (x - x.logsumexp(-1, True)).exp(), softmax, "mn"),
    "matmul, naive": (lambda a, b: naive_sum(a[:, None] * b.T)[..., 0], torch.matmul, "mn nk"),
    "matmul, blocked": (blocked_matmul, torch.matmul, "mn nk"),
    "attention, flash": (flash_attention, attention, "mk nk nk"),
    "gelu, erfc": (lambda x: x * torch.erfc(-x * 0.5**0.5) / 2, F.gelu, "mn"),
    "gelu, erf": (lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)), F.gelu, "mn"),
    "silu, dividing": (silu_dividing, F.silu, "mn"),
    "mlp, blocked": (lambda x, a, b: blocked_matmul(x, a).relu() @ b, mlp, "mn nk k3"),
    "grid_sample, taps": (bilinear_taps, grid_sample, "kn mk2"),
    "cumsum, by matmul": (
        lambda x: x @ torch.ones(2 * x.shape[1:]).triu(),
        lambda x: x.cumsum(1),
        "mn",
    ),
    "cross_entropy, split": (lambda x: (x.logsumexp(1) - x.diagonal()).mean(), cross_entropy, "mn"),
}

WRONG = {
    "silu, clamped": (lambda x: silu_clamped(x - 60), lambda x: F.silu(x - 60), "mn"),
    "rms_norm, another eps": (lambda x, w: rms_norm_dividing(x, w, 1e-3), rms_norm, "mn n"),
    "rms_norm, float16 result": (lambda x, w: half(rms_norm(x, w)), rms_norm, "mn n"),
    "rms_norm, weight's gradient": (
        lambda x, w: rms_norm(x, with_gradient_times(1.001, w)),
        rms_norm,
        "mn n",
    ),
    "layer_norm, n − 1": (partial(welford, correction=1), layer_norm, "mn n"),
    "softmax, not rescaled": (
        lambda x: online_softmax(x.sort().values, False),
        lambda x: softmax(x.sort().values),
        "mn",
    ),
    "softmax, short constant": (partial(softmax_by_exp2, log2e=1.443), softmax, "mn"),
    "softmax, all zero": (lambda x: x * 0, softmax, "mn"),
    "matmul, TF32": (partial(blocked_matmul, rounded=half), torch.matmul, "mn nk"),
    "matmul, last term lost": (lambda a, b: a[:, :-1] @ b[:-1], torch.matmul, "mn nk"),
    "attention, float16 weights": (partial(flash_attention, rounded=half), attention, "mk nk nk"),
    "gelu, by tanh": (partial(F.gelu, approximate="tanh"), F.gelu, "mn"),
    "mlp, gradient ignores relu": (
        lambda x, a, b: ((h := x @ a) + (h.relu() - h).detach()) @ b,
        mlp,
        "mn nk k3",
    ),
    "grid_sample, corners": (partial(grid_sample, align_corners=True), grid_sample, "kn mk2"),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_passes(name):
    kernel, reference, axes = CORRECT[name]
    for seed in SEEDS:
        values = list(VALUES)[(seed + list(CORRECT).index(name)) % len(VALUES)]
        result = assert_matches(kernel, reference, *draw(seed, axes, values))
        assert len(result.checks) == 1 + len(axes.split())


@pytest.mark.parametrize("name", WRONG)
def test_a_planted_fault_fails(name):
    kernel, reference, axes = WRONG[name]
    for seed in SEEDS[: len(SEEDS) // 2]:
        with pytest.raises(AssertionError, match="wrong"):
            assert_matches(kernel, reference, *draw(seed, axes, "ordinary"))


def in_16_bits(kernel, dtype):
    return lambda *inputs: kernel(*(x.to(dtype) for x in inputs)).float()


@pytest.mark.parametrize("name", ["rms_norm, dividing", "matmul, naive", "softmax, exp2"])
def test_float16_precision_covers_sums_in_that_type_but_not_a_fault(name):
    kernel, reference, axes = CORRECT[name]
    kernel = in_16_bits(kernel, torch.float16)
    for seed in SEEDS[: len(SEEDS) // 2]:
        inputs = draw(seed, axes, "ordinary")
        assert_matches(kernel, reference, *inputs, precision="float16", probes=False)
    with pytest.raises(AssertionError):
        assert_matches(lambda *x: kernel(*x) * 1.02, reference, *inputs, precision="float16")


def test_bfloat16_precision_covers_steps_in_that_type_but_not_a_running_total():
    inputs = draw(0, "mn nk", "ordinary")
    steps, total = (
        in_16_bits(f, torch.bfloat16) for f in (torch.matmul, CORRECT["matmul, naive"][0])
    )
    assert_matches(steps, torch.matmul, *inputs, precision="bfloat16")
    with pytest.raises(AssertionError, match="wrong"):
        assert_matches(total, torch.matmul, *inputs, precision="bfloat16")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", ["softmax, online", "matmul, blocked", "layer_norm, fused"])
def test_other_types_pass(name, dtype):
    kernel, reference, axes = CORRECT[name]
    dtype = getattr(torch, dtype)
    working = torch.promote_types(dtype, torch.float32)
    for seed in SEEDS[: len(SEEDS) // 2]:
        inputs = [x.to(dtype) for x in draw(seed, axes, "ordinary")]
        assert_matches(
            lambda *xs: kernel(*(x.to(working) for x in xs)).to(dtype), reference, *inputs
        )
