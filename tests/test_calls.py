"""What a call can be, beyond what tests/calls shows: declarations, fixtures, C and exports."""

import json
import shutil
import subprocess
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest

import roicheck
from roicheck import InputError, Tensor, Unavailable, assert_matches
from roicheck.core import dtypes
from roicheck.core.expected import difference
from roicheck.core.tensors import measure_sizes
from roicheck.ops import declared

pytestmark = pytest.mark.usefixtures("in_process")

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def write(name, source):
    preamble = (
        "import ml_dtypes, numpy as np\nfrom roicheck import Unavailable, Size, Tensor, operator\n"
    )
    Path(name).write_text(preamble + textwrap.dedent(source))


@pytest.fixture
def load(tmp_path):
    def loaded(source):
        write(tmp_path / "ops.py", source)
        (op,) = declared.load(tmp_path / "ops.py")
        return op

    return loaded


def test_a_reference_that_writes_to_an_undeclared_input_is_an_error(load):
    with pytest.raises(InputError, match=r"writes to its input total.*inplace=True"):
        load("""
            @operator(inputs={"x": Tensor("n"), "total": Tensor("n")}, arrays="numpy")
            def add(x, total):
                total += x
                return total
        """)


@pytest.mark.parametrize(
    ("sizes", "axes"),
    [("Size(multiple=16)", ("m", "n")), ("[16, 48]", ("m", "n")), ("Size(most=2)", ("m", "n"))],
)
def test_an_outputs_axes_are_told_apart_whatever_sizes_they_may_have(load, sizes, axes):
    op = load(f"""
        @operator(
            inputs={{"a": Tensor("m k"), "b": Tensor("k n")}},
            sizes=dict.fromkeys("mkn", {sizes}),
            arrays="numpy",
        )
        def matmul(a, b):
            return a @ b
    """)
    assert op.signature.returns["out"].dimensions == axes


