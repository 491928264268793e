"""An operator that a user declares gets every command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from declarations import FEW, RIGHT, SCALED_TANH, TAIL, TOTALS, write
from helpers import ROOT
from processes import ENVIRONMENT

import roicheck
from roicheck.runtime import offline

pytestmark = pytest.mark.usefixtures("in_process")
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.mark.parametrize("revision", [1, 2])
def test_an_older_export_holds_the_same_values_one_place_on(tmp_path, revision):
    write(tmp_path / "ops.py", TOTALS)
    (case,) = roicheck.cases("sums_by_index", operators=tmp_path / "ops.py", cases="n_33")
    other = offline.varied(case, revision)
    assert other.id == case.id
    np.testing.assert_array_equal(other.inputs["x"], np.roll(case.inputs["x"], 1))
    np.testing.assert_array_equal(other.inputs["at"], case.inputs["at"])


def test_selftest_misses_nothing_where_the_order_of_the_input_plays_no_part(declared):
    ran = declared("selftest log_sum_exp", None, TOTALS)
    assert (ran.status, "cached_by_shape" in ran.text) == (0, True)


def test_generate_keeps_the_forward_of_a_case_too_large_for_numerical_gradients(declared):
    ran = declared("generate log_sum_exp --case n_1025 --case simple --out cases", None, TOTALS)
    assert (ran.status, "wrote 2 case(s)" in ran.text) == (0, True)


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


@pytest.mark.worker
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


@pytest.mark.worker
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
