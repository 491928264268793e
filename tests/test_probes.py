"""`assert_matches` tries other values and strides than the caller's."""

import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from roicheck import InputError, Mismatch, assert_matches

pytestmark = pytest.mark.filterwarnings("ignore:weak check")


def rand(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(math.prod(shape)))


def softmax(x):
    return x.softmax(-1)


def softmax_after(top):
    return lambda x: (powers := (x - top(x)).exp()) / powers.sum(-1, keepdim=True)


def online_softmax(x):
    top, total = torch.full((len(x), 1), -math.inf), 0
    for block in x.split(32, -1):
        higher = torch.maximum(top, block.amax(-1, keepdim=True))
        total = total * (top - higher).exp() + (block - higher).exp().sum(-1, keepdim=True)
        top = higher
    return (x - top).exp() / total


def norm(x, outside=0.0, inside=1e-9):
    return x / ((x.square().mean(-1, keepdim=True) + inside).sqrt() + outside)


def quantised(x, rounded=torch.round):
    return rounded(x / (x.abs().amax(-1, keepdim=True) / 127)).to(torch.int8)


def as_if_dense(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).neg()


def by_rows(x):
    return x.as_strided(x.shape, (x.shape[1], 1) if x.stride(1) == 1 else x.stride()).neg()


ROWS = rand(3, 200)
# For each probe: a kernel that only it and later ones show to be wrong, its reference and an input.
FAULTS = {
    "signed": (torch.clone, torch.relu, ROWS),
    "last": (lambda x: x[:, :-1].square().sum(1), lambda x: x.square().sum(1), rand(1, 200_000)),
    "rising": (softmax_after(lambda x: x[:, :8].amax(-1, keepdim=True)), softmax, rand(1, 200)),
    "large": (lambda x: x.clamp(-250, 250) * 3, lambda x: x * 3, ROWS),
    "negative": (lambda x: x.amax(1).clamp(min=-1e4), lambda x: x.amax(1), ROWS),
    "offset": (lambda x: (x * x).mean(1) - x.mean(1) ** 2, lambda x: x.var(1, False), ROWS),
    "tiny": (functools.partial(norm, outside=1e-9, inside=0), norm, ROWS),
    "close": (lambda x: x.bfloat16().argmax(1), lambda x: x.argmax(1), rand(1, 400) ** 40),
    "tied": (lambda x: x.shape[1] - 1 - x.flip(1).argmax(1), lambda x: x.argmax(1), ROWS),
    "halves": (lambda x: quantised(x, lambda y: (y + y.sign() / 2).trunc()), quantised, ROWS),
    "zeros": (functools.partial(norm, inside=0), norm, ROWS),
    "masked": (online_softmax, softmax, ROWS),
    "transposed": (as_if_dense, torch.neg, ROWS),
    "sliced": (by_rows, torch.neg, ROWS),
}


@pytest.mark.parametrize("probe", FAULTS)
def test_each_probe_shows_a_fault_that_the_callers_inputs_hide(probe):
    kernel, reference, x = FAULTS[probe]
    assert_matches(kernel, reference, x, probes=False)
    with pytest.raises(Mismatch, match=f"probe {probe}: it is right on the given") as failure:
        assert_matches(kernel, reference, x, probes=probe)
    with pytest.raises(Mismatch):
        assert_matches(kernel, reference, *failure.value.inputs.values(), probes=False)


def test_probes_are_on_by_default_and_can_be_left_out():
    with pytest.raises(Mismatch, match='probes="no-transposed"'):
        assert_matches(as_if_dense, torch.neg, ROWS)
    assert_matches(as_if_dense, torch.neg, ROWS, probes="no-views")
    with pytest.raises(InputError, match="did you mean 'rising'"):
        assert_matches(torch.neg, torch.neg, ROWS, probes="raising")


def test_masks_are_probed_if_the_callers_values_have_one():
    assert_matches(online_softmax, softmax, ROWS)
    with pytest.raises(Mismatch, match="probe masked"):
        assert_matches(online_softmax, softmax, F.pad(ROWS, (0, 1), value=-math.inf))


def test_a_cached_output_is_named():
    kept = []

    def kernel(x):
        kept.append(x.exp())
        return kept[0].clone()

    with pytest.raises(Mismatch, match="returns the earlier result"):
        assert_matches(kernel, torch.exp, ROWS)


def test_a_gradient_that_ignores_the_strides_of_grad_out_fails():
    class Negated(torch.autograd.Function):
        forward = staticmethod(lambda _, x: -x)
        backward = staticmethod(lambda _, grad: as_if_dense(grad))

    with pytest.raises(Mismatch, match="transposed view of grad_out"):
        assert_matches(Negated.apply, torch.neg, ROWS.clone().requires_grad_())


