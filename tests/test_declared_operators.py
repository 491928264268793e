"""The checks on an operator that a user declares, and the mistakes in a declaration."""

import pytest
from declarations import FEW, RIGHT, SCALED_TANH, TOTALS, statuses

pytestmark = pytest.mark.usefixtures("in_process")


def differences(ran):
    (result,) = ran.results
    (check,) = (check for check in result["checks"] if check["name"] == "finite_difference")
    return check["status"], check["message"]


def elementwise(value, slope):
    """The kernel and the declaration of a function of x."""
    forward = f"def f(x):\n    return {value}\n"
    gradient = f"def f_grad(x, grad_out):\n    return grad_out * {slope}\n"
    declaration = "@operator(inputs={'x': Tensor('n')}, arrays='numpy', gradient=f_grad)\n"
    return forward + gradient, gradient + declaration + forward


@pytest.mark.worker
def test_a_right_kernel_passes_every_check_for_both_gradients(declared):
    ran = declared("run --jobs 2")
    assert (ran.status, statuses(ran)) == (0, {"pass"})
    passed = {
        (check["name"], check["output"])
        for result in ran.results
        for check in result["checks"]
        if check["status"] == "pass"
    }
    for gradient in ("grad_x", "grad_gain"):
        assert {("reference", gradient), ("finite_difference", gradient)} <= passed
    assert {"memory", "repeat"} <= {name for name, _ in passed}
    assert "scaled_tanh/width_1025" in {result["case"] for result in ran.results}


def test_the_second_gradient_is_checked(declared):
    ran = declared(f"run scaled_tanh_grad {FEW}", RIGHT.replace("inner, x)", "grad_out, x)"))
    failed = {c["output"] for r in ran.results for c in r["checks"] if c["status"] == "fail"}
    assert (ran.status, failed) == (1, {"grad_gain"})


@pytest.mark.parametrize("steepness", [1, 40])
def test_differences_alone_see_a_wrong_slope_however_the_function_curves(declared, steepness):
    """At 40 the plain difference is far from the slope, and the reference has to correct it."""
    forward = f"def wave(x):\n    return np.sin({steepness} * x)\n"
    slope = f"def wave_grad(x, grad_out):\n    return grad_out * np.cos({steepness} * x) * "
    operators = (
        f"{slope}{steepness}\n"
        f"@operator(inputs={{'x': Tensor('n')}}, arrays='numpy', gradient=wave_grad)\n{forward}"
    )
    command = "run wave_grad --checks finite_difference --case n_33"
    for factor, status in ((1, 0), (1.03, 1)):
        kernel = f"{forward}{slope}{steepness * factor}\n"
        assert declared(command, kernel, operators).status == status


@pytest.mark.parametrize(
    ("value", "slope", "case", "dtype"),
    [
        ("np.exp(x)", "np.exp(x)", "large_values", "float32"),
        ("x * x", "2 * x", "offset_values", "float16"),  # only the forward does
        ("1 / x", "-(1 / x) / x", "tiny_values", "float16"),  # only the gradient does
    ],
)
def test_a_result_that_rightly_overflows_has_no_slope(declared, value, slope, case, dtype):
    command = f"run f_grad --case {case} --dtype {dtype}"
    ran = declared(command, *elementwise(value, slope))
    assert ran.status == 0
    assert differences(ran) == ("skip", f"the forward or its gradient overflows {dtype}")


@pytest.mark.parametrize(("value", "slope"), [("x * np.inf", "2 * x"), ("x * x", "x * np.inf")])
def test_a_result_that_wrongly_overflows_fails_finite_differences(declared, value, slope):
    (kernel, _), (_, operators) = elementwise(value, slope), elementwise("x * x", "2 * x")
    ran = declared("run f_grad --case simple --checks finite_difference", kernel, operators)
    assert (ran.status, differences(ran)[0]) == (1, "fail")


@pytest.mark.worker  # only a new process shows that the kernel has state
@pytest.mark.parametrize(
    ("later", "failed"),
    [
        ("np.tanh(bias + gain * x)", set()),
        ("np.tanh(bias + first_gain * x)", {"repeat"}),
        ("np.tanh(bias + gain * x) * np.float32(1.0001)", {"repeat"}),
    ],
)
def test_a_call_with_other_values_is_held_to_a_bound_as_tight(declared, later, failed):
    kernel = f"""
        seen = {{}}

        def scaled_tanh(x, gain, *, bias):
            first_gain = seen.setdefault(x.shape, gain.copy())
            return np.tanh(bias + gain * x) if (gain == first_gain).all() else {later}
    """
    for result in declared(f"run scaled_tanh {FEW} --checks reference,repeat", kernel).results:
        assert {c["name"] for c in result["checks"] if c["status"] == "fail"} == failed


def test_a_loose_first_bound_excuses_no_error_in_the_next_call(declared):
    operators = """
        @operator(
            inputs={"x": Tensor("n"), "keep": Tensor("n", "bool", lambda r, n: r.random(n) < 0.3)},
            cases={"all_masked": {"keep": np.zeros(50, bool)}},
            arrays="numpy",
        )
        def masked(x, keep):
            return x * 0.3 + np.where(keep, 0, -1e9)
    """
    kernel = """
        seen = {}

        def masked(x, keep):
            return seen.setdefault(x.shape, x * 0.3) + np.where(keep, 0, -1e9).astype(x.dtype)
    """
    ran = declared("run --case all_masked", kernel, operators)
    assert ran.status == 1
    assert "other values, is wrong" in ran.text