@pytest.mark.parametrize("seed", range(20))
def test_the_sizes_in_formulas_are_found_from_the_shapes(seed):
    sizes = dict(zip("abc", map(int, np.random.default_rng(seed).integers(1, 99, 3)), strict=True))
    tensors = {"x": Tensor("a*b 2*b"), "y": Tensor("3*c+1 (b+1)//2")}
    shapes = {name: tensor.shape(sizes) for name, tensor in tensors.items()}
    assert shapes["y"] == (3 * sizes["c"] + 1, (sizes["b"] + 1) // 2)
    assert measure_sizes(tensors, shapes, {}) == sizes
    with pytest.raises(InputError, match=r"y has shape .* must be \(3\*c\+1"):
        measure_sizes(tensors, shapes | {"y": (3 * sizes["c"], shapes["y"][1])}, {})


@pytest.mark.parametrize("axes", ["2 * width", "width/2", "f(x)", "2**width", "0.5*width"])
def test_an_axis_that_is_no_simple_formula_is_refused(axes):
    with pytest.raises(InputError, match="such as 2\\*width"):
        Tensor(axes)


@pytest.mark.parametrize("name", dtypes.INTEGERS)
def test_integers_are_subtracted_exactly(name):
    info, rng = np.iinfo(name), np.random.default_rng(0)
    a = rng.integers(info.min, info.max, 200, name)
    b = np.concatenate([a[:100] + 1, rng.integers(info.min, info.max, 100, name)])
    exact = [float(abs(int(x) - int(y))) for x, y in zip(a, b, strict=True)]
    assert difference(a, b).tolist() == exact


@pytest.mark.parametrize("name", ["int8", "float8_e4m3fn", "float8_e5m2"])
def test_a_quantised_output_may_be_a_step_off_only_at_a_tie(name):
    dtype = dtypes.named(name, dtypes.ALL)
    steps = np.unique(np.arange(16, 99).astype(dtype)).astype(np.float64)
    low, high = steps[:-1], steps[1:]

    def reference(x):
        return (np.rint(x / 0.3) if name == "int8" else x / 0.3).astype(dtype)

    def passes(share, answer):
        x = (0.3 * (low + share * (high - low))).astype(np.float32)
        try:
            return bool(assert_matches(lambda x: answer.astype(dtype), reference, x, probes=False))
        except AssertionError:
            return False

    for answer in (low, high):
        with pytest.raises(Unavailable, match="more than one right value"):
            passes(0.5, answer)
    assert passes(0.499, low) and passes(0.501, high)
    assert not passes(0.499, high) and not passes(0.501, low)


def test_numpy_takes_complex_arrays():
    z = np.exp(1j * np.arange(9.0)).astype(np.complex64)
    assert_matches(lambda z: z * z, np.square, z)
    with pytest.raises(AssertionError, match=r"Worst is out\[\d\]\.imag"):
        assert_matches(lambda z: (z * z).conj(), np.square, z)


def test_an_input_may_be_called_out():
    def reference(out, x):
        out[...] = 2 * x
        return out

    result = assert_matches(reference, reference, np.zeros(3), np.arange(3.0) + 0.3)
    assert [check.output for check in result.checks] == ["result", "updated_out"]


@pytest.mark.parametrize("returned", ["x * at[:, :1], at * 3", "(x * at[:, :1]).T"])
def test_a_gradient_by_coordinates_may_have_any_outputs(cli, returned):
    is_pair = "," in returned.rpartition("]")[2]
    seeds = "grad_a, grad_b" if is_pair else "grad_out"
    source = f"""
        def f_grad(x, at, {seeds}):
            g, rest = {"grad_a, 3 * grad_b" if is_pair else "grad_out.T, 0 * at"}
            return g * at[:, :1], rest + np.pad((g * x).sum(1, keepdims=True), ((0, 0), (0, 1)))

        ACCEPTS = "nonfinite, no-all"
    """
    write("kernel.py", source)
    write(
        "ops.py",
        f"""{source}
        @operator(
            inputs={{"x": Tensor("rows width"), "at": Tensor("rows 2", "coordinate")}},
            outputs="{"a, b" if is_pair else "out"}",
            arrays="numpy",
            gradient=f_grad,
        )
        def f(x, at):
            return {returned}
    """,
    )
    ran = cli("run f_grad --operators ops.py --impl kernel.py --case awkward")
    checks = {check["name"]: check["status"] for check in ran.results[0]["checks"]}
    assert (ran.status, checks["nonfinite"]) == (0, "pass")


PICKY = """
    @operator(inputs={"x": Tensor("n", grad=False)}, arrays="numpy")
    def picky(x):
        assert len(x) != 33, "not 33"
        return 3 * x
"""


def test_a_drawn_case_that_the_reference_refuses_is_left_out_and_counted(cli):
    write("ops.py", PICKY)
    write("kernel.py", "def picky(x):\n    return x + x + x")
    ran = cli("run --operators ops.py --impl kernel.py --checks reference")
    (omission,) = ran.report["omissions"]
    assert (ran.status, omission["unit"], omission["number"]) == (0, "case", 1)
    assert "n_33" in omission["reason"] and "not 33" in omission["reason"]
    assert "picky/n_33" not in {result["case"] for result in ran.results}


def test_a_case_may_be_refused_for_its_values(load):
    op = load(PICKY.replace("len(x) != 33", "(x < 500).all()"))
    assert list(op.refused) == ["offset_values"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("!= 33", "> 33", "the reference refuses"),
        ("arrays=", 'cases={"mine": {"n": 33}}, arrays=', "not 33"),
    ],
)
def test_refusing_most_cases_or_ones_own_is_an_error(cli, old, new, message):
    write("ops.py", PICKY.replace(old, new))
    ran = cli("run picky --operators ops.py --impl reference --checks reference")
    assert (ran.status, message in ran.text) == (2, True)


