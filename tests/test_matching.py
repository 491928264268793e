"""`assert_matches`, as a user calls it."""

import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from roicheck import InputError, Unavailable
from roicheck.checks.diagnosis import search
from roicheck.matching import assert_matches
from roicheck.matching.judge import Judge

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """Few of these tests need a cause, and the search for one takes seconds on a large call."""
    monkeypatch.setattr(search, "_BUDGET", 2e8)


def normal(*shape, grad=False):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).requires_grad_(grad)


def scaled(x, weight, factor=1.0):
    return x * weight * factor


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        assert_matches(*arguments, **options)
    return str(raised.value)


def test_a_pass_has_a_check_for_the_output_and_each_gradient():
    x, weight = normal(4, 9, grad=True), normal(9, grad=True)
    state = torch.get_rng_state()
    with torch.no_grad():
        result = assert_matches(
            lambda x, w, factor: x * (w * factor), scaled, x, weight, factor=0.3
        )
    assert result.status == "pass" and result.shapes == {"x": (4, 9), "weight": (9,)}
    assert [check.output for check in result.checks] == ["out", "grad_x", "grad_weight"]
    assert x.grad is None and weight.grad is None and torch.equal(state, torch.get_rng_state())


def test_a_failure_gives_the_worst_element_and_the_pattern():
    def kernel(x, weight):
        return torch.cat([(x * weight)[:, :32], torch.zeros(4, 3)], 1)

    text = failure(kernel, scaled, normal(4, 35), normal(35))
    assert "kernel does not match scaled\nreference: 12 of 140 wrong. Worst is out[" in text
    assert "only dim-1 indexes 32 and up are wrong" in text and "element is zero" in text
    assert "precision" not in text


def test_a_long_axis_that_a_loss_only_indexes_does_not_widen_its_bound():
    def kernel(logits, labels, summed):
        return (logits[:, :summed].logsumexp(-1) - logits[range(8), labels]).mean()

    given = torch.nn.functional.cross_entropy, normal(8, 32_000), torch.arange(8) * 999
    assert_matches(partial(kernel, summed=32_000), *given)
    assert "1 of 1 wrong" in failure(partial(kernel, summed=31_936), *given)


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: f.logsigmoid(x),
        lambda f, x: f.softplus(x),
        lambda f, x: f.hardswish(x),
        lambda f, x: f.prelu(x, x.new_full((1,), 0.3)),
        lambda f, x: f.mse_loss(x, x.detach().flip(-1), reduction="none"),
        lambda f, x: f.smooth_l1_loss(x, x.detach().flip(-1), reduction="none"),
        lambda f, x: f.max_pool1d(x, 3, 1),
        lambda f, x: f.avg_pool1d(x, 3, 1),
        lambda f, x: f.interpolate(x[None], scale_factor=2),
        lambda f, x: f.pad(x, (2, 2), mode="reflect"),
        lambda f, x: f.embedding_bag(torch.arange(90).view(30, 3), x.view(-1, 2)),
    ],
)
def test_nor_does_one_that_an_operator_does_not_sum(function):
    reference, x = partial(function, torch.nn.functional), normal(1, 50_000, grad=True)

    def off_in_value(x):
        return reference(x) + reference(x).detach() * 3e-5

    def off_in_slope(x):
        return reference(x) + (reference(x) - reference(x).detach()) * 3e-5

    assert_matches(reference, reference, x)
    assert "Worst is out" in failure(off_in_value, reference, x)
    assert "Worst is grad_" in failure(off_in_slope, reference, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: f.interpolate(x, (299, 299), mode="bilinear"),
        lambda f, x: f.interpolate(x, scale_factor=2, mode="bicubic", align_corners=True),
        lambda f, x: f.interpolate(x, (100, 150), mode="bilinear", antialias=True),
        lambda f, x: f.pad(x, (0, 128, 0, 128), mode="replicate").square().mean(),
        lambda f, x: f.embedding_bag(
            torch.arange(7000) % 10, x[0, 0].abs(), torch.arange(2000), mode="sum"
        ),
    ],
)
def test_rounded_positions_and_uneven_sums_are_allowed_for(function):
    reference, x = partial(function, torch.nn.functional), normal(1, 1, 224, 224, grad=True)
    assert_matches(reference, reference, x, probes=False)
    with patch.object(Judge, "diagnose"):  # which takes seconds at this size
        assert "Worst is out" in failure(lambda x: reference(x) * 1.01, reference, x)