def test_a_kernel_may_refuse_a_view_of_one_input_but_not_misread_another():
    def kernel(x, y, read):
        assert x.is_contiguous()
        return x - read(y)

    def reference(x, y, read):
        return x + y

    result = assert_matches(kernel, reference, ROWS, ROWS, read=torch.neg)
    assert result.status == "pass"
    with pytest.raises(Mismatch, match="view of y"):
        assert_matches(kernel, reference, ROWS, ROWS, read=as_if_dense)


@pytest.mark.parametrize("domain", [(0, 1), None, lambda rng, shape: rng.random(shape)])
def test_a_domain_keeps_the_probes_inside_it(domain):
    assert_matches(torch.clone, lambda p: p.clamp(0, 1), ROWS, domains={"p": domain})


def test_a_domain_still_has_other_values():
    with pytest.raises(Mismatch, match="probe signed"):
        assert_matches(torch.clone, lambda p: p.clamp(max=1), ROWS, domains={"p": (0, 2)})
    with pytest.raises(InputError, match="unknown input in domains= 'q'"):
        assert_matches(torch.clone, lambda p: p, ROWS, domains={"q": (0, 2)})


def test_values_outside_the_references_domain_never_count():
    assert_matches(lambda x: x.abs().log(), torch.log, ROWS)
    with pytest.raises(Mismatch, match="scaled to the range"):
        assert_matches(lambda x: ROWS.log(), torch.log, ROWS)


def test_values_on_which_the_reference_itself_fails_never_count():
    def unstable(x):
        return x.exp() / (1 + x.exp()).square()

    assert_matches(unstable, unstable, ROWS)


def test_integers_masks_and_zeros_keep_their_values():
    indices, mask, upper = torch.tensor([2, 0]), (ROWS > 0.5).float(), ROWS.triu()

    def kernel(x, at, mask):
        assert torch.equal(at, indices)
        return torch.where(mask > 0, x.triu(), 0)[at]

    result = assert_matches(kernel, lambda x, at, mask: (x * mask)[at], upper, indices, mask)
    assert not any("raised" in note for note in result.notes)


def test_numpy_inputs_are_probed_too():
    x = ROWS.numpy()
    assert_matches(np.tanh, np.tanh, x)
    with pytest.raises(Mismatch, match="probe transposed"):
        assert_matches(lambda x: x.ravel("K").reshape(x.shape).copy(), np.copy, x)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda x: 2 * (2 * x).sigmoid() - 1, torch.tanh),
        (lambda x: torch.where(x > 0, x, x.exp() - 1), F.elu),
        (lambda x: torch.where(x > 20, x, (1 + x.exp()).log()), F.softplus),
        (lambda x: x * (x > 0), torch.relu),
    ],
)
def test_everyday_formulas_pass_every_probe(kernel, reference):
    assert_matches(kernel, reference, ROWS)


def in_rising_order(x):
    return tuple(item.flip(1) for item in x.topk(5))


def test_an_unsorted_top_k_may_come_in_any_order():
    def reference(x):
        return x.topk(5, sorted=False)

    assert_matches(in_rising_order, reference, ROWS)
    assert_matches(lambda x: in_rising_order(x)[0], lambda x: reference(x)[0], ROWS)
    for wrong in (
        lambda x: (x.topk(5).values, in_rising_order(x)[1]),
        lambda x: tuple(item[:, 1:] for item in x.topk(6)),
    ):
        with pytest.raises(Mismatch):
            assert_matches(wrong, reference, ROWS, probes=False)
    with pytest.raises(Mismatch):
        assert_matches(in_rising_order, lambda x: x.topk(5), ROWS, probes=False)


def test_any_of_very_many_tied_indices_is_legal_once():
    x = (rand(2, 3000) * 2).floor()

    x[1, :3] = torch.tensor([4, 3, 2])

    def kernel(x, picks):
        return torch.stack([x[0].nonzero()[picks, 0], torch.arange(3)])

    def reference(x, picks):
        return x.topk(3).indices

    assert_matches(kernel, reference, x, picks=[700, 5, 1111], probes=False)
    with pytest.raises(Mismatch):
        assert_matches(kernel, reference, x, picks=[700, 5, 700], probes=False)


