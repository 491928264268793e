"""The estimate itself: values, bounds and legal alternatives, for torch and NumPy references."""

import subprocess
import sys

import numpy as np
import pytest

from roicheck import InputError
from roicheck.checks.trial import Trial
from roicheck.core.expected import Expected
from roicheck.references.compare import compare
from roicheck.references.estimated import FEW, MANY, Estimated
from roicheck.references.estimation import Estimator, TooLarge, kernel_type

torch = pytest.importorskip("torch")

EPS = 2.0**-23
both = pytest.mark.parametrize(
    ("arrays", "xp"), [("torch", torch), ("numpy", np)], ids=["torch", "numpy"]
)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def passes(got, expected):
    return not compare({"out": np.asarray(got)}, "out", expected).failed


def forward(function, arrays, runs=8, **inputs):
    (expected,) = Estimator(function, arrays).forward(inputs, {}, runs=runs)
    return expected


def single(*numbers):
    return np.array(numbers, np.float32)


@both
def test_the_value_is_float64_and_the_bound_follows_each_element(arrays, xp):
    x = single(1e-3, 0.3, 2.1, 30.7, 60.1)
    expected = forward(lambda x: xp.exp(x), arrays, x=x)
    np.testing.assert_allclose(expected.value, np.exp(x.astype(float)), rtol=1e-15)
    relative = (expected.bound / expected.value)[2:] / EPS
    assert np.all((relative > 16 * x[2:]) & (relative < 128 * x[2:]))
    np.testing.assert_array_equal(forward(lambda x: xp.exp(x), arrays, x=x).bound, expected.bound)
    assert forward(lambda x: xp.exp(x), arrays, runs=None, x=x).bound is None


@both
def test_moved_values_and_integers_are_exact(arrays, xp):
    x = normal(4, 5)
    for function in (lambda x: xp.where(x > 0, x, -x).T[::2], lambda x: (x > 0).sum(1)):
        expected = forward(function, arrays, x=x)
        assert expected.bound is None and expected.freedom is None
        np.testing.assert_array_equal(expected.value, function(xp.asarray(x)))


@both
def test_a_threshold_has_two_legal_values_and_nothing_between(arrays, xp):
    x = single(0.3, 0.34, 0.7)
    expected = forward(lambda x: xp.floor(x / 0.1) * 1.1 + x, arrays, x=x)
    assert list(expected.freedom.elements) == [0, 2] and expected.bound.max() < 1e-3
    for steps, legal in {
        (2, 3, 6): True,
        (3, 3, 7): True,
        (2.5, 3, 7): False,
        (3, 2, 7): False,
        (4, 3, 7): False,
    }.items():
        assert passes(single(*steps) * np.float32(1.1) + x, expected) == legal


@both
def test_exact_geometry_has_one_answer(arrays, xp):
    expected = forward(lambda x: x * 0.5 + 1 >= 2, arrays, x=single(1, 2, 3))
    assert passes([False, True, True], expected) and not passes([False, False, True], expected)


@both
def test_a_constant_threshold_may_be_held_in_either_type(arrays, xp):
    expected = forward(lambda x: x > 0.1, arrays, x=single(0.1, 0.2))
    assert passes([True, True], expected) and passes([False, True], expected)
    assert not passes([False, False], expected)


@both
def test_the_first_of_tied_maxima_is_the_one_that_is_documented(arrays, xp):
    expected = forward(lambda x: x.argmax(1), arrays, x=single([0, -1, 0, -2, 0]))
    assert [passes([at], expected) for at in range(5)] == [True, False, False, False, False]


def test_any_tied_index_is_legal_where_no_rule_is_documented():
    expected = forward(lambda x: x.topk(1).indices, "torch", x=single(0, -1, 0, -2, 0))
    assert [passes([at], expected) for at in range(5)] == [True, False, True, False, True]


@both
@pytest.mark.parametrize("scale", [1, 0.5, 127])
def test_an_exact_quotient_is_an_exact_tie(arrays, xp, scale):
    x, by = single(0.5, 2.5) * np.float32(scale), single(scale)
    expected = forward(lambda x, by: xp.round(x / by), arrays, x=x, by=by)
    assert passes(single(0, 2), expected) and not passes(single(1, 3), expected)


@both
def test_ties_may_be_sorted_either_way_unless_the_sort_is_stable(arrays, xp):
    x = single(2, 1, 1)
    expected = forward(lambda x: xp.argsort(x), arrays, x=x)
    assert passes([1, 2, 0], expected) and passes([2, 1, 0], expected)
    assert not passes([1, 1, 0], expected)
    assert not passes([2, 1, 0], forward(lambda x: xp.argsort(x, stable=True), arrays, x=x))