def test_resampling_by_an_exact_scale_keeps_a_tight_bound():
    doubled = partial(torch.nn.functional.interpolate, scale_factor=2, mode="linear")
    assert "wrong" in failure(lambda x: doubled(x).half().float(), doubled, normal(1, 1, 9000))


def test_nan_is_no_legal_value_at_the_edge_of_a_domain():
    def unclamped(p, label):
        return -(label * p.log() + (1 - label) * (1 - p).log()).mean()

    given = torch.tensor([0.3, 1, 1 - 2**-23]), torch.ones(3)
    assert "got nan" in failure(unclamped, torch.nn.functional.binary_cross_entropy, *given)


def test_a_score_that_cancels_does_not_get_the_bound_of_the_masked_ones():
    a, mask = normal(300), torch.where(torch.arange(300) < 100, 0, -1e9)
    b = torch.cat([a[:1] * (1 + 2**-22), normal(299)])

    def scores(a, b, mask):
        return a - b + mask

    wrong = failure(lambda *given: scores(*given) + torch.eye(300)[0], scores, a, b, mask)
    assert "1 of 300 wrong" in wrong


def test_values_of_the_same_distribution_are_not_taken_for_misplaced_ones():
    def wave(x, position):
        return (x * position).sin()

    given = normal(5000), torch.arange(5000.0) ** 1.5
    assert "places" not in failure(lambda x, at: wave(x, at.bfloat16().float()), wave, *given)
    assert "in the wrong places" in failure(lambda x: x.sin().flip(0), torch.sin, given[0])


def test_gradients_that_cancel_to_nothing_do_not_narrow_the_bound_of_the_rest():
    def renormalised(x):
        best = x.softmax(-1).topk(2).values
        return best / best.sum(-1, keepdim=True)

    x = (5 * normal(256, 8)).requires_grad_()
    assert_matches(lambda x: x.topk(2).values.softmax(-1), renormalised, x)


def test_a_wrong_second_gradient_is_named():
    def kernel(x, weight):
        return x * (2 * weight - weight.detach())

    text = failure(kernel, scaled, normal(4, 9, grad=True), normal(9, grad=True))
    assert (
        "9 of 9 wrong. Worst is grad_weight" in text
        and "is 2 times" in text
        and "grad_x" not in text
    )


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (lambda x: x.exp().double(), "has type float64; it must be float32"),
        (lambda x: x.exp()[None], "has shape (1, 5); it must be (5,)"),
        (lambda x: (x.exp(), x), "returned out0, out1; it must return out"),
        (lambda x: None, "it returned None"),
        (lambda x: x.exp().detach(), "out has no gradient"),
        (lambda x: x.detach().exp_(), "it changed 5 element(s) of its input"),
    ],
)
def test_the_form_of_a_result_comes_first(kernel, complaint):
    x = normal(5, grad=True)
    assert complaint in failure(kernel, torch.exp, x)
    assert torch.equal(x, normal(5))


def test_several_outputs_integers_and_scalars():
    def reference(x):
        return x.sum(), x.argmax(), x > 0

    x = normal(9, grad=True)
    assert len(assert_matches(reference, reference, x).checks) == 4
    text = failure(lambda x: (x.sum() + 1, x.argmin(), x > 0), reference, x)
    assert "Worst is out0: got" in text and "Worst is out1: got" in text and "out2" not in text
    assert_matches(torch.sin, torch.sin, torch.tensor(0.3, requires_grad=True))