def test_cases_that_a_limit_makes_alike_keep_their_kinds_of_input(load):
    op = load(PICKY.replace("arrays=", 'sizes={"n": Size(multiple=4)}, arrays='))
    assert "awkward" not in op.samples.cases
    assert {"many", "strided", "invalid"} <= op.samples.role_of("picky/simple").variants


RAGGED = """
    def draw(rng, batch):
        lengths = rng.integers(1, 6, batch)
        x = rng.uniform(1, 2, lengths.sum())
        return {"x": x, "offsets": np.r_[0, lengths.cumsum()], "longest": lengths.max(initial=1)}

    @operator(
        inputs={
            "x": Tensor("tokens", grad=False),
            "offsets": Tensor("batch+1", "int"),
            "gain": Tensor("tokens", grad=False),
        },
        attributes={"longest": 1},
        draw=draw,
        arrays="numpy",
    )
    def ragged(x, offsets, gain, *, longest):
        return x * gain / np.repeat(np.diff(offsets), np.diff(offsets))
"""


def test_inputs_that_are_drawn_together_stay_valid(load):
    op = load(RAGGED)
    cases = roicheck.cases("ragged", operators=op.file)
    cases += [op.samples.varied(case, 1) for case in cases]
    cases += [
        op.samples.keep(case, "batch", range(4)) for case in cases if len(case.inputs["x"]) > 99
    ]
    for case in cases:
        x, offsets, gain = (case.inputs[name] for name in op.signature.inputs)
        assert offsets[-1] == len(x) == len(gain)
        assert case.attrs["longest"] == np.diff(offsets).max(initial=1)
    assert {1, 1026} <= {len(case.inputs["offsets"]) for case in cases}


MIXED = """
    @operator(
        inputs={
            "codes": Tensor("n", "int8"),
            "bias": Tensor("n", "float8_e4m3fn", optional=True),
            "turn": Tensor("n", "complex64", grad=False),
            "total": Tensor("n", "float32", grad=False, inplace=True),
        },
        outputs="halved, turned",
        arrays="numpy",
    )
    def mixed(codes, bias, turn, total):
        total += codes if bias is None else codes + bias.astype(np.float32)
        return (None if bias is None else codes >> 1), turn * 1j
"""
MIXED_IN_C = """
    #include <math.h>
    #include "roicheck.h"
    ROICHECK_PLUGIN;
    ROICHECK_ACCEPTS("no-all");
    ROICHECK_SCRATCH("turn");

    static float widened(uint8_t bits) {
        int exponent = bits >> 3 & 15;
        float size = ldexpf((bits & 7) + (exponent ? 8 : 0), (exponent ? exponent : 1) - 10);
        return bits >> 7 ? -size : size;
    }

    ROICHECK_KERNEL(mixed) {
        if (in[0].dtype != ROICHECK_INT8 || in[2].dtype != ROICHECK_COMPLEX64) return 1;
        const int8_t *codes = in[0].data;
        const uint8_t *bias = in[1].data;
        float *turn = in[2].data, *total = in[3].data, *turned = out[1].data;
        for (int64_t i = 0; i < in[2].shape[0]; i++) {
            total[i] += codes[i] + (bias ? widened(bias[i]) : 0);
            if (out[0].data) ((int8_t *)out[0].data)[i] = codes[i] >> 1;
            turned[2 * i] = turn[2 * i + 1] *= -1;
            turned[2 * i + 1] = turn[2 * i];
        }
        return ROICHECK_OK;
    }
"""
SOME = "--operators ops.py --case awkward --case without_bias"


@needs_compiler
@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("", "", ""),
        ("total[i] +=", "total[i] -=", "Worst is updated_total"),
        ('ROICHECK_SCRATCH("turn");', "", "changed"),
    ],
)
def test_a_c_kernel_gets_the_same_verdict_live_and_offline(cli, old, new, complaint):
    write("ops.py", MIXED)
    Path("mixed.c").write_text(MIXED_IN_C.replace(old, new))
    assert cli(f"export mixed {SOME} --out trip").status == 0
    build = ["cc", "-Wall", "-Werror", "-I", "trip"]
    subprocess.run([*build, "trip/offline_driver.c", "mixed.c", "-lm"], check=True)
    subprocess.run(["../a.out"], cwd="trip", check=True)
    for impl in ("trip", f"mixed.c {SOME}"):
        ran = cli(f"run --impl {impl}")
        assert [result["status"] == "pass" for result in ran.results] == [not complaint] * 2
        assert complaint in ran.text