def swapped_halves(x):
    return x.roll(x.shape[-1] // 2, -1)


@pytest.mark.parametrize("positions", [1, 6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_may_read_half_of_a_table_that_repeats(dtype, positions):
    x, angles = rand(6, 8).to(dtype), rand(positions, 4).to(dtype)
    cos, sin = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)

    def reference(x, cos, sin):
        return x * cos + swapped_halves(x) * sin

    def kernel(x, cos, sin):
        (a, b), cos, sin = x.chunk(2, 1), cos[:, 4:], sin[:, 4:]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], 1)

    assert_matches(kernel, reference, x, cos, sin)
    with pytest.raises(Mismatch, match="probe signed"):
        assert_matches(lambda x, cos, sin: kernel(x, cos.abs(), sin), reference, x, cos, sin)


def test_a_symmetric_matrix_stays_symmetric_unless_it_is_constant():
    square, x = rand(5, 5), rand(5, 3)
    assert_matches(lambda a, x: a.T @ x, torch.matmul, square + square.T, x)
    with pytest.raises(Mismatch, match="probe signed"):
        assert_matches(lambda a, x: a.T @ x, torch.matmul, torch.ones(5, 5), x)


def test_a_scaled_mask_keeps_its_values():
    mask = (ROWS > 0.2) / 0.8
    assert_matches(lambda x, mask: torch.where(mask > 0, x / 0.8, 0), torch.mul, ROWS, mask)


def test_an_ignored_scale_of_one_fails():
    def scaled(x, scale):
        return x * scale

    with pytest.raises(Mismatch, match="other values in scale"):
        assert_matches(lambda x, scale: x.clone(), scaled, ROWS, torch.tensor(1.0))
    assert_matches(lambda x, _: x.clone(), scaled, ROWS, torch.ones(1), domains={"scale": None})


def test_the_telling_values_go_to_the_data_if_the_weights_come_first():
    def kernel(weight, x):
        return weight * (x.square().mean(1, True) - x.mean(1, True).square())

    with pytest.raises(Mismatch, match="values near 1,000 in x"):
        assert_matches(
            kernel, lambda weight, x: weight * x.var(1, False, True), ROWS[0], ROWS, probes="offset"
        )


def test_scattered_unused_elements_are_not_called_an_unused_end():
    x = rand(8, 8).requires_grad_()
    with pytest.raises(Mismatch) as error:
        assert_matches(lambda x: torch.where(x > 0, x, 0) + x * (x < 0), torch.clone, x)
    assert "probe zeros" in str(error.value) and "uses only" not in str(error.value)


def test_a_domain_may_be_that_of_an_empty_input_but_must_give_numbers():
    def joined(x, y):
        return torch.cat([x, y])

    assert_matches(joined, joined, ROWS[:0], ROWS, domains={"x": (0, 1)})
    with pytest.raises(InputError, match="domain of y must return an array"):
        assert_matches(joined, joined, ROWS, ROWS, domains={"y": lambda rng, shape: None})


def test_a_quantiser_may_multiply_by_the_inverse_of_a_computed_scale():
    def quantised(x, scaled):
        return scaled(x, x.abs().amax(1, keepdim=True)).clamp(-448, 448).to(torch.float8_e4m3fn)

    # Each largest value is a multiple of 7, so the scale is exact and many values are ties.
    x = torch.arange(1.0, 449) * torch.arange(3.0, 33, 2)[:, None] / 1024
    kernel = functools.partial(quantised, scaled=lambda x, top: x * (448 / top))
    reference = functools.partial(quantised, scaled=lambda x, top: x / (top / 448))
    assert not torch.equal(kernel(x).float(), reference(x).float())
    assert_matches(kernel, reference, x, probes=False)


def test_probabilities_stay_probabilities():
    def reference(x, target):
        return F.cross_entropy(x, target, reduction="none")

    def kernel(x, target):
        return x.logsumexp(1) - (x * target).sum(1)

    assert_matches(kernel, reference, ROWS, ROWS.softmax(1))
    with pytest.raises(Mismatch, match="target still sum to 1"):
        uniform = torch.zeros_like(ROWS).softmax(1)
        assert_matches(lambda x, target: kernel(x, uniform), reference, ROWS, uniform)


def test_rows_that_a_probe_leaves_unwritten_fail_though_fresh_memory_is_zero():
    def kernel(x):
        out, rows = torch.empty_like(x), x.any(1)
        out[rows] = 2 * x[rows]
        return out

    with pytest.raises(Mismatch, match="probe zeros"):
        assert_matches(kernel, lambda x: 2 * x, rand(64, 1024), probes="zeros")


def test_views_are_judged_without_estimating_the_bound_again():
    def reference(x):
        calls.append(x.dtype)
        return softmax(x)

    counts = []
    for probes in (False, "views"):
        calls = []
        assert_matches(online_softmax, reference, rand(3, 70), probes=probes)
        counts.append(len(calls))
    assert counts[0] == counts[1]