def test_tensors_may_come_in_lists_and_by_keyword():
    def reference(parts, dim, *, kernel):
        return torch.cat(parts, dim) * kernel

    parts = [normal(2, 3, grad=True), normal(1, 3)]
    result = assert_matches(reference, reference, parts, 0, kernel=normal(3, grad=True))
    assert [check.output for check in result.checks] == ["out", "grad_parts[0]", "grad_kernel"]


def test_an_input_that_the_reference_updates_is_an_output():
    def reference(total, x):
        total += x

    def kernel(total, x):
        total.sub_(-x)

    total, x = normal(7), normal(7) * 0.3
    assert_matches(kernel, reference, total, x)
    assert "total is not updated in place" in failure(lambda total, x: None, reference, total, x)
    assert torch.equal(total, normal(7))


def test_a_view_reaches_the_kernel_as_a_view():
    x = normal(6, 8)[1:, ::2].T
    assert_matches(lambda x: x.contiguous().exp(), torch.exp, x)
    assert "wrong" in failure(lambda x: x.as_strided((4, 5), (5, 1)).exp(), torch.exp, x)

    array, seen = x.numpy()[::-1], []
    assert_matches(lambda x: seen.append(x.strides) or np.exp(x), np.exp, array, probes="values")
    assert set(seen) == {array.strides}


def test_numpy_arrays_work_the_same_way():
    x = normal(3, 50).numpy()
    assert_matches(lambda x, axis: x.sum(axis) / 50, np.mean, x, axis=1)
    assert_matches(np.linalg.norm, np.linalg.norm, x)
    assert "3 of 3 wrong" in failure(lambda x, axis: x.sum(axis) / 49, np.mean, x, axis=1)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float16, "tf32"), (torch.bfloat16, "bfloat16")])
def test_a_lower_precision_is_named_and_can_be_accepted(dtype, name):
    def kernel(a, b):
        return a.to(dtype).float() @ b.to(dtype).float()

    a, b = normal(40, 6), normal(6, 41)
    assert f'pass precision="{name}"' in failure(kernel, torch.matmul, a, b)
    result = assert_matches(kernel, torch.matmul, a, b, precision=name)
    assert result.notes == [f"the bound is loosened by precision={name!r}"]


def test_a_small_constant_factor_is_not_put_down_to_precision():
    said = failure(lambda x: x.exp() * 0.998, torch.exp, normal(8, 30))
    assert "0.998 times the right value" in said and "precision" not in said


def test_a_16_bit_gradient_may_start_from_the_stored_output():
    x = normal(4, 30).half().requires_grad_()
    assert_matches(torch.sigmoid, torch.sigmoid, x, precision="float16")

    class Sigmoid(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.float().sigmoid().half())
            return y

        @staticmethod
        def backward(context, grad):
            y = context.saved_tensors[0].float()
            return (grad * y * (1 - y)).half()

    assert_matches(Sigmoid.apply, torch.sigmoid, x)


def test_atol_and_rtol_cover_quantised_kernels():
    def codes(x):
        return (x * 20).to(torch.int8)

    x = normal(50)
    assert_matches(lambda x: codes(x) + 1, codes, x, atol=1)
    assert "50 of 50 wrong" in failure(lambda x: codes(x) + 2, codes, x, atol=1)
    assert_matches(lambda x: x.exp() * 1.01, torch.exp, x, rtol=0.011)
    assert "wrong" in failure(lambda x: x.exp() * 1.01, torch.exp, x, rtol=0.009)


def test_an_attribute_cannot_be_taken_for_a_tolerance():
    def near(x, atol=0.1):
        return x.abs() < atol

    with pytest.raises(InputError, match=r"functools\.partial"):
        assert_matches(near, near, normal(9), atol=1.0)
    assert_matches(partial(near, atol=1.0), partial(near, atol=1.0), normal(9))


