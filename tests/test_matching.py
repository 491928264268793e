"""`assert_matches`, as a user calls it."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from matched import failure, normal, scaled

from roicheck import InputError, Unavailable
from roicheck.matching import assert_matches

torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("short_search")]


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
        patch("roicheck.matching.diagnose"),
        pytest.raises(AssertionError, match="does not match relu"),
    ):
        assert_matches(positives_only, torch.relu, normal(10_000_000))


def test_an_empty_input_beside_others_is_no_weak_check():
    def extended(cache, new):
        return torch.cat([cache, new * 2])

    assert assert_matches(extended, extended, torch.ones(0), normal(9)).status == "pass"