@pytest.mark.parametrize("maximum", [lambda x: x.amax(0, True), lambda x: x.max(0, True).values])
def test_tied_maxima_share_one_gradient(maximum):
    (expected,) = Estimator(maximum).backward({"x": single(3, 1, 3)}, {}, {0: single(2)}, ["x"])
    for legal in ((2, 0, 0), (0, 0, 2), (1, 0, 1)):
        assert passes(single(*legal), expected)
    for wrong in ((2, 0, 2), (0, 0, 0), (0, 2, 0), (3, 0, -1)):
        assert not passes(single(*wrong), expected)


def test_a_maximum_inside_another_operator_keeps_its_gradient():
    reference = Estimator(lambda x: torch.linalg.vector_norm(x, np.inf, keepdim=True))
    (expected,) = reference.backward({"x": single(0.3, -0.7)}, {}, {0: single(2)}, ["x"], runs=4)
    assert passes(single(0, -2), expected) and not passes(single(0, 0), expected)


def test_a_kink_leaves_the_other_gradients_sharp():
    inputs = {"x": single(0.3, 0.5, 0.1)}
    reference = Estimator(lambda x: (x * 3.3 - 0.99).relu())
    (expected,) = reference.backward(inputs, {}, {0: single(1, 1, 1)}, ["x"], runs=FEW)
    assert passes(single(0, 3.3, 0), expected) and passes(single(3.3, 3.3, 0), expected)
    assert not passes(single(3.4, 3.3, 0), expected) and expected.bound.max() < 1e-4


@both
def test_an_output_that_is_mostly_zero_keeps_a_sharp_bound(arrays, xp):
    x = normal(1000)
    expected = forward(lambda x: xp.where(x > 2.5, x * x, 0.0), arrays, x=x)
    assert expected.bound.min() > 0 and expected.bound.max() < 1e-3


@both
def test_huge_elements_do_not_widen_the_bound_of_the_rest(arrays, xp):
    x, mask = normal(100), np.where(np.arange(100) < 20, 0, -1e9).astype(np.float32)
    expected = forward(lambda x, mask: x * 0.3 + mask, arrays, x=x, mask=mask)
    assert passes(x * 0.3 + mask, expected) and not passes(x * 0.3001 + mask, expected)


@both
def test_values_of_very_different_sizes_keep_finite_bounds(arrays, xp):
    expected = forward(lambda x: xp.exp(x), arrays, x=single(-600.1, -500.1, -450.1, 1.1))
    assert expected.bound.max() < 1e-4


@both
def test_nan_and_infinity_must_be_where_the_reference_has_them(arrays, xp):
    expected = forward(lambda x: xp.log(x), arrays, x=single(-1, 0, np.inf, np.nan, 2.2))
    right = single(np.nan, -np.inf, np.inf, np.nan, np.log(2.2))
    assert passes(right, expected) and np.isfinite(expected.bound).all()
    for at in range(5):
        assert not passes(np.where(np.arange(5) == at, np.float32(1e30), right), expected)


@both
def test_a_float64_kernel_is_held_to_float64(arrays, xp):
    x = normal(3, 40, dtype=float) * np.array([[1e-3], [1], [1e3]])
    expected = forward(lambda x: (x * x).sum(1) / 3, arrays, x=x)
    right = (x / 3 * x).cumsum(1)[:, -1]
    assert passes(right, expected) and not passes(right * (1 + 1e-11), expected)


@pytest.mark.parametrize(
    ("arrays", "function"),
    [
        ("torch", lambda x: (x.float() + 1e4) * torch.tensor(0.1) - 1e3 + torch.zeros(9)),
        ("numpy", lambda x: (x.astype(np.float32) + 1e4) * 0.1 - 1e3 + np.zeros(9, np.float32)),
    ],
)
def test_float32_inside_the_reference_does_not_round_its_value(arrays, function):
    x = normal(9)
    np.testing.assert_allclose(forward(function, arrays, x=x).value, x.astype(float) / 10, 1e-9)
    assert torch.get_default_dtype() == torch.float32


def test_a_last_cast_to_16_bits_allows_little_more_than_one_rounding():
    x = normal(200, dtype=np.float16)
    expected = forward(lambda x: (x.float() * 1.1).half(), "torch", x=x)
    right = (x.astype(np.float32) * 1.1).astype(np.float16)
    assert passes(right, expected) and not passes(right + 2 * np.spacing(right), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a @ b,
        lambda a, b: a.dot(b),
        lambda a, b: np.einsum("ik,kj", a, b),
        lambda a, b: np.tensordot(a, b, 1),
        lambda a, b: np.add.reduce(a[:, :, None] * b, 1),
        lambda a, b: np.asarray(a) @ np.asarray(b),
        lambda a, b: np.array([[sum(row * column) for column in b.T] for row in a]),
    ],
)
def test_noise_reaches_a_numpy_sum_however_it_is_written(function):
    a, b = normal(2, 200), normal(200, 3, seed=1)
    expected = forward(function, "numpy", runs=FEW, a=a, b=b)
    assert passes((a[:, :, None] * b).cumsum(1)[:, -1], expected)
    assert not passes(a.astype(np.float16).astype(np.float32) @ b, expected)