@pytest.mark.parametrize(
    ("function", "x", "options", "reason"),
    [
        (torch.exp, torch.ones(0), {}, "empty"),
        (torch.relu, -torch.ones(3), {}, "all zero"),
        (torch.log, -torch.ones(3), {}, "no finite value"),
        (torch.sin, normal(9), {"atol": 2}, "the bound is larger"),
        (lambda x: x.detach() * 2, normal(9, grad=True), {}, "no gradient was checked"),
    ],
)
def test_a_check_that_says_little_is_no_pass(function, x, options, reason):
    with pytest.raises(Unavailable, match=f"not really checked.*{reason}"):
        assert_matches(function, function, x, **options)


def test_a_reference_that_fails_its_own_bound_is_pointed_out():
    def naive(x):
        return x.exp() / x.exp().sum()

    assert "the reference returns the same bits" in failure(naive, naive, normal(5) + 100)


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        ((normal(3), torch.exp, normal(3)), {}, "the kernel must be a function"),
        ((torch.exp, torch.exp, 3.0), {}, "none of the inputs"),
        ((torch.exp, torch.exp, normal(3)), {"precision": "fp16"}, "unknown precision"),
        ((torch.exp, torch.exp, normal(3)), {"atol": float("nan")}, "atol must be"),
        ((np.sort, np.sort, np.array(["b", "a"])), {}, "str32 is not supported"),
        ((torch.exp, torch.exp, normal(3)), {"scratch": "y"}, "unknown input to use as scratch"),
        ((torch.exp, lambda x: x @ x[1:], normal(3)), {}, r"line \d+: .*x @ x"),
        ((torch.exp, lambda x: x + torch.rand(3), normal(3)), {}, "draws random numbers"),
    ],
)
def test_a_mistake_in_the_call_is_explained(arguments, options, complaint):
    with pytest.raises(InputError, match=complaint):
        assert_matches(*arguments, **options)


def test_a_gradient_whose_terms_cancel_exactly_may_keep_their_rounding():
    """Off the map, every bicubic tap reads the border's pixel, and their slopes sum to 0."""
    sample = partial(
        torch.nn.functional.grid_sample, mode="bicubic", padding_mode="border", align_corners=False
    )
    x, grid = normal(2, 3, 4, 5, grad=True), (2 * normal(2, 5, 5, 2)).requires_grad_()
    assert assert_matches(sample, sample, x, grid).status == "pass"


