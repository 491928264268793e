"""What a reference of `assert_matches` may do with dtypes, and which of torch's it may call."""

import warnings
from functools import partial

import pytest
from matched import failure, normal

from roicheck import InputError
from roicheck.matching import assert_matches

torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("short_search")]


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