@pytest.mark.worker  # only a new process shows that the kernel has state
def test_a_cached_index_or_maximum_is_caught_within_one_case(declared):
    kernel = """
        seen = {}

        def log_sum_exp(x):
            return x.max() + np.log(np.exp(x - seen.setdefault(x.shape, x.max())).sum())

        def sums_by_index(x, at):
            return np.bincount(seen.setdefault(len(at), at.copy()), x, 4).astype(x.dtype)
    """
    results = declared("run --case n_33", kernel, TOTALS).results
    failed = [[c["name"] for c in r["checks"] if c["status"] == "fail"] for r in results]
    assert failed == [["repeat"], ["repeat"]]


def test_indices_that_were_given_keep_their_order_in_the_next_call(declared):
    sorted_case = (
        'cases={"sorted": {"at": np.array([0, 0, 1, 2, 3])}}, arrays="numpy")\n    def sums'
    )
    kernel = """
        def sums_by_index(x, at):
            parts = np.split(x, np.searchsorted(at, [1, 2, 3]))
            return np.array([part.sum() for part in parts])
    """
    operators = TOTALS.replace('arrays="numpy")\n    def sums', sorted_case)
    assert declared("run --case sorted", kernel, operators).status == 0


def test_a_single_number_that_overflows_is_diagnosed(declared):
    kernel = "def log_sum_exp(x):\n    return np.log(np.exp(x).sum())"
    ran = declared("run --case simple --case offset_values", kernel, TOTALS)
    assert (ran.status, "got inf" in ran.text) == (1, True)


def test_an_attribute_may_have_to_divide_an_axis(declared):
    function = "def group_sums(x, *, groups):\n    return x.reshape(groups, -1).sum(1)"
    operators = (
        "@operator(inputs={'x': Tensor('n', grad=False)}, attributes={'groups': [2, 3]}, "
        f"sizes={{'n': Size(multiple='groups')}}, arrays='numpy')\n{function}"
    )
    ran = declared("run", function, operators)
    assert (ran.status, statuses(ran)) == (0, {"pass"})
    assert {(33,), (34,)} & {tuple(result["shapes"]["x"]) for result in ran.results}
    assert declared("fuzz --cases 20", function, operators).status == 0


def test_several_outputs_of_any_type_and_rank(declared):
    operators = """
        @operator(
            inputs={"x": Tensor("rows width")},
            outputs=["best", "where", "total"],
            sizes={"width": Size(least=2, multiple=2)},
            cases={"by_hand": {"x": np.array([[1.0, 3.0], [4.0, 2.0]])}},
            arrays="numpy",
        )
        def best_of(x):
            return x.max(1), x.argmax(1), x.sum()
    """
    kernel = """
        def best_of(x):
            return x.max(1), (-x).argmin(1), x.sum(1).sum()

        def best_of_grad(x, grad_best, grad_total):
            grad_x = np.full_like(x, grad_total)
            grad_x[np.arange(len(x)), x.argmax(1)] += grad_best
            return grad_x
    """
    ran = declared("run best_of", kernel, operators)
    assert (ran.status, statuses(ran)) == (0, {"pass"})
    assert all(result["shapes"]["x"][1] % 2 == 0 for result in ran.results)
    assert declared("run best_of_grad --case by_hand --case awkward", kernel, operators).status == 0
    # At a tie, argmax promises the first index.
    for case, where in (
        ("by_hand", "(-x).argmin(1) + 1"),
        ("tied_values", "x.shape[1] - 1 - x[:, ::-1].argmax(1)"),
    ):
        faulty = kernel.replace("(-x).argmin(1)", where)
        wrong = declared(f"run best_of --case {case}", faulty, operators)
        failed = {c["output"] for c in wrong.results[0]["checks"] if c["status"] == "fail"}
        assert (wrong.status, failed) == (1, {"where"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('Tensor("rows width")', '"rows width"', "line 8: x must be a Tensor"),
        ('"gain": Tensor', '"gian": Tensor', "takes gain, which is in neither"),
        ('"rows": 64', '"row": 64', "rows"),
        ("    attributes=", '    outputs={"out": ""}, attributes=', "out must be a Tensor"),
        ("np.tanh(x * gain + bias)\n", "np.tanh(x * gain + bais)\n", "line 16"),
        ("inner * gain, ", "inner, ", "gradient= is not the derivative"),
        ("    @operator(", "    @operator((", "ops.py, line"),
        ("def scaled_tanh", "def roi_align", "roi_align"),
    ],
)
def test_a_mistaken_declaration_is_refused(declared, old, new, message):
    ran = declared("run", operators=SCALED_TANH.replace(old, new))
    assert ran.status == 2
    assert message in ran.text


def test_an_imported_reference_does_not_stand_in_for_the_kernel(declared):
    ran = declared(f"run {FEW}", "from ops import *")
    assert (ran.status, "the declared reference itself" in ran.text) == (2, True)
    gradient_only = "from ops import *\nscaled_tanh_grad = slopes"
    assert declared(f"run scaled_tanh scaled_tanh_grad {FEW}", gradient_only).status == 3


def test_a_fault_of_two_attributes_among_three_is_caught(declared):
    operators = """
        flags = {"shift": [0, 1], "scale": [1, 2], "negate": [False, True]}

        @operator(inputs={"x": Tensor("n", grad=False)}, attributes=flags, arrays="numpy")
        def affine(x, *, shift, scale, negate):
            return -(x * scale + shift) if negate else x * scale + shift
    """
    kernel = """
        def affine(x, *, shift, scale, negate):
            return -(x * scale + shift) if negate else (x + shift) * scale
    """
    ran = declared("run --checks reference", kernel, operators)
    assert [r["case"] for r in ran.results if r["status"] == "fail"] == ["affine/shift_1_scale_2"]