def test_parameters_whose_gradients_go_unchecked_are_warned_of():
    layer, x = torch.nn.Linear(5, 3), normal(4, 5)
    with pytest.warns(UserWarning, match="gradients of 2 tensor"):
        assert_matches(lambda x: layer(x), lambda x: layer(x), x)
    with pytest.raises(Unavailable, match="gradients of 2 tensor"):
        assert_matches(lambda x: layer(x), lambda x: layer(x), normal(4, 5, grad=True))

    def call(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    assert len(assert_matches(call, call, x, *layer.parameters()).checks) == 3


@pytest.mark.filterwarnings("ignore:weak check")
@pytest.mark.parametrize("dim", [0, 1])
def test_tied_indices_may_come_in_any_order_but_not_twice(dim):
    x = torch.tensor([[5.0, 5, 5, 1], [0, 2, 3, 2], [4, 4, 1, 1]]).movedim(1, dim)

    def giving(*rows):
        return lambda x: torch.tensor(rows).movedim(1, dim)

    def reference(x):
        return x.topk(2, dim).indices

    assert_matches(giving([2, 0], [2, 3], [1, 0]), reference, x, probes=False)
    assert "wrong" in failure(giving([1, 1], [2, 3], [1, 0]), reference, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_cast_back_to_the_inputs_type_may_be_made_or_left_out(dtype):
    def normalised(x, eps=1e-6):
        return x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)

    def reference(x, weight):
        return weight * normalised(x).to(x.dtype)

    inputs = normal(16, 512).to(dtype), normal(512).to(dtype)
    assert_matches(reference, reference, *inputs)
    assert_matches(lambda x, weight: (weight * normalised(x)).to(dtype), reference, *inputs)
    assert "wrong" in failure(lambda x, w: (w * normalised(x, 0.2)).to(dtype), reference, *inputs)


@pytest.mark.parametrize(
    ("cast", "is_to_16_bits"),
    [
        (lambda y, x: y.to(x.dtype), True),
        (lambda y, x: y.to(x), True),
        (lambda y, x: y.type_as(x.T * 2), True),
        (lambda y, x: y.to(dtype=(x * torch.tensor(2.0)).dtype), True),
        (lambda y, x: y.type(torch.cat([x, x]).max(0).values.dtype), True),
        (lambda y, x: y.to(torch.float64), False),
        (lambda y, x: y.to("cpu", dtype=torch.float64), False),
        (lambda y, x: y.to(y.dtype), False),
        (lambda y, x: y.type_as(x.double()), False),
        (lambda y, x: y.to(x * torch.ones(1)), False),
    ],
)
def test_only_a_cast_that_is_really_to_16_bits_excuses_that_rounding(cast, is_to_16_bits):
    def reference(x):
        return (cast(x.float().exp(), x).float() - 1).half()

    def rounding(x):
        return (x.float().exp().half().float() - 1).half()

    x = normal(8, 64).half() / 64
    assert reference(x).equal(rounding(x)) == is_to_16_bits
    assert_matches(lambda x: x.float().expm1().half(), reference, x)
    if is_to_16_bits:
        assert_matches(rounding, reference, x)
    else:
        assert "wrong" in failure(rounding, reference, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_reference_sees_the_type_that_its_inputs_really_have(dtype):
    def reference(x):
        assert x.dtype == dtype
        total = torch.tensor([0.0], dtype=x.dtype)
        total += 0.5
        return x.clamp(min=torch.finfo(x.dtype).tiny).log() * total

    x = normal(4, 30).to(dtype).requires_grad_()
    assert_matches(reference, reference, x)
    assert "wrong" in failure(lambda x: x.clamp(min=1e-3).log() / 2, reference, x)


def test_a_constant_in_the_inputs_type_may_be_rounded_to_it_or_not():
    def reference(x):
        return x - torch.tensor([0.3], dtype=x.dtype)

    x = (0.3 + normal(200) / 100).half()
    assert_matches(reference, reference, x)
    assert_matches(lambda x: (x.float() - 0.3).half(), reference, x)
    assert "wrong" in failure(lambda x: (x.float() - 0.31).half(), reference, x)


def under_autocast(function):
    return torch.autocast("cpu", torch.bfloat16)(function)


def test_autocast_sets_the_precision_of_a_reference_that_takes_products():
    def layer(x, weight):
        return torch.nn.functional.gelu(x @ weight) * 3

    given = normal(8, 40, grad=True), normal(40, 9, grad=True)
    assert_matches(under_autocast(layer), under_autocast(layer), *given)
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches(layer, layer, *given)
        assert_matches(linear := torch.nn.Linear(40, 9), linear, given[0])
        assert "wrong" in failure(lambda x, w: layer(x[:, 1:], w[1:]), layer, *given)
        assert "wrong" in failure(lambda x: x.half().float().exp(), torch.exp, given[0])


def flash_attention(x):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)


def flex_attention(x):
    from torch.nn.attention.flex_attention import flex_attention

    with warnings.catch_warnings(action="ignore"):  # that it is not compiled
        return flex_attention(x, x, x, lambda score, b, h, row, key: score + 0.1 * (row - key))


INFINITIES = torch.tensor([torch.inf, 0.3, -torch.inf, torch.nan])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: torch.rms_norm(x, (9,)), (normal(4, 9) * 1e-3).requires_grad_()),
        (lambda x: torch.rms_norm(x, (9,), None, None), normal(4, 9) * 1e-3),
        (torch.nan_to_num, INFINITIES),
        (lambda x: x.nan_to_num(1.0, 2.0), INFINITIES.half()),
        (torch.linalg.matrix_rank, torch.tensor([1.1, 0.3, 1e-9]).diag()),
        (torch.linalg.pinv, torch.tensor([1.1, 0.3, 1e-9]).diag()),
        (flash_attention, normal(1, 2, 5, 8, grad=True)),
        (torch.exp, torch.complex(normal(5), normal(5)).conj().imag),
        (flex_attention, normal(1, 2, 5, 8)),
        (partial(torch.nn.functional.rrelu, training=False), normal(30, grad=True)),
    ],
)
def test_torch_passes_against_itself(function, x):
    def wrong(x):
        out = function(x)
        return out * 0.99 if out.is_floating_point() else out + 1

    assert_matches(function, function, x)
    assert "wrong" in failure(wrong, function, x)


