"""An operator that a user declares gets every command. These are in NumPy, which loads quickly."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from processes import ENVIRONMENT

import roicheck
from roicheck.runtime import offline

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SCALED_TANH = """
    def slopes(x, gain, grad_out, *, bias):
        inner = grad_out * (1 - np.tanh(x * gain + bias) ** 2)
        return inner * gain, (inner * x).sum(0)

    @operator(
        inputs={"x": Tensor("rows width"), "gain": Tensor("width", values=(0.5, 2))},
        attributes={"bias": [0.25, -1.0]},
        large={"rows": 64, "width": 512},
        arrays="numpy",
        gradient=slopes,
    )
    def scaled_tanh(x, gain, *, bias):
        return np.tanh(x * gain + bias)
"""
RIGHT = """
    def scaled_tanh(x, gain, *, bias):
        return np.tanh(bias + gain * x)

    def scaled_tanh_grad(x, gain, grad_out, *, bias):
        inner = grad_out - grad_out * scaled_tanh(x, gain, bias=bias) ** 2
        return gain * inner, np.einsum("rw,rw->w", inner, x)
"""
# Columns past the last full block of 32 are left out.
TAIL = """
    def scaled_tanh(x, gain, *, bias):
        out = np.tanh(bias + gain * x)
        out[:, x.shape[1] // 32 * 32 or x.shape[1] :] = 0
        return out
"""
FEW = "--case simple --case awkward --case width_33"


def write(name, source):
    """The kernels here compute in their inputs' type, which is too coarse in 16 bits."""
    preamble = "import numpy as np\nfrom roicheck import Size, Tensor, operator; "
    preamble += "ACCEPTS = 'no-float16, no-bfloat16'\n"
    Path(name).write_text(preamble + textwrap.dedent(source))


@pytest.fixture
def declared(cli):
    """Runs a command on a declaration and a kernel, in ops.py and kernel.py."""

    def run(command, kernel=RIGHT, operators=SCALED_TANH):
        write("ops.py", operators)
        if kernel:
            write("kernel.py", kernel)
        return cli(command, "--operators", "ops.py", *["--impl", "kernel.py"] * bool(kernel))

    return run


def statuses(ran):
    return {result["status"] for result in ran.results}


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


def test_a_right_kernel_passes_every_check_for_both_gradients(declared):
    ran = declared("run")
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


TOTALS = """
    @operator(inputs={"x": Tensor("n")}, sizes={"n": Size(least=1)}, arrays="numpy")
    def log_sum_exp(x):
        return x.max() + np.log(np.exp(x - x.max()).sum())

    @operator(inputs={"x": Tensor("n"), "at": Tensor("n", "int", (0, 4))}, arrays="numpy")
    def sums_by_index(x, at):
        return (x * (at == np.arange(4)[:, None])).sum(1)
"""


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


@pytest.mark.parametrize("revision", [1, 2])
def test_an_older_export_holds_the_same_values_one_place_on(tmp_path, revision):
    write(tmp_path / "ops.py", TOTALS)
    (case,) = roicheck.cases("sums_by_index", operators=tmp_path / "ops.py", cases="n_33")
    other = offline.varied(case, revision)
    assert other.id == case.id
    np.testing.assert_array_equal(other.inputs["x"], np.roll(case.inputs["x"], 1))
    np.testing.assert_array_equal(other.inputs["at"], case.inputs["at"])


def test_a_single_number_that_overflows_is_diagnosed(declared):
    kernel = "def log_sum_exp(x):\n    return np.log(np.exp(x).sum())"
    ran = declared("run --case simple --case offset_values", kernel, TOTALS)
    assert (ran.status, "got inf" in ran.text) == (1, True)


def test_selftest_misses_nothing_where_the_order_of_the_input_plays_no_part(declared):
    ran = declared("selftest log_sum_exp", None, TOTALS)
    assert (ran.status, "cached_by_shape" in ran.text) == (0, True)


def test_generate_keeps_the_forward_of_a_case_too_large_for_numerical_gradients(declared):
    ran = declared("generate log_sum_exp --case n_1025 --case simple --out cases", None, TOTALS)
    assert (ran.status, "wrote 2 case(s)" in ran.text) == (0, True)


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


def test_a_fault_is_named_replayed_and_shrunk(declared, cli):
    ran = declared("run --case width_63* --case width_129 --shrink small --html report.html", TAIL)
    assert ran.status == 1
    assert "follows the last full block of 32 along width" in ran.text
    assert "scaled_tanh" in Path("report.html").read_text()
    failure = next(result for result in ran.results if result["status"] == "fail")
    assert cli(failure["replay"].removeprefix("roicheck ")).status == 1
    shrunk = declared("run --fixtures small", TAIL)
    # A shorter tail would look like that of a smaller block.
    assert (shrunk.status, shrunk.results[0]["shapes"]["x"]) == (1, [1, 36])


def test_fuzz_finds_the_fault_and_no_other(declared):
    assert declared("fuzz scaled_tanh --cases 30", TAIL).status == 1
    assert declared("fuzz --cases 10").status == 0


def test_selftest_catches_the_general_faults(declared):
    ran = declared("selftest scaled_tanh", kernel=None)
    assert ran.status == 0, ran.text
    assert {"out_width_tail_32", "bias_as_0.25", "gain_as_ones"} <= set(ran.text.split())


def test_generated_fixtures_record_the_reference(declared):
    assert declared("generate scaled_tanh --out cases", kernel=None).status == 0
    ran = declared(f"run --fixtures cases {FEW}")
    checks = [check for result in ran.results for check in result["checks"]]
    assert ran.status == 0
    assert {check["status"] for check in checks if check["name"] == "recorded"} == {"pass"}


def test_bench_times_the_large_case(declared):
    ran = declared("bench scaled_tanh --budget 0.1")
    assert ran.status == 0, ran.text
    assert "large" in ran.text


def test_the_gate_reads_operators_from_its_settings_and_notices_a_looser_bound(cli):
    write("ops.py", SCALED_TANH)
    write("kernel.py", RIGHT)
    Path("roicheck.toml").write_text('impl = "kernel.py"\noperators = ["ops.py"]\n')
    gate = f"gate scaled_tanh {FEW} --baseline baseline.json"
    assert cli(f"{gate} --update").status == 0
    assert cli(gate).status == 0
    loosened = cli(f"{gate} --atol 0.5")
    assert loosened.status == 1
    assert "atol" in loosened.text
    write("kernel.py", TAIL)
    assert cli(gate).status == 1


@pytest.mark.parametrize(
    ("language", "file"), [("python", "new.py"), pytest.param("c", "new.c", marks=needs_compiler)]
)
def test_a_starter_loads_and_is_not_green(declared, cli, language, file):
    assert declared(f"init scaled_tanh_grad --lang {language} --out {file}", None).status == 0
    assert "grad_gain" in Path(file).read_text()
    ran = cli(f"run scaled_tanh_grad --case simple --operators ops.py --impl {file}")
    assert ran.status in (1, 3), ran.text


@needs_compiler
def test_the_offline_driver_passes_attributes_by_name(declared, cli):
    operators = """
        @operator(
            inputs={"x": Tensor("n"), "keep": Tensor("n", "bool")},
            attributes={"mode": ["as is", "100%"], "terms": [(2, 3), (4, 5)], "scale": [None, 0.5]},
            arrays="numpy",
        )
        def affine(x, keep, *, mode, terms, scale):
            return (x * terms[0] + terms[1]) * (scale or 1) * keep + (mode == "100%")
    """
    Path("affine.c").write_text("""
        #include "roicheck.h"
        ROICHECK_PLUGIN;
        ROICHECK_KERNEL(affine) {
            if (in[0].shape[0] == 1) return roicheck_refuse(attrs, "one is too few");
            double scale = roicheck_attr_float(attrs, "scale");
            for (int64_t i = 0; i < in[0].shape[0]; i++)
                ((float *)out->data)[i] = roicheck_attr_is(attrs, "mode", "100%")
                    + (((float *)in[0].data)[i] * roicheck_attr_at(attrs, "terms", 0)
                       + roicheck_attr_at(attrs, "terms", 1))
                    * (scale == scale ? scale : 1) * ((char *)in[1].data)[i];
            return ROICHECK_OK;
        }
    """)
    cases = "--case simple --case no_defaults --case unit_sizes"
    assert declared(f"export affine {cases} --out trip", None, operators).status == 0
    build = ["cc", "-Wall", "-Werror", "-DDECLARED(X)=X(affine)", "-I", ROOT / "roicheck/include"]
    subprocess.run([*build, ROOT / "examples/offline_driver.c", "affine.c"], check=True)
    subprocess.run(["../a.out"], cwd="trip", check=True)
    for impl in ("trip", f"affine.c {cases} --operators ops.py"):
        ran = cli(f"run --impl {impl}")
        assert sorted(result["status"] for result in ran.results) == ["pass", "pass", "skip"]
        assert "one is too few" in ran.text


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
    # At a tie it takes the last, which is as legal as the first.
    kernel = """
        def best_of(x):
            return x.max(1), x.shape[1] - 1 - x[:, ::-1].argmax(1), x.sum(1).sum()

        def best_of_grad(x, grad_best, grad_total):
            grad_x = np.full_like(x, grad_total)
            grad_x[np.arange(len(x)), x.argmax(1)] += grad_best
            return grad_x
    """
    ran = declared("run best_of", kernel, operators)
    assert (ran.status, statuses(ran)) == (0, {"pass"})
    assert all(result["shapes"]["x"][1] % 2 == 0 for result in ran.results)
    assert declared("run best_of_grad --case by_hand --case awkward", kernel, operators).status == 0
    wrong = declared("run best_of --case by_hand", kernel.replace(" - 1 - ", " - "), operators)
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


def test_the_python_api_takes_operators(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ops.py", SCALED_TANH)
    write("kernel.py", TAIL)
    small, long = roicheck.cases("scaled_tanh", operators="ops.py", cases=["simple", "width_33"])
    assert roicheck.assert_correct("kernel.py", "scaled_tanh", small).status == "pass"
    with pytest.raises(AssertionError, match="width"):
        roicheck.assert_correct("kernel.py", "scaled_tanh", long)
    (result,) = roicheck.run("scaled_tanh", operators="ops.py", impl="kernel.py", cases="width_33")
    assert result.status == "fail"


def test_a_numpy_declaration_does_not_import_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ops.py", SCALED_TANH)
    write("kernel.py", RIGHT)
    Path("torch.py").write_text("raise SystemExit('torch was imported')")
    words = "-m roicheck run --operators ops.py --impl kernel.py --case simple --json out.json"
    subprocess.run([sys.executable, *words.split()], env=ENVIRONMENT, check=True)
    assert len(json.loads(Path("out.json").read_text())["results"]) == 2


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
