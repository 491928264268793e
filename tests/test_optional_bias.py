"""The bias of deform_conv2d, which a kernel gets only if it asks for it."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, answer, judge, standard

from roicheck import kernels
from roicheck.checks.verify import verify
from roicheck.commands.starters.signature import signature_of
from roicheck.core.request import Request
from roicheck.core.validation import make_case
from roicheck.fixtures.write import write_cases
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness

FORWARD, GRADIENT = "deform_conv2d", "deform_conv2d_grad"
PLAIN, BIASED = standard("deform_conv2d/simple"), standard("deform_conv2d/bias")

# A 1×1 filter on one pixel, so that the output is x·weight·mask + bias.
ONE_PIXEL = {"x": 2, "offset": [0, 0], "weight": 3, "mask": 0.5, "grad_out": 7}
IN_C = """
#include "roicheck.h"
ROICHECK_PLUGIN;
ROICHECK_ACCEPTS("no-all");
#define AT(tensor) *(float *)tensor.data
#ifdef BIAS
ROICHECK_TAKES("bias");
#endif
ROICHECK_KERNEL(deform_conv2d_grad) {
    float x = AT(in[0]), weight = AT(in[2]), mask = AT(in[3]), g = AT(in[4]);
    AT(out[0]) = g * weight * mask, AT(out[2]) = g * x * mask, AT(out[3]) = g * x * weight;
    AT(out[1]) = ((float *)out[1].data)[1] = -g * x * weight * mask;
#ifdef BIAS
    if (in[5].data) AT(out[4]) = g;
#endif
    return ROICHECK_OK;
}
"""


def one_pixel(name, **more):
    inputs = {key: np.float32(value).reshape(1, -1, 1, 1) for key, value in ONE_PIXEL.items()}
    return make_case(f"pixel/{name}", TARGETS[FORWARD].op, {}, inputs | more)


def test_worked_by_hand():
    case = one_pixel("biased", bias=np.float32([10]))
    *inputs, grad_out, bias = (case.inputs[name] for name in TARGETS[GRADIENT].inputs)
    assert answer(FORWARD, case).item() == kernels.deform_conv2d(*inputs, bias).item() == 13
    assert answer(GRADIENT, case)[4] == kernels.deform_conv2d_grad(*inputs, grad_out, bias)[4] == 7
    assert len(kernels.deform_conv2d_grad(*inputs, grad_out)) == 4


def test_finite_differences_alone_see_a_wrong_grad_bias():
    def failed(factor):
        def gradient(case):
            *others, grad_bias = answer(GRADIENT, case)
            return *others, factor * grad_bias

        forward = lambda case: answer(FORWARD, case)  # noqa: E731
        result = judge(GRADIENT, BIASED, gradient, forward, checks=("finite_difference",))
        assert "skip" not in {check.status for check in result.checks}
        return [check.output for check in result.checks if check.status == "fail"]

    assert (failed(1), failed(1.01)) == ([], ["grad_bias"])


def test_a_python_kernel_that_does_not_name_the_bias_never_gets_it():
    def right(name, given):
        inputs = {key: given.pop(key) for key in TARGETS[name].on(PLAIN).inputs}
        return answer(name, make_case("", PLAIN.op, given, inputs))

    def gradient(into, **given):
        for output, value in zip(into, right(GRADIENT, given), strict=True):
            output[...] = value

    plugin = {FORWARD: lambda **given: right(FORWARD, given), GRADIENT: gradient}
    impl = Harness(SimpleNamespace(ACCEPTS="no-all", **plugin), "test", "cpu")
    assert not impl.capabilities.warnings
    for name in plugin:
        plain, biased = (verify(Request(), impl, TARGETS[name], case) for case in (PLAIN, BIASED))
        assert (plain.status, biased.status) == ("pass", "skip")
        assert "has no parameter bias" in biased.notes[0]


def test_a_case_without_the_bias_can_be_timed(cli):
    assert cli(f"bench {FORWARD} --suite standard --case simple --budget 0").status == 0


def test_a_starter_reads_its_shapes_from_the_cases_without_a_bias_too():
    shapes = {array.name: array.shape for array in signature_of(TARGETS[GRADIENT]).inputs}
    assert shapes["weight"] == ("filters", "group_channels", "kernel_rows", "kernel_columns")
    assert shapes["bias"] == ("filters",)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(("flag", "status"), [("-DBIAS", "pass"), ("-UBIAS", "skip")])
def test_a_c_kernel_gets_the_bias_if_it_asks_both_live_and_offline(cli, flag, status):
    cases = one_pixel("plain"), one_pixel("with_bias", bias=np.float32([10]))
    write_cases(Path("pixel.h5"), cases)
    Path("kernel.c").write_text(IN_C)
    selection = f"{GRADIENT} --fixtures pixel.h5 --checks reference"
    cli(f"export {selection} --out trip")
    sources = ROOT / "examples/offline_driver.c", "kernel.c"
    subprocess.run(["cc", flag, "-I", ROOT / "roicheck/include", *sources, "-odriver"], check=True)
    subprocess.run(["../driver"], cwd="trip", check=True)
    for ran in cli(f"run {selection} --cflags={flag} --impl kernel.c"), cli("run --impl trip"):
        assert [result["status"] for result in ran.results] == ["pass", status], ran.text
        assert ("ROICHECK_TAKES" in ran.text) == (status == "skip")