@pytest.mark.parametrize(
    "function",
    [
        partial(torch.nn.functional.rrelu, training=True),
        lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
        lambda x: x + torch.rand(x.shape, generator=torch.Generator()),
    ],
)
def test_an_operator_that_does_draw_random_numbers_is_refused(function):
    with pytest.raises(InputError, match="draws random numbers"):
        assert_matches(function, function, normal(1, 5, 8))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_what_was_stored_in_a_16_bit_input_may_be_read_back_rounded_or_not(dtype):
    def reference(x, total):
        return ((total.add_(x)).float() - 1).to(dtype)

    def fused(x, total):
        wide = total.float() + x
        total.copy_(wide)
        return (wide - 1).to(dtype)

    given = (normal(300) / 30).to(dtype), torch.ones(300, dtype=dtype)
    assert_matches(reference, reference, *given)
    assert_matches(fused, reference, *given)
    assert "updated_total" in failure(lambda x, total: reference(x * 1.5, total), reference, *given)


def test_a_float8_product_can_be_the_reference():
    def plain(a, b, scale_a, scale_b):
        return (a.float() @ b.float() * scale_a * scale_b).bfloat16()

    def reference(a, b, scale_a, scale_b):
        return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16)

    a, b = (normal(rows, 32).to(torch.float8_e4m3fn) for rows in (16, 48))
    given = a, b.T, torch.tensor(0.3), torch.tensor(0.7)
    assert_matches(plain, reference, *given)
    assert "wrong" in failure(lambda a, b, first, _: plain(a, b, first, first), reference, *given)


def test_none_and_dicts_must_be_where_the_reference_has_them():
    def reference(given, missing):
        return {"sum": given["x"].sum(), "rest": (None, given["x"] * 3)}

    given = {"x": normal(5, grad=True), "name": "any"}
    result = assert_matches(reference, reference, given, None)
    assert [c.output for c in result.checks] == ["out['sum']", "out['rest'][1]", "grad_given['x']"]
    said = failure(
        lambda g, _: {"sum": g["x"].sum(), "rest": (g["x"] * 3, None)}, reference, given, None
    )
    assert "it must return out['sum'], out['rest'][1]" in said


def test_a_large_output_that_is_partly_unwritten_fails():
    def positives_only(x):
        out = torch.empty_like(x)
        return out.masked_scatter_(x > 0, x[x > 0])

    with (
        patch.object(Judge, "diagnose"),
        pytest.raises(AssertionError, match="does not match relu"),
    ):
        assert_matches(positives_only, torch.relu, normal(10_000_000))


def test_an_empty_input_beside_others_is_no_weak_check():
    def extended(cache, new):
        return torch.cat([cache, new * 2])

    assert assert_matches(extended, extended, torch.ones(0), normal(9)).status == "pass"