@pytest.mark.parametrize(
    ("arrays", "function"),
    [
        ("torch", lambda x: torch.nn.functional.dropout(x)),
        ("numpy", lambda x: x + np.random.default_rng().random(9)),
    ],
)
def test_a_random_reference_is_refused(arrays, function):
    with pytest.raises(InputError, match="draws random numbers"):
        forward(function, arrays, x=normal(9))


@both
def test_an_exception_shows_the_users_line(arrays, xp):
    def reference(x):
        return xp.stack([x, x[1:]])

    with pytest.raises(InputError, match=r"(?s)raised.*test_estimation.py, line \d+: return xp.st"):
        forward(reference, arrays, x=normal(3))
    with pytest.raises(InputError, match="returned None"):
        forward(lambda x: None, arrays, x=normal(3))


@both
def test_the_reference_cannot_change_the_inputs(arrays, xp):
    def doubling(x):
        x *= 2
        return x

    x = normal(5, dtype=float)
    assert passes(normal(5, dtype=float) * 2, forward(doubling, arrays, x=x))
    np.testing.assert_array_equal(x, normal(5, dtype=float))


@pytest.mark.parametrize(
    ("returned", "arrays", "wanted"),
    [
        ("float64", "torch", "float16"),
        ("float32", "torch", "float32"),
        ("float32", "numpy", "float16"),
        ("int64", "numpy", "int64"),
    ],
)
def test_a_kernel_need_not_widen_where_its_reference_does_by_accident(returned, arrays, wanted):
    assert kernel_type(np.dtype(returned), {"x": np.ones(3, np.float16)}, arrays) == wanted


def test_a_numpy_gradient_is_given_or_found_by_differences():
    def function(x, w, *, scale):
        return np.tanh(x * scale) @ w

    def gradient(x, w, grad_out, *, scale):
        y = np.tanh(x * scale)
        return grad_out @ w.T * (1 - y * y) * scale, y.T @ grad_out

    inputs, grad = {"x": normal(3, 5), "w": normal(5, 2, seed=1)}, normal(3, 2, seed=2)
    right = gradient(**inputs, grad_out=grad, scale=3.0)
    for reference in (Estimator(function, "numpy", gradient), Estimator(function, "numpy")):
        answer = reference.backward(inputs, {"scale": 3.0}, {0: grad}, ["x", "w"], runs=FEW)
        for got, expected in zip(right, answer, strict=True):
            assert passes(got, expected) and not passes(got * 1.001, expected)
    (only,) = reference.backward(inputs, {"scale": 3.0}, {0: grad}, ["w"], runs=None)
    np.testing.assert_allclose(only.value, right[1], 1e-4)
    with pytest.raises(TooLarge, match="gradient="):
        reference.backward({**inputs, "x": normal(999, 5)}, {}, {0: normal(999, 2)}, ["x"])


@pytest.mark.parametrize(
    ("error", "asked"), [(0.1, [1]), (0.3, [1, FEW]), (0.4, [1, FEW, MANY]), (5, [1, FEW, MANY])]
)
def test_only_a_clear_pass_is_settled_by_few_runs(error, asked):
    seen = []

    class Counting(Estimated):
        def answer(self, target, case, convention, precision, runs):
            seen.append(runs)
            return {"out": Expected(np.zeros(1), np.ones(1))}

    (found,) = (
        Trial(None, None, None, "", Counting(dict, "numpy"))
        .compare({"out": np.full(1, error)})
        .values()
    )
    assert seen == asked and found.error_over_bound == error


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x.T,
        lambda x: np.exp(9 * x) / np.exp(9 * x).sum(-1, keepdims=True),
        lambda x: (x + 1000) - (x + 1000).mean(-1, keepdims=True),
        lambda x: np.floor(x * 10) * np.tanh(x),
    ],
)
def test_an_early_stage_passes_nothing_that_the_last_would_refuse(function, seed):
    x = normal(60, 50, seed=seed)
    last = forward(function, "numpy", runs=MANY, x=x)
    for runs, clear in Estimated.stages[:-1]:
        assert (clear * forward(function, "numpy", runs=runs, x=x).bound <= last.bound).all()
    least = forward(function, "numpy", runs=0, x=x).bound
    assert (least <= last.bound).all() and least.any()


def test_a_default_that_depends_on_the_type_keeps_its_value():
    x = normal(9) * 1e-3
    expected = forward(lambda x: torch.nn.functional.rms_norm(x, (9,)), "torch", x=x)
    assert passes(x / np.sqrt(np.mean(x * x) + EPS), expected)


def test_numpy_references_need_no_torch():
    code = (
        "import sys, numpy as np; from roicheck.matching import assert_matches;"
        "assert_matches(np.exp, np.exp, np.ones(3)); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