def test_an_export_with_int32_for_a_narrower_output_still_opens(cli):
    source = """
        @operator(inputs={"x": Tensor("n", grad=False)}, outputs=%s, arrays="numpy")
        def sign(x):
            return np.sign(x).astype(np.int8)
    """
    write("ops.py", source % '{"out": Tensor("n", "int")}')
    assert cli("export sign --operators ops.py --case n_33 --out trip").status == 0
    for call in json.loads(Path("trip/manifest.json").read_text())["calls"]:
        x = np.fromfile(Path("trip", call["inputs"]["x"]["file"]), np.float32)
        np.sign(x).astype(np.int32).tofile(Path("trip", call["outputs"]["out"]["file"]))
    write("ops.py", source % '"out"')
    assert cli("run --impl trip").status == 0


def test_fixtures_keep_every_type_and_what_is_absent(cli):
    write("ops.py", MIXED)
    assert cli(f"generate mixed {SOME} --out cases").status == 0
    with h5py.File("cases/mixed.h5", "r+") as file:
        assert set(file["without_bias/expected"]) == {"turned", "updated_total"}
        # People save complex arrays as they are.
        parts = file["awkward/inputs"].pop("turn")[()]
        file["awkward/inputs/turn"] = parts[:, 0] + 1j * parts[:, 1]
    drawn = roicheck.cases("mixed", operators="ops.py", cases=["awkward", "without_bias"])
    stored = roicheck.cases("mixed", operators="ops.py", fixtures="cases")
    for before, after in zip(drawn, stored, strict=True):
        assert before.inputs.keys() == after.inputs.keys()
        for name, array in before.inputs.items():
            assert (after.inputs[name].dtype, after.inputs[name].tobytes()) == (
                array.dtype,
                array.tobytes(),
            )
    ran = cli("run mixed --operators ops.py --fixtures cases --impl reference --checks recorded")
    assert (ran.status, len(ran.results)) == (0, 2)


@needs_compiler
@pytest.mark.parametrize(("language", "file"), [("python", "new.py"), ("c", "new.c")])
def test_a_starter_tells_what_is_optional_and_what_to_update(cli, language, file):
    write("ops.py", MIXED)
    assert cli(f"init mixed --operators ops.py --lang {language} --out {file}").status == 0
    assert "update total in place" in (text := Path(file).read_text()) and "may be absent" in text
    ran = cli(f"run mixed {SOME} --impl {file}")
    assert (ran.status, {result["status"] for result in ran.results}) == (3, {"skip"})


def test_selftest_plants_faults_in_every_form_of_call(cli):
    write("ops.py", MIXED)
    ran = cli("selftest mixed --operators ops.py")
    assert ran.status == 0, ran.text
    assert "total_not_updated" in ran.text


def test_bench_gives_each_timed_call_its_inputs_anew(cli):
    write("ops.py", MIXED.replace("outputs=", 'large={"n": 999}, outputs='))
    write("kernel.py", MIXED[MIXED.index("    def mixed") :])
    ran = cli("bench mixed --operators ops.py --impl kernel.py --budget 0.05")
    assert (ran.status, ran.results[0]["void"]) == (0, False), ran.text


def test_a_mistyped_name_of_scratch_is_refused(cli):
    write("ops.py", MIXED)
    write("kernel.py", MIXED[MIXED.index("    def mixed") :] + '    SCRATCH = "trun"')
    ran = cli(f"run {SOME} --impl kernel.py")
    assert (ran.status, "did you mean 'turn'" in ran.text) == (2, True)
